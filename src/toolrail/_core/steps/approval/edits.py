"""An approver sees validated values, and an edit is validated again. That must not change what they meant."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from toolrail._data.errors import InvalidArguments
from toolrail._results import to_plain

_MASK = "**********"  # how pydantic shows a secret


def check_edits(edits: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
    for name, edit in edits.items():
        _check(name, edit, to_plain(arguments.get(name)))


def _check(name: str, edit: Any, validated: Any) -> None:
    if edit == _MASK:
        raise InvalidArguments(f"{name} holds the mask of a secret, not the secret.")
    if isinstance(edit, dict | list):
        members = dict(enumerate(validated)) if isinstance(validated, list) else validated
        are_lists = isinstance(edit, list) and isinstance(validated, list)
        is_reordered = are_lists and set(map(str, edit)) == set(map(str, validated))  # as in a set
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
    return number if number.is_finite() else None  # "Nan" is a name
