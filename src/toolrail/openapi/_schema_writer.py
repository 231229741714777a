"""Writes a tool's schema from the document's nodes, within a size limit.

The walk is breadth first, so the deepest parts are cut first. Descriptions use the space that is left.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

from toolrail._schema.json_tree import SCHEMA_LISTS, SCHEMA_MAPS, Schema
from toolrail._signature.prose import shorten
from toolrail.openapi._schemas import CONDITIONS, Node, Schemas, is_portable

_SMALL = 120
"""A referenced schema up to this size, with no nested schema, is inlined wherever it is used."""
_SHORTEST_TEXT = 30
_TEXT_OVERHEAD = len('"description": "", ')
_REFERENCE_SIZE = 40
_BULKY = ("enum", "pattern")
"""In a larger schema, these keywords are queued like nested schemas, and may be cut."""


class SchemaWriter:
    """Writes one schema. With `for_validator`, it keeps every pattern and has no descriptions."""

    def __init__(self, schemas: Schemas, limit: int, for_validator: bool = False) -> None:
        self._schemas = schemas
        self._limit = limit
        self._for_validator = for_validator
        self._size = 0
        self._queue: deque[tuple[Schema, Node]] = deque()
        self._texts: list[tuple[Schema, str]] = []
        self._exclusive: list[Schema] = []
        """The schemas with `oneOf`, `not` or `if`, which would refuse valid values once a part is cut."""
        self._shared: dict[str, tuple[Schema, list[Schema]]] = {}
        """For each reference, its schema and the places that use it."""
        self.notes: dict[str, None] = {}
        self.is_partial = False
        """Whether the schema lets through values that the document refuses."""

    def write(self, arguments: Mapping[str, Node], required: list[str]) -> Schema:
        self._size = sum([len(name) + 4 for name in (*arguments, *required)])
        properties = {name: self._start(node) for name, node in arguments.items()}
        top_texts = len(self._texts)
        kept_for_texts = min(self._limit // 4, sum([len(text) + _TEXT_OVERHEAD for _, text in self._texts]))
        self._size += kept_for_texts
        while self._queue:
            self._fill(*self._queue.popleft())
        self._size -= kept_for_texts
        if self.is_partial:
            self._loosen()
        definitions = self._link()
        if not self._for_validator:
            self._describe(top_texts)
        optional = {"required": required, "$defs": definitions}
        return {"type": "object", "properties": properties} | {k: v for k, v in optional.items() if v}

    def _start(self, node: Node) -> Schema:
        """Returns a node's own keywords, and queues its nested schemas."""
        text = node.text
        if node.reference is not None:
            target = self._schemas.target(node.reference)
            text = text or target.text
            if not target.nested and target.size <= _SMALL:
                node = self._schemas.resolved(node)
        schema = self._plain(node)
        if text:
            self._texts.append((schema, text))
        if node.reference or node.nested or "required" in node.rules or len(schema) < len(node.plain):
            self._queue.append((schema, node))
        return schema

    def _plain(self, node: Node) -> Schema:
        if node.notes:
            self.notes |= dict.fromkeys(node.notes)
        schema = dict(node.plain)
        if node.size > _SMALL or not self._shows_pattern(node):
            schema = {keyword: held for keyword, held in schema.items() if keyword not in _BULKY}
        self._size += node.size if len(schema) == len(node.plain) else len(repr(schema))
        return schema

    def _shows_pattern(self, node: Node) -> bool:
        return self._for_validator or "pattern" not in node.plain or is_portable(node.plain["pattern"])

    def _fill(self, schema: Schema, node: Node) -> None:
        if node.reference is None:
            self._expand(schema, node)
            return
        if node.reference not in self._shared:
            target = self._schemas.target(node.reference)
            body = self._plain(target)
            if not self._expand(body, target):
                schema |= {**body, **schema}
                return
            self._shared[node.reference] = (body, [])
        self._shared[node.reference][1].append(schema)
        self._size += _REFERENCE_SIZE

    def _expand(self, schema: Schema, node: Node) -> bool:
        """Add the next level, if there is room for all of it."""
        size, queued, texts = self._size, len(self._queue), len(self._texts)
        level = self._level(node) if size < self._limit else None
        if level is None or self._size > self._limit:
            self._size, self.is_partial = size, True
            del self._texts[texts:]
            while len(self._queue) > queued:
                self._queue.pop()
            if "additionalProperties" in schema or "unevaluatedProperties" in schema:
                schema.pop("unevaluatedProperties", None)
                schema["additionalProperties"] = True
            return False
        schema |= level
        if "oneOf" in level or "not" in level or "if" in level:
            self._exclusive.append(schema)
        return True

    def _level(self, node: Node) -> Schema:
        level: Schema = {}
        fields, required = self._schemas.fields(node)
        for keyword, held in node.nested.items():
            self._size += len(keyword) + 6
            if keyword in SCHEMA_MAPS:
                named = (
                    fields if keyword == "properties" else {k: self._schemas.read(v) for k, v in held.items()}
                )
                level[keyword] = {name: self._start(inner) for name, inner in named.items()}
                self._size += sum(map(len, named)) + 6 * len(named)
            elif keyword in SCHEMA_LISTS:
                level[keyword] = [self._start(self._schemas.read(inner)) for inner in held]
            else:
                level[keyword] = self._start(self._schemas.read(held))
        if required:
            level["required"] = required
            self._size += len(repr(required)) + 14
        shows_pattern = self._shows_pattern(node)
        self.is_partial |= not shows_pattern
        if node.size > _SMALL or not shows_pattern:
            shown = _BULKY if shows_pattern else ("enum",)
            bulky = {keyword: node.plain[keyword] for keyword in shown if keyword in node.plain}
            level |= bulky
            self._size += len(repr(bulky))
        if "oneOf" in level and self._schemas.members_overlap(node):
            _as_any_of(level)
        return level

    def _loosen(self) -> None:
        for schema in self._exclusive:
            for keyword in CONDITIONS:
                schema.pop(keyword, None)
            if "oneOf" in schema:
                _as_any_of(schema)

    def _link(self) -> Schema:
        """Inline each schema that is used once. Returns the others, for `$defs`."""
        definitions: Schema = {}
        for reference, (body, places) in self._shared.items():
            if len(places) == 1:
                places[0] |= {**body, **places[0]}
                continue
            name = "".join([c if c.isascii() and c.isalnum() else "_" for c in reference.rpartition("/")[2]])
            while not name or name in definitions:
                name += "_"
            definitions[name] = body
            for place in places:
                place["$ref"] = f"#/$defs/{name}"
        return definitions

    def _describe(self, top_texts: int) -> None:
        """Add descriptions. Each argument gets an equal share of the space, and nested ones get the rest."""
        room = self._limit - self._size
        share = max(room // top_texts - _TEXT_OVERHEAD, _SHORTEST_TEXT) if top_texts else 0
        is_tight = sum([len(text) + _TEXT_OVERHEAD for _, text in self._texts[:top_texts]]) > room
        for schema, text in self._texts:
            text = shorten(text, share) if is_tight else text
            room -= len(text) + _TEXT_OVERHEAD
            if room < 0:
                return
            schema["description"] = text


def _as_any_of(schema: dict[str, Any]) -> None:
    members = schema.pop("oneOf")
    if "anyOf" in schema:
        schema["allOf"] = [*schema.get("allOf", ()), {"anyOf": members}]
    else:
        schema["anyOf"] = members
