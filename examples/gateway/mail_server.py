"""Another one. It keeps what it is given, and sends nothing."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("mail", log_level="WARNING")
outbox: list[tuple[str, str]] = []


@server.tool()
def send(to: str, text: str) -> str:
    """Send an e-mail."""
    outbox.append((to, text))
    return f"Message {len(outbox)} went to {to}."


server.run()
