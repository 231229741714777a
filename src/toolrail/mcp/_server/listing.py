"""Builds the entries and pages of `tools/list`."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

import orjson
from mcp import MCPError
from mcp.types import INVALID_PARAMS
from pydantic_core import to_json

from toolrail import Guard, Media, ToolSpec
from toolrail._schema.refs import resolved
from toolrail.extend import checker_for, subschemas
from toolrail.mcp._wire import RESULT_KEY

Schema = dict[str, Any]

READ_ONLY_TAG = "read_only"

_MEDIA_FIELDS = {field.name for field in fields(Media)}


class ListedTool:
    """The `tools/list` entry for one revision of a tool."""

    def __init__(self, spec: ToolSpec, guards: Sequence[Guard]) -> None:
        self.spec = spec
        self.revision = spec.revision
        # Results must match the output schema, and a guard that rewrites them could break it.
        is_rewritten = any((guard.after or guard.redact) and guard.selects(spec) for guard in guards)
        result = None if is_rewritten else spec.result_schema()
        self.output_schema: Schema | None = None
        self.wraps = False
        if result and not _is_plain_text(result) and not _holds_media(result):
            self.wraps = resolved(result, result).get("type") != "object"
            self.output_schema = _wrapped(result) if self.wraps else {**result, "type": "object"}

    @cached_property
    def fits(self) -> Callable[[Any], bool]:
        assert self.output_schema is not None
        return checker_for(self.output_schema)

    @cached_property
    def entry(self) -> dict[str, Any]:
        spec = self.spec
        entry = {
            "name": spec.name,
            "description": spec.description,
            "inputSchema": _without_boolean_properties(_input_schema(spec)),
        }
        if self.output_schema is not None:
            entry["outputSchema"] = _without_boolean_properties(self.output_schema)
        return entry | {"annotations": _annotations(spec)}

    @cached_property
    def encoded(self) -> orjson.Fragment:
        return orjson.Fragment(to_json(self.entry))

    @cached_property
    def header_schema(self) -> Schema | None:
        """The input schema, if it mirrors any argument into an HTTP header."""
        schema: Schema = self.entry["inputSchema"]
        return schema if any("x-mcp-header" in inner for _, inner in subschemas(schema)) else None


class Listing:
    """Caches each tool's entry until the tool changes."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self._guards = guards
        self._known: dict[str, ListedTool] = {}

    def of(self, spec: ToolSpec) -> ListedTool:
        known = self._known.get(spec.name)
        if known is None or known.spec is not spec or known.revision != spec.revision:
            known = self._known[spec.name] = ListedTool(spec, self._guards)
        return known


def page_of(specs: list[ToolSpec], cursor: str | None, size: int) -> tuple[list[ToolSpec], str | None]:
    """A cursor is the name of its page's first tool, so it means the same on every replica."""
    start = 0 if cursor is None else next((i for i, spec in enumerate(specs) if spec.name == cursor), None)
    if start is None:
        raise MCPError(INVALID_PARAMS, "That cursor is not valid. List the tools from the start.")
    end = start + size
    return specs[start:end], specs[end].name if end < len(specs) else None


def _input_schema(spec: ToolSpec) -> Schema:
    """MCP asks that a schema reach the client as written, so use the original unless options changed it."""
    schema, interface = spec.json_schema(), spec.interface
    return interface.written_schema if interface.written_schema and schema == interface.schema else schema


def _annotations(spec: ToolSpec) -> dict[str, bool]:
    """Hints come only from declared options. Clients skip their own confirmation for a read-only tool."""
    policy = spec.policy
    reads_only = READ_ONLY_TAG in policy.tags and not policy.may_ask
    return {
        "readOnlyHint": reads_only,
        "destructiveHint": not reads_only,
        "idempotentHint": policy.idempotent or reads_only,
    }


def _without_boolean_properties(schema: Schema) -> Schema:
    """Handshake revisions need an object for each property, and one `true` makes the whole list invalid."""
    properties = schema.get("properties", {})
    objects: Schema = {
        name: {} if rule else {"not": {}} for name, rule in properties.items() if isinstance(rule, bool)
    }
    return schema | {"properties": properties | objects} if objects else schema


def _is_plain_text(schema: Schema) -> bool:
    return schema == {"type": "string"}


def _holds_media(schema: Schema) -> bool:
    """Media are sent as separate content blocks, so the data would not match such a schema."""
    return any(part.get("properties", {}).keys() >= _MEDIA_FIELDS for _, part in subschemas(schema))


def _wrapped(schema: Schema) -> Schema:
    for _, part in subschemas(schema):  # references into the schema must follow it to its new place
        match str(part.get("$ref")).split("/"):
            case ["#", *path] if path[:1] not in (["$defs"], ["definitions"]):
                part["$ref"] = "/".join(["#", "properties", RESULT_KEY, *path])
    at_root: Schema = {key: schema.pop(key) for key in ("$schema", "$defs", "definitions") if key in schema}
    return {"type": "object", "properties": {RESULT_KEY: schema}, "required": [RESULT_KEY], **at_root}
