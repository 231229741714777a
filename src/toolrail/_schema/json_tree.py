"""Copying and walking JSON data and JSON Schemas."""

import math
from collections.abc import Iterator
from typing import Any, TypeVar

Json = TypeVar("Json")

_CONTAINERS = (dict, list)
_HOLD_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_HOLD_SCHEMAS = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames", "contentSchema"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)


def copy_json(value: Json) -> Json:
    """A deep copy, several times faster than `copy.deepcopy`."""
    if not isinstance(value, _CONTAINERS):
        return value
    copied: Any = value.copy()
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, _CONTAINERS):
            copied[key] = copy_json(item)
    return copied  # type: ignore[no-any-return]


def copy_containers(value: Any, depth: int = -1) -> Any:
    """A copy of a value's plain dicts, lists and tuples, down to `depth` if given. Objects are shared."""
    kind = type(value)
    if depth and kind is dict:
        return {key: copy_containers(item, depth - 1) for key, item in value.items()}
    if depth and kind in (list, tuple):
        return kind([copy_containers(item, depth - 1) for item in value])
    return value


def is_plain_data(value: Any) -> bool:
    """Whether a JSON parser could have made exactly this value."""
    kind = type(value)
    if kind is list:
        return all(map(is_plain_data, value))
    if kind is dict:
        return all(type(key) is str and is_plain_data(item) for key, item in value.items())
    return value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value))


def subschemas(schema: Any, name: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Every schema in a schema, inner ones first, each with the name of the property that it is in."""
    if not isinstance(schema, dict):
        return
    for keyword, held in schema.items():
        if keyword in _HOLD_SCHEMAS_BY_NAME and isinstance(held, dict):
            for key, child in held.items():
                yield from subschemas(child, key)
        elif keyword in _HOLD_SCHEMAS:
            for child in held if isinstance(held, list) else (held,):
                yield from subschemas(child, name)
    yield name, schema
