"""Serve an executor's tools over MCP, and use MCP servers as tools. Needs the `mcp` extra."""

from toolrail.extend import needs_extra

with needs_extra("mcp"):
    from toolrail.mcp._client.client import MCPClient
    from toolrail.mcp._client.failures import ConnectionFailed
    from toolrail.mcp._server.callers import Caller
    from toolrail.mcp._server.server import ToolServer

__all__ = ["Caller", "ConnectionFailed", "MCPClient", "ToolServer"]
