"""Renames and withholds the properties of a declared JSON Schema, which is in normal form."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import Schema
from toolrail._schema.refs import references_in

ROOT_NAME = "Arguments"
"""The definition that a schema's references to its own top level point to."""

_COMBINERS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_ANY_NAME = "$ref"
"""A placeholder for the names that a referenced schema may use."""


def reshape_schema(original: Schema, new_names: Mapping[str, str], is_open: bool, listed: Set[str]) -> Schema:
    """Return a declared schema with only the properties in `new_names`, renamed to match.

    `HiddenFields` removes the `listed` names from the rest of the schema.
    """
    schema = dict(original)
    if is_open and not schema.get("additionalProperties"):
        schema["additionalProperties"] = True
    elif "additionalProperties" not in schema and "unevaluatedProperties" not in schema:
        keyword = "unevaluatedProperties" if declares_names_elsewhere(schema) else "additionalProperties"
        schema[keyword] = False
    declared = schema["properties"]
    changed = {name for name in declared if new_names.get(name) != name}
    if not changed:
        return schema
    _refuse_if_depended_on(schema, changed - listed)
    schema["properties"] = {new_names[name]: body for name, body in declared.items() if name in new_names}
    if "required" in schema:
        schema["required"] = [new_names[name] for name in schema["required"] if name in new_names]
    for keyword in ("examples", "example", "default"):  # they contain the old names
        schema.pop(keyword, None)
    return without_unused_definitions(schema)  # they could reveal a withheld property


def declares_names_elsewhere(schema: Schema) -> bool:
    """Whether the schema may have arguments that its top-level `properties` does not list."""
    return "$ref" in schema or not schema["properties"].keys() >= set(_names_in_conditions(schema))


def without_unused_definitions(schema: Schema) -> Schema:
    body = {keyword: value for keyword, value in schema.items() if keyword != "$defs"}
    used = {ref.removeprefix("#/$defs/"): target for ref, target in references_in(body, schema).items()}
    return body | {"$defs": used} if used else body


def _refuse_if_depended_on(schema: Schema, changed: set[str]) -> None:
    names = set(_names_in_conditions(schema))
    may_use_any = ROOT_NAME in schema.get("$defs", ()) or "$ref" in schema or _ANY_NAME in names
    if needed := changed if may_use_any else changed & names:
        raise ToolDefinitionError(
            f"{min(needed)!r} cannot be renamed or withheld, since other parts of the schema depend on it. "
            "Change the schema itself."
        )


def _names_in_conditions(schema: Schema) -> Iterator[str]:
    """Yield the argument names that occur anywhere but in the top-level `properties` and `required`."""
    parts: list[Any] = []
    for keyword in _COMBINERS:
        held = schema.get(keyword, [])
        parts += held if isinstance(held, list) else [held]
    for name, others in schema.get("dependentRequired", {}).items():
        parts.append({"required": [name, *others]})
    for name, rule in schema.get("dependentSchemas", {}).items():
        parts += [{"required": [name]}, rule]
    for part in parts:
        if isinstance(part, dict):
            yield from (*part.get("properties", ()), *part.get("required", ()), *_names_in_conditions(part))
            yield from [_ANY_NAME] if "$ref" in part else []
