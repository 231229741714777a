"""Checks the caller of a record that was migrated from store format 1.

Format 1 bound a record by digests of its injected values and its context, and by labels that it read from
inside the tool's objects. Digests of data are still checked. Labels are not, so a record that has nothing
else waits for a person to assign its tenant.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from toolrail._core.caller import context_entries, why_stateful
from toolrail._core.digests import Canonical
from toolrail._core.gate.identity import identity_of
from toolrail._core.ledger.ledger import Ledger
from toolrail._core.ledger.record import Record
from toolrail._core.state import CallState
from toolrail._data.errors import CallDenied
from toolrail._data.libraries import is_secret
from toolrail._results import to_plain
from toolrail.stores import CallQuery
from toolrail.stores._base import ONLY_TENANT
from toolrail.stores._format_1 import OPEN_TOOLS, match_of, old_digest

_CONSTANTS = (str, int, float, Decimal, UUID, Enum, PurePath)


class Unassigned(CallDenied):
    """The tenant of a migrated record cannot be verified."""


def is_callers(call: CallState, record: Record) -> bool:
    """Whether the caller has the record's user and run, and its tenant if it has one."""
    tenant, user, run_id = call.caller
    return (user, run_id) == (record.user, record.run_id) and record.tenant in (None, tenant)


def is_bound_to(call: CallState, record: Record) -> bool:
    """Whether the hidden values and context match the record's. Raises `Unassigned` if that is unknown."""
    bound = record.format_1
    if not bound:  # a failed call of a turn, whose other calls are checked
        return True
    tenant = call.tenant(call.ctx) if callable(call.tenant) else call.tenant
    hidden = format_1_digest(
        call.ctx.user, tenant if bound["names_tenant"] else None, _constants(call), call.injected
    )
    context, names = _context(call), bound["context"].keys()
    is_in_turn = record.turn_id is not None and call.turn_id == record.turn_id
    only_follows = is_in_turn and not (record.was_asked or record.waits_for)
    if only_follows:  # the earlier calls of a turn may have added to the context
        names &= context.keys()
    elif names - context.keys() or (tenant is None and call.spec.takes_context and context.keys() - names):
        return False
    digests = {name: format_1_digest(context[name]) for name in names}
    if hidden not in (None, bound["caller"]) or any(
        digest not in (None, bound["context"][name]) for name, digest in digests.items()
    ):
        return False
    # The rest of a turn or a program was checked before any of it ran.
    if only_follows or (call.parent is not None and call.parent == record.parent) or bound.get("assigned"):
        return True
    checked = [context[name] for name in names if digests[name]]
    if _is_identified(call, record, checked, hidden is not None, len(checked) == len(names)):
        return True
    raise Unassigned(
        f"{record.tool} was not run: its approval is from an older version, and does not say whose it is. "
        f"A person must assign it to its tenant, with executor.assign({record.id!r}, tenant), or deny it.",
        record.id,
    )


def _is_identified(
    call: CallState, record: Record, entries: list[Any], hidden_checked: bool, context_checked: bool
) -> bool:
    """Whether the checked values identify the caller. `entries` are the checked context values."""
    bound: Any = record.format_1
    # injected values share one digest, which cannot be checked if any of them is an object
    if bound["names_tenant"]:
        return hidden_checked or not any(map(format_1_digest, call.injected.values()))
    checked = [*entries, *(call.injected.values() if hidden_checked else ())]
    has_labels = bool(set(bound["labels"]).difference(_constants(call) if hidden_checked else ()))
    if has_labels and isinstance(call.tenant, str) and call.tenant != ONLY_TENANT:
        return call.tenant in map(str, checked)  # other tenants' registries may be given the same values
    has_state = why_stateful(call.spec) is not None and record.waits_for is None
    return bool(checked) or (hidden_checked and context_checked and not (has_labels or has_state))


def link_equal_calls(call: CallState, ledger: Ledger) -> None:
    """Update the digests of migrated records that equal this call, so that the call finds them. Blocks."""
    if ledger.migrated_tools is None:
        ledger.migrated_tools = frozenset(json.loads(ledger.store.get(OPEN_TOOLS) or "[]"))
    if call.name not in ledger.migrated_tools:
        return
    digests = {name: format_1_digest(value, is_argument=True) or "" for name, value in call.arguments.items()}
    old_match = match_of(call.name, call.caller.user, call.caller.run_id, digests)

    def linked(record: Record) -> Record | None:
        if record.match != old_match:
            return None
        identity = identity_of(call)
        return record.changed(match=identity.match, likeness=identity.likeness, digest=identity.arguments)

    for record in ledger.query(CallQuery(match=old_match)):
        try:
            if is_callers(call, record) and is_bound_to(call, record):
                ledger.update(record, linked)
        except Unassigned:
            if record.state in ("unknown", "paused"):  # a new call might repeat its effect
                raise


def _constants(call: CallState) -> dict[str, Any]:
    return {name: value for name, value in call.spec.fixed.items() if isinstance(value, _CONSTANTS)}


def _context(call: CallState) -> dict[str, Any]:
    """The entries of the context, under the names that format 1 gave them."""
    state = call.ctx.state
    added = {f".{name}": value for name, value in context_entries(call.ctx).items() if "[" not in name}
    return added | (
        {str(k): v for k, v in state.items()} if isinstance(state, Mapping) else {".state": state}
    )


def format_1_digest(*values: Any, is_argument: bool = False) -> str | None:
    """The digest that format 1 used, or None if the values are not plain data."""
    if not Canonical(values).is_data:
        return None
    return old_digest(*(_form(value, is_argument) for value in values))


def _form(value: Any, is_argument: bool) -> Any:
    def forms(items: Any) -> Iterator[Any]:
        return (_form(item, is_argument) for item in items)

    cls = type(value)
    if cls in (str, int, float, bool, type(None)):
        return value
    if isinstance(value, list | tuple):
        return ["list", *forms(value)]
    if isinstance(value, Mapping):
        return ["map", *sorted((list(forms(pair)) for pair in value.items()), key=lambda pair: repr(pair[0]))]
    if isinstance(value, set | frozenset):
        return ["set", *sorted(forms(value), key=repr)]
    if is_secret(cls):
        return ["secret", *forms([value.get_secret_value()])]
    if dataclasses.is_dataclass(cls):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(cls)}
    elif hasattr(cls, "__pydantic_fields__"):
        generated = {name for name, field in cls.__pydantic_fields__.items() if field.default_factory}
        left_out = generated - value.model_fields_set if is_argument else set()
        fields = {name: getattr(value, name) for name in cls.__pydantic_fields__.keys() - left_out}
        fields |= {name: getattr(value, name) for name in ("__pydantic_extra__", "__pydantic_private__")}
    else:
        return ["value", to_plain(value, is_result=False)]
    return [cls.__qualname__, *forms([fields])]
