"""Serve an executor's tools over MCP, and use MCP servers as tools. Needs the `mcp` extra."""

from toolrail.extend import needs_extra

with needs_extra("mcp"):
    from toolrail.mcp._client.client import MCPClient
    from toolrail.mcp._client.failures import ConnectionFailed
    from toolrail.mcp._server.callers import Requester
    from toolrail.mcp._server.server import ToolServer

Caller = Requester
"""The name in release 0.1.0."""

__all__ = ["Caller", "ConnectionFailed", "MCPClient", "Requester", "ToolServer"]
