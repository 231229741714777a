"""The same tools on other people's servers: python peers.py sdk|fastmcp [PORT]"""

import asyncio
import os
import sys
import time
from pathlib import Path

from pydantic import BaseModel

if sys.argv[1] == "fastmcp":
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.utilities.types import Image

    server = FastMCP("peer", list_page_size=3)
else:
    from mcp.server.mcpserver import Context, Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server = MCPServer("peer", log_level="CRITICAL")


class Order(BaseModel):
    number: int
    tenant: str


def note(text):
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(text, file=ledger)


@server.tool()
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="orders.get", annotations={"readOnlyHint": True, "idempotentHint": True})
def get_order(number: int, tenant: str) -> Order:
    if number < 0:
        raise ToolError("No such order.")
    return Order(number=number, tenant=tenant)


@server.tool()
def words(count: int) -> list[str]:
    return ["wörd" * 100] * count


@server.tool()
def picture():
    return Image(data=b"png", format="png")


@server.tool()
async def pid(ctx: Context) -> int:
    await ctx.report_progress(1, 2, "half")
    await asyncio.sleep(0.02)
    return os.getpid()


@server.tool()
async def die() -> None:
    note("die")
    os._exit(1)


@server.tool()
async def hang(whole_server: bool = False) -> None:
    note("hang")
    time.sleep(60) if whole_server else await asyncio.sleep(60)


is_fastmcp = sys.argv[1] == "fastmcp"
quietly = {"show_banner": False, "log_level": "CRITICAL"} if is_fastmcp else {}
if sys.argv[2:]:
    server.run("streamable-http", port=int(sys.argv[2]), **quietly)
else:
    server.run(**quietly)
