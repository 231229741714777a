"""The one table of how an object becomes simpler data. What a converter returns is converted in turn."""

import base64
import dataclasses
import decimal
import inspect
import io
import types
from collections import UserString
from collections.abc import Iterable, Mapping, MappingView, Sequence, Set
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from toolrail._data.libraries import is_mapped, is_v1_model, library_name
from toolrail._data.media import Media
from toolrail._results import library_types, orm, tables
from toolrail._results.plain import Truncated
from toolrail._results.result_types import Converter, registered

_BY_LIBRARY = tables.CONVERTERS | orm.CONVERTERS | library_types.CONVERTERS


def converter_for(cls: type) -> Converter | None:
    """None for pydantic models and what pydantic writes, and for media, iterators and queries."""
    return registered_converter(cls) or _built_in_converter(cls)


def cheap_converter_for(cls: type) -> Converter:
    """A converter that may run again if the first try at writing fails. Raises TypeError if there is none."""
    converter = None if registered_converter(cls) else _built_in_converter(cls)
    if converter is None or converter is set_items or converter in library_types.MAKE_MEDIA:
        raise TypeError(cls)
    return converter


def registered_converter(cls: type) -> Converter | None:
    return next(filter(None, map(registered.converters.get, cls.__mro__)), None)


@lru_cache(maxsize=1024)
def _built_in_converter(cls: Any) -> Converter | None:
    if cls in (int, dict, list, range, Truncated) or issubclass(cls, Media) or orm.query_reader(cls):
        return None
    for base in cls.__mro__:
        if converter := _BY_LIBRARY.get(library_name(base)):
            return converter
    if is_mapped(cls):  # it may also be a dataclass or a model, whose fields include relationships
        return orm.mapped_columns
    if hasattr(cls, "__pydantic_serializer__"):
        return None
    if is_v1_model(cls):
        return lambda model: (data := model.dict(by_alias=True)).get("__root__", data)
    if dataclasses.is_dataclass(cls):
        return _attributes(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__attrs_attrs__"):
        return _attributes(field.name for field in cls.__attrs_attrs__)
    if issubclass(cls, tuple) and (names := getattr(cls, "_fields", ())):
        return lambda value: dict(zip(names, value, strict=True))
    if issubclass(cls, tuple) and hasattr(cls, "n_fields"):  # a named tuple written in C, as os.stat gives
        return _attributes(name for name, member in vars(cls).items() if inspect.ismemberdescriptor(member))
    return next((converter for base, converter in _BY_BASE if issubclass(cls, base)), None)


def _attributes(field_names: Iterable[str]) -> Converter:
    names = list(field_names)

    def convert(record: Any) -> dict[str, Any]:
        stored: dict[str, Any] = getattr(record, "__dict__", {})
        if names and list(stored) == names:
            return stored
        return {name: getattr(record, name) for name in names if hasattr(record, name)}

    return convert


def set_items(members: Iterable[Any]) -> list[Any]:
    """`Conversion` sorts them once they are plain."""
    return list(members)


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
    (bytes | bytearray | memoryview, _bytes),
    (io.StringIO | io.BytesIO, lambda buffer: buffer.getvalue()),
    (types.SimpleNamespace, vars),
    (Mapping, lambda mapping: orm.by_name(mapping.items())),
    (UserString, lambda text: text.data),
    (MappingView | Sequence, list),
    (Set, set_items),
]
