"""The values that a `default_factory` made during validation, such as a UUID or the current time.

A worker's validation makes new ones, so the caller sends its own, each under its path in the arguments.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from toolrail._core.state import CallState
from toolrail._data.libraries import is_mapped
from toolrail._results.plain import SCALARS

_Place = tuple[str, Any, str]
"""A path, and the object and the name of the field that it leads to."""


def generated_defaults(call: CallState) -> dict[str, Any]:
    if call.spec.parser.is_repeatable:
        return {}
    sent = call.unvalidated()
    parameters = {name: value for name, value in call.given.items() if name not in sent}
    return parameters | {path: getattr(owner, name) for path, owner, name in _places(call.given, "", set())}


def set_generated_defaults(call: CallState, values: Mapping[str, Any]) -> None:
    if values:
        call.given |= {name: values[name] for name in call.given.keys() & values.keys()}
        for path, owner, name in _places(call.given, "", set()):
            if path in values:
                object.__setattr__(owner, name, values[path])  # A model still counts the field as unset.


def _places(value: Any, path: str, seen: set[int]) -> Iterator[_Place]:
    cls = type(value)
    if cls in SCALARS or id(value) in seen or is_mapped(cls):
        return
    seen.add(id(value))
    members: dict[Any, Any] = {}
    generated: list[str] = []
    if hasattr(value, "model_fields_set"):
        members, fields = vars(value), cls.model_fields.items()
        generated = [name for name, f in fields if f.default_factory and name not in value.model_fields_set]
    elif dataclasses.is_dataclass(cls):
        members = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(cls)}
        generated = [f.name for f in dataclasses.fields(cls) if f.default_factory is not dataclasses.MISSING]
    elif isinstance(value, dict | list | tuple):
        members = value if isinstance(value, dict) else dict(enumerate(value))
    yield from ((f"{path}/{name!r}", value, name) for name in generated)
    for key, member in members.items():
        yield from _places(member, f"{path}/{key!r}", seen)
