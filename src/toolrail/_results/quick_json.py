"""Writes built-in data with orjson, without walking it in Python. Returns None if it cannot."""

from typing import Any

import orjson
from pydantic_core import to_json

from toolrail._results.plain import OPTIONS, all_finite
from toolrail._results.result_types import registered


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
