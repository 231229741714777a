"""What the direct path may know of handshake sessions, which belong to the SDK."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from cachetools import TTLCache
from mcp.server.auth.provider import principal_components
from mcp.server.streamable_http_manager import DEFAULT_MAX_SESSIONS
from starlette.requests import Request

from toolrail.mcp._server.callers import caller_of

TRUST_SECONDS = 60
"""After this a request goes through the SDK again, which keeps the session from expiring as idle."""


class Sessions:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._confirmed: TTLCache[Hashable, bool] = TTLCache(DEFAULT_MAX_SESSIONS, TRUST_SECONDS)
        self._running: dict[Hashable, dict[int | str, Callable[[], None]]] = {}

    def confirm(self, request: Request) -> None:
        """The SDK has let this request through, so its session is open and is this caller's."""
        with self._lock:
            self._confirmed[session_of(request)] = True

    def is_confirmed(self, session: Hashable) -> bool:
        with self._lock:
            return session in self._confirmed

    @contextmanager
    def running(self, session: Hashable, request_id: int | str, cancel: Callable[[], None]) -> Iterator[None]:
        calls = self._running.setdefault(session, {})
        calls[request_id] = cancel
        try:
            yield
        finally:
            calls.pop(request_id, None)
            if not calls and self._running.get(session) is calls:
                del self._running[session]

    def cancel(self, session: Hashable, request_id: int | str) -> None:
        if cancel := self._running.get(session, {}).get(request_id):
            cancel()

    def end(self, session: Hashable) -> None:
        with self._lock:
            self._confirmed.pop(session, None)
        for cancel in list(self._running.get(session, {}).values()):
            cancel()


def session_of(request: Request) -> Hashable:
    caller = caller_of(request)
    principal = caller.token and principal_components(caller.token)
    return request.headers.get("mcp-session-id"), caller.user, principal
