"""Writes the common results as JSON without walking them in Python.

Neither library can be trusted alone. orjson writes NaN as null. pydantic-core drains any iterator that it
meets, an endless one too, and writes NaN in a model as null. Each covers for the other; any doubt gives None.
"""

import dataclasses
import datetime
import decimal
import pathlib
from collections.abc import Callable
from typing import Any

import orjson
from pydantic_core import to_json

from toolrail._data.media import Media
from toolrail._schema.result_types import registered

_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_UTC_Z
_AS_TEXT = (datetime.timedelta, decimal.Decimal, pathlib.PosixPath, pathlib.WindowsPath)


def quick_json(value: Any) -> bytes | None:
    if registered.overrides_builtins:
        return None
    try:
        encoded = orjson.dumps(value, None, _OPTIONS)
    except orjson.JSONEncodeError:
        return _with_objects(value) or _with_other_keys(value)
    try:
        return encoded if b"null" not in encoded or all_finite(to_json(value)) else None
    except Exception:
        return None


def _with_objects(value: Any) -> bytes | None:
    """Have orjson look through models and the like first, and pydantic-core write them if all is well."""
    openers = _Openers()
    opened: list[Any] = []

    def look_inside(item: Any) -> Any:
        inside = openers[type(item)](item)
        opened.append(inside)
        return inside

    try:
        seen = orjson.dumps(value, look_inside, _OPTIONS)
        if vars in openers.values() and b"null" in seen and not all_finite(to_json(opened)):
            return None
        encoded = to_json(value, by_alias=True)
    except Exception:
        return None
    return encoded if all_finite(encoded) else None


def _with_other_keys(value: Any) -> bytes | None:
    try:
        encoded = orjson.dumps(value, None, _OPTIONS | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError:
        return None
    # Keys such as 1 and "1" become one name, and only one of them would survive being read.
    is_whole = b"null" not in encoded and len(orjson.dumps(orjson.loads(encoded))) == len(encoded)
    return encoded if is_whole else None


class _Openers(dict[type, Callable[[Any], Any]]):
    """By type, what gives the values in an object that pydantic-core is known to write well."""

    def __missing__(self, cls: type) -> Callable[[Any], Any]:
        if issubclass(cls, (Media, *registered.converters)):
            raise TypeError
        if cls in _AS_TEXT:
            return self.setdefault(cls, bool)
        # Computed fields and extras are not among a model's attributes.
        is_model = getattr(cls, "model_computed_fields", None) == {}
        if is_model and getattr(cls, "model_config", {}).get("extra") != "allow":
            return self.setdefault(cls, vars)
        if dataclasses.is_dataclass(cls):
            return self.setdefault(cls, vars)
        raise TypeError


def all_finite(encoded: bytes) -> bool:
    """Whether JSON text is free of the words NaN and Infinity, in strings too."""
    # A search for one byte is many times quicker than a search for a word.
    return not ((b"N" in encoded and b"NaN" in encoded) or (b"I" in encoded and b"Infinity" in encoded))
