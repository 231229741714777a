"""Inlines `$ref`, within a cap, and brings a schema's other spellings to one form."""

import re
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

MAX_INLINED_NODES = 2_000
MAX_INLINED_DEPTH = 24
_ENUM_VALUES_PER_NODE = 5

_ONE_SCHEMA = (
    "items additionalProperties not if then else contains propertyNames unevaluatedItems "
    "unevaluatedProperties contentSchema"
)
ONE_SCHEMA = frozenset(_ONE_SCHEMA.split())
SCHEMA_LISTS = frozenset({"anyOf", "oneOf", "allOf", "prefixItems"})
SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})
_NOISE = frozenset(
    {"$defs", "definitions", "$schema", "$id", "$comment", "$anchor", "title", "discriminator"}
)
_ANNOTATIONS = frozenset({"description", "default", "examples"})
_OLD_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def inline_refs(schema: Schema) -> tuple[Schema, dict[str, Schema]]:
    """The schema with its references inlined, and by name what is recursive or past the cap.

    A reference that stays reads `{"$ref": name}`.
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
        out: Schema = {}
        for key, value in _modern(node).items():
            if key in SCHEMA_MAPS:
                out[key] = {name: self._node(child) for name, child in value.items()}
            elif key in SCHEMA_LISTS:
                out[key] = [self._node(child) for child in value]
            elif key in ONE_SCHEMA and not isinstance(value, bool):
                out[key] = self._node(value)
            elif key not in _NOISE and key != "$ref":
                out[key] = value
        parts = out.pop("allOf", [])
        if "$ref" in node:
            parts.insert(0, self._reference(node["$ref"]))
        for part in reversed(parts):
            out = _merge(part, out)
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
            if pointer not in self._kept:  # else it met itself on the way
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
        """What a local JSON pointer names. Any other reference is shown as "any value"."""
        if pointer != "#" and not pointer.startswith("#/"):
            return None
        node: Any = self._source
        try:
            for step in unquote(pointer).split("/")[1:]:
                step = step.replace("~1", "/").replace("~0", "~")
                node = node[int(step)] if isinstance(node, list) else node[step]
        except (LookupError, TypeError, ValueError):
            return None
        return node


def _modern(node: Schema) -> Schema:
    """`node` with older drafts' tuples and bounds spelt as in 2020-12, and `items` always a schema."""
    if isinstance(node.get("items"), list):
        node = {**node, "prefixItems": node["items"]}
        node["items"] = node.pop("additionalItems", True)
    if isinstance(node.get("items"), bool):
        node = dict(node)
        if not node.pop("items"):
            node.setdefault("maxItems", len(node.get("prefixItems", ())))
    for exclusive, inclusive in _OLD_BOUNDS.items():
        if isinstance(node.get(exclusive), bool):
            node = dict(node)
            if node.pop(exclusive) and inclusive in node:
                node[exclusive] = node.pop(inclusive)
    return node


def _merge(part: Schema, node: Schema) -> Schema:
    """One schema that means both, or `node` with `part` under its `allOf` where they clash."""
    if _clash(part, node):
        return {**node, "allOf": [*node.get("allOf", ()), part]}
    merged = {**part, **node}
    if "properties" in part and "properties" in node:
        merged["properties"] = {**part["properties"], **node["properties"]}
    if "required" in part and "required" in node:
        merged["required"] = list(dict.fromkeys([*part["required"], *node["required"]]))
    return merged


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
