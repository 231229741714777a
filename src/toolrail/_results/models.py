"""Lets pydantic write a value whole, after checking that it holds nothing that pydantic mishandles.

pydantic drains an iterator, even an endless one. It writes NaN as null and `Media` as bytes, merges keys such
as 1 and "1", follows the relationships of a mapped dataclass, and shows hidden fields. A model that holds any
of these is left to `stand_ins`.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum, EnumType
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from pathlib import PurePath
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import to_json

from toolrail._data.libraries import is_mapped
from toolrail._data.media import Media
from toolrail._results.converters import converter_for, registered_converter
from toolrail._results.fields import declared_fields, excluded_fields, hidden_fields, is_model
from toolrail._results.orm import query_reader
from toolrail._results.plain import all_finite
from toolrail._results.walking import FINITE_SCALARS, are_finite, by_type

_ColumnReader = Callable[[list[Any]], list[Any]]

_SAME_AS_CONVERTED = (Decimal, PurePath, Enum, timedelta)
"""pydantic writes these as their converters do."""
_KEY_TYPES: tuple[set[type], ...] = ({str}, {int}, {date}, {UUID}, set())


def models_json(models: list[Any], hides: bool = True, excludes: bool = True) -> bytes | None:
    """The JSON of a list of models of one class. None for any other list, or if it cannot be trusted."""
    cls: Any = type(models[0]) if models else None
    if not is_model(cls) or len(set(map(type, models))) > 1 or registered_converter(cls):
        return None
    try:
        if (readers := _column_readers(cls)) is None or (not excludes and excluded_fields(cls)):
            return None
        for read in readers:
            for inner, group in by_type(column, _columns) if (column := read(models)) else ():
                if not _is_safe(inner, group) or (not excludes and excluded_fields(inner)):
                    return None
        exclude = {"__all__": set(hidden_fields(cls))} if hides and hidden_fields(cls) else None
        encoded = _list_serializer(cls).to_json(models, by_alias=True, warnings=False, exclude=exclude)
    except Exception:
        return None
    return encoded if all_finite(encoded) else None  # A model's own serializer may return NaN.


def mixed_json(value: Any) -> bytes | None:
    """The JSON of data that orjson cannot write, because of its models or its keys. It may raise."""
    is_needed = False
    for cls, group in by_type([value], _columns):
        if cls in (set, frozenset) or not _is_safe(cls, group):  # pydantic does not sort a set
            return None
        is_needed = is_needed or is_model(cls) or (cls is dict and type(next(iter(group[0]), "")) is not str)
    encoded = to_json(value, by_alias=True) if is_needed else None
    return encoded if encoded and all_finite(encoded) else None


def _is_safe(cls: Any, group: list[Any]) -> bool:
    if cls is float:
        return are_finite(group)
    if cls is list or cls is tuple:
        return True
    if cls is dict:
        types = set(map(type, chain.from_iterable(group)))
        return types in _KEY_TYPES and not any(map(registered_converter, types))
    if registered_converter(cls) or not _is_safe_type(cls):
        return False
    return not isinstance(cls, EnumType) or {type(member.value) for member in set(group)} <= FINITE_SCALARS


@lru_cache(maxsize=1024)
def _is_safe_type(cls: Any) -> bool:
    if is_model(cls) or dataclasses.is_dataclass(cls):
        return _column_readers(cls) is not None and not hidden_fields(cls)
    if issubclass(cls, Iterator | list) or is_mapped(cls) or query_reader(cls):
        return False
    return cls in (set, frozenset) or issubclass(cls, _SAME_AS_CONVERTED) or converter_for(cls) is None


def _columns(cls: Any, group: list[Any]) -> list[list[Any]]:
    return [read(group) for read in _column_readers(cls) or ()]


@lru_cache(maxsize=1024)
def _column_readers(cls: Any) -> list[_ColumnReader] | None:
    """A reader for each field that may hold more than a JSON scalar. None if the class cannot be checked."""
    if is_mapped(cls) or issubclass(cls, Media):
        return None
    if not is_model(cls):
        return [_column_reader(name, Any) for name in declared_fields(cls)]
    computed = cls.__pydantic_decorators__.computed_fields.values()
    if not all(_is_scalar(_computed_type(each.info)) for each in computed):
        return None
    annotations = {name: field.annotation for name, field in cls.__pydantic_fields__.items()}
    if getattr(cls, "model_config", {}).get("extra") == "allow":
        annotations["__pydantic_extra__"] = Any
    return [_column_reader(name, each) for name, each in annotations.items() if not _is_scalar(each)]


def _column_reader(name: str, annotation: Any) -> _ColumnReader:
    get = attrgetter(name)
    if annotation is float:
        return lambda records: [] if are_finite(map(get, records)) else [math.nan]
    return lambda records: list(map(get, records))


def _computed_type(info: Any) -> Any:
    getter = getattr(info.wrapped_property, "fget", None)
    return getattr(getter, "__annotations__", {}).get("return", Any)


def _is_scalar(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType):
        return all(map(_is_scalar, get_args(annotation)))
    return get_origin(annotation) is Literal or any(annotation is cls for cls in FINITE_SCALARS)


@lru_cache(maxsize=1024)
def _list_serializer(model: Any) -> Any:
    """A quarter quicker than letting pydantic look up each item's serializer."""
    return TypeAdapter(list[model]).serializer
