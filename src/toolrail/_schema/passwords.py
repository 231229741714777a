"""Finds and masks the strings that a JSON Schema marks with `format: password`."""

from collections.abc import Iterable, Mapping
from typing import Any

from toolrail._schema.json_tree import MASK, Schema
from toolrail._schema.refs import member_schemas, parts_of, schemas_within


def password_parameters(schema: Schema) -> frozenset[str]:
    """Return the top-level names whose value is a password or may hold one, at any depth."""
    return frozenset(
        name
        for part in parts_of([schema], schema)
        for name, body in part.get("properties", {}).items()
        if any(map(_is_password, schemas_within(body, schema)))
    )


def mask_passwords(arguments: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Return a copy of JSON arguments, with `MASK` in place of each password that is not empty."""
    masked: dict[str, Any] = _masked(dict(arguments), [schema], schema)
    return masked


def _masked(value: Any, schemas: Iterable[Any], root: Schema) -> Any:
    if not (value and isinstance(value, dict | list | str) and (parts := parts_of(schemas, root))):
        return value
    if isinstance(value, dict):
        return {key: _masked(item, member_schemas(parts, str(key)), root) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, member_schemas(parts, index), root) for index, item in enumerate(value)]
    return MASK if any(map(_is_password, parts)) else value


def _is_password(schema: Schema) -> bool:
    return schema.get("format") == "password"
