"""Masks what a JSON Schema marks with `format: password`. Such a value is a plain string."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from toolrail._schema.json_tree import branches_of, resolve_pointer

Schema = Mapping[str, Any]


def masked(value: Any, schemas: Iterable[Any], root: Schema, mask: str) -> Any:
    """JSON data that one of `schemas` describes, with `mask` in place of each password."""
    nodes = list(_forms(schemas, root, set()))
    if not nodes:
        return value
    if isinstance(value, dict):
        return {key: masked(item, _members(nodes, key), root, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, _items(nodes, index), root, mask) for index, item in enumerate(value)]
    is_password = isinstance(value, str) and any(node.get("format") == "password" for node in nodes)
    return mask if is_password and value else value


def _forms(schemas: Iterable[Any], root: Schema, seen: set[int]) -> Iterator[Schema]:
    for node in schemas:
        if isinstance(node, Mapping) and id(node) not in seen:
            seen.add(id(node))
            yield node
            target = [resolve_pointer(root, node["$ref"])] if "$ref" in node else []
            yield from _forms([*target, *branches_of(node), *node.get("allOf", ())], root, seen)


def _members(nodes: list[Schema], key: str) -> Iterator[Any]:
    for node in nodes:
        if key in node.get("properties", ()):
            yield node["properties"][key]
        else:
            yield from (node.get("additionalProperties"), *node.get("patternProperties", {}).values())


def _items(nodes: list[Schema], index: int) -> Iterator[Any]:
    for node in nodes:
        listed = node.get("prefixItems", ())
        yield listed[index] if index < len(listed) else node.get("items")
