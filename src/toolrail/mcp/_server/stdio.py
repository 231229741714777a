"""Serving over standard input and output."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from typing import Any, BinaryIO, cast

from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic_core import from_json

from toolrail.extend import ASYNC

_HEAD_CHARS = 300
_BUFFER_BYTES = 64 * 1024
"""With a pipe's default of 4 KB, a large request takes hundreds of reads."""


async def serve_streams(server: Server[Any], source: BinaryIO, sink: BinaryIO, drain_seconds: float) -> None:
    """Serve until the client closes either stream, and running calls have had `drain_seconds` to finish."""
    pipes = cast(Any, _Pipes(source, sink, drain_seconds))
    async with stdio_server(pipes, pipes) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def until_terminated(serving: Coroutine[Any, Any, None]) -> None:
    """Clients stop a server with SIGTERM, which would otherwise skip the clean-up of running tools."""
    if threading.current_thread() is not threading.main_thread():
        return await serving
    task = asyncio.create_task(serving)

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a second one kills
        task.get_loop().call_soon_threadsafe(task.cancel)

    if is_ours := signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, stop)
    try:
        await task
    except asyncio.CancelledError:
        if ASYNC.is_cancelled():
            raise
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Pipes:
    """Replaces the SDK's file wrappers, which switch threads three times a call and cannot be cancelled."""

    def __init__(self, source: BinaryIO, sink: BinaryIO, drain_seconds: float) -> None:
        self._source = source
        self._sink = sink
        self._drain_seconds = drain_seconds
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._unanswered: set[int | str] = set()
        self._answered = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[str]:
        threading.Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()
        while line := await self._lines.get():
            if text := line.decode("utf-8-sig", errors="replace").strip():
                self._note_incoming(text)
                yield text
        with suppress(TimeoutError):
            async with asyncio.timeout(self._drain_seconds):
                while self._unanswered:
                    self._answered.clear()
                    await self._answered.wait()

    async def write(self, text: str) -> None:
        """This blocks the event loop only if the server's single client has stopped reading."""
        try:
            self._sink.write(text.encode())
            self._sink.flush()
        except (OSError, ValueError):  # the client has gone, but running calls may still finish
            self._lines.put_nowait(b"")
            with suppress(OSError):
                self._sink.close()
        with suppress(ValueError):
            head = from_json(text[:_HEAD_CHARS], allow_partial=True)  # the id comes before the content
            if "method" not in head:
                self._unanswered.discard(head.get("id"))
                self._answered.set()

    async def flush(self) -> None:
        pass

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # the loop has closed
            with (
                suppress(OSError, ValueError),
                open(self._source.fileno(), "rb", _BUFFER_BYTES, closefd=False) as lines,
            ):
                for line in lines:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self._lines.put_nowait, b"")

    def _note_incoming(self, text: str) -> None:
        with suppress(ValueError):
            match from_json(text):
                case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as id}}:
                    self._unanswered.discard(id)
                case {"method": "subscriptions/listen"}:
                    pass  # it is never answered
                case {"method": _, "id": int() | str() as id}:
                    self._unanswered.add(id)
