"""Dumps a pydantic model that holds values which pydantic mishandles (see `models`).

The model's own serializers, aliases and exclusions still apply. pydantic gets a copy with a stand-in for each
such value, and hands the stand-in to its `fallback`, unless the field is excluded.
"""

import copy
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from toolrail._data.libraries import is_mapped
from toolrail._data.media import Media
from toolrail._results.converters import registered_converter
from toolrail._results.fields import excluded_fields, exclusions, is_model
from toolrail._results.orm import with_committed_values
from toolrail._results.result_types import Converter, registered
from toolrail._results.walking import FINITE_SCALARS

Visit = Callable[[Any, Converter], Any]


def dump_model(model: Any, convert: Converter, visit: Visit, hides: bool, excludes: bool) -> Any:
    """`convert` makes any value plain. `visit(value, handler)` calls the handler unless it is in a cycle."""
    copier, excluded = _Copier(convert, visit), exclusions(model) if hides else None

    def is_mishandled(value: Any) -> bool:
        cls: type = type(value)
        return _is_mishandled(value) or (not excludes and bool(excluded_fields(cls)))

    def dump(needs_stand_in: Callable[[Any], bool]) -> Any:
        copier.needs_stand_in = needs_stand_in
        return type(model).__pydantic_serializer__.to_python(
            copier.record(model),
            mode="json",
            by_alias=True,
            warnings=False,
            exclude=excluded or None,
            fallback=lambda value: value.plain if type(value) is _StandIn else convert(value),
        )

    with suppress(PydanticSerializationError, UnicodeDecodeError):
        return dump(is_mishandled)
    with suppress(PydanticSerializationError, UnicodeDecodeError):  # It may hold bytes that are not text.
        return dump(lambda value: isinstance(value, bytes) or is_mishandled(value))
    return dump(lambda value: isinstance(value, Iterator))  # A field's serializer may need the real value.


def _is_mishandled(value: Any) -> bool:
    if is_mapped(type(value)) and not registered_converter(type(value)):
        # A loaded SQLModel table is left to pydantic, which shows only the fields of the declared class.
        return not is_model(type(value)) or vars(value).keys().isdisjoint(type(value).model_fields)
    if isinstance(value, set | frozenset | Enum) and exclusions(value):  # `exclude=` cannot reach into these
        return True
    return isinstance(value, (Iterator, float, Media, *registered.converters)) or _has_colliding_keys(value)


def _has_colliding_keys(value: Any) -> bool:
    if not isinstance(value, dict) or set(map(type, value)) in ({str}, {int}):
        return False
    try:
        return len(to_jsonable_python(dict.fromkeys(value))) < len(value)
    except (ValueError, TypeError, PydanticSerializationError):  # The model may know how to write them.
        return False


class _StandIn:
    __slots__ = ("_convert", "_plain", "_value")  # pydantic takes any object with a `__dict__` for a model

    def __init__(self, value: Any, convert: Converter) -> None:
        self._value = value
        self._convert = convert

    @property
    def plain(self) -> Any:
        if not hasattr(self, "_plain"):
            self._plain = self._convert(self._value)
        return self._plain

    def __repr__(self) -> str:
        return str(self.plain)


class _Copier:
    """Copies only the parts that lead to a stand-in. A value keeps its stand-in from one try to the next."""

    def __init__(self, convert: Converter, visit: Visit) -> None:
        self.needs_stand_in: Callable[[Any], bool] = _is_mishandled
        self._convert = convert
        self._visit = visit
        self._stand_ins: dict[int, _StandIn] = {}

    def record(self, record: Any) -> Any:
        if dataclasses.is_dataclass(record):
            fields = {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}
        else:
            fields = {**vars(record), "__pydantic_extra__": getattr(record, "__pydantic_extra__", None)}
        if changed := self._changed(fields):
            record = copy.copy(record)
            for name, value in changed.items():
                object.__setattr__(record, name, value)
        return record

    def _container(self, value: Any) -> Any:
        changed = self._changed(value if isinstance(value, dict) else dict(enumerate(value)))
        if not changed:
            return value
        if isinstance(value, dict):
            return value | changed
        items = [changed.get(index, item) for index, item in enumerate(value)]
        return tuple(items) if isinstance(value, tuple) else items

    def _changed(self, members: dict[Any, Any]) -> dict[Any, Any]:
        return {key: safe for key, value in members.items() if (safe := self._safe(value)) is not value}

    def _safe(self, value: Any) -> Any:
        cls = type(value)
        if cls in FINITE_SCALARS or (isinstance(value, float) and math.isfinite(value)):
            return value
        if is_mapped(cls) and is_model(cls):
            value = with_committed_values(value)
        if self.needs_stand_in(value):
            return self._stand_ins.setdefault(id(value), _StandIn(value, self._convert))
        if is_mapped(cls):  # Setting a field of its copy would mark the row as changed in its session.
            return value
        if is_model(cls) or dataclasses.is_dataclass(cls):
            return self._visit(value, self.record)
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            return self._visit(value, self._container)
        return value
