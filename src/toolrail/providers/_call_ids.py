"""Removes duplicate calls from a reply, and repairs the ids and names that its API would reject."""

import base64
import hashlib
import os
import re
from dataclasses import replace

from toolrail._data.calls import ToolCall
from toolrail._data.errors import InvalidArguments
from toolrail._schema.json_tree import copy_json
from toolrail.providers._base import EchoedCall, Provider
from toolrail.providers._reply import Reply
from toolrail.providers._wire import canonical_arguments


def make_call_id(reply_id: object, place: int) -> str:
    """Nine letters and digits, the only form that Mistral accepts. Random if the reply has no id."""
    seed = ascii((reply_id, place)).encode() if reply_id else os.urandom(16)
    return base64.b32encode(hashlib.sha256(seed).digest())[:9].decode()


def repair_calls(provider: Provider, reply: Reply) -> Reply:
    """Drop a call that repeats an earlier one's id, name and arguments, and replace bad ids and names."""
    if _is_well_formed(provider, reply.calls):
        return reply
    repaired = replace(reply, echo=copy_json(reply.echo), calls=[])
    echoed = list(provider.echoed_calls(repaired.echo))
    if len(echoed) != len(reply.calls):
        return _refuse_repeats(reply)
    ids: set[str] = set()
    names, made_ids, dropped = [], set(), set()
    for place, (call, entry, is_repeat) in enumerate(zip(reply.calls, echoed, _repeats(reply), strict=True)):
        if is_repeat:
            dropped.add(id(entry.item))
            continue
        if not _claim_id(provider, call, ids):
            made = entry.id_holder[entry.id_key] = make_call_id(reply.id, place)
            call = replace(call, id=made)
            made_ids.add(made)
        repaired.calls.append(call)
        names.append(_repair_name(provider, entry) or call.name)
    if dropped:
        siblings = echoed[0].siblings
        siblings[:] = [item for item in siblings if id(item) not in dropped]
    repaired.written_names, repaired.made_ids = names, reply.made_ids | made_ids
    return repaired


def _claim_id(provider: Provider, call: ToolCall, taken: set[str]) -> bool:
    """Adds the call's id to `taken`. Returns False if the call needs a new id."""
    if not (call.id and isinstance(call.id, str)):
        return not provider.needs_call_ids
    is_new = call.id not in taken
    taken.add(call.id)
    return is_new


def _is_well_formed(provider: Provider, calls: list[ToolCall]) -> bool:
    ids: set[str] = set()
    for call in calls:  # noqa: SIM110 (every reply passes here, and `all` is slower)
        if not (_claim_id(provider, call, ids) and provider.call_names.fullmatch(call.name)):
            return False
    return True


def _repeats(reply: Reply) -> list[bool]:
    """For each call, whether it duplicates an earlier one. Equal calls with no id are separate calls."""
    first: dict[object, int] = {}
    return [
        bool(call.id)
        and isinstance(call.id, str)
        and first.setdefault((call.id, call.name, canonical_arguments(call.arguments)), place) != place
        for place, call in enumerate(reply.calls)
    ]


def _refuse_repeats(reply: Reply) -> Reply:
    """For a provider whose echo cannot be edited: each duplicate stays, and gets an error as its result."""
    refusal = InvalidArguments("This repeats an earlier call of the same reply, so it did not run again.")
    calls = [
        replace(call, refusal=refusal) if is_repeat else call
        for call, is_repeat in zip(reply.calls, _repeats(reply), strict=True)
    ]
    return replace(reply, calls=calls)


def _repair_name(provider: Provider, entry: EchoedCall) -> str | None:
    """A model can invent a name that its API then refuses in every later request."""
    name: str | None = entry.name_holder.get("name")
    if name is not None and not provider.call_names.fullmatch(name):
        name = entry.name_holder["name"] = re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unnamed"
    return name
