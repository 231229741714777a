"""An MCP server that knows nothing of toolrail."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("stock", log_level="WARNING")
SHELVES = {"north": {"kettle": 12, "toaster": 0}, "south": {"kettle": 3}}


@server.tool()
def count(item: str, warehouse: str) -> int:
    """Count the units of an item that are in stock."""
    return SHELVES[warehouse].get(item, 0)


server.run()
