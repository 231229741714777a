"""Serve an executor's tools over MCP, and use MCP servers as tools. Needs the `mcp` extra."""

from toolrail._data.extras import needs_extra

with needs_extra("mcp"):
    from toolrail.mcp._callers import Caller
    from toolrail.mcp._client import MCPClient
    from toolrail.mcp._connection import ConnectionFailed
    from toolrail.mcp._server import ToolServer

__all__ = ["Caller", "ConnectionFailed", "MCPClient", "ToolServer"]
