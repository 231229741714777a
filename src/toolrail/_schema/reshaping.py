"""Renames and withholds the properties of a declared JSON Schema."""

from collections.abc import Iterator, Mapping
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import copy_json, subschemas
from toolrail._schema.type_schemas import Schema

_COMBINERS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_DEPENDENCIES = ("dependentRequired", "dependentSchemas", "dependencies")
_ANY_NAME = "$ref"
"""Stands for the names behind a reference."""


def reshape_schema(original: Schema, new_names: Mapping[str, str], is_open: bool) -> Schema:
    """A declared schema with only the properties in `new_names`, under those names."""
    schema = copy_json(original)
    if is_open and not schema.get("additionalProperties"):
        schema["additionalProperties"] = True
    elif "additionalProperties" not in schema and "unevaluatedProperties" not in schema:
        schema["unevaluatedProperties" if declares_names_elsewhere(schema) else "additionalProperties"] = (
            False
        )
    declared = schema["properties"]
    if changed := {name for name in declared if new_names.get(name) != name}:
        _refuse_tangled(schema, changed)
        schema["properties"] = {new_names[name]: body for name, body in declared.items() if name in new_names}
        if "required" in schema:
            schema["required"] = [new_names[name] for name in schema["required"] if name in new_names]
        for keyword in ("examples", "default"):  # they spell out the old names
            schema.pop(keyword, None)
        _repoint_references(schema, declared, new_names)
        _drop_unused_definitions(schema)
    return schema


def declares_names_elsewhere(schema: Schema) -> bool:
    """Whether the schema may have arguments that its top-level `properties` does not list."""
    return "$ref" in schema or not schema["properties"].keys() >= set(_names_in_conditions(schema))


def _refuse_tangled(schema: Schema, changed: set[str]) -> None:
    names = set(_names_in_conditions(schema))
    holds_itself = any(part.get("$ref") == "#" for _, part in subschemas(schema))
    if tangled := changed if holds_itself or "$ref" in schema or _ANY_NAME in names else changed & names:
        raise ToolDefinitionError(
            f"{min(tangled)!r} cannot be renamed or withheld, since other parts of the schema depend on it. "
            "Change the schema itself."
        )


def _drop_unused_definitions(schema: Schema) -> None:
    """Those of a withheld property would give it away."""
    sections = {key: schema.pop(key) for key in ("$defs", "definitions") if key in schema}
    reached = [dict(schema)]
    for body in reached:
        for reference in [part["$ref"] for _, part in subschemas(body) if "$ref" in part]:
            match reference.split("/"):
                case ["#", section, name, *_] if name in sections.get(section, ()):
                    reached.append(
                        schema.setdefault(section, {}).setdefault(name, sections[section].pop(name))
                    )
                case ["#", "properties", *_]:
                    pass
                case ["#", section, name, *_] if name in schema.get(section, ()):
                    pass
                case _:  # an anchor or an escaped name, which may point into any of them
                    for section, rest in sections.items():
                        schema.setdefault(section, {}).update(rest)
                    return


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
            yield from [_ANY_NAME] if "$ref" in part else []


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
