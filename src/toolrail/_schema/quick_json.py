"""Writes the common results as JSON without walking them in Python.

Neither library can be trusted alone. orjson writes NaN as null. pydantic-core drains any iterator that it
meets, an endless one too, and writes NaN in a model as null. Each covers for the other; any doubt gives None.
"""

import dataclasses
import datetime
import decimal
import pathlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import orjson
from pydantic_core import to_json

from toolrail._data.media import Media
from toolrail._schema.result_types import converter_for, registered

_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_UTC_Z
_AS_TEXT = (decimal.Decimal, pathlib.PosixPath, pathlib.WindowsPath)


def quick_json(value: Any) -> bytes | None:
    if registered.overrides_builtins:
        return None
    try:
        encoded = orjson.dumps(value, None, _OPTIONS)
    except orjson.JSONEncodeError:
        return _with_objects(value)
    try:
        return encoded if b"null" not in encoded or all_finite(to_json(value)) else None
    except Exception:
        return None


def _with_objects(value: Any) -> bytes | None:
    """Have orjson look through models and the like first, and pydantic-core write them if all is well."""
    model_fields: list[Any] = []
    registrations = len(registered.converters)  # a new one makes the cached openers stale

    def look_inside(item: Any) -> Any:
        cls: type = type(item)
        inside = _opener(cls, registrations)(item)
        model_fields.append(inside)
        return inside

    try:
        seen = orjson.dumps(value, look_inside, _OPTIONS)
        if b"null" in seen and not all_finite(to_json(model_fields)):
            return None
        encoded = to_json(value, by_alias=True)
    except Exception:
        return None
    return encoded if all_finite(encoded) else None


@lru_cache(maxsize=1024)
def _opener(cls: type, _registrations: int) -> Callable[[Any], Any]:
    if converter_for(cls) is None and not issubclass(cls, Media):
        if cls in _AS_TEXT or cls is datetime.timedelta:
            return bool
        if dataclasses.is_dataclass(cls):
            return vars
        # Computed fields and extras are not among a model's attributes.
        is_whole = getattr(cls, "model_computed_fields", None) == {}
        if is_whole and getattr(cls, "model_config", {}).get("extra") != "allow":
            return vars
    raise TypeError


def all_finite(encoded: bytes) -> bool:
    """Whether JSON text is free of the words NaN and Infinity, in strings too."""
    # A search for one byte is many times quicker than a search for a word.
    return not ((b"N" in encoded and b"NaN" in encoded) or (b"I" in encoded and b"Infinity" in encoded))
