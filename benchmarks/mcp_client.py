"""Calls of imported MCP tools, beside the official SDK's client on the same server.

The server is toolrail's, from mcp_server.py, in a process of its own. Every result is checked.
"""

import asyncio
import os
import sys
import time
from contextlib import AsyncExitStack

import mcp_server
from mcp import Client, StdioServerParameters
from mcp_server import ADD, ROWS_IN, TEXT, HttpClient, free_port, started
from timing import Targets, show

from toolrail import Executor, Registry, ToolCall
from toolrail.mcp import MCPClient

MOST_TIME = 1.5
ROUNDS, SLICE_SECONDS = 7, 0.15
COMMAND = [sys.executable, mcp_server.__file__, "--serve", "toolrail", "--port", "0"]
WORK = {  # the call, and how many are made at once
    "1 call": (ADD, 1),
    "16 calls at once": (ADD, 16),
    "500 rows out": ({"name": "rows", "arguments": {"count": 500}}, 1),
    "2,000 rows in": (ROWS_IN, 1),
    "1 MB of text in": (TEXT, 1),
}


async def compare(row, targets, contenders, rounds=ROUNDS, most=MOST_TIME):
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, work in contenders.items():
            start, count = time.perf_counter(), 0
            while (spent := time.perf_counter() - start) < SLICE_SECONDS or not count:
                await work()
                count += 1
            best[name] = min(best[name], spent / count * 1e6)
    show(row, best)
    targets.at_most("time over the SDK's", best["toolrail"] / best["official SDK"], most)


def calls(executor, sdk, params, at_once):
    async def ours():
        results = await asyncio.gather(*(executor.call(ToolCall(**params)) for _ in range(at_once)))
        assert all(result.status == "ok" and "42" in result.text for result in results)

    async def theirs():
        results = await asyncio.gather(*(sdk.call_tool(**params) for _ in range(at_once)))
        assert all(not result.is_error and "42" in result.content[0].text for result in results)

    return {"toolrail": ours, "official SDK": theirs}


async def measure(transport, server, sdk_server, targets, **options):
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(MCPClient(server, **options))
        sdk = await stack.enter_async_context(Client(sdk_server, cache=None))

        async def import_all():
            assert len(await client.import_tools(Registry())) == 1000

        async def list_all():
            assert len((await sdk.list_tools()).tools) == 1000

        # An import also reads each schema and builds its tool, which the SDK does not.
        listers = {"toolrail": import_all, "official SDK": list_all}
        await compare(f"{transport}, import 1,000 tools", targets, listers, rounds=3, most=5)
        registry = Registry()
        await client.import_tools(registry, parallel_safe=True)
        for work, (params, at_once) in WORK.items():
            await compare(f"{transport}, {work}", targets, calls(Executor(registry), sdk, params, at_once))


async def main():
    targets, port = Targets(), free_port()
    with started("toolrail", port):
        process = StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=dict(os.environ))
        await measure("stdio", COMMAND, process, targets, env=os.environ)
        (await HttpClient().connect(port, mcp_server.MODERN)).writer.close()  # waits until it listens
        url = f"http://127.0.0.1:{port}/mcp"
        await measure("HTTP", url, url, targets)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
