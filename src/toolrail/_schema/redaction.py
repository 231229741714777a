"""Removes the secrets from validated arguments: passwords, and the defaults of hidden fields."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from toolrail._schema.json_tree import MASK, Schema, types_of
from toolrail._schema.refs import member_schemas, parts_of, schemas_within


def password_parameters(schema: Schema) -> frozenset[str]:
    """Return the top-level names whose value is a password or may hold one, at any depth."""
    return frozenset(
        name
        for part in parts_of([schema], schema)
        for name, body in part.get("properties", {}).items()
        if any(map(_is_password, schemas_within(body, schema)))
    )


def redact(arguments: Mapping[str, Any], schema: Schema, hidden: Set[str]) -> dict[str, Any]:
    """Return a copy of JSON arguments, with `MASK` in place of each password that is not empty.

    A name in `hidden` is removed wherever the schema does not accept it, since validation put it there.
    """
    redacted: dict[str, Any] = _redacted(dict(arguments), [schema], schema, hidden)
    return redacted


def _redacted(value: Any, schemas: Iterable[Any], root: Schema, hidden: Set[str]) -> Any:
    if not (value and isinstance(value, dict | list | str) and (parts := parts_of(schemas, root))):
        return value
    if isinstance(value, dict):
        objects = [part for part in parts if "object" in types_of(part)]
        return {
            key: _redacted(item, member_schemas(parts, str(key)), root, hidden)
            for key, item in value.items()
            if not (key in hidden and objects and all(each is False for each in member_schemas(objects, key)))
        }
    if isinstance(value, list):
        return [
            _redacted(item, member_schemas(parts, index), root, hidden) for index, item in enumerate(value)
        ]
    return MASK if any(map(_is_password, parts)) else value


def _is_password(schema: Schema) -> bool:
    return schema.get("format") == "password"
