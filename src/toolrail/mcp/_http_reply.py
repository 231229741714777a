"""The response to one stateless HTTP request: plain JSON, or an event stream once there is more to say."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any

import orjson
from pydantic_core import to_json
from starlette.types import Receive, Send

WATCH_AFTER_SECONDS = 0.02
"""A call that ends sooner is spared the task that listens for a disconnect."""
PING_SECONDS = 15.0
"""Proxies close a response that stays silent, and that would cancel the call."""

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class HttpReply:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._stream_start: asyncio.Future[None] | None = None
        self._watchers: list[asyncio.Task[None]] = []

    async def give(self, request_id: int | str, outcome: Awaitable[Mapping[str, Any]]) -> None:
        """Send the result or error that `outcome` gives. A client that disconnects cancels it."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as patience:
                timer = loop.call_later(WATCH_AFTER_SECONDS, self._watch, patience)
                try:
                    message = {"jsonrpc": "2.0", "id": request_id, **await outcome}
                finally:
                    timer.cancel()
                    for watcher in self._watchers:
                        watcher.cancel()
        except TimeoutError:
            return await self._finish(b"", 499)  # nobody reads it, but middleware expects a response
        await self._finish(_encoded(message), 200)

    async def notify(self, method: str, params: Mapping[str, Any]) -> None:
        await self._stream(_event(_encoded({"jsonrpc": "2.0", "method": method, "params": params})))

    def _watch(self, patience: asyncio.Timeout) -> None:
        async def cancel_on_disconnect() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            patience.reschedule(0)

        async def ping() -> None:
            while True:
                await asyncio.sleep(PING_SECONDS)
                await self._stream(b": ping\r\n\r\n")

        self._watchers = [asyncio.create_task(cancel_on_disconnect()), asyncio.create_task(ping())]

    async def _stream(self, chunk: bytes, more: bool = True) -> None:
        if self._stream_start is None:
            start = {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}
            self._stream_start = asyncio.ensure_future(self._send(start))
        await asyncio.shield(self._stream_start)  # pings and reports both come here, and may be cancelled
        await self._send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def _finish(self, body: bytes, status: int) -> None:
        if self._stream_start is not None:
            return await self._stream(body and _event(body), more=False)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})


def _event(data: bytes) -> bytes:
    return b"event: message\r\ndata: %b\r\n\r\n" % data


def _encoded(message: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(message)
    except orjson.JSONEncodeError:  # an integer past 64 bits
        return to_json(message, fallback=lambda fragment: orjson.loads(orjson.dumps(fragment)))
