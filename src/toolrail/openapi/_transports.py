"""HTTP transports: a connection pool for each event loop, or an app in this process.

Requests go straight to a transport. An `httpx2.AsyncClient` would keep one user's cookies for the next, and
log each URL with any key that is in its query.
"""

import asyncio
import ssl
import urllib.request
from collections.abc import AsyncGenerator, Callable
from functools import cached_property
from typing import Any

import httpx2

# No request waits for a free connection. An idle one is dropped before the 5 s after which many servers
# close it, since a request sent as it closes has an unknown outcome.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=50, keepalive_expiry=4)

MakeTransport = Callable[[], httpx2.AsyncBaseTransport]
_Open = dict[str, httpx2.AsyncBaseTransport]


class ReplyTooLarge(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Pools:
    """A connection belongs to the loop that opened it, and is closed when that loop ends."""

    def __init__(self, make: MakeTransport | None) -> None:
        self._make = make
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[_Open, AsyncGenerator[None, None]]] = {}

    async def transport(self, origin: str) -> httpx2.AsyncBaseTransport:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for other in list(self._by_loop):
                if other.is_closed():
                    self._by_loop.pop(other, None)
            transports: _Open = {}
            self._by_loop[loop] = (transports, closer := _closing(transports))
            await anext(closer)
        transports = self._by_loop[loop][0]
        if origin not in transports:
            transports[origin] = self._make() if self._make else self._default(origin)
        return transports[origin]

    def _default(self, origin: str) -> httpx2.AsyncBaseTransport:
        scheme, _, host = origin.partition("://")
        proxies = urllib.request.getproxies()
        proxy = None if urllib.request.proxy_bypass(host) else proxies.get(scheme) or proxies.get("all")
        proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
        return httpx2.AsyncHTTPTransport(verify=self._ssl_context, limits=_LIMITS, proxy=proxy)

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()


async def _closing(transports: _Open) -> AsyncGenerator[None, None]:
    """asyncio closes a suspended generator when its loop shuts down, or when it is collected."""
    try:
        yield
    finally:
        for transport in transports.values():
            await transport.aclose()


def in_process(app: Any, max_reply_bytes: int) -> MakeTransport:
    """`ASGITransport` buffers the whole reply, so the size limit is checked as the app writes."""

    async def bounded(scope: Any, receive: Any, send: Any) -> None:
        status = size = 0

        async def counting(message: Any) -> None:
            nonlocal status, size
            status, size = message.get("status", status), size + len(message.get("body", b""))
            if size > max_reply_bytes:
                raise ReplyTooLarge(status)
            await send(message)

        try:
            await app(scope, receive, counting)
        except Exception as error:
            if size > max_reply_bytes:  # middleware may have wrapped the error
                raise ReplyTooLarge(status) from None
            # The app's own failure to connect somewhere must not look like a request that was never sent.
            raise RuntimeError("The app raised an exception.") from error

    return lambda: httpx2.ASGITransport(bounded)
