"""Rewrites one schema node from an older draft, or from OpenAPI 3.0, as JSON Schema 2020-12."""

from typing import Any

from toolrail._schema.json_tree import Schema

ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly"}
)

_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_OLD_KEYWORDS = frozenset({"nullable", "x-nullable", "additionalItems", "dependencies", *_BOUNDS})
_MAY_REFUSE_NULL = frozenset({"$ref", "allOf", "anyOf", "oneOf", "not", "if", "const"})


def upgraded(node: Schema) -> Schema:
    """Return `node` if it needs no change, and otherwise a copy. Its subschemas are not upgraded."""
    if _OLD_KEYWORDS.isdisjoint(node) and not isinstance(node.get("items"), list):
        return node
    node = dict(node)
    rest = node.pop("additionalItems", True)
    if isinstance(node.get("items"), list):
        if positions := node.pop("items"):
            node["prefixItems"] = positions
        if rest is not True:
            node["items"] = rest
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and inclusive in node:
            node[exclusive] = node.pop(inclusive)
    if isinstance(node.get("dependencies"), dict):
        for name, rule in node.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(rule, list) else "dependentSchemas"
            node[keyword] = {**node.get(keyword, {}), name: rule}
    flags = [node.pop(keyword, False) for keyword in ("nullable", "x-nullable")]
    return _or_null(node) if True in flags else node


def _or_null(node: Schema) -> Schema:
    if not _MAY_REFUSE_NULL.isdisjoint(node):
        inner = {keyword: value for keyword, value in node.items() if keyword not in ANNOTATIONS}
        is_union = inner.keys() == {"anyOf"} and isinstance(inner["anyOf"], list)
        branches = [*(inner["anyOf"] if is_union else [inner]), {"type": "null"}]
        return {"anyOf": branches} | {keyword: node[keyword] for keyword in node if keyword in ANNOTATIONS}
    if "type" in node:
        node["type"] = _with(node["type"] if isinstance(node["type"], list) else [node["type"]], "null")
    if isinstance(node.get("enum"), list):
        node["enum"] = _with(node["enum"], None)
    return node


def _with(items: list[Any], item: Any) -> list[Any]:
    return items if item in items else [*items, item]
