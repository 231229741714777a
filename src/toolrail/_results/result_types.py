"""How objects that JSON does not know become data: users' own types, and those of some libraries."""

import datetime
import enum
import uuid
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, TypeVar

from toolrail._data.errors import ToolDefinitionError

T = TypeVar("T")
Converter = Callable[[Any], Any]

_JSON_TYPES = (type(None), bool, int, float, str, list, dict, object)
_WRITTEN_BY_ORJSON = (datetime.date, datetime.time, enum.Enum, uuid.UUID, tuple)


class _Registered:
    def __init__(self) -> None:
        self.converters: dict[type, Converter] = {}
        self.overrides_builtins = False
        """Whether one of them is for a type that a JSON library would write without asking."""


registered = _Registered()


def register_result_type(cls: type[T], to_json: Callable[[T], Any]) -> None:
    """Show instances of `cls` and its subclasses as `to_json(instance)`, anywhere in a tool's result.

    What `to_json` returns is converted in turn, so it may hold dates, models and the like.
    """
    if not isinstance(cls, type) or not callable(to_json):
        raise ToolDefinitionError("register_result_type takes a class, then a function of one instance.")
    if cls in _JSON_TYPES:
        raise ToolDefinitionError(
            f"The JSON form of {cls.__name__} is fixed. Use result= on the tool instead."
        )
    registered.converters[cls] = to_json
    registered.overrides_builtins |= issubclass(cls, _WRITTEN_BY_ORJSON)


def converter_for(cls: type) -> Converter | None:
    """The converter of the nearest base class that has one. Libraries are known by name, not imported."""
    for base in cls.__mro__:
        library = str(base.__module__).partition(".")[0]
        if converter := registered.converters.get(base) or _LIBRARY_TYPES.get((library, base.__name__)):
            return converter
    return None


def _array(array: Any) -> Any:
    if array.ndim == 0:
        return array[()] if type(array[()]) is not type(array) else None  # a masked value is its own item
    # `tolist` would turn fine times into bare integers, and 0.1 as a float32 into 0.10000000149011612.
    if array.dtype.kind in "mMV":
        return list(array)
    if array.dtype.kind == "f" and array.dtype.itemsize < 8:
        array = array.astype(str).astype(float)
    return array.tolist()


def _scalar(scalar: Any) -> Any:
    match scalar.dtype.kind:
        case "f":
            return float(str(scalar))
        case "m" | "M" if scalar != scalar:
            return None
        case "M":
            return str(scalar)
        case "m":
            return scalar.astype("timedelta64[us]").item()
        case "V" if scalar.dtype.names:
            return {name: scalar[name] for name in scalar.dtype.names}
    return scalar.item()


def _cells(column: Any) -> list[Any]:
    """The values of a Series or an Index. pandas marks a missing value with NaN, so here it is null."""
    if hasattr(column, "levels"):
        return list(column)
    is_numpy_float = getattr(column.dtype, "char", "") in ("e", "f")
    cells = _array(column.to_numpy()) if is_numpy_float else column.tolist()
    missing = column.isna()
    if missing.any():
        return [None if absent else cell for cell, absent in zip(cells, missing.tolist(), strict=True)]
    return list(cells)


def _is_row_count(index: Any) -> bool:
    return index.name is None and index.dtype.kind == "i" and index.tolist() == list(range(len(index)))


def _series(series: Any) -> Any:
    if _is_row_count(series.index):
        return _cells(series)
    if series.index.is_unique:
        return dict(zip(_cells(series.index), _cells(series), strict=True))
    return list(zip(_cells(series.index), _cells(series), strict=True))


def _frame(frame: Any) -> Any:
    if not _is_row_count(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    names = frame.columns.tolist()
    rows = list(zip(*(_cells(column) for _, column in frame.items()), strict=True))
    if rows and frame.columns.is_unique:
        return list(map(dict, map(zip, repeat(names), rows)))
    return {"columns": names, "rows": rows}


def _by_name(members: Iterable[tuple[str, Any]]) -> Any:
    pairs = list(members)
    return dict(pairs) if len(dict(pairs)) == len(pairs) else pairs  # a join or a query may repeat a name


def _lists(multi_dict: Any) -> Any:
    return _by_name((name, value) for name, values in multi_dict.lists() for value in values)


def _struct(struct: Any) -> Any:
    fields = ((name, getattr(struct, name)) for name in struct.__struct_fields__)
    return {name: value for name, value in fields if type(value).__name__ != "UnsetType"}


_LIBRARY_TYPES: dict[tuple[str, str], Converter] = {
    ("numpy", "ndarray"): _array,
    ("numpy", "generic"): _scalar,
    ("pandas", "DataFrame"): _frame,
    ("pandas", "Series"): _series,
    ("pandas", "Index"): _cells,
    ("pandas", "ExtensionArray"): _cells,
    ("pandas", "Timestamp"): lambda moment: moment.isoformat().replace("+00:00", "Z"),
    ("pandas", "Timedelta"): lambda span: span.to_pytimedelta(),
    ("pandas", "Period"): str,
    ("pandas", "Interval"): str,
    ("pandas", "NAType"): lambda _: None,
    ("pandas", "NaTType"): lambda _: None,
    ("pydantic", "SecretField"): str,  # the secrets of pydantic 1
    ("sqlite3", "Row"): lambda row: _by_name(zip(row.keys(), row, strict=True)),
    ("sqlalchemy", "Row"): lambda row: _by_name(zip(row._fields, row, strict=True)),
    # As mappings, these four show only one of a name's values.
    ("django", "MultiValueDict"): _lists,
    ("werkzeug", "MultiDict"): _lists,
    ("httpx", "QueryParams"): lambda query: _by_name(query.multi_items()),
    ("starlette", "ImmutableMultiDict"): lambda query: _by_name(query.multi_items()),
    ("httpx", "URL"): lambda url: str(url.copy_with(userinfo=b"")),
    ("django", "Promise"): str,
    ("stripe", "StripeObject"): lambda resource: resource.to_dict(),
    ("msgspec", "Struct"): _struct,
    ("arrow", "Arrow"): lambda moment: moment.datetime,
    ("sympy", "Integer"): int,
    ("sympy", "Basic"): str,
    ("datetime", "timezone"): str,
    ("zoneinfo", "ZoneInfo"): lambda zone: zone.key,
}
