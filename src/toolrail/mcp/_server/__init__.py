"""An executor as an MCP server. A request flows: server -> stdio or http -> sdk -> service -> executor."""
