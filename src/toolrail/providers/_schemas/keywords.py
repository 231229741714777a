"""Rewrites one schema node with only the keywords that an API allows, where that is possible."""

from toolrail._schema.json_tree import Schema, literals_of, types_of


def rewrite_keywords(node: Schema, keywords: frozenset[str] | None) -> Schema:
    node = dict(node)
    if keywords is not None:
        if "oneOf" in node and "oneOf" not in keywords and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        if "anyOf" in node and "anyOf" not in keywords:
            node = _union_as_types(node)
        if "const" in node and "const" not in keywords:
            node["enum"] = [node.pop("const")]
        if "prefixItems" in node and "prefixItems" not in keywords:
            node = _tuple_as_list(node)
        if "type" not in node and (types := types_of(node)):
            node["type"] = types[0] if len(types) == 1 else types
        if node.get("enum") and len(types_of(node)) > 1 and "anyOf" in keywords and "anyOf" not in node:
            node = _enum_by_type(node)
    if "array" in types_of(node):
        node.setdefault("items", {})
    return node


def _enum_by_type(node: Schema) -> Schema:
    """One branch for each type, since APIs refuse an enum beside a list of types."""
    declared = node.pop("type")
    branches: dict[str, Schema] = {}
    for value in node.pop("enum"):
        [kind] = types_of({"const": value})
        if kind == "null" and kind in declared:
            branches[kind] = {"type": kind}
        elif kind in declared or (kind == "integer" and "number" in declared):
            branches.setdefault(kind, {"type": kind, "enum": []})["enum"].append(value)
    return {"anyOf": list(branches.values()), **node}


def _union_as_types(node: Schema) -> Schema:
    """Rewrites a union as a list of types. `anyOf` stays only if one schema cannot express the branches."""
    branches = node["anyOf"]
    if not all(types_of(branch) for branch in branches):
        return node
    types = list(dict.fromkeys(name for branch in branches for name in types_of(branch)))
    detailed = [branch for branch in branches if branch.keys() != {"type"}]
    only_adds_null = all(branch in detailed or branch == {"type": "null"} for branch in branches)
    if not detailed or (len(detailed) == 1 and only_adds_null):
        node = {**(detailed[0] if detailed else {}), **node}
        del node["anyOf"]
        if (literals := literals_of(node)) and "null" in types and None not in literals:
            node.pop("const", None)
            node["enum"] = [*literals, None]
    return {**node, "type": types[0] if len(types) == 1 else types}


def _tuple_as_list(node: Schema) -> Schema:
    """Rewrites a tuple of one type as a list. For other tuples, `prefixItems` moves to the description."""
    positions = node["prefixItems"]
    if positions and "items" not in node and all(position == positions[0] for position in positions):
        del node["prefixItems"]
        return {**node, "items": positions[0]}
    if "items" in node:
        node["items"] = {"anyOf": [*positions, node["items"]]}
    return node
