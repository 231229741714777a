"""Writes results that hold models, other objects or non-string keys, without walking them in Python."""

from typing import Any

import orjson

from toolrail._results.converters import converter_for, registered_converter, repeatable_converter_for
from toolrail._results.fields import is_model
from toolrail._results.models import mixed_json, models_json
from toolrail._results.plain import OPTIONS
from toolrail._results.result_types import Converter
from toolrail._results.walking import are_finite, by_type

_MAX_ENVELOPE_KEYS = 16


def object_json(value: Any) -> str | None:
    """None sends the value through `Conversion`, which also reports whatever went wrong here."""
    if encoded := _models(value):
        return encoded.decode()
    for write in (_by_converters, mixed_json):
        try:
            if encoded := write(value):
                return encoded.decode()
        except Exception:
            continue
    return None


def _models(value: Any) -> bytes | None:
    if is_model(type(value)):
        return (encoded := models_json([value])) and encoded[1:-1]
    return models_json(value) if type(value) is list else None


def _dataclass_rows(value: Any) -> list[Any] | None:
    """For a list of one dataclass, each item's `__dict__`, if those hold just the fields that are shown."""
    cls: Any = type(value[0]) if type(value) is list and value else None
    if not (hasattr(cls, "__dataclass_fields__") and hasattr(value[0], "__dict__")):
        return None
    if len(set(map(type, value))) > 1:
        return None
    # A converter returns the `__dict__` itself only if it needs no change.
    if (converter := converter_for(cls)) is None or registered_converter(cls):
        return None
    if converter(value[0]) is not vars(value[0]):
        return None
    rows = list(map(vars, value))
    is_uniform = len(set(map(len, rows))) == 1 and set().union(*rows) == rows[0].keys()
    return rows if is_uniform else None


def _by_converters(value: Any) -> bytes | None:
    if type(value) is dict and set(map(type, value)) == {int}:  # rows by id, whose keys cannot collide
        value = dict(zip(map(str, value), value.values(), strict=True))
    if type(value) is dict and len(value) <= _MAX_ENVELOPE_KEYS:  # such as {"total": 2, "items": models}
        value = {
            key: orjson.Fragment(encoded)
            if (encoded := _models(member))
            else _dataclass_rows(member) or member
            for key, member in value.items()
        }
    value = _dataclass_rows(value) or value
    converters: dict[type, Converter] = {}
    converted = [value]

    def convert(item: Any) -> Any:
        cls = type(item)
        converter = converters.get(cls) or converters.setdefault(cls, repeatable_converter_for(cls))
        converted.append(data := converter(item))
        return data

    encoded = orjson.dumps(value, convert, OPTIONS)
    # orjson writes NaN as null.
    floats = (group for cls, group in by_type(converted) if cls is float) if b"null" in encoded else ()
    return encoded if all(map(are_finite, floats)) else None
