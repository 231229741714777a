"""Inlines `$ref` and merges `allOf`, up to a size limit, in a schema that a model will see."""

import re
from collections.abc import Mapping
from typing import Any

from toolrail._schema.drafts import upgraded
from toolrail._schema.json_tree import Schema, branches_of, literals_of, map_subschemas, types_of
from toolrail._schema.refs import merge_schemas, resolve_pointer

MAX_INLINED_NODES = 2_000
MAX_INLINED_DEPTH = 24
_ENUM_VALUES_PER_NODE = 5

_NOISE = frozenset(
    {"$defs", "definitions", "$schema", "$id", "$comment", "$anchor", "title", "discriminator", "$ref"}
)
_STAY_BOOLEAN = frozenset({"additionalProperties", "unevaluatedProperties", "unevaluatedItems"})
_ANNOTATIONS = frozenset({"description", "default", "examples"})


def inline_refs(schema: Schema) -> tuple[Schema, dict[str, Schema]]:
    """Return the inlined schema, and the definitions that remain as they are recursive or too large.

    A reference that remains is written as `{"$ref": name}`.
    """
    return _Inliner(schema).run()


class _Inliner:
    def __init__(self, source: Schema) -> None:
        self._source = source
        self._open: list[str] = []
        self._budget = MAX_INLINED_NODES
        self._kept: dict[str, str] = {}
        self._names: set[str] = set()
        self._waiting: list[str] = []

    def run(self) -> tuple[Schema, dict[str, Schema]]:
        root = self._node(self._source)
        definitions = {}
        for pointer in self._waiting:  # grows as it is read
            definitions[self._kept[pointer]] = self._node(self._target(pointer))
        if "$ref" in root:  # no API takes a reference at the top
            root = {**definitions[root["$ref"]], **root}
            del root["$ref"]
        return root, definitions

    def _node(self, node: Any) -> Schema:
        if not isinstance(node, dict):
            return {"not": {}} if node is False else {}
        if self._open:
            self._budget -= 1 + len(node.get("enum", ())) // _ENUM_VALUES_PER_NODE
        node = upgraded(node)  # a custom type may bring a schema in any draft
        out = map_subschemas(node if _NOISE.isdisjoint(node) else _without_noise(node), self._node)
        for key in _STAY_BOOLEAN.intersection(node):
            if isinstance(node[key], bool):
                out[key] = node[key]
        if isinstance(node.get("items"), bool):  # APIs take only a schema there
            del out["items"]
            if not node["items"]:
                out.setdefault("maxItems", len(node.get("prefixItems", ())))
        parts = out.pop("allOf", [])
        if "$ref" in node:
            parts.insert(0, self._reference(node["$ref"]))
        for part in reversed(parts):
            out = _combined(part, out)
        return out

    def _reference(self, pointer: str) -> Schema:
        target = self._target(pointer)
        if target is None:
            return {}
        spent = self._budget <= 0 or len(self._open) >= MAX_INLINED_DEPTH
        if not (spent or pointer in self._kept or pointer in self._open):
            self._open.append(pointer)
            inlined = self._node(target)
            self._open.pop()
            if pointer not in self._kept:  # otherwise it is recursive
                return inlined
        return {"$ref": self._keep(pointer)}

    def _keep(self, pointer: str) -> str:
        if pointer not in self._kept:
            name = re.sub(r"[^A-Za-z0-9_]", "_", pointer.rpartition("/")[2].lstrip("#")) or "Arguments"
            name = f"{name}_{len(self._names)}" if name in self._names else name
            self._names.add(name)
            self._kept[pointer] = name
            self._waiting.append(pointer)
        return self._kept[pointer]

    def _target(self, pointer: str) -> Any:
        """Returns None for a reference outside the schema, which is shown as "any value"."""
        try:
            return resolve_pointer(self._source, pointer)
        except LookupError:
            return None


def _without_noise(node: Schema) -> Schema:
    return {key: value for key, value in node.items() if key not in _NOISE}


def takes_null(node: Schema, definitions: Mapping[str, Schema], seen: tuple[str, ...] = ()) -> bool:
    """Whether null is valid for a node that `inline_refs` returned."""
    if "$ref" in node:
        name = node["$ref"]
        return name not in seen and takes_null(definitions[name], definitions, (*seen, name))
    if "type" in node and "null" not in types_of(node):
        return False
    if (literals := literals_of(node)) and None not in literals:
        return False
    branches = branches_of(node)
    return not branches or any(takes_null(branch, definitions, seen) for branch in branches)


def _combined(part: Schema, node: Schema) -> Schema:
    """Merge the two schemas. If their keywords conflict, put `part` in the node's `allOf` instead."""
    if _clash(part, node):
        return {**node, "allOf": [*node.get("allOf", ()), part]}
    return merge_schemas(part, node)


def _clash(first: Schema, second: Schema) -> bool:
    for one, other in ((first, second), (second, first)):
        if one.get("additionalProperties", True) is not True and "properties" in other:
            return True
    for key in first.keys() & second.keys() - _ANNOTATIONS - {"required"}:
        if key == "properties":
            if any(first[key][name] != second[key][name] for name in first[key].keys() & second[key].keys()):
                return True
        elif first[key] != second[key]:
            return True
    return False
