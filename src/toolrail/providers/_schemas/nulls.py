"""Removes the nulls that strict mode forces a model to write for properties that it would leave out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from toolrail._schema.inlining import inline_refs, takes_null
from toolrail._schema.json_tree import (
    Schema,
    branches_of,
    literals_of,
    types_of,
)


@dataclass(eq=False)
class _NullPlaces:
    """Where the forced nulls are, in an object, a list, or a union of them."""

    node: Schema
    forced: list[str] = field(default_factory=list)
    children: dict[str, "_NullPlaces"] = field(default_factory=dict)
    items: "_NullPlaces | None" = None
    branches: list["_NullPlaces"] = field(default_factory=list)
    tags: dict[str, list[Any]] = field(default_factory=dict)
    """The properties that have only a few values, by which a union's branches are told apart."""
    is_valid: Callable[[Any], bool] | None = None
    """Compiled on first need."""

    @cached_property
    def alternatives(self) -> list["_NullPlaces"]:
        """The branches, with unions inside unions opened."""
        found = [self]
        for shape in found:  # grows as it is read
            found += [branch for branch in shape.branches if branch not in found]
        return [shape for shape in found if not shape.branches]


class ForcedNulls:
    """Removes the nulls that `all_required` forces for one tool. It is falsy if there can be none."""

    def __init__(self, schema: Schema) -> None:
        root, definitions = inline_refs(schema)
        self._definitions = definitions
        self._named = {name: _NullPlaces(node) for name, node in definitions.items()}
        self._needed = False
        for shape in self._named.values():
            self._fill(shape)
        self._root = self._fill(_NullPlaces(root), is_root=True)

    def __bool__(self) -> bool:
        return self._needed

    def remove(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A copy of `arguments` without the forced nulls."""
        cleaned: dict[str, Any] = self._clean(arguments, self._root)
        return cleaned

    def may_be_forced(self, arguments: dict[str, Any]) -> bool:
        """Whether strict mode can have written `arguments`: it leaves out no property, at any depth."""
        return _has_every_key(arguments, self._root)

    def _shape(self, node: Schema) -> _NullPlaces | None:
        """None for a node that can hold no object."""
        if "$ref" in node:
            return self._named[node["$ref"]]
        shape = self._fill(_NullPlaces(node))
        if len(shape.branches) == 1:
            return shape.branches[0]
        return shape if "properties" in node or shape.items or shape.branches else None

    def _fill(self, shape: _NullPlaces, is_root: bool = False) -> _NullPlaces:
        node = shape.node
        required = set(node.get("required", ()))
        for name, child in node.get("properties", {}).items():
            if name not in required and self._null_means_absent(child, is_root):
                shape.forced.append(name)
                self._needed = True
            elif literals := literals_of(child):
                shape.tags[name] = literals
            if inner := self._shape(child):
                shape.children[name] = inner
        if items := node.get("items") or next(iter(node.get("prefixItems", ())), None):
            shape.items = self._shape(items)
        shape.branches = [inner for branch in branches_of(node) if (inner := self._shape(branch))]
        return shape

    def _null_means_absent(self, node: Schema, is_root: bool) -> bool:
        # A model's field that defaults to None is None either way. Left unset, it does not make a
        # partial update (`exclude_unset`) erase what the model never meant to touch.
        return not takes_null(node, self._definitions) or (not is_root and node.get("default", 0) is None)

    def _clean(self, value: Any, shape: _NullPlaces) -> Any:
        if shape.branches:
            return self._clean_union(value, shape)
        if not isinstance(value, dict):
            items = shape.items
            return (
                [self._clean(item, items) for item in value] if items and isinstance(value, list) else value
            )
        cleaned = value.copy()
        for name in shape.forced:
            if cleaned.get(name, 0) is None:
                del cleaned[name]
        for name, child in shape.children.items():
            if name in cleaned:
                cleaned[name] = self._clean(cleaned[name], child)
        return cleaned

    def _clean_union(self, value: Any, union: _NullPlaces) -> Any:
        branches = union.alternatives
        fitting = [branch for branch in branches if _may_be(value, branch, exactly=True)]
        fitting = fitting or [branch for branch in branches if _may_be(value, branch)]
        if len(fitting) > 1:
            if any(self._is_valid(value, branch) for branch in fitting):
                return value
            fitting = [branch for branch in fitting if self._is_valid(self._clean(value, branch), branch)]
        if not fitting:
            return value
        chosen = fitting[0]
        cleaned = self._clean(value, chosen)
        if isinstance(value, dict) and any(
            _may_be(cleaned, other) for other in branches if other is not chosen
        ):
            # The keys that were removed are all that named the branch, so give them their defaults.
            known = chosen.node["properties"]
            cleaned |= {
                name: known[name]["default"] for name in value.keys() - cleaned if "default" in known[name]
            }
        return cleaned

    def _is_valid(self, value: Any, shape: _NullPlaces) -> bool:
        """The slow way to tell branches apart, for those that have the same keys and no tag."""
        if shape.is_valid is None:
            from toolrail._schema.normalizing import checker_for

            named = {name: {**node, "$id": name} for name, node in self._definitions.items()}
            shape.is_valid = checker_for({**shape.node, "$defs": named})
        return shape.is_valid(value)


def _has_every_key(value: Any, shape: _NullPlaces) -> bool:
    if isinstance(value, list):
        kinds = [branch.items for branch in shape.alternatives if branch.items]
        return not kinds or any(all(_has_every_key(item, kind) for item in value) for kind in kinds)
    return not isinstance(value, dict) or any(
        _may_be(value, branch, exactly=True)
        and all(_has_every_key(value[name], child) for name, child in branch.children.items())
        for branch in shape.alternatives
    )


def _may_be(value: Any, shape: _NullPlaces, exactly: bool = False) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, list) and shape.items is not None
    if "object" not in types_of(shape.node):
        return False
    names = shape.node.get("properties", {}).keys()
    return (
        (value.keys() == names if exactly else value.keys() <= names)
        and all(name in value for name in shape.node.get("required", ()))
        and all(value[name] in allowed for name, allowed in shape.tags.items() if name in value)
    )
