"""A tool's parameters as a model sees them, and the JSON Schema that they make together."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from toolrail._schema.defaults import shown_default
from toolrail._schema.json_tree import Schema
from toolrail._signature.interface import EMPTY, UNKNOWN, Param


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
    hidden_names: frozenset[str] = frozenset()
    """The names and aliases of the fields that are left out of the type, at any depth."""

    @property
    def is_required(self) -> bool:
        return self.default is EMPTY

    def described(self, type_schema: Schema) -> Schema:
        """Return a copy of the type's schema, with the description and the default."""
        details = type_schema.copy()
        if self.description:
            details["description"] = self.description
        if self.default is not EMPTY and self.default is not UNKNOWN:
            default = shown_default(self.parameter.name, self.default)
            if (default is not None or self.default is None) and type_schema.get("format") != "password":
                details["default"] = default
        return details


def object_schema(shown: Mapping[str, Property], extras: Property | None, exposed: Collection[str]) -> Schema:
    """Return the schema of the arguments. `extras` is the type of undeclared names, if they are allowed."""
    everything = [*shown.values(), extras] if extras else list(shown.values())
    types, definitions = _with_shared_definitions(everything, exposed)
    schemas = list(map(Property.described, everything, types))
    schema: Schema = {"type": "object", "properties": dict(zip(shown, schemas, strict=False))}
    if required := [name for name, each in shown.items() if each.default is EMPTY]:
        schema["required"] = required
    schema["additionalProperties"] = (schemas[-1] or True) if extras else False
    if definitions:
        schema["$defs"] = definitions
    return schema


def _with_shared_definitions(
    properties: list[Property], exposed: Collection[str]
) -> tuple[list[Schema], Schema]:
    types = []
    definitions: Schema = {}
    for each in properties:
        schema = each.type_schema
        if "$defs" in schema:
            schema = dict(schema)
            if any(definitions.setdefault(name, body) != body for name, body in schema.pop("$defs").items()):
                from toolrail._schema.adapters import joint_schemas  # two classes have the same name

                return joint_schemas([each.annotation for each in properties], exposed)
        types.append(schema)
    return types, definitions
