"""Copying and walking JSON data and JSON Schemas."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Json = TypeVar("Json")
Schema = dict[str, Any]

MASK = "**********"
"""Shown in place of a secret. pydantic writes a `SecretStr` the same way."""

SCALAR_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
JSON_TYPES = {**SCALAR_TYPES, list: "array", dict: "object"}

SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
"""The keywords that hold schemas by name."""
SCHEMA_LISTS = frozenset({"anyOf", "oneOf", "allOf", "prefixItems"})
ONE_SCHEMA = frozenset(
    {"items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"}
)
HOLD_SCHEMAS = SCHEMA_MAPS | SCHEMA_LISTS | ONE_SCHEMA
_CONTAINERS = frozenset({dict, OrderedDict, list, tuple})


def copy_json(value: Json, depth: int = -1) -> Json:
    """Copy a value's plain dicts, lists and tuples, down to `depth` if given. Other objects are shared."""
    kind: Any = type(value)
    if kind not in _CONTAINERS or not depth:
        return value
    source: Any = value
    copied = list(source) if kind is tuple else source.copy()
    for key, member in enumerate(source) if kind is list or kind is tuple else source.items():
        if type(member) in _CONTAINERS:
            copied[key] = copy_json(member, depth - 1)
    return tuple(copied) if kind is tuple else copied  # type: ignore[return-value]


def is_plain_data(value: Any) -> bool:
    """Whether a JSON parser could have made exactly this value."""
    kind = type(value)
    if kind is list:
        return all(map(is_plain_data, value))
    if kind is dict:
        return all(type(key) is str and is_plain_data(item) for key, item in value.items())
    return value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value))


def subschemas(schema: Any) -> list[tuple[str, Schema]]:
    """Return every schema in a schema, inner ones first, each with the name of the property that holds it."""
    found: list[tuple[str, Schema]] = []
    _collect(schema, "", found)
    return found


def _collect(schema: Any, name: str, found: list[tuple[str, Schema]]) -> None:
    if not isinstance(schema, dict):
        return
    for keyword, held in schema.items():
        if keyword in SCHEMA_MAPS and isinstance(held, dict):
            for key, child in held.items():
                _collect(child, key, found)
        elif keyword in HOLD_SCHEMAS:
            for child in held if isinstance(held, list) else (held,):
                _collect(child, name, found)
    found.append((name, schema))


def map_subschemas(schema: Mapping[str, Any], change: Callable[[Any], Any]) -> Schema:
    """Return a shallow copy of a schema, with `change(child)` in place of each direct subschema."""
    mapped = dict(schema)
    if HOLD_SCHEMAS.isdisjoint(schema):
        return mapped
    for keyword, held in schema.items():
        if keyword in SCHEMA_MAPS:
            if isinstance(held, dict):
                mapped[keyword] = {name: change(child) for name, child in held.items()}
        elif keyword in HOLD_SCHEMAS:
            mapped[keyword] = [change(child) for child in held] if isinstance(held, list) else change(held)
    return mapped


def types_of(schema: Mapping[str, Any]) -> list[str]:
    """Return the types that a schema states, or that its `enum` or `const` implies."""
    if "type" in schema:
        return [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    return list(dict.fromkeys(JSON_TYPES.get(type(value), "string") for value in literals_of(schema)))


def literals_of(schema: Mapping[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def branches_of(schema: Mapping[str, Any]) -> list[Any]:
    return schema.get("anyOf") or schema.get("oneOf") or []


def any_of(members: list[Schema]) -> Schema:
    """Return the schema of a union, without the members that another member already covers."""
    if {} in members:
        return {}
    kept: list[Schema] = []
    for member in members:
        if member not in kept and not _is_covered_number(member, members):
            kept.append(member)
    return kept[0] if len(kept) == 1 else {"anyOf": kept}


def _is_covered_number(member: Schema, members: list[Schema]) -> bool:
    if member.get("type") != "integer":
        return False
    return {"type": "number"} in members or (len(member) > 1 and {"type": "integer"} in members)
