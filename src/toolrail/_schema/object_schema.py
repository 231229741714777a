"""The JSON Schema of a tool's arguments."""

from collections.abc import Iterator, Mapping
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import copy_json, subschemas
from toolrail._schema.properties import Property
from toolrail._schema.type_schemas import Schema

_COMBINERS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_DEPENDENCIES = ("dependentRequired", "dependentSchemas", "dependencies")
_ADMIT_MORE_NAMES = (*_COMBINERS, *_DEPENDENCIES, "$ref", "additionalProperties", "unevaluatedProperties")


def object_schema(shown: Mapping[str, Property], extras: Property | None) -> Schema:
    """`extras` is the type of the names that are not declared, when those are allowed."""
    everything = [*shown.values(), *([extras] if extras else [])]
    types, definitions = _with_shared_definitions(everything)
    schemas = [kind | each.details() for kind, each in zip(types, everything, strict=True)]
    schema: Schema = {"type": "object", "properties": dict(zip(shown, schemas, strict=False))}
    if required := [name for name, each in shown.items() if each.is_required]:
        schema["required"] = required
    schema["additionalProperties"] = (schemas[-1] or True) if extras else False
    if definitions:
        schema["$defs"] = definitions
    return schema


def _with_shared_definitions(properties: list[Property]) -> tuple[list[Schema], Schema]:
    types = []
    definitions: Schema = {}
    for each in properties:
        schema = each.type_schema
        if "$defs" in schema:
            schema = dict(schema)
            if any(definitions.setdefault(name, body) != body for name, body in schema.pop("$defs").items()):
                from toolrail._schema.adapters import joint_schemas

                return joint_schemas([each.annotation for each in properties])
        types.append(schema)
    return types, definitions


def reshape_schema(original: Schema, new_names: Mapping[str, str], is_open: bool) -> Schema:
    """A declared schema with only the properties in `new_names`, under those names."""
    schema = copy_json(original)
    declared = schema["properties"]
    changed = {name for name in declared if new_names.get(name) != name}
    if tangled := changed.intersection(_names_in_conditions(schema)):
        raise ToolDefinitionError(
            f"{min(tangled)!r} cannot be renamed or withheld, since the schema's conditions name it. "
            "Change the schema itself."
        )
    schema["properties"] = {new_names[name]: body for name, body in declared.items() if name in new_names}
    if "required" in schema:
        schema["required"] = [new_names[name] for name in schema["required"] if name in new_names]
    if changed:
        for keyword in ("examples", "default"):  # they spell out the old names
            schema.pop(keyword, None)
        _repoint_references(schema, declared, new_names)
    if is_open and not schema.get("additionalProperties"):
        schema["additionalProperties"] = True
    elif not any(keyword in schema for keyword in _ADMIT_MORE_NAMES):
        schema["additionalProperties"] = False
    return schema


def _names_in_conditions(schema: Schema) -> Iterator[str]:
    """The argument names that occur anywhere but in the top-level `properties` and `required`."""
    parts: list[Any] = []
    for keyword in _COMBINERS:
        held = schema.get(keyword, [])
        parts += held if isinstance(held, list) else [held]
    for keyword in _DEPENDENCIES:
        for name, rule in schema.get(keyword, {}).items():
            parts += [{"required": [name]}, {"required": rule} if isinstance(rule, list) else rule]
    for part in parts:
        if isinstance(part, dict):
            yield from (*part.get("properties", ()), *part.get("required", ()), *_names_in_conditions(part))


def _repoint_references(schema: Schema, declared: Schema, new_names: Mapping[str, str]) -> None:
    """Keep each `#/properties/name` reference working when that property moves or goes."""
    for _, part in list(subschemas(schema)):
        match str(part.get("$ref")).split("/"):
            case ["#", "properties", name, *rest] if name in new_names:
                part["$ref"] = "/".join(["#/properties", new_names[name], *rest])
            case ["#", "properties", name, *rest] if name in declared:
                key = f"shared{list(declared).index(name)}"
                body = {k: v for k, v in declared[name].items() if k not in ("description", "default")}
                schema.setdefault("$defs", {})[key] = body
                part["$ref"] = "/".join(["#/$defs", key, *rest])
