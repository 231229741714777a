"""A tool's parameters as a model sees them, and the JSON Schema that they make together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from toolrail._schema.defaults import shown_default
from toolrail._schema.json_tree import Schema
from toolrail._signature.interface import EMPTY, UNKNOWN, Param

OTHER_NAMES = "x-other-names"
"""Holds a listed field's name and aliases in a class's schema, until the list is applied to that schema."""


def spellings_of(key: str, schema: Any) -> list[str]:
    """Return all the names of the property `key`, whose own schema is given."""
    others = schema.get(OTHER_NAMES) if isinstance(schema, dict) else None
    return [key, *map(str, others)] if isinstance(others, list) else [key]


@dataclass(slots=True)
class Property:
    parameter: Param
    annotation: Any
    """The type that arguments are validated as."""
    default: Any
    type_schema: Schema
    description: str = ""
    alias: str | None = None
    make_default: Callable[[], Any] | None = None
    """Returns the default of a `Field()`, which the function cannot supply itself."""
    is_guessed: bool = False
    is_resolved: bool = True
    """False if the annotation has a name that could not be found."""
    hidden_by_class: tuple[tuple[Any, list[str]], ...] = ()
    """Each class in the type that has fields left out, with their names."""

    @property
    def is_required(self) -> bool:
        return self.default is EMPTY

    def described(self) -> Schema:
        """Return a copy of the type's schema, with the description and the default."""
        details = self.type_schema.copy()
        if self.description:
            details["description"] = self.description
        if self.default is not EMPTY and self.default is not UNKNOWN:
            default = shown_default(self.parameter.name, self.default)
            if (default is not None or self.default is None) and details.get("format") != "password":
                details["default"] = default
        return details


def object_schema(shown: Mapping[str, Property], extras: Property | None) -> Schema:
    """Return the schema of the arguments. `extras` is the type of undeclared names, if they are allowed."""
    everything = [*shown.values(), extras] if extras else list(shown.values())
    definitions: Schema = {}
    schemas = [each.described() for each in everything]
    for index, each in enumerate(schemas):
        if "$defs" in each:
            from toolrail._schema.refs import move_definitions

            schemas[index] = move_definitions(each, definitions, f"-{index}")
    schema: Schema = {"type": "object", "properties": dict(zip(shown, schemas, strict=False))}
    if required := [name for name, each in shown.items() if each.default is EMPTY]:
        schema["required"] = required
    schema["additionalProperties"] = (schemas[-1] or True) if extras else False
    if definitions:
        schema["$defs"] = definitions
    return schema
