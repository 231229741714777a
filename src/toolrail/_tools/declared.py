"""Reads parameters that a JSON Schema declares."""

from collections.abc import Mapping
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import Schema, copy_json
from toolrail._schema.normalizing import normalize_schema
from toolrail._schema.refs import resolved, target_of
from toolrail._schema.reshaping import ROOT_NAME, without_unused_definitions
from toolrail._signature.interface import EMPTY, UNKNOWN, Interface, Kind, Param


def read_schema(interface: Interface, declared: Mapping[str, Any]) -> None:
    schema, notes = normalize_schema(declared, "parameters")
    schema = _with_root_in_place(schema)
    interface.notes += notes
    if not notes and "/2020-12/" in str(declared.get("$schema")) and declared.get("type") == "object":
        interface.written_schema = copy_json(dict(declared))
    if schema.get("type") in (["object"], ["object", "null"], ["null", "object"]):
        schema["type"] = "object"
    if schema.setdefault("type", "object") != "object":
        raise ToolDefinitionError(f'the schema must have "type": "object", not {schema["type"]!r}.')
    schema.get("$defs", {}).get(ROOT_NAME, {}).setdefault("type", "object")
    properties = schema.setdefault("properties", {})
    required = schema.get("required", ())
    for name in required:
        properties.setdefault(name, {})
    interface.schema = schema
    interface.parameters = [
        Param(name, Kind.KEYWORD_ONLY, default=EMPTY if name in required else _default_in(body))
        for name, body in properties.items()
    ]


def _default_in(schema: Schema | bool) -> Any:
    return schema.get("default", UNKNOWN) if isinstance(schema, dict) else UNKNOWN


def _with_root_in_place(schema: Schema) -> Schema:
    """Inline a top-level `$ref`, as a recursive model has. Providers need the properties at the top."""
    if "$ref" not in schema or "properties" in schema or not isinstance(target_of(schema, schema), dict):
        return schema
    return without_unused_definitions(copy_json(resolved(schema, schema)))
