"""The JSON Schema of a tool's arguments."""

from collections.abc import Mapping

from toolrail._schema.properties import Property
from toolrail._schema.type_schemas import Schema


def object_schema(shown: Mapping[str, Property], extras: Property | None) -> Schema:
    """`extras` is the type of the names that are not declared, when those are allowed."""
    everything = [*shown.values(), extras] if extras else list(shown.values())
    types, definitions = _with_shared_definitions(everything)
    schemas = list(map(Property.described, everything, types))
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
