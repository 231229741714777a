"""An executor as an MCP server. A request flows: server -> stdio or http -> sdk -> service -> executor."""

from toolrail.mcp._server.sdk import sdk_server

__all__ = ["sdk_server"]
