"""Dumps a pydantic model by its own serializers, aliases and exclusions, less what pydantic mishandles."""

import copy
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from toolrail._data.media import Media
from toolrail._results.result_types import registered

Convert = Callable[[Any], Any]
Visit = Callable[[Any, Convert], Any]

_SCALARS = frozenset({str, int, bool, type(None)})


def dump_model(model: Any, convert: Convert, visit: Visit) -> Any:
    """`convert` makes any value plain. `visit(value, handler)` calls the handler unless it is in a cycle."""
    shield = _Shield(convert, visit)
    try:
        return shield.dump(model, _is_mishandled)
    except (PydanticSerializationError, UnicodeDecodeError):
        pass  # bytes that are not text, or a field's own serializer that wants the very value that was held
    try:
        return shield.dump(model, lambda value: isinstance(value, bytes) or _is_mishandled(value))
    except (PydanticSerializationError, UnicodeDecodeError):
        return shield.dump(model, lambda value: isinstance(value, Iterator))


def _is_mishandled(value: Any) -> bool:
    """pydantic drains an iterator, writes NaN as null and Media as bytes, and knows no registered type."""
    return isinstance(value, (Iterator, float, Media, *registered.converters)) or _has_colliding_keys(value)


def _has_colliding_keys(value: Any) -> bool:
    """pydantic writes 1 and "1" as one name, and keeps the last value."""
    if not isinstance(value, dict) or set(map(type, value)) in ({str}, {int}):
        return False
    try:
        return len(to_jsonable_python(dict.fromkeys(value))) < len(value)
    except (ValueError, TypeError, PydanticSerializationError):  # the model may know how to write them
        return False


class _Held:
    """Stands in for a value, so that pydantic hands it to the fallback, unless the field is excluded."""

    def __init__(self, value: Any, convert: Convert) -> None:
        self._value = value
        self._convert = convert

    @cached_property
    def plain(self) -> Any:
        return self._convert(self._value)

    def __repr__(self) -> str:
        return str(self.plain)


class _Shield:
    def __init__(self, convert: Convert, visit: Visit) -> None:
        self._convert = convert
        self._visit = visit
        self._held: dict[int, _Held] = {}
        self._holds: Callable[[Any], bool] = _is_mishandled

    def dump(self, model: Any, holds: Callable[[Any], bool]) -> Any:
        self._holds = holds
        return type(model).__pydantic_serializer__.to_python(
            self._record(model), mode="json", by_alias=True, warnings=False, fallback=self._fallback
        )

    def _fallback(self, value: Any) -> Any:
        return value.plain if type(value) is _Held else self._convert(value)

    def _shielded(self, value: Any) -> Any:
        """The value itself, or a copy in which all that needs it is held."""
        cls = type(value)
        if cls in _SCALARS or (isinstance(value, float) and math.isfinite(value)):
            return value
        if self._holds(value):
            return self._held.setdefault(id(value), _Held(value, self._convert))
        if hasattr(cls, "__pydantic_serializer__") or dataclasses.is_dataclass(cls):
            return self._visit(value, self._record)
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            return self._visit(value, self._container)
        return value

    def _container(self, value: Any) -> Any:
        if isinstance(value, dict):
            changed = self._changed(value)
            return value | changed if changed else value
        items = list(value)
        changed = self._changed(dict(enumerate(items)))
        if not changed:
            return value
        items = [changed.get(index, item) for index, item in enumerate(items)]
        return tuple(items) if isinstance(value, tuple) else items

    def _record(self, record: Any) -> Any:
        if dataclasses.is_dataclass(record):
            fields = {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}
        else:
            fields = {**vars(record), "__pydantic_extra__": getattr(record, "__pydantic_extra__", None)}
        if changed := self._changed(fields):
            record = copy.copy(record)
            for name, value in changed.items():
                object.__setattr__(record, name, value)
        return record

    def _changed(self, members: dict[Any, Any]) -> dict[Any, Any]:
        return {key: safe for key, value in members.items() if (safe := self._shielded(value)) is not value}
