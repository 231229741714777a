"""Placeholder nulls: a mode that requires every property makes the model send null for an omitted one.

A null is a placeholder only where the tool's schema does not accept null, so removing it loses nothing.
A schema that would leave a null ambiguous is not sent in that mode.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

from toolrail._schema.inlining import inline_refs, takes_null
from toolrail._schema.json_tree import Schema, branches_of, literals_of, subschemas, types_of

Definitions = Mapping[str, Schema]


def omittable(node: Schema) -> list[str]:
    """The names of an object's optional properties, except constants, which the model can simply send."""
    required = set(node.get("required", ()))
    return [
        name
        for name, child in node.get("properties", {}).items()
        if name not in required and not ("default" in child and literals_of(child) == [child["default"]])
    ]


class _Object(NamedTuple):
    """One object type, as far as is needed to recognise it in a union and to find its placeholders."""

    node: Schema
    names: frozenset[str]
    required: frozenset[str]
    tags: dict[str, list[Any]]
    """The allowed values of each required property that has an enum."""
    placeholders: list[str]
    nested: dict[str, Schema]
    """The properties that can hold another object."""

    @classmethod
    def read(cls, node: Schema, definitions: Definitions) -> "_Object":
        properties, optional = node.get("properties", {}), omittable(node)
        required = frozenset(properties).difference(optional)
        return cls(
            node,
            frozenset(properties),
            required,
            {name: values for name in required if (values := literals_of(properties[name]))},
            [name for name in optional if not takes_null(properties[name], definitions)],
            {name: child for name, child in properties.items() if any(_members(child, definitions))},
        )

    def matches(self, value: dict[str, Any]) -> bool:
        return self.required <= value.keys() <= self.names and all(
            value[name] in allowed for name, allowed in self.tags.items()
        )

    def differs_from(self, other: "_Object") -> bool:
        """Whether no value matches both, with or without its placeholders."""
        return not (self.required <= other.names and other.required <= self.names) or any(
            name in other.tags and not any(value in other.tags[name] for value in allowed)
            for name, allowed in self.tags.items()
        )


def _members(node: Schema, definitions: Definitions) -> tuple[list[Schema], list[Schema]]:
    """The objects that a schema accepts, and the item schemas of the arrays that it accepts."""
    reached, seen = [node], set()
    objects: list[Schema] = []
    items: list[Schema] = []
    for member in reached:  # grows during the loop
        if "$ref" not in member:
            reached += branches_of(member)
        elif member["$ref"] not in seen:
            seen.add(member["$ref"])
            reached.append(definitions[member["$ref"]])
        if "properties" in member or "object" in types_of(member):
            objects.append(member)
        items += [member["items"]] if "items" in member else member.get("prefixItems", [])[:1]
    return objects, items


def is_ambiguous(union: Schema, definitions: Definitions) -> bool:
    """Whether a union has optional properties in objects that neither a key nor a tag tells apart."""
    level = [union]
    seen: set[int] = set()
    while level:  # the union, then the items of its arrays, and so on
        seen.update(map(id, level))
        nodes, items = _members({"anyOf": level}, definitions)
        objects = [_Object.read(node, definitions) for node in nodes] if len(nodes) > 1 else []
        for one, other in combinations(objects, 2):
            if not one.differs_from(other) and (_has_optional(one.node) or _has_optional(other.node)):
                return True
        level = [item for item in items if id(item) not in seen]
    return False


def _has_optional(node: Schema) -> bool:
    return any("$ref" in part or omittable(part) for _, part in subschemas(node))


class PlaceholderNulls:
    """Removes the placeholder nulls from one tool's arguments."""

    def __init__(self, schema: Schema) -> None:
        self._root, self._definitions = inline_refs(schema)
        self._shapes: dict[int, tuple[Schema, list[_Object], Schema | None]] = {}
        """By a schema's id: the schema (which keeps the id in use), its objects and its arrays' items."""

    def remove(self, arguments: dict[str, Any]) -> None:
        """Edits `arguments` in place."""
        self._remove([arguments], self._root)

    def _remove(self, values: list[Any], node: Schema) -> None:
        _, objects, items = self._shapes.get(id(node)) or self._read(node)
        only = objects[0] if len(objects) == 1 else None
        for value in values:
            if isinstance(value, dict):
                if kind := only or next((each for each in objects if each.matches(value)), None):
                    for name in kind.placeholders:
                        if value.get(name, ...) is None:
                            del value[name]
                    for name, child in kind.nested.items():
                        self._remove([value.get(name)], child)
            elif items and isinstance(value, list):
                self._remove(value, items)

    def _read(self, node: Schema) -> tuple[Schema, list[_Object], Schema | None]:
        nodes, items = _members(node, self._definitions)
        objects = [_Object.read(each, self._definitions) for each in nodes]
        return self._shapes.setdefault(id(node), (node, objects, {"anyOf": items} if items else None))
