"""The SDK's HTTP transport, and the sessions that handshake clients have open on it."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

from mcp.server.auth.provider import principal_components
from mcp.server.lowlevel import Server
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import DEFAULT_SESSION_IDLE_TIMEOUT, StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from toolrail.mcp._server.callers import caller_of_request

MAX_SESSIONS = 10_000


@dataclass(slots=True)
class Session:
    user: str | None
    principal: Hashable
    credential: object
    """The ASGI scope's `user`, which the SDK requires of a request that ends the session."""
    used: float = field(default_factory=time.monotonic)
    """When the SDK last finished one of its requests."""
    requests: int = 0
    """How many of its requests the SDK is handling."""
    direct_calls: dict[int | str, Callable[[], None]] = field(default_factory=dict)
    """By request id, a function that cancels each call that the direct path is running."""


class SdkTransport:
    """Serves one event loop. A mounted app gets no lifespan events, so the SDK's manager runs in a task.

    At `MAX_SESSIONS` the SDK would refuse every new session, so one user could lock the others out. Here a
    new session ends the least recently used session of the user who has the most.
    """

    def __init__(self, server: Server[Any], has_sessions: bool) -> None:
        self._manager = StreamableHTTPSessionManager(server, stateless=not has_sessions, max_sessions=None)
        self._sessions: dict[str, Session] = {}
        self._ready = asyncio.Event()
        # A fresh context, or every session would inherit the first request's identity.
        self.task = asyncio.create_task(self._run(), context=Context())

    def session_of(self, request: Request) -> Session | None:
        """The open session that the request names, if it belongs to the sender."""
        session = self._sessions.get(request.headers.get(MCP_SESSION_ID_HEADER, ""))
        return session if session and (session.user, session.principal) == _owner(request) else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._ready.wait()
        request = Request(scope)
        session_id, session = request.headers.get(MCP_SESSION_ID_HEADER), self.session_of(request)

        async def send_and_track(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] < 300:
                if session and request.method == "DELETE":
                    self._forget(str(session_id))
                elif not session_id and (
                    opened := Headers(raw=message["headers"]).get(MCP_SESSION_ID_HEADER)
                ):
                    self._sessions[opened] = Session(*_owner(request), scope.get("user"))
                    await self._make_room(scope)
            await send(message)

        if session is None:
            return await self._manager.handle_request(scope, receive, send_and_track)
        session.requests += 1
        try:
            await self._manager.handle_request(scope, receive, send_and_track)
        finally:
            session.requests -= 1
            session.used = time.monotonic()

    async def _run(self) -> None:
        async with self._manager.run():
            self._ready.set()
            await asyncio.Future()

    def _forget(self, session_id: str) -> None:
        if session := self._sessions.pop(session_id, None):
            for cancel in list(session.direct_calls.values()):
                cancel()

    async def _make_room(self, scope: Scope) -> None:
        if len(self._sessions) > MAX_SESSIONS:
            expired = time.monotonic() - DEFAULT_SESSION_IDLE_TIMEOUT  # the SDK has ended these
            self._sessions = {id: s for id, s in self._sessions.items() if s.requests or s.used > expired}
        if len(self._sessions) > MAX_SESSIONS:
            [(user, _)] = Counter(each.user for each in self._sessions.values()).most_common(1)
            _, oldest = min((s.used, id) for id, s in self._sessions.items() if s.user == user)
            headers = [(MCP_SESSION_ID_HEADER.encode(), oldest.encode())]
            delete = {"method": "DELETE", "user": self._sessions.pop(oldest).credential, "headers": headers}
            await self._manager.handle_request({**scope, **delete}, _no_body, _discard)


def _owner(request: Request) -> tuple[str | None, Hashable]:
    caller = caller_of_request(request)
    return caller.user, caller.token and principal_components(caller.token)


async def _no_body() -> Message:
    return {"type": "http.request", "body": b""}


async def _discard(_: Message) -> None:
    pass
