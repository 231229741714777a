"""Questions about one node of a schema whose references are inlined."""

from collections.abc import Mapping
from typing import Any

from toolrail._arguments.expected import KIND_OF_TYPE
from toolrail._schema.inlining import Schema


def types_of(node: Schema) -> list[str]:
    """The types that a node states, or that its `enum` or `const` implies."""
    if "type" in node:
        return [node["type"]] if isinstance(node["type"], str) else node["type"]
    return list(dict.fromkeys(KIND_OF_TYPE.get(type(value), "string") for value in literals_of(node)))


def literals_of(node: Schema) -> list[Any]:
    return [node["const"]] if "const" in node else node.get("enum", [])


def branches_of(node: Schema) -> list[Schema]:
    return node.get("anyOf") or node.get("oneOf") or []


def takes_null(node: Schema, definitions: Mapping[str, Schema], seen: tuple[str, ...] = ()) -> bool:
    if "$ref" in node:
        name = node["$ref"]
        return name not in seen and takes_null(definitions[name], definitions, (*seen, name))
    if "type" in node and "null" not in types_of(node):
        return False
    if (literals := literals_of(node)) and None not in literals:
        return False
    branches = branches_of(node)
    return not branches or any(takes_null(branch, definitions, seen) for branch in branches)
