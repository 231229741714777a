"""Applies an approver's edits, and checks that a call is still the one that was approved."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from pydantic import BaseModel

from toolrail._core.call_json import shown_arguments, stored_request
from toolrail._core.gate.questions import evaluate_rule, preview_of
from toolrail._core.gate.resuming import request_of
from toolrail._core.ledger.decisions import question_fields, shown_as
from toolrail._core.ledger.record import Record
from toolrail._core.state import CallState
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError, InvalidArguments
from toolrail._results import plain_arguments
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._schema.json_tree import MASK
from toolrail._tools.spec import ToolSpec


def apply_edits(call: CallState, edits: Mapping[str, Any]) -> None:
    """Apply edits, and raise if validation changes them: the approver wrote already validated values."""
    try:
        call.revise(edits)
        shown = shown_arguments(call)
        for name, edit in edits.items():
            _check(name, edit, shown.get(name))
    except InvalidArguments as error:
        raise InvalidArguments(f"The approver changed the arguments, and they do not fit. {error}") from None


def check_edits(spec: ToolSpec | None, record: Record, edits: Mapping[str, Any]) -> Record:
    """Validate edits when they are made, if the tool is known. The resume checks again, with guards."""
    if spec is None:
        return record
    call = CallState(request_of(record), ToolContext(record.run_id, record.user, _NoState()), BLOCKING)
    call.spec = spec
    try:
        call.sent = call.given = spec.parser.parse(call.request.arguments, call.request.positional)[0]
    except InvalidArguments:  # the original arguments are invalid, not the edit
        return record
    try:
        apply_edits(call, edits)
    except InvalidArguments as error:
        raise ApprovalError(str(error)) from None
    record = shown_as(record, shown_arguments(call))
    with suppress(Exception):  # a rule or preview that needs `ctx.state` runs at the resume instead
        if question := run_blocking(evaluate_rule(call)):
            record = record.changed(approvers=question_fields(question)["approvers"])
    with suppress(Exception):
        record = record.changed(preview=run_blocking(preview_of(call)))
    return record


class _NoState(Mapping[str, Any]):
    """A `ctx.state` that raises on any use, so that a rule cannot mistake it for an empty one."""

    def __getitem__(self, key: str) -> NoReturn:
        raise RuntimeError("The caller's context is not known here.")

    def __iter__(self) -> Iterator[str]:
        return iter(self[""])

    def __len__(self) -> int:
        return len(self[""])


def secret_names(spec: ToolSpec, shown: Mapping[str, Any]) -> list[str]:
    """The arguments that hold a secret, or would once they are edited."""
    return sorted(spec.password_parameters.union(name for name in shown if MASK in json.dumps(shown[name])))


def is_as_shown(call: CallState, record: Record) -> bool:
    """Whether the arguments are still those that the approver saw, despite any new default or guard.

    Values that validation generates, such as a default UUID, differ each time and are ignored.
    """
    now, first, second = shown_arguments(call), {}, {}
    if not call.spec.parser.is_repeatable and stored_request(call) is not None:
        first, second = (plain_arguments(call.parse_again()) for _ in range(2))
        _mark_generated(call.sent, second)
    names = (now.keys() | record.arguments.keys()) - (record.edits or {}).keys()
    return all(_is_same(record.arguments.get(n), now.get(n), first.get(n), second.get(n)) for n in names)


def _is_same(shown: Any, now: Any, first: Any, second: Any) -> bool:
    """Compare `shown` with `now`, ignoring the parts where two validations of one request differ."""
    if json.dumps(shown) == json.dumps(now):
        return True
    if first == second:
        return False
    if not isinstance(now, dict | list):
        return True
    shown, now, first, second = map(_members, (shown, now, first, second))
    keys = now.keys() | shown.keys()
    return all(_is_same(shown.get(key), now.get(key), first.get(key), second.get(key)) for key in keys)


def _mark_generated(value: Any, plain: Any) -> None:
    """Mark fields filled by a `default_factory`, since a clock can return the same value twice."""
    members = _members(value)
    if isinstance(value, BaseModel) and isinstance(plain, dict):
        for name, field in type(value).model_fields.items():
            key = name if name in plain else field.serialization_alias or name
            if field.default_factory is not None and name not in value.model_fields_set:
                plain[key] = ...
            else:
                members[key] = getattr(value, name, None)
    for key, member in _members(plain).items():
        if key in members:
            _mark_generated(members[key], member)


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return dict(value)
    return dict(enumerate(value)) if isinstance(value, list | tuple) else {}


def _check(name: str, edit: Any, validated: Any) -> None:
    if edit == MASK:
        raise InvalidArguments(f"{name} holds the mask of a secret, not the secret.")
    if isinstance(edit, dict | list):
        members = dict(enumerate(validated)) if isinstance(validated, list) else validated
        are_lists = isinstance(edit, list) and isinstance(validated, list)
        is_reordered = are_lists and set(map(str, edit)) == set(map(str, validated))  # a set has no order
        for key, member in edit.items() if isinstance(edit, dict) else enumerate(edit):
            counterpart = members.get(key) if isinstance(members, dict) and not is_reordered else None
            _check(name, member, counterpart)
    elif None not in (numbers := (_number(edit), _number(validated))) and numbers[0] != numbers[1]:
        raise InvalidArguments(f"Validation turns {edit} in {name} into {validated}, so it cannot be edited.")


def _number(value: Any) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None  # "Nan" may be a person's name
