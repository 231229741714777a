"""Follows `$ref`, `allOf`, `anyOf` and `oneOf`. `root` is always the schema that holds the `$defs`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from toolrail._schema.json_tree import SCHEMA_MAPS, Schema, copy_json, subschemas

UNIONS = ("anyOf", "oneOf")
CONDITIONS = ("if", "then", "else", "dependentSchemas")
EVERY_PART = (*CONDITIONS, *UNIONS)


def resolve_pointer(document: Any, reference: str) -> Any:
    """Return the target of a local reference such as `#/$defs/Line`. Raises `LookupError` for any other."""
    if reference != "#" and not reference.startswith("#/"):
        raise LookupError(reference)
    steps = reference.split("/")[1:]
    if "%" in reference:
        from urllib.parse import unquote

        steps = [unquote(step) for step in steps]
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            document = document[int(key) if isinstance(document, list) and key.isdecimal() else key]
    except (LookupError, TypeError):
        raise LookupError(reference) from None
    return document


def target_of(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Any:
    """Return the schema that its `$ref` points to, or the schema itself if it has no `$ref`.

    A custom type's schema may refer to something outside `root`. That target is `True`: any value.
    """
    try:
        return resolve_pointer(root, schema["$ref"]) if "$ref" in schema else schema
    except LookupError:
        return True


def resolved(schema: Any, root: Mapping[str, Any]) -> Schema:
    """Return a shallow copy with the `$ref` replaced by its target's keywords. The schema's own keywords win.

    A boolean schema becomes `{}`.
    """
    merged: Schema = {}
    seen = set()
    while isinstance(schema, Mapping) and id(schema) not in seen:
        seen.add(id(schema))
        merged = {**schema, **merged}
        schema = target_of(schema, root)
    merged.pop("$ref", None)
    return merged


def bases_of(schema: Mapping[str, Any], root: Mapping[str, Any]) -> list[Any]:
    """Return the other schemas that a value must match: the target of the `$ref`, and the `allOf`."""
    target = [target_of(schema, root)] if "$ref" in schema else []
    return [*target, *schema.get("allOf", ())]


def parts_of(
    schemas: Iterable[Any], root: Mapping[str, Any], through: Sequence[str] = UNIONS
) -> list[Schema]:
    """Return the schemas, and all that they reach by `$ref`, `allOf` and the `through` keywords, each once.

    These are the schemas that may describe one and the same value. Boolean schemas are left out.
    """
    found: dict[int, Schema] = {}
    pending = list(schemas)
    for part in pending:  # grows as it is read
        if isinstance(part, dict) and id(part) not in found:
            found[id(part)] = part
            pending += bases_of(part, root)
            for keyword in filter(part.__contains__, through):
                held = part[keyword]
                pending += held.values() if keyword in SCHEMA_MAPS else held if keyword in UNIONS else [held]
    return list(found.values())


def required_names(part: Schema) -> list[str]:
    """Return the names that a schema requires, always or together with another name."""
    dependent = part.get("dependentRequired", {})
    conditions = [*dependent, *part.get("dependentSchemas", ())]
    return [*part.get("required", ()), *conditions, *(name for names in dependent.values() for name in names)]


def member_schemas(parts: Iterable[Schema], key: str | int) -> Iterator[Any]:
    """Yield the schemas that may describe the member at an object's key, or at an array's index."""
    for part in parts:
        if isinstance(key, int):
            leading = part.get("prefixItems", ())
            yield leading[key] if key < len(leading) else part.get("items", True)
        elif key in part.get("properties", ()):
            yield part["properties"][key]
        else:
            yield part.get("additionalProperties", part.get("unevaluatedProperties", True))
            yield from part.get("patternProperties", {}).values()


def references_in(schema: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    """Return the target of each `$ref` that can be reached from a schema, at any depth."""
    targets: dict[str, Any] = {}
    reached = [schema]
    for body in reached:  # grows as it is read
        for _, part in subschemas(body):
            if isinstance(reference := part.get("$ref"), str) and reference not in targets:
                targets[reference] = target_of(part, root)
                reached.append(targets[reference])
    return targets


def schemas_within(schema: Any, root: Mapping[str, Any]) -> Iterator[Schema]:
    """Yield every schema inside a schema, and inside those that it refers to."""
    for body in (schema, *references_in(schema, root).values()):
        for _, part in subschemas(body):
            yield part


def move_definitions(schema: Schema, shared: Schema, suffix: str) -> Schema:
    """Add a schema's `$defs` to `shared`, and return the schema without them.

    A definition whose name is taken by a different one gets the suffix, in a copy of the schema.
    """
    while taken := {name for name, body in schema["$defs"].items() if shared.get(name, body) != body}:
        schema, references = copy_json(schema), {f"#/$defs/{name}" for name in taken}
        schema["$defs"] = {name + suffix if name in taken else name: b for name, b in schema["$defs"].items()}
        for _, part in subschemas(schema):
            if part.get("$ref") in references:
                part["$ref"] += suffix
            tags = part.get("discriminator", {}).get("mapping", {})
            tags |= {tag: each + suffix for tag, each in tags.items() if str(each) in references}
    shared |= schema["$defs"]
    return {keyword: held for keyword, held in schema.items() if keyword != "$defs"}


def merge_schemas(first: Mapping[str, Any], second: Mapping[str, Any]) -> Schema:
    """Return one schema with the properties and required names of both. Otherwise `second` wins."""
    merged = {**first, **second}
    if "properties" in first and "properties" in second:
        merged["properties"] = dict(first["properties"])
        for name, body in second["properties"].items():
            earlier = merged["properties"].get(name, body)
            merged["properties"][name] = body if earlier == body else {"allOf": [earlier, body]}
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    return merged
