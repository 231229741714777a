"""The one table of how an object becomes simpler data. What a converter returns is converted in turn."""

import base64
import dataclasses
import datetime
import decimal
import inspect
import io
import types
from collections import UserString
from collections.abc import Collection, Mapping, MappingView, Sequence, Set
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from pydantic_core import to_jsonable_python

from toolrail._data.libraries import is_mapped, is_v1_model, library_name
from toolrail._data.media import Media
from toolrail._results import library_types, orm, tables
from toolrail._results.fields import declared_fields, exclusions, hidden_fields, is_model
from toolrail._results.plain import Truncated
from toolrail._results.result_types import Converter, registered

_BY_LIBRARY = tables.CONVERTERS | orm.CONVERTERS | library_types.CONVERTERS


class Unsorted(list[Any]):
    """The members of a set that can be sorted only once they are plain data."""


def converter_for(cls: type, hides: bool = True) -> Converter | None:
    """None for pydantic models and what pydantic writes, and for media, iterators and queries.

    With `hides`, the converter leaves out the fields that are declared with `repr=False`.
    """
    return registered_converter(cls) or _built_in_converter(cls, hides)


def repeatable_converter_for(cls: type) -> Converter:
    """A converter that may run again if the first try at writing fails. Raises TypeError if there is none."""
    converter = None if registered_converter(cls) else _built_in_converter(cls, True)
    if converter is None or converter in library_types.MAKE_MEDIA:
        raise TypeError(cls)
    return converter


def registered_converter(cls: type) -> Converter | None:
    converters = registered.converters
    return next(filter(None, map(converters.get, cls.__mro__)), None) if converters else None


@lru_cache(maxsize=1024)
def _built_in_converter(cls: Any, hides: bool) -> Converter | None:
    is_walked = cls in (int, dict, list, range, Truncated, Unsorted, orm.Detached)
    if is_walked or issubclass(cls, Media) or orm.query_reader(cls):
        return None
    for base in cls.__mro__:
        if converter := _BY_LIBRARY.get(library_name(base)):
            return converter
    hidden = hidden_fields(cls) if hides else frozenset()
    if is_mapped(cls):  # It may also be a dataclass or a model, whose fields include relationships.
        return orm.mapped_converter(cls, hidden)
    if is_model(cls):
        return None
    if is_v1_model(cls):
        return lambda model: _v1_fields(model, hides)
    if dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__"):
        return _attributes([name for name in declared_fields(cls) if name not in hidden])
    if issubclass(cls, tuple) and (names := getattr(cls, "_fields", ())):
        return lambda value: dict(zip(names, value))  # noqa: B905 (`strict` costs a third more)
    if issubclass(cls, tuple) and hasattr(cls, "n_fields"):  # a named tuple written in C, as os.stat returns
        return _attributes([name for name, member in vars(cls).items() if inspect.ismemberdescriptor(member)])
    return next((converter for base, converter in _BY_BASE if issubclass(cls, base)), None)


def _v1_fields(model: Any, hides: bool) -> Any:
    data = model.dict(by_alias=True, exclude=(exclusions(model) if hides else None) or None)
    return data.get("__root__", data)


def _attributes(names: list[str]) -> Converter:
    def convert(record: Any) -> dict[str, Any]:
        stored: dict[str, Any] | None = getattr(record, "__dict__", None)
        if stored and list(stored) == names:
            return stored
        try:
            return {name: getattr(record, name) for name in names}
        except AttributeError:  # a field with `init=False` that was never set
            return {name: getattr(record, name) for name in names if hasattr(record, name)}

    return convert


def _set(members: Collection[Any]) -> list[Any]:
    """Sorted, so that the same set always reads the same."""
    return sorted(members) if set(map(type, members)) in ({str}, {int}, set()) else Unsorted(members)


def _bytes(data: Any) -> Any:
    try:
        return bytes(data).decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(bytes(data)).decode()}


_BY_BASE: list[tuple[Any, Converter]] = [
    (Enum, lambda member: member.value),
    (str, str.__str__),
    (int, int.__int__),
    (float, float),
    (decimal.Decimal | PurePath, str),
    (datetime.timedelta, to_jsonable_python),
    (bytes | bytearray | memoryview, _bytes),
    (io.StringIO | io.BytesIO, lambda buffer: buffer.getvalue()),
    (types.SimpleNamespace, vars),
    (Mapping, lambda mapping: orm.by_name(mapping.items())),
    (UserString, lambda text: text.data),
    (MappingView | Sequence, list),
    (Set, _set),
]
