"""Serving over standard input and output."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, BinaryIO, cast

from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic_core import from_json

from toolrail._runtime.jobs import Job
from toolrail._runtime.threads import start_job

DRAIN_SECONDS = 2
"""How long the requests still running when input ends get to finish. Then they are cancelled."""

_HEAD_CHARS = 300


async def serve_streams(server: Server[Any], source: BinaryIO, sink: BinaryIO) -> None:
    """Serve until `source` ends."""
    pipes = cast(Any, _Pipes(source, sink))
    async with stdio_server(pipes, pipes) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class _Pipes:
    """Stands in for the SDK's files, which make three thread hand-offs a call and cannot be interrupted."""

    def __init__(self, source: BinaryIO, sink: BinaryIO) -> None:
        self._source = source
        self._sink = sink
        self._unanswered: set[int | str] = set()
        self._answered = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[str]:
        lines: asyncio.Queue[bytes] = asyncio.Queue()
        start_job(Job(self._read_into, lines, asyncio.get_running_loop()))
        while line := await lines.get():
            if text := line.decode("utf-8-sig", errors="replace").strip():
                self._note_incoming(text)
                yield text
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                while self._unanswered:
                    self._answered.clear()
                    await self._answered.wait()

    async def write(self, text: str) -> None:
        """Writes on the event loop, which waits only when the server's one client has stopped reading."""
        self._sink.write(text.encode())
        self._sink.flush()
        with suppress(ValueError):
            head = from_json(text[:_HEAD_CHARS], allow_partial=True)  # the id comes before the content
            if "method" not in head:
                self._unanswered.discard(head.get("id"))
                self._answered.set()

    async def flush(self) -> None:
        pass

    def _read_into(self, lines: asyncio.Queue[bytes], loop: asyncio.AbstractEventLoop) -> None:
        try:
            for line in self._source:
                loop.call_soon_threadsafe(lines.put_nowait, line)
        finally:
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    def _note_incoming(self, text: str) -> None:
        with suppress(ValueError):
            match from_json(text):
                case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as id}}:
                    self._unanswered.discard(id)
                case {"method": _, "id": int() | str() as id}:
                    self._unanswered.add(id)
