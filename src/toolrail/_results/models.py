"""Writes pydantic models with their own serializers, aliases and exclusions.

pydantic mishandles some values: it drains an iterator, even an endless one, writes NaN as null and `Media` as
bytes, merges keys such as 1 and "1", and follows the relationships of a mapped dataclass. So a model is
checked for these first, and dumped with a stand-in for each.
"""

import copy
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from enum import Enum, EnumType
from functools import cached_property, lru_cache
from itertools import chain
from operator import attrgetter
from pathlib import PurePath
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic_core import PydanticSerializationError, to_jsonable_python

from toolrail._data.libraries import is_mapped
from toolrail._data.media import Media
from toolrail._results.converters import converter_for, registered_converter
from toolrail._results.orm import query_reader
from toolrail._results.result_types import registered
from toolrail._results.walking import JSON_SCALARS, are_finite, by_type

Convert = Callable[[Any], Any]
ColumnReader = Callable[[list[Any]], list[Any]]
Visit = Callable[[Any, Convert], Any]

# pydantic writes these as their converters do.
_WRITTEN_ALIKE = (Decimal, PurePath, Enum)


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_serializer__")


def pydantic_can_write(value: Any) -> bool:
    """Whether the value holds a model, and `pydantic_core.to_json` would write it faithfully or raise."""
    has_model = False
    for cls, group in by_type([value], _fields_to_check):
        if not _can_write(cls, group):
            return False
        has_model = has_model or is_model(cls)
    return has_model


def _can_write(cls: Any, group: list[Any]) -> bool:
    if cls is float:
        return are_finite(group)
    if cls is list or cls is tuple:
        return True
    if cls is dict:
        return set(map(type, chain.from_iterable(group))) in (set(), {str}, {int})
    if registered_converter(cls) or not _writes_type(cls):
        return False
    return not isinstance(cls, EnumType) or {type(member.value) for member in set(group)} <= JSON_SCALARS


@lru_cache(maxsize=1024)
def _writes_type(cls: Any) -> bool:
    if issubclass(cls, Iterator | Media | list) or is_mapped(cls) or query_reader(cls):
        return False
    if is_model(cls) or dataclasses.is_dataclass(cls):
        return _column_readers(cls) is not None
    return issubclass(cls, _WRITTEN_ALIKE) or converter_for(cls) is None


def _fields_to_check(cls: Any, group: list[Any]) -> list[list[Any]]:
    return [read(group) for read in _column_readers(cls) or ()]


@lru_cache(maxsize=1024)
def _column_readers(cls: Any) -> list[ColumnReader] | None:
    """A reader for each field that may hold more than a JSON scalar. None if a computed field may."""
    if not is_model(cls):
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        return [_column_reader(field.name, Any) for field in fields]
    computed = cls.__pydantic_decorators__.computed_fields.values()
    if not all(_is_scalar(_computed_type(each.info)) for each in computed):
        return None
    annotations = {name: field.annotation for name, field in cls.__pydantic_fields__.items()}
    if getattr(cls, "model_config", {}).get("extra") == "allow":
        annotations["__pydantic_extra__"] = Any
    return [_column_reader(name, each) for name, each in annotations.items() if not _is_scalar(each)]


def _column_reader(name: str, annotation: Any) -> ColumnReader:
    get = attrgetter(name)
    if annotation is float:  # the sum is finite only if every value is
        return lambda records: [sum(map(get, records))]
    return lambda records: list(map(get, records))


def _computed_type(info: Any) -> Any:
    getter = getattr(info.wrapped_property, "fget", None)
    return getattr(getter, "__annotations__", {}).get("return", Any)


def _is_scalar(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType):
        return all(map(_is_scalar, get_args(annotation)))
    return get_origin(annotation) is Literal or any(annotation is cls for cls in JSON_SCALARS)


def dump_model(model: Any, convert: Convert, visit: Visit) -> Any:
    """`convert` makes any value plain. `visit(value, handler)` calls the handler unless it is in a cycle."""
    dumper = _Dumper(convert, visit)
    try:
        return dumper.dump(model, _is_mishandled)
    except (PydanticSerializationError, UnicodeDecodeError):
        pass  # bytes that are not text, or a field's own serializer that needs the real value
    try:
        return dumper.dump(model, lambda value: isinstance(value, bytes) or _is_mishandled(value))
    except (PydanticSerializationError, UnicodeDecodeError):
        return dumper.dump(model, lambda value: isinstance(value, Iterator))


def _is_mishandled(value: Any) -> bool:
    if is_mapped(type(value)) and not registered_converter(type(value)):
        # A loaded SQLModel table is left to pydantic, which shows only the fields of the declared class.
        return not is_model(type(value)) or vars(value).keys().isdisjoint(type(value).model_fields)
    return isinstance(value, (Iterator, float, Media, *registered.converters)) or _has_colliding_keys(value)


def _has_colliding_keys(value: Any) -> bool:
    """pydantic writes 1 and "1" as one name, and keeps the last value."""
    if not isinstance(value, dict) or set(map(type, value)) in ({str}, {int}):
        return False
    try:
        return len(to_jsonable_python(dict.fromkeys(value))) < len(value)
    except (ValueError, TypeError, PydanticSerializationError):  # the model may know how to write them
        return False


class _StandIn:
    """Stands in for a value, so that pydantic hands it to the fallback, unless the field is excluded."""

    def __init__(self, value: Any, convert: Convert) -> None:
        self._value = value
        self._convert = convert

    @cached_property
    def plain(self) -> Any:
        return self._convert(self._value)

    def __repr__(self) -> str:
        return str(self.plain)


class _Dumper:
    def __init__(self, convert: Convert, visit: Visit) -> None:
        self._convert = convert
        self._visit = visit
        self._stand_ins: dict[int, _StandIn] = {}
        self._needs_stand_in: Callable[[Any], bool] = _is_mishandled

    def dump(self, model: Any, needs_stand_in: Callable[[Any], bool]) -> Any:
        self._needs_stand_in = needs_stand_in
        return type(model).__pydantic_serializer__.to_python(
            self._record(model), mode="json", by_alias=True, warnings=False, fallback=self._fallback
        )

    def _fallback(self, value: Any) -> Any:
        return value.plain if type(value) is _StandIn else self._convert(value)

    def _with_stand_ins(self, value: Any) -> Any:
        """The value itself, or a copy with a stand-in for each value that needs one."""
        cls = type(value)
        if cls in JSON_SCALARS or (isinstance(value, float) and math.isfinite(value)):
            return value
        if self._needs_stand_in(value):
            return self._stand_ins.setdefault(id(value), _StandIn(value, self._convert))
        if is_mapped(cls):  # a copy would share its state with the session
            return value
        if is_model(cls) or dataclasses.is_dataclass(cls):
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
        return {
            key: safe for key, value in members.items() if (safe := self._with_stand_ins(value)) is not value
        }
