"""Checks whether a schema's shape and size allow strict mode."""

import re
from dataclasses import dataclass
from typing import Any

from toolrail._schema.json_tree import Schema, branches_of, literals_of, types_of
from toolrail.providers._rules import NotStrict, SchemaRules

_LONG_ENUM = 250

# Each of these can admit or demand a property that `properties` does not list.
_CONDITIONS = frozenset(
    {"allOf", "not", "if", "patternProperties", "dependentSchemas", "dependentRequired", "dependencies"}
)


def check_closable(node: Schema, rules: SchemaRules, path: str, is_root: bool) -> None:
    """Raises `NotStrict` unless every value that `node` accepts can still be written in strict mode."""
    if problem := _problem(node, is_root) or _refused_literal(node, rules.refused_literals):
        raise NotStrict(f"{path or 'the top level'} {problem}")


def _problem(node: Schema, is_root: bool) -> str | None:
    if conditions := _CONDITIONS & node.keys():
        return f"uses {min(conditions)}"
    if branches_of(node):
        beside = node.keys() & {"type", "properties", "required", "items", "enum", "const"}
        return "has a union beside other constraints" if beside or {"anyOf", "oneOf"} <= node.keys() else None
    types = types_of(node)
    if not types:
        return "takes a value of any type"
    if any(isinstance(value, dict | list) for value in literals_of(node)):
        return "has a list or an object among its enum values"
    if "prefixItems" in node:
        positions = node["prefixItems"]
        open_ended = "items" in node or node.get("maxItems") != len(positions)
        if open_ended or any(position != positions[0] for position in positions):
            return "is a tuple of mixed types"
    if "object" in types and _is_open(node, is_root):
        return "is an object with free-form keys"
    return None


def _refused_literal(node: Schema, refused: str | None) -> str | None:
    for text in [*literals_of(node), *node.get("properties", ())]:
        if refused and isinstance(text, str) and (found := re.search(refused, text)):
            return f"has {found[0]!r} in an enum value or a property's name"
    return None


def _is_open(node: Schema, is_root: bool) -> bool:
    properties = node.get("properties", {})
    if not properties.keys() >= set(node.get("required", ())):
        return True
    if "additionalProperties" in node:
        return node["additionalProperties"] is not False
    return not properties and not is_root


@dataclass(slots=True)
class SchemaSize:
    """The sizes that APIs limit in a strict schema."""

    depth: int = 0
    properties: int = 0
    optional: int = 0
    unions: int = 0
    enum_values: int = 0
    characters: int = 0
    long_enum_characters: int = 0

    def add_property(self, name: str, schema: Schema, required: bool, depth: int) -> None:
        self.depth = max(self.depth, depth)
        self.properties += 1
        self.characters += len(name)
        self.optional += not required
        while isinstance(schema, dict):  # a union counts inside a list too
            self.unions += "anyOf" in schema or isinstance(schema.get("type"), list)
            schema = schema.get("items", False)

    def add_literals(self, values: list[Any]) -> None:
        characters = sum(len(str(value)) for value in values)
        self.enum_values += len(values)
        self.characters += characters
        if len(values) > _LONG_ENUM:
            self.long_enum_characters = max(self.long_enum_characters, characters)

    def check(self, rules: SchemaRules) -> None:
        for count, limit, what in (
            (self.depth, rules.max_depth, "levels of nesting"),
            (self.properties, rules.max_properties, "properties"),
            (self.enum_values, rules.max_enum_values, "enum values"),
            (self.characters, rules.max_characters, "characters of names and enum values"),
            (self.long_enum_characters, rules.max_long_enum_characters, "characters in one enum"),
        ):
            if count > limit:
                raise NotStrict(f"it has {count:,} {what}, and the limit is {limit:,}")
