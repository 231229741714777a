"""Reads a server's list of tools. One invalid entry does not affect the others."""

from dataclasses import dataclass
from typing import Any

from mcp import Client
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCResponse
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolrail.mcp._wire import RESULT_KEY

MAX_TOOLS = 20_000

_ENTRIES = "toolrail/entries"


@dataclass(frozen=True, slots=True)
class RemoteTool:
    """Annotations are left out: they are the server's own claims, so no policy is taken from them."""

    name: str
    description: str | None
    schema: Any
    wraps_result: bool
    """Whether its output schema wraps a non-object value in `{"result": ...}`."""
    flaw: str | None = None
    """Why it cannot be called."""


RemoteTools = dict[str, RemoteTool]


async def list_tools(client: Client) -> RemoteTools:
    tools: RemoteTools = {}
    cursor: str | None = None
    seen: set[str | None] = set()
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        for entry in (page.meta or {}).get(_ENTRIES, ()):
            tools[entry["name"]] = _read(entry, client.protocol_version)
        if max(len(tools), len(seen)) > MAX_TOOLS:
            raise ValueError(f"there are more than {MAX_TOOLS:,}")
        if (cursor := page.next_cursor) is None:
            return tools
    raise ValueError("its pages go round in a circle")


def keep_raw_entries(incoming: object) -> None:
    """The SDK rejects a whole page for one invalid entry, so move a page's entries to its `_meta`.

    This edits messages as they arrive, because SDK middleware would copy every call's arguments and result.
    """
    match incoming:
        case SessionMessage(message=JSONRPCResponse(result={"tools": list() as entries} as page)) if (
            "content" not in page
        ):
            named = [each for each in entries if isinstance(each, dict) and _text(each.get("name"))]
            page.update(tools=list(map(_for_sdk, named)), _meta={_ENTRIES: named})


def _for_sdk(entry: dict[str, Any]) -> dict[str, Any]:
    """The SDK needs a tool's properties only to mirror some arguments into HTTP headers."""
    schema = entry.get("inputSchema")
    properties = schema.get("properties") if isinstance(schema, dict) and _mentions_header(schema) else None
    rules = properties.items() if isinstance(properties, dict) else ()
    kept = {name: rule for name, rule in rules if isinstance(rule, dict)}
    return {"name": entry["name"], "inputSchema": {"type": "object", "properties": kept}}


def _read(entry: dict[str, Any], revision: str) -> RemoteTool:
    schema, output = entry.get("inputSchema") or {}, entry.get("outputSchema")
    match output:
        case {"properties": dict() as properties, "required": required}:
            wraps = list(properties) == required == [RESULT_KEY]
        case _:
            wraps = False
    flaw = (
        revision in MODERN_PROTOCOL_VERSIONS
        and _mentions_header(schema)
        and find_invalid_x_mcp_header(schema)
    )
    description = _text(entry.get("description")) or _text(entry.get("title"))
    return RemoteTool(
        entry["name"], description, schema, wraps, f"its x-mcp-header is invalid: {flaw}" if flaw else None
    )


def _mentions_header(schema: Any) -> bool:
    """Much quicker than the SDK's walk of the schema, which most tools can then skip."""
    return "x-mcp-header" in repr(schema)


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None
