"""Bounds the open sessions without letting one user crowd the others out."""

import time
from collections import Counter
from dataclasses import dataclass

from mcp.server.streamable_http_manager import DEFAULT_SESSION_IDLE_TIMEOUT
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolrail.mcp._server.callers import caller_of

MAX_SESSIONS = 10_000

_SESSION = "mcp-session-id"


@dataclass(slots=True)
class _Session:
    user: str | None
    credential: object
    """Only this may end it."""
    used: float
    requests: int = 0


class SessionLimit:
    """At the limit, a new session ends the least recently used one of the user who has the most.

    The SDK would refuse the new one, whoever asks. A client whose session has ended opens another.
    """

    def __init__(self, sdk: ASGIApp) -> None:
        self._sdk = sdk
        self._open: dict[str, _Session] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        session_id, user = request.headers.get(_SESSION), caller_of(request).user
        session = self._open.get(session_id or "")

        async def send_and_note(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] < 300:
                if session_id is None and (opened := Headers(raw=message["headers"]).get(_SESSION)):
                    self._open[opened] = _Session(user, scope.get("user"), time.monotonic())
                    await self._make_room(scope)
                elif session_id is not None and scope["method"] == "DELETE":
                    self._open.pop(session_id, None)
            await send(message)

        if session is None:
            return await self._sdk(scope, receive, send_and_note)
        session.requests += 1
        try:
            await self._sdk(scope, receive, send_and_note)
        finally:
            session.requests -= 1
            session.used = time.monotonic()

    async def _make_room(self, scope: Scope) -> None:
        if len(self._open) <= MAX_SESSIONS:
            return
        expired = time.monotonic() - DEFAULT_SESSION_IDLE_TIMEOUT  # the SDK has ended these
        self._open = {id: each for id, each in self._open.items() if each.requests or each.used > expired}
        if len(self._open) <= MAX_SESSIONS:
            return
        [(user, _)] = Counter(each.user for each in self._open.values()).most_common(1)
        _, oldest = min((s.used, id) for id, s in self._open.items() if s.user == user)
        as_owner = {
            "user": self._open.pop(oldest).credential,
            "headers": [(_SESSION.encode(), oldest.encode())],
        }
        await self._sdk({**scope, "method": "DELETE", **as_owner}, _no_body, _discard)


async def _no_body() -> Message:
    return {"type": "http.request", "body": b""}


async def _discard(_: Message) -> None:
    pass
