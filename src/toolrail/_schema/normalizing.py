"""Converts a declared JSON Schema to the normal form that the rest of the package reads.

In normal form a schema is valid JSON Schema 2020-12, and every reference reads `#/$defs/<name>` and resolves.
It has no `$schema`, `$id`, anchor, `nullable` or unused definition.
"""

import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any
from urllib.parse import urljoin

import jsonschema_rs

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.drafts import ANNOTATIONS, upgraded
from toolrail._schema.json_tree import Schema, map_subschemas
from toolrail._schema.mending import as_schema, mended, readable_pattern
from toolrail._schema.refs import resolve_pointer
from toolrail._schema.reshaping import ROOT_NAME

MAX_DEPTH = 200
"""jsonschema-rs cannot compile more than 255 levels, and validation wraps a schema in a few more."""

_MOST_NOTES = 10
_BASE = "file:///schema"
"""The base URI of a schema that has no `$id`."""
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ADDRESSING = frozenset(
    {"$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$defs", "definitions"}
)


def normalize_schema(declared: Mapping[str, Any], label: str = "schema") -> tuple[Schema, list[str]]:
    """Return a copy in normal form, and a note for each repair. Raises `ToolDefinitionError`."""
    if not isinstance(declared, Mapping):
        raise ToolDefinitionError(
            f"{label} must be a JSON Schema as a dict, not a {type(declared).__name__}."
        )
    try:
        text = json.dumps(dict(declared), allow_nan=False)
        normalizer = _Normalizer(json.loads(text))
        schema = normalizer.run()
        # Normalising at most triples the depth, so a schema with few brackets needs no measuring.
        if text.count("{") + text.count("[") > MAX_DEPTH // 3 and _depth_of(schema) > MAX_DEPTH:
            raise RecursionError
        jsonschema_rs.meta.validate(schema)
    except jsonschema_rs.ValidationError as error:
        place = ".".join(map(str, (label, *error.instance_path)))
        raise ToolDefinitionError(f"Not a valid JSON Schema at {place}: {error.message:.300}") from None
    except RecursionError:
        raise ToolDefinitionError(
            f"{label} is nested too deeply: the limit is {MAX_DEPTH} levels of JSON."
        ) from None
    except ToolDefinitionError:
        raise
    except (TypeError, ValueError) as error:
        raise ToolDefinitionError(f"{label} is not JSON: {error}.") from None
    notes = list(dict.fromkeys(normalizer.notes))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more mistakes in its schema were mended"]
    return schema, notes


def _depth_of(data: Any) -> int:
    depth, level = 0, [data]
    while level:
        members = (each for part in level for each in (part.values() if type(part) is dict else part))
        depth, level = depth + 1, [each for each in members if type(each) in (dict, list)]
    return depth


def compile_schema(schema: Schema) -> jsonschema_rs.Validator:
    """Compile a schema in normal form. The validator fetches nothing, and does not check `format`."""
    return jsonschema_rs.Draft202012Validator(schema, offline=True, validate_formats=False)


def checker_for(schema: Mapping[str, Any]) -> Callable[[Any], bool]:
    """Return a function that tests JSON data against a schema, which need not be in normal form."""
    is_valid = compile_schema(normalize_schema(schema)[0]).is_valid

    def check(value: Any) -> bool:
        try:
            return is_valid(value)
        except ValueError:  # it is not JSON data
            return False

    return check


class _Normalizer:
    def __init__(self, source: Schema) -> None:
        self.notes: list[str] = []
        self._source = source
        draft = re.search(r"draft-0(\d)", str(source.get("$schema")))
        self._ignores_siblings = draft is not None
        self._id = "id" if draft and draft[1] <= "4" else "$id"
        self._addressing = _ADDRESSING | {self._id}
        self._base = self._base_of(source, _BASE)
        self._names: dict[int, str] = {}
        self._taken = {ROOT_NAME}
        self._waiting: list[tuple[str, Any, str]] = []

    def run(self) -> Schema:
        schema: Schema = self._node(self._base, self._source, is_entered=True)
        schema.pop("components", None)  # OpenAPI's `$defs`
        for name, target, base in self._waiting:  # grows as it is read
            schema.setdefault("$defs", {})[name] = self._node(base, target, is_entered=True)
        return schema

    def _node(self, base: str, node: Any, is_entered: bool = False) -> Any:
        """`base` is the base URI for references. With `is_entered`, it already includes the node's `$id`."""
        if type(node) is not dict:
            return as_schema(node, self.notes)
        if not self._addressing.isdisjoint(node):
            base = base if is_entered else self._base_of(node, base)
            node = {keyword: value for keyword, value in node.items() if keyword not in self._addressing}
        if self._ignores_siblings and "$ref" in node:
            node = {k: v for k, v in node.items() if k in ANNOTATIONS or k in ("$ref", "nullable")}
        node = map_subschemas(upgraded(mended(node, self.notes)), partial(self._node, base))
        if "pattern" in node or "patternProperties" in node:
            _check_patterns(node)
        if "$ref" in node or "$dynamicRef" in node or "$recursiveRef" in node:
            written = [(keyword, node.pop(keyword)) for keyword in _REFERENCES if keyword in node]
            first, *others = [{"$ref": self._definition(*each, base)} for each in written]
            node = first | ({"allOf": [*others, node]} if others else node)
        return node

    def _definition(self, keyword: str, reference: Any, base: str) -> str:
        try:
            target, base = self._resolve(keyword, reference, base)
        except LookupError:
            raise ToolDefinitionError(
                f"The schema's $ref {reference!r} points to nothing inside it, and nothing is ever fetched. "
                "Copy the target under $defs."
            ) from None
        if id(target) not in self._names:
            self._names[id(target)] = name = self._name_for(target, reference)
            is_parameter = re.fullmatch("#/properties/[^/]*", reference) and isinstance(target, dict)
            # These describe the parameter, not its type. They must not be copied, as it may be hidden.
            own = ("description", "default", "title", "examples", "example")
            body = {k: v for k, v in target.items() if k not in own} if is_parameter else target
            self._waiting.append((name, body, base))
        return f"#/$defs/{self._names[id(target)]}"

    def _name_for(self, target: Any, reference: str) -> str:
        if target is self._source:
            return ROOT_NAME
        last_step = "Shared" if reference.startswith("#/properties/") else re.split("[/#]", reference)[-1]
        name = stem = re.sub(r"[^A-Za-z0-9_.-]", "_", last_step) or "Shared"
        number = len(self._taken)
        while name in self._taken:
            name, number = f"{stem}_{number}", number + 1
        self._taken.add(name)
        return name

    def _resolve(self, keyword: str, reference: Any, base: str) -> tuple[Any, str]:
        """Return the target of a reference, and the target's base URI."""
        if not isinstance(reference, str):
            raise LookupError(reference)
        address, _, fragment = reference.partition("#")
        address = urljoin(base, address) if address else base
        if fragment and not fragment.startswith("/"):
            # A dynamic anchor at the top level overrides the nested ones.
            is_outer = keyword == "$dynamicRef" and f"{self._base}#{fragment}" in self._addresses
            address = self._base if is_outer else address
            return self._addresses[f"{address}#{fragment}"], address
        document = self._source if address == self._base else self._addresses[address]
        target = resolve_pointer(document, f"#{fragment}")
        return target, self._base_of(target, address) if fragment else address

    def _base_of(self, node: Any, base: str) -> str:
        own = node.get(self._id) if isinstance(node, dict) else None
        is_address = isinstance(own, str) and own and not own.startswith("#")
        return urljoin(base, str(own)).partition("#")[0] if is_address else base

    @cached_property
    def _addresses(self) -> dict[str, Schema]:
        """The subschemas that have an `$id` or an anchor, by URI."""
        found: dict[str, Schema] = {}

        def visit(base: str, node: Any) -> None:
            if isinstance(node, dict):
                base = self._base_of(node, base)
                found.setdefault(base, node)
                old_style = str(node.get(self._id)).partition("#")[2]
                for anchor in filter(None, (node.get("$anchor"), node.get("$dynamicAnchor"), old_style)):
                    found.setdefault(f"{base}#{anchor}", node)
                map_subschemas(node, partial(visit, base))

        visit(_BASE, self._source)
        return found


def _check_patterns(node: Schema) -> None:
    keys = node.get("patternProperties")
    for pattern in (node.get("pattern"), *(keys if isinstance(keys, dict) else ())):
        if isinstance(pattern, str) and readable_pattern(pattern) is None:
            raise ToolDefinitionError(
                f"Not a valid JSON Schema: {pattern!r:.200} is not a regular expression."
            )
