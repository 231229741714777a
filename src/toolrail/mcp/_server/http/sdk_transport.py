"""The SDK's HTTP transport, started on first use."""

import asyncio
from contextvars import Context
from typing import Any

from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from toolrail.mcp._server.http.session_limit import SessionLimit


class SdkTransport:
    """A mounted app gets no lifespan events, so this keeps the SDK's session manager in a task of its own."""

    def __init__(self, server: Server[Any], sessions: bool) -> None:
        self._server = server
        self._sessions = sessions
        self._running: dict[asyncio.AbstractEventLoop, _Running] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()
        running = self._running.get(loop)
        if running is None:
            manager = StreamableHTTPSessionManager(
                self._server, stateless=not self._sessions, max_sessions=None
            )
            running = self._running[loop] = _Running(manager)
            running.task.add_done_callback(lambda _: self._running.pop(loop))
        if not running.ready.is_set():
            await running.ready.wait()
        await running.handle(scope, receive, send)

    async def stop(self) -> None:
        if running := self._running.get(asyncio.get_running_loop()):
            running.task.cancel()
            await asyncio.wait([running.task])


class _Running:
    def __init__(self, manager: StreamableHTTPSessionManager) -> None:
        self._manager = manager
        self.handle = SessionLimit(manager.handle_request)
        self.ready = asyncio.Event()
        # A fresh context, or every session would inherit the first request's identity.
        self.task = asyncio.create_task(self._run(), context=Context())

    async def _run(self) -> None:
        async with self._manager.run():
            self.ready.set()
            await asyncio.Future()
