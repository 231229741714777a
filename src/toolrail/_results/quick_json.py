"""Writes a result with orjson or pydantic, without walking it in Python."""

from collections.abc import Callable
from functools import cache
from typing import Any

import orjson
from pydantic_core import to_json

from toolrail._results.plain import OPTIONS, all_finite
from toolrail._results.result_types import registered


def quick_json(value: Any) -> str | None:
    """The value's JSON, or None if it needs `Conversion`."""
    if registered.overrides_builtins:
        return None
    try:
        text = orjson.dumps(value, None, OPTIONS).decode()
    except orjson.JSONEncodeError:
        return _object_writer()(value)
    try:  # orjson writes NaN as null, and pydantic spells it out
        return text if "null" not in text or all_finite(to_json(value)) else None
    except Exception:
        return None


@cache
def _object_writer() -> Callable[[Any], str | None]:
    """Loaded on first use. An import statement costs as much as writing a small model."""
    from toolrail._results.object_json import object_json

    return object_json
