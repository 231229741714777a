"""An executor as an MCP server: server -> stdio or http -> protocol -> service -> the executor."""

from toolrail.mcp._server.protocol import sdk_server
from toolrail.mcp._server.server import ToolServer

__all__ = ["ToolServer", "sdk_server"]
