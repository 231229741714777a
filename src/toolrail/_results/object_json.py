"""Writes results that hold models, other objects or non-string keys, without walking them in Python."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import orjson
from pydantic import TypeAdapter
from pydantic_core import to_json

from toolrail._results.converters import cheap_converter_for
from toolrail._results.models import is_model, pydantic_can_write
from toolrail._results.plain import OPTIONS, all_finite
from toolrail._results.walking import are_finite, by_type

_MAX_ENVELOPE_KEYS = 16


def object_json(value: Any) -> str | None:
    """None sends the value through `Conversion`, which also reports whatever went wrong here."""
    writers = (_by_pydantic,) if is_model(type(value)) else (_by_converters, _with_other_keys, _by_pydantic)
    for write in writers:
        try:
            if encoded := write(value):
                return encoded.decode()
        except Exception:
            continue
    return None


def _by_converters(value: Any) -> bytes | None:
    converters: dict[type, Callable[[Any], Any]] = {}
    converted = [value]

    def convert(item: Any) -> Any:
        cls = type(item)
        converter = converters.get(cls) or converters.setdefault(cls, cheap_converter_for(cls))
        converted.append(data := converter(item))
        return data

    encoded = orjson.dumps(value, convert, OPTIONS)
    # orjson writes NaN as null.
    floats = (group for cls, group in by_type(converted) if cls is float) if b"null" in encoded else ()
    return encoded if all(map(are_finite, floats)) else None


def _with_other_keys(value: Any) -> bytes | None:
    encoded = orjson.dumps(value, None, OPTIONS | orjson.OPT_NON_STR_KEYS)
    # Keys such as 1 and "1" become one name, and only one of them would survive being read.
    is_whole = b"null" not in encoded and len(orjson.dumps(orjson.loads(encoded))) == len(encoded)
    return encoded if is_whole else None


def _by_pydantic(value: Any) -> bytes | None:
    if not pydantic_can_write(value):
        return None
    if type(value) is dict and len(value) <= _MAX_ENVELOPE_KEYS and set(map(type, value)) == {str}:
        encoded = orjson.dumps({key: orjson.Fragment(_dump(member)) for key, member in value.items()})
    else:
        encoded = _dump(value)
    return encoded if all_finite(encoded) else None  # a model's own serializer may give NaN


def _dump(value: Any) -> bytes:
    if type(value) is list and len(types := set(map(type, value))) == 1 and is_model(cls := types.pop()):
        return _list_adapter(cls).dump_json(value, by_alias=True, warnings=False)
    return to_json(value, by_alias=True)


@lru_cache(maxsize=256)
def _list_adapter(model: Any) -> TypeAdapter[Any]:
    """A quarter quicker than letting pydantic look up each item's serializer."""
    return TypeAdapter(list[model])
