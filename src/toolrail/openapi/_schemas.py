"""Reads the document's schemas as JSON Schema 2020-12, one node at a time and each only once."""

import json
import math
import re
import warnings
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.prose import MAX_PARAMETER_DESCRIPTION, shorten
from toolrail.openapi._document import Document

ONE = ("items", "additionalProperties", "unevaluatedProperties", "propertyNames", "contains")
CONDITIONS = ("not", "if", "then", "else")
UNIONS = ("anyOf", "oneOf")
LISTED = (*UNIONS, "allOf", "prefixItems")
BY_NAME = ("properties", "patternProperties", "dependentSchemas")

_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties", "minContains")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties", "maxContains")
_ANNOTATIONS = frozenset({"description", "default", "deprecated", "readOnly", "nullable"})
_UNWRITTEN = frozenset({"$ref", "description", "readOnly", "nullable", "discriminator", "required"})
_NUMBER, _SCHEMA, _LIST = (int, float), (Mapping, bool), (list, tuple)
# The keywords that are kept, and what each must hold.
_KEYWORDS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys((*_LOWER, *_UPPER, "multipleOf"), _NUMBER),
    **dict.fromkeys((*ONE, *CONDITIONS), _SCHEMA),
    **dict.fromkeys((*LISTED, "enum", "required"), _LIST),
    **dict.fromkeys((*BY_NAME, "dependentRequired"), Mapping),
    **dict.fromkeys(("description", "format", "pattern", "contentMediaType", "contentEncoding"), str),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "nullable"), bool),
    **dict.fromkeys(("$ref", "type", "const", "default", "discriminator"), object),
}
_NESTING = frozenset({*ONE, *CONDITIONS, *LISTED, *BY_NAME})
_LONGEST_DEFAULT = 200


class Node:
    """One schema, with `allOf` merged. The schemas inside it are still as the document wrote them.

    A node with a `$ref` has only annotations beside it.
    """

    def __init__(self, rules: dict[str, Any]) -> None:
        self.rules = rules
        self.reference: str | None = rules.get("$ref")
        self.nested = {key: held for key, held in rules.items() if key in _NESTING and type(held) is not bool}

    def but(self, **changes: Any) -> "Node":
        return Node(self.rules | changes)

    @cached_property
    def plain(self) -> dict[str, Any]:
        """Its keywords that hold no schema, as they are written out."""
        rules = self.rules
        plain = {key: held for key, held in rules.items() if key not in _UNWRITTEN and key not in self.nested}
        if rules.get("nullable"):
            if "type" in plain and "null" not in (kinds := types_of(self)):
                plain["type"] = [*kinds, "null"]
            if "const" in plain:
                plain["enum"] = [plain.pop("const")]
            if "enum" in plain and None not in plain["enum"]:
                plain["enum"] = [*plain["enum"], None]
        if self.is_base_class:
            plain.setdefault("additionalProperties", True)
        return plain

    @cached_property
    def size(self) -> int:
        """About how many characters `plain` takes as JSON."""
        return len(repr(self.plain))

    @cached_property
    def text(self) -> str:
        return shorten(self.rules.get("description", "").strip(), MAX_PARAMETER_DESCRIPTION)

    @property
    def is_base_class(self) -> bool:
        """A discriminator with no union: a value also has the fields of some subclass."""
        return (
            "discriminator" in self.rules and "properties" in self.rules and not self.nested.keys() & UNIONS
        )


def types_of(node: Node) -> list[str]:
    written = node.rules.get("type", [])
    return written if isinstance(written, list) else [written]


class Schemas:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._ignores_siblings = document.is_swagger or document.version.startswith("3.0")
        self._nodes: dict[int, tuple[Any, Node]] = {}
        """By the id of the schema as written, which is kept so that the id stays its own."""
        self._targets: dict[str, Node] = {}

    def read(self, written: Any, trail: tuple[str, ...] = ()) -> Node:
        """`trail` holds the references that are being merged."""
        known = self._nodes.get(id(written))
        if known is None:
            known = self._nodes[id(written)] = (written, Node(self._combined(_keywords(written), trail)))
        return known[1]

    def target(self, reference: str, trail: tuple[str, ...] = ()) -> Node:
        """The node that a reference leads to in the end."""
        node = self._targets.get(reference)
        if node is None:
            if reference in trail:
                raise ToolDefinitionError(f"$ref {reference!r} points to itself.")
            trail = (*trail, reference)
            node = self._targets[reference] = self.whole(
                self.read(self._document.at(reference), trail), trail
            )
        return node

    def whole(self, node: Node, trail: tuple[str, ...] = ()) -> Node:
        """The node with its reference replaced by the target."""
        if node.reference is None:
            return node
        target = self.target(node.reference, trail)
        annotations = {key: held for key, held in node.rules.items() if key != "$ref"}
        return target.but(**annotations) if annotations else target

    def fields(self, node: Node) -> tuple[dict[str, Node], list[str]]:
        """The properties that a request may hold, and the names that it must. Read-only ones are neither."""
        declared = node.rules.get("properties", {})
        fields = {}
        for name, written in declared.items():
            field = self.read(written)
            if not (
                field.rules.get("readOnly")
                or (field.reference and self.target(field.reference).rules.get("readOnly"))
            ):
                fields[name] = field
        return fields, [
            name for name in node.rules.get("required", ()) if name in fields or name not in declared
        ]

    def _combined(self, rules: dict[str, Any], trail: tuple[str, ...]) -> dict[str, Any]:
        if "$ref" in rules:
            if not isinstance(rules["$ref"], str):
                raise ToolDefinitionError(f"a $ref must be text, not a {type(rules['$ref']).__name__}.")
            if self._ignores_siblings or rules.keys() - _ANNOTATIONS == {"$ref"}:
                return {key: held for key, held in rules.items() if key in _ANNOTATIONS or key == "$ref"}
            rules["allOf"] = [{"$ref": rules.pop("$ref")}, *rules.get("allOf", ())]
        if "allOf" not in rules:
            return rules
        parts = [self.read(part, trail) for part in rules.pop("allOf")]
        # `allOf` is also how 3.0 puts a description beside a reference, which may then be recursive.
        strict = [part for part in (Node(rules), *parts) if part.rules.keys() - _ANNOTATIONS]
        is_alias = len(strict) == 1 and strict[0].reference is not None
        for part in parts:
            if part.reference not in trail:
                _merge(rules, part.rules if is_alias else _inherited(self.whole(part, trail), trail))
        return rules


def _keywords(written: Any) -> dict[str, Any]:
    """The keywords that say something about a request, in the spelling of 2020-12."""
    if not isinstance(written, Mapping):
        return {"not": {}} if written is False else {}
    rules = {key: held for key, held in written.items() if isinstance(held, _KEYWORDS.get(key, ()))}
    if written.get("x-nullable") is True:
        rules["nullable"] = True
    if isinstance(written.get("items"), list):
        rules["prefixItems"] = written["items"]
    if rules.get("type") == "file":
        rules |= {"type": "string", "format": "binary"}
    for key in rules.keys() - _PLAIN:
        if key in rules:
            _tidy(rules, key)
    return rules


_PLAIN = frozenset({"$ref", "description", "format", "nullable", "readOnly", *ONE, *CONDITIONS})


def _tidy(rules: dict[str, Any], key: str) -> None:
    held = rules[key]
    if key in ("exclusiveMinimum", "exclusiveMaximum") and type(held) is bool:
        del rules[key]
        if held and (bound := key.removeprefix("exclusive").lower()) in rules:
            rules[key] = rules.pop(bound)
            _tidy(rules, key)
    elif key in ("enum", "const", "default"):
        rules[key] = held = _as_json(held)
        if (key == "enum" and not held) or (key == "default" and len(repr(held)) > _LONGEST_DEFAULT):
            del rules[key]
    elif key == "required":
        rules[key] = list(dict.fromkeys(map(str, held)))
    elif key in BY_NAME:
        rules[key] = {str(name): inner for name, inner in held.items()}
    elif (
        held is None
        or (key in LISTED and not held)
        or (type(held) is float and not math.isfinite(held))
        or (key == "multipleOf" and held <= 0)
        or (key == "pattern" and not (is_portable(held) or _is_ecma(held)))
    ):
        del rules[key]


def _as_json(value: Any) -> Any:
    """A mapping that came from a YAML 1.1 loader has dates in it."""
    if type(value) in (str, int, bool) or (type(value) is list and all(type(item) is str for item in value)):
        return value
    return json.loads(json.dumps(value, default=str), parse_constant=str)


@lru_cache(1024)
def is_portable(pattern: str) -> bool:
    """Whether Python reads it too. Some providers refuse a tool whose pattern it does not."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return _is_ecma(pattern)


def _is_ecma(pattern: str) -> bool:
    import jsonschema_rs

    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True


def _inherited(parent: Node, trail: tuple[str, ...]) -> dict[str, Any]:
    """A parent's rules, without its discriminator or a union that lists the child, which would never end."""
    return {
        key: held
        for key, held in parent.rules.items()
        if key != "discriminator"
        and not (
            key in UNIONS and any(isinstance(each, Mapping) and each.get("$ref") in trail for each in held)
        )
    }


def _merge(rules: dict[str, Any], more: Mapping[str, Any]) -> None:
    """Make `rules` demand what `more` does as well. Fields add up, even where one part is closed."""
    for key, held in more.items():
        mine = rules.setdefault(key, held)
        if mine is held or key in _ANNOTATIONS:
            continue
        if key in BY_NAME:
            both = {name: {"allOf": [held[name], mine[name]]} for name in mine.keys() & held.keys()}
            rules[key] = {**mine, **held, **both}
        elif key == "required":
            rules[key] = list(dict.fromkeys((*mine, *held)))
        elif key in _LOWER or key in _UPPER:
            rules[key] = max(mine, held) if key in _LOWER else min(mine, held)
        elif key == "allOf":
            rules[key] = [*mine, *held]
        elif key == "enum":
            rules[key] = [value for value in mine if value in held] or mine
        elif key == "type":
            rules[key] = _common_type(mine, held)
        elif key in ONE:
            rules[key] = False if False in (mine, held) else {"allOf": [mine, held]}
        elif key not in ("format", "discriminator") and mine != held:
            rules["allOf"] = [*rules.get("allOf", ()), {key: held}]


def _common_type(first: Any, second: Any) -> Any:
    one, other = (each if isinstance(each, list) else [each] for each in (first, second))
    common = [kind for kind in one if kind in other or (kind == "integer" and "number" in other)]
    common += ["integer"] if "number" in one and "integer" in other and "integer" not in common else []
    return common[0] if len(common) == 1 else common or first
