"""Writes built-in data with orjson, without walking it in Python. Any doubt gives None."""

from typing import Any

import orjson
from pydantic_core import to_json

from toolrail._results.result_types import registered

OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_UTC_Z


def quick_json(value: Any) -> str | None:
    if registered.overrides_builtins:
        return None
    try:
        text = orjson.dumps(value, None, OPTIONS).decode()
    except orjson.JSONEncodeError:
        from toolrail._results.object_json import object_json

        return object_json(value)
    try:  # orjson writes NaN as null, and pydantic spells it out
        return text if "null" not in text or all_finite(to_json(value)) else None
    except Exception:
        return None


def all_finite(encoded: bytes) -> bool:
    """Whether JSON text is free of the words NaN and Infinity, in strings too."""
    # A search for one byte is many times quicker than a search for a word.
    return not ((b"N" in encoded and b"NaN" in encoded) or (b"I" in encoded and b"Infinity" in encoded))
