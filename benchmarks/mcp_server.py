"""MCP serving beside FastMCP, the official SDK's server and a bare Starlette route.

    python benchmarks/mcp_server.py [--rounds N]

Each server is a process of its own on the same HTTP stack, with its default settings. The load comes from
raw sockets, so that the client costs little. Every reply is checked.
"""

import argparse
import asyncio
import itertools
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import orjson
from timing import Targets, show

MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
CONNECTIONS = 16
SLICE_SECONDS = 0.3
PEERS = ("toolrail", "official SDK", "FastMCP")
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
}
HELLO = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "load", "version": "1"}}
ADD = {"name": "add", "arguments": {"a": 20, "b": 22}}
ROWS_OUT = {"name": "rows", "arguments": {"count": 2000}}
ROWS_IN = {"name": "largest", "arguments": {"rows": [{"id": n, "total": 42} for n in range(2000)]}}
TEXT = {"name": "tail", "arguments": {"text": "word " * 200_000 + "42"}}
LARGE = {"2,000 rows out": (ROWS_OUT, 2), "2,000 rows in": (ROWS_IN, 1), "1 MB of text in": (TEXT, 1)}
"""Each call, and how many times FastMCP's rate it must reach. Reading a large request is most of its time."""


# The servers


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def add_blocking(a: int, b: int) -> int:
    """Add two numbers on a thread."""
    return a + b


async def rows(count: int) -> list[dict[str, int]]:
    """List some rows."""
    return [{"id": number, "total": 42} for number in range(count)]


async def largest(rows: list[dict[str, int]]) -> int:
    """Find the largest total."""
    return max(row["total"] for row in rows)


async def tail(text: str) -> str:
    """Return the end of a text."""
    return text[-10:]


def find_orders(customer: str, limit: int = 10, statuses: list[str] | None = None) -> dict[str, int]:
    """Find a customer's orders."""
    return {customer: limit}


def serve(peer, port):
    import uvicorn

    tools = {"add": add, "add_blocking": add_blocking, "rows": rows, "largest": largest, "tail": tail}
    tools |= {f"find_orders_{number}": find_orders for number in range(1000 - len(tools))}
    over_stdio, make_app = BUILDERS[peer](tools)
    if port:
        uvicorn.run(make_app(), port=port, log_level="error", timeout_keep_alive=600)
    else:
        over_stdio()


def toolrail_server(tools):
    from toolrail import Registry
    from toolrail.mcp import ToolServer

    registry = Registry()
    for name, fn in tools.items():
        registry.wrap(fn, name=name)
    server = ToolServer(registry)
    return server.run_stdio, server.http_app


def sdk_server(tools, **http):
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("peer", log_level="ERROR")
    for name, fn in tools.items():
        server.add_tool(fn, name=name)
    return server.run, lambda: server.streamable_http_app(**http)


def fastmcp_server(tools):
    from fastmcp import FastMCP

    server = FastMCP("peer")
    for name, fn in tools.items():
        server.tool(fn, name=name)
    return lambda: server.run(show_banner=False, log_level="ERROR"), server.http_app


def bare_server(_tools):
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    async def answer(request):
        message = await request.json()
        return JSONResponse({"id": message["id"], "result": await add(**message["params"]["arguments"])})

    return None, lambda: Starlette(routes=[Route("/mcp", answer, methods=["POST"])])


BUILDERS = {
    "toolrail": toolrail_server,
    "official SDK": sdk_server,
    "official SDK, JSON only": lambda tools: sdk_server(tools, json_response=True),
    "FastMCP": fastmcp_server,
    "bare Starlette": bare_server,
}


@contextmanager
def started(peer, port):
    command = [sys.executable, __file__, "--serve", peer, "--port", str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


# The clients

ids = itertools.count(1)


def encoded(method, params, era):
    message = {"jsonrpc": "2.0", "method": method, "params": params}
    if not method.startswith("notifications/"):
        message["id"] = next(ids)
    if era == MODERN:
        message["params"] = {**params, "_meta": ENVELOPE}
    return orjson.dumps(message)


class HttpClient:
    async def connect(self, port, era):
        self.era, self.session = era, ""
        for _ in range(1200):
            try:
                self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
                break
            except ConnectionError:
                await asyncio.sleep(0.1)
        self.fixed = (
            f"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\ncontent-type: application/json\r\n"
            f"accept: application/json, text/event-stream\r\nmcp-protocol-version: {era}\r\n"
        )
        if era == HANDSHAKE:
            await self.ask("initialize", HELLO)
            await self.ask("notifications/initialized", {})
        return self

    async def ask(self, method, params):
        body = encoded(method, params, self.era)
        routing = self.session
        if self.era == MODERN:
            routing = f"mcp-method: {method}\r\n" + (f"mcp-name: {params['name']}\r\n" if params else "")
        self.writer.write(f"{self.fixed}{routing}content-length: {len(body)}\r\n\r\n".encode() + body)
        head = (await self.reader.readuntil(b"\r\n\r\n")).decode()
        headers = dict(line.split(": ", 1) for line in head.split("\r\n")[1:-2])
        if "mcp-session-id" in headers:
            self.session = f"mcp-session-id: {headers['mcp-session-id']}\r\n"
        if "content-length" in headers:
            return await self.reader.readexactly(int(headers["content-length"]))
        chunks = []
        while size := int(await self.reader.readline(), 16):
            chunks.append(await self.reader.readexactly(size + 2))
        await self.reader.readline()
        return b"".join(chunks)


class StdioClient:
    def __init__(self, process):
        self.process = process

    async def ask(self, method, params):
        self.process.stdin.write(encoded(method, params, MODERN) + b"\n")
        self.process.stdin.flush()
        return self.process.stdout.readline()


async def rate(clients, method, params, expected):
    """Requests a second over one slice."""

    async def work(client):
        count = 0
        while not count or time.perf_counter() - start < SLICE_SECONDS:
            reply = await client.ask(method, params)
            assert expected in reply and b'"isError":true' not in reply, reply[:500]
            count += 1
        return count

    start = time.perf_counter()
    return sum(await asyncio.gather(*map(work, clients))) / (time.perf_counter() - start)


async def best_rates(row, clients, rounds, params, method="tools/call", expected=b"42"):
    best = dict.fromkeys(clients, 0.0)
    for _, peer in itertools.product(range(rounds), clients):
        best[peer] = max(best[peer], await rate(clients[peer], method, params, expected))
    show(row, best, "a second")
    return best


async def measure(ports, pipes, rounds):
    targets = Targets()

    async def connected(peers, era, count=CONNECTIONS):
        return {peer: [await HttpClient().connect(ports[peer], era) for _ in range(count)] for peer in peers}

    def hold(best, times_fastmcp):
        fastest_sdk = max(figure for peer, figure in best.items() if peer.startswith("official"))
        targets.at_least("times the official SDK", best["toolrail"] / fastest_sdk, 1)
        targets.at_least("times FastMCP", best["toolrail"] / best["FastMCP"], times_fastmcp)

    hold(await best_rates("HTTP, async tool", await connected(ports, MODERN), rounds, ADD), 2)
    clients = await connected(PEERS, MODERN)
    hold(await best_rates("HTTP, sync tool", clients, rounds, {**ADD, "name": "add_blocking"}), 2)
    for size, (params, least) in LARGE.items():
        hold(await best_rates(f"HTTP, {size}", clients, rounds, params), least)
    hold(await best_rates("HTTP, handshake era", await connected(PEERS, HANDSHAKE), rounds, ADD), 2)
    listing = ({}, "tools/list", b"find_orders_994")
    hold(
        await best_rates("HTTP, list of 1,000 tools", await connected(PEERS, MODERN, 1), rounds, *listing), 2
    )
    hold(await best_rates("stdio, one call at a time", pipes, rounds, ADD), 2)
    for size, (params, least) in LARGE.items():
        hold(await best_rates(f"stdio, {size}", pipes, rounds, params), least)
    hold(await best_rates("stdio, list of 1,000 tools", pipes, rounds, *listing), 2)
    return targets.verdict()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.serve, args.port)
    ports = {peer: free_port() for peer in BUILDERS}
    with ExitStack() as stack:
        for peer, port in ports.items():
            stack.enter_context(started(peer, port))
        pipes = {peer: [StdioClient(stack.enter_context(started(peer, 0)))] for peer in PEERS}
        return asyncio.run(measure(ports, pipes, args.rounds))


if __name__ == "__main__":
    sys.exit(main())
