"""Serving over standard input and output."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, BinaryIO, cast

from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from toolrail._runtime.jobs import Job
from toolrail._runtime.threads import start_job


async def serve_streams(server: Server[Any], source: BinaryIO, sink: BinaryIO) -> None:
    """Serve until `source` ends."""
    # The SDK's own files make three thread hand-offs a call, and their read cannot be interrupted.
    async with stdio_server(cast(Any, _lines_of(source)), cast(Any, _Writer(sink))) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _lines_of(source: BinaryIO) -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        try:
            for line in source:
                loop.call_soon_threadsafe(lines.put_nowait, line)
        finally:
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    start_job(Job(read))
    while line := await lines.get():
        if not line.isspace():
            yield line.decode("utf-8-sig", errors="replace")


class _Writer:
    """Writes on the event loop. That waits only when the server's one client has stopped reading."""

    def __init__(self, sink: BinaryIO) -> None:
        self._sink = sink

    async def write(self, text: str) -> None:
        self._sink.write(text.encode())

    async def flush(self) -> None:
        self._sink.flush()
