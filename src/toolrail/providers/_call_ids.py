"""Makes a reply's calls safe to run and to send back: each is there once, with a valid id and name."""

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
    """Nine letters and digits, the only form that Mistral takes. It is random if the reply has no id."""
    seed = ascii((reply_id, place)).encode() if reply_id else os.urandom(16)
    return base64.b32encode(hashlib.sha256(seed).digest())[:9].decode()


def mend_calls(provider: Provider, reply: Reply) -> Reply:
    """Drop a call that repeats an earlier one's id, name and arguments, and replace bad ids and names."""
    if _is_well_formed(provider, reply.calls):
        return reply
    mended = replace(reply, echo=copy_json(reply.echo), calls=[])
    echoed = list(provider.echoed_calls(mended.echo))
    if len(echoed) != len(reply.calls):
        return _refuse_repeats(reply)
    names, ids, made_ids, dropped = [], set(), set(), set()
    for place, (call, entry, is_repeat) in enumerate(zip(reply.calls, echoed, _repeats(reply), strict=True)):
        if is_repeat:
            dropped.add(id(entry.item))
            continue
        if call.id in ids if _has_id(call) else provider.needs_call_ids:
            made = entry.id_holder[entry.id_key] = make_call_id(reply.id, place)
            call = replace(call, id=made)
            made_ids.add(made)
        if _has_id(call):
            ids.add(call.id)
        mended.calls.append(call)
        names.append(_mend_name(provider, entry) or call.name)
    if dropped:
        siblings = echoed[0].siblings
        siblings[:] = [item for item in siblings if id(item) not in dropped]
    mended.written_names, mended.made_ids = names, reply.made_ids | made_ids
    return mended


def _has_id(call: ToolCall) -> bool:
    return bool(call.id) and isinstance(call.id, str)


def _is_well_formed(provider: Provider, calls: list[ToolCall]) -> bool:
    ids = [call.id for call in calls if _has_id(call)]
    if len(set(ids)) < len(ids) or (provider.needs_call_ids and len(ids) < len(calls)):
        return False
    return all(map(provider.call_names.fullmatch, {call.name for call in calls}))


def _repeats(reply: Reply) -> list[bool]:
    """For each call, whether it was delivered before. Equal calls with no id are separate calls."""
    first: dict[object, int] = {}
    return [
        _has_id(call)
        and first.setdefault((call.id, call.name, canonical_arguments(call.arguments)), place) != place
        for place, call in enumerate(reply.calls)
    ]


def _refuse_repeats(reply: Reply) -> Reply:
    """For a provider whose echo cannot be edited, so that each repeat needs an answer."""
    refusal = InvalidArguments("This repeats an earlier call of the same reply, so it did not run again.")
    calls = [
        replace(call, refusal=refusal) if is_repeat else call
        for call, is_repeat in zip(reply.calls, _repeats(reply), strict=True)
    ]
    return replace(reply, calls=calls)


def _mend_name(provider: Provider, entry: EchoedCall) -> str | None:
    """A model can invent a name that its API then refuses in every later request."""
    name: str | None = entry.name_holder.get("name")
    if name is not None and not provider.call_names.fullmatch(name):
        name = entry.name_holder["name"] = re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unnamed"
    return name
