"""Reads the document's schemas as JSON Schema 2020-12, one node at a time and each only once."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.drafts import upgraded
from toolrail._schema.json_tree import ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS
from toolrail._schema.mending import as_schema, mended, readable_pattern
from toolrail._schema.refs import UNIONS, merge_schemas
from toolrail._signature.prose import MAX_PARAMETER_DESCRIPTION, shorten
from toolrail.openapi._document import Document, listing, mapping

CONDITIONS = ("not", "if", "then", "else")

_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties", "minContains")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties", "maxContains")
ANNOTATIONS = frozenset({"description", "default", "deprecated", "readOnly", "nullable"})
_NOT_COPIED = frozenset({"$ref", "description", "readOnly", "discriminator", "required"})
_NESTING = (SCHEMA_MAPS | SCHEMA_LISTS | ONE_SCHEMA) - {"$defs", "definitions", "contentSchema"}
# Titles, examples and extensions would only make the schema longer.
_KEPT = frozenset(
    {*_NESTING, *_LOWER, *_UPPER, *ANNOTATIONS, *_NOT_COPIED, "type", "enum", "const", "format", "pattern"}
    | {
        "multipleOf",
        "uniqueItems",
        "dependentRequired",
        "dependencies",
        "contentMediaType",
        "contentEncoding",
    }
)
_MATCH_ANY_VALUE = ANNOTATIONS | {"type", "format", "properties", "additionalProperties"}
_NOT_NARROWED = ANNOTATIONS | {"properties", "required", "format", "discriminator"}
_MAX_DEFAULT = 200


class Node:
    """One schema, with `allOf` merged. The schemas inside it are still as the document wrote them.

    A node with a `$ref` has only annotations beside it.
    """

    __slots__ = ("nested", "notes", "plain", "reference", "rules", "size", "text")

    def __init__(self, rules: dict[str, Any], notes: Sequence[str] = ()) -> None:
        self.rules = rules
        self.notes = notes
        self.reference: str | None = rules.get("$ref")
        self.text = shorten(rules.get("description", "").strip(), MAX_PARAMETER_DESCRIPTION)
        self.nested: dict[str, Any] = {}
        self.plain: dict[str, Any] = {}
        """The keywords that hold no schema, which are copied to the output as they are."""
        for key, held in rules.items():
            if key not in _NOT_COPIED:
                (self.nested if key in _NESTING and type(held) is not bool else self.plain)[key] = held
        if "discriminator" in rules and "properties" in rules and rules.keys().isdisjoint(UNIONS):
            self.plain.setdefault("additionalProperties", True)  # a value also has the fields of a subclass
        self.size = len(repr(self.plain))
        """About how many characters `plain` takes as JSON."""

    def updated(self, **changes: Any) -> "Node":
        return Node(self.rules | changes, self.notes) if changes else self


class Schemas:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._ignores_siblings = document.is_swagger or document.version.startswith("3.0")
        self._nodes: dict[int, tuple[Any, Node]] = {}
        """Keyed by the source schema's id. The source is kept so that its id is not reused."""
        self._described: dict[tuple[int, str, bool], Node] = {}
        self._targets: dict[str, Node] = {}

    def read(self, written: Any, trail: tuple[str, ...] = ()) -> Node:
        """`trail` holds the references that are being merged."""
        known = self._nodes.get(id(written))
        if known is None:
            notes: list[str] = []
            rules = self._combined(_keywords(written, notes), trail)
            known = self._nodes[id(written)] = (written, Node(rules, notes))
        return known[1]

    def described(self, written: Any, text: Any, is_deprecated: bool) -> Node:
        """Returns a parameter's schema with its description. Cached, as operations share parameters."""
        key = (id(written), text if isinstance(text, str) else "", is_deprecated)
        if key not in self._described:
            changes = {"description": key[1], "deprecated": is_deprecated}
            self._described[key] = self.read(written).updated(**{k: v for k, v in changes.items() if v})
        return self._described[key]

    def target(self, reference: str, trail: tuple[str, ...] = ()) -> Node:
        """Returns the node at the end of a chain of references."""
        node = self._targets.get(reference)
        if node is None:
            if reference in trail:
                raise ToolDefinitionError(f"$ref {reference!r} points to itself.")
            trail = (*trail, reference)
            found = self.read(self._document.at(reference), trail)
            node = self._targets[reference] = self.resolved(found, trail)
        return node

    def resolved(self, node: Node, trail: tuple[str, ...] = ()) -> Node:
        """Returns the node with its reference replaced by the target."""
        if node.reference is None:
            return node
        target = self.target(node.reference, trail)
        annotations = {key: held for key, held in node.rules.items() if key != "$ref"}
        return target.updated(**annotations)

    def fields(self, node: Node) -> tuple[dict[str, Node], list[str]]:
        """Returns an object's properties and required names, without the read-only ones."""
        declared = {name: self.read(written) for name, written in node.rules.get("properties", {}).items()}
        fields = {name: field for name, field in declared.items() if not self._is_read_only(field)}
        return fields, [
            name for name in node.rules.get("required", ()) if name in fields or name not in declared
        ]

    def _is_read_only(self, node: Node) -> bool:
        return bool(
            node.rules.get("readOnly")
            or (node.reference and self.target(node.reference).rules.get("readOnly"))
        )

    def members_overlap(self, node: Node) -> bool:
        """Whether a `oneOf` must be read as `anyOf`, because valid values would match several members.

        This happens if only a discriminator tells them apart, or if one accepts any value of another's type.
        """
        members = [self.resolved(self.read(each)).rules for each in node.rules["oneOf"]]
        kinds = [str(rules.get("type", "object" if "properties" in rules else None)) for rules in members]
        return "discriminator" in node.rules or any(
            kinds.count(kind) > 1 and rules.keys() <= _MATCH_ANY_VALUE
            for kind, rules in zip(kinds, members, strict=True)
        )

    def _combined(self, rules: dict[str, Any], trail: tuple[str, ...]) -> dict[str, Any]:
        if "$ref" in rules:
            if not isinstance(rules["$ref"], str):
                raise ToolDefinitionError(f"a $ref must be text, not a {type(rules['$ref']).__name__}.")
            if self._ignores_siblings or rules.keys() - ANNOTATIONS == {"$ref"}:
                return {key: held for key, held in rules.items() if key in ANNOTATIONS or key == "$ref"}
            rules["allOf"] = [{"$ref": rules.pop("$ref")}, *rules.get("allOf", ())]
        if "allOf" not in rules:
            return rules
        parts = [self.read(part, trail) for part in rules.pop("allOf")]
        # `allOf` is also how 3.0 puts a description beside a reference, which may then be recursive.
        strict = [part for part in (Node(rules), *parts) if part.rules.keys() - ANNOTATIONS]
        is_alias = len(strict) == 1 and strict[0].reference is not None
        own = {key: held for key, held in rules.items() if key in ANNOTATIONS}
        for part in parts:
            if part.reference not in trail:
                rules = _intersection(
                    rules, part.rules if is_alias else _inherited(self.resolved(part, trail), trail)
                )
        return rules | own


def _keywords(written: Any, notes: list[str]) -> dict[str, Any]:
    """Returns the keywords that matter for a request. `nullable` stays, so that parts can be merged."""
    if type(written) is not dict:
        written = {"not": {}} if written is False else as_schema(written, notes)
        written = {} if written is True else mapping(written, "a schema")
    rules = {key: held for key, held in written.items() if key in _KEPT}
    for key in ("enum", "const", "default"):
        if key in rules:
            rules[key] = _as_json(rules[key])
    if rules.get("type") == "file":
        rules |= {"type": "string", "format": "binary"}
    rules = mended(rules, notes)
    is_nullable = rules.pop("nullable", False) is True or written.get("x-nullable") is True
    rules = upgraded(rules)
    if is_nullable:
        rules["nullable"] = True
    if "default" in rules and len(repr(rules["default"])) > _MAX_DEFAULT:
        del rules["default"]
    if rules.get("enum") == []:
        del rules["enum"]
    elif "enum" in rules and (choices := _retyped(listing(rules["enum"], "enum"), rules.get("type"))):
        notes.append(f'in its schema, an "enum" is read as values of its type, {rules["type"]}')
        rules["enum"] = choices
    if "pattern" in rules and readable_pattern(str(rules["pattern"])) is None:
        notes.append(
            f"in its schema, the pattern {rules.pop('pattern')!r:.60} cannot be read, and is ignored"
        )
    for key in rules.keys() & _NESTING:
        if key in SCHEMA_MAPS:
            rules[key] = {str(name): inner for name, inner in mapping(rules[key], key).items()}
        elif key in SCHEMA_LISTS:
            rules[key] = listing(rules[key], key)
    if "required" in rules:
        rules["required"] = list(map(str, listing(rules["required"], "required")))
    return rules


def _retyped(choices: list[Any], kind: Any) -> list[Any] | None:
    """Converts an enum in which no value has the declared type, as when YAML's quotes were forgotten."""
    written = {type(choice) for choice in choices} - {type(None)}
    if kind == "string" and written and written <= {int, float, bool}:
        return [choice if choice is None else json.dumps(choice) for choice in choices]
    if kind in ("integer", "number", "boolean") and written == {str}:
        with suppress(ValueError):
            return [choice and json.loads(choice) for choice in choices]
    return None


def _as_json(value: Any) -> Any:
    """A mapping that came from a YAML 1.1 loader has dates in it."""
    if type(value) in (str, int, bool) or (type(value) is list and all(type(item) is str for item in value)):
        return value
    return json.loads(json.dumps(value, default=str), parse_constant=str)


@lru_cache(1024)
def is_portable(pattern: str) -> bool:
    """Whether Python's `re` accepts the pattern. Some providers reject a tool with any other pattern."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _inherited(parent: Node, trail: tuple[str, ...]) -> dict[str, Any]:
    """Returns a parent's rules without its discriminator, or a union that leads back to the child."""
    return {
        key: held
        for key, held in parent.rules.items()
        if key != "discriminator"
        and not (
            key in UNIONS and any(isinstance(each, Mapping) and each.get("$ref") in trail for each in held)
        )
    }


def _intersection(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """`merge_schemas`, where a constraint that both set is narrowed instead of replaced.

    If the types or enums have nothing in common, `second` wins, since documents use `allOf` to override.
    """
    rules = merge_schemas(first, second)
    clashes = []
    for key, held in second.items():
        mine = first.get(key, held)
        if mine is held or key in _NOT_NARROWED:
            continue
        if key in _LOWER or key in _UPPER:
            rules[key] = max(mine, held) if key in _LOWER else min(mine, held)
        elif key == "allOf":
            rules[key] = [*mine, *held]
        elif key == "enum":
            rules[key] = [value for value in mine if value in held] or held
        elif key == "type":
            rules[key] = _common_type(mine, held)
        elif key in ONE_SCHEMA and key not in CONDITIONS:
            rules[key] = False if False in (mine, held) else {"allOf": [mine, held]}
        elif mine != held:
            clashes.append({key: mine})
    return rules | {"allOf": [*rules.get("allOf", ()), *clashes]} if clashes else rules


def _common_type(first: Any, second: Any) -> Any:
    one, other = (each if isinstance(each, list) else [each] for each in (first, second))
    common = [kind for kind in one if kind in other or (kind == "integer" and "number" in other)]
    common += ["integer"] if "number" in one and "integer" in other and "integer" not in common else []
    return common[0] if len(common) == 1 else common or second
