"""The values that validation adds to a call's arguments, such as a new UUID or the current time.

A worker's validation would make others, so the caller sends its own: a tree with the shape of the arguments.
"""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from toolrail._core.state import CallState
from toolrail._data.credentials import is_listed
from toolrail._data.libraries import is_mapped
from toolrail._results.fields import excluded_fields, hidden_fields, is_model
from toolrail._results.plain import SCALARS
from toolrail.remote._values import portable, restored

Tree = dict[str, Any]
"""Under "values", one object's own values. Under "inside", its members' trees. Both go by each key's repr."""


def generated_values(call: CallState) -> Tree:
    return {} if call.spec.parser.is_repeatable else _tree(dict(call.given), call.unvalidated(), set())


def set_generated_values(call: CallState, tree: Tree) -> None:
    if tree:
        call.given |= _changes(dict(call.given), tree)


def _tree(value: Any, sent: Any, seen: set[int]) -> Tree:
    if type(value) in SCALARS or id(value) in seen:
        return {}
    seen.add(id(value))
    members, sent = _members(value), _members(sent)
    values = portable({repr(k): each for k, each in members.items() if k not in sent and each is not None})
    inside = {
        repr(key): tree
        for key, each in members.items()
        if repr(key) not in values and (tree := _tree(each, sent.get(key), seen))
    }
    return {"values": values, "inside": inside} if values or inside else {}


def _changes(value: Any, tree: Tree) -> dict[Any, Any]:
    values, changes = restored(tree["values"]), {}
    for key, member in _members(value).items():
        if repr(key) in values and values[repr(key)] != member:
            changes[key] = values[repr(key)]
        elif (inside := tree["inside"].get(repr(key))) and (inner := _changes(member, inside)):
            changes[key] = _changed_copy(member, inner)
    return changes


def _changed_copy(value: Any, changes: Mapping[Any, Any]) -> Any:
    """A validator may have looked the value up, so the original is left as it is."""
    if type(value) is dict:
        return {**value, **changes}
    if type(value) in (list, tuple):
        return type(value)(changes.get(index, item) for index, item in enumerate(value))
    value = copy.copy(value)
    for name, member in changes.items():
        object.__setattr__(value, name, member)  # A model still counts the field as unset.
    return value


def _members(value: Any) -> Mapping[Any, Any]:
    """What may be a secret is left out, since the tree is written to Redis."""
    cls: Any = type(value)
    if cls in (list, tuple):
        return dict(enumerate(value))
    if cls is dict:
        members = value
    elif is_mapped(cls) or not (is_model(cls) or dataclasses.is_dataclass(cls)):
        return {}
    else:
        names = cls.__pydantic_fields__ if is_model(cls) else [f.name for f in dataclasses.fields(cls)]
        hidden = hidden_fields(cls).union(excluded_fields(cls))
        members = {name: getattr(value, name, None) for name in names if name not in hidden}
    return {key: each for key, each in members.items() if not _may_be_secret(key)}


def _may_be_secret(key: Any) -> bool:
    """An idempotency key is on the list too, but it is no secret, and is usually generated."""
    return type(key) is str and is_listed(key) and key != "idempotency_key"
