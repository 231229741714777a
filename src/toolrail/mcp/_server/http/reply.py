"""The response to one HTTP request: plain JSON, or an event stream once a notification is sent."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any

import orjson
from pydantic_core import to_json
from starlette.types import Receive, Send

WATCH_AFTER_SECONDS = 0.02
"""Only a call that takes longer pays for the tasks that ping and listen for a disconnect."""
PING_SECONDS = 15.0
"""Proxies close a response that stays silent, and that would cancel the call."""

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class HttpReply:
    def __init__(self, receive: Receive, send: Send, cancel_on_disconnect: bool) -> None:
        self._cancel_on_disconnect = cancel_on_disconnect
        self._receive = receive
        self._send = send
        self._stream_start: asyncio.Future[None] | None = None
        self._cancellation: asyncio.Timeout | None = None
        self._watchers: list[asyncio.Task[None]] = []

    async def send(self, response: Awaitable[Mapping[str, Any]]) -> None:
        """Await the response and send it, unless `cancel` is called first."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as self._cancellation:
                timer = loop.call_later(WATCH_AFTER_SECONDS, self._watch)
                try:
                    message = await response
                finally:
                    self._cancellation = None
                    timer.cancel()
                    for watcher in self._watchers:
                        watcher.cancel()
        except TimeoutError:
            return await self._stream(b"", more=False)  # a cancelled request gets no message
        await self._finish(_encoded(message))

    def cancel(self) -> None:
        if self._cancellation is not None and not self._cancellation.expired():
            self._cancellation.reschedule(0)

    async def report_progress(
        self, token: object, done: float, total: float | None, text: str | None
    ) -> None:
        fields = {"progressToken": token, "progress": done, "total": total, "message": text}
        params = {name: value for name, value in fields.items() if value is not None}
        message = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        await self._stream(_event(_encoded(message)))

    def _watch(self) -> None:
        self._watchers = [asyncio.create_task(self._ping()), asyncio.create_task(self._await_disconnect())]

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if self._cancel_on_disconnect:
            self.cancel()

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(PING_SECONDS)
            await self._stream(b": ping\r\n\r\n")

    async def _stream(self, chunk: bytes, more: bool = True) -> None:
        if self._stream_start is None:
            start = {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}
            self._stream_start = asyncio.ensure_future(self._send(start))
        await asyncio.shield(self._stream_start)  # pings and reports both come here, and may be cancelled
        await self._send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def _finish(self, body: bytes) -> None:
        if self._stream_start is not None:
            return await self._stream(_event(body), more=False)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})


def _event(data: bytes) -> bytes:
    return b"event: message\r\ndata: %b\r\n\r\n" % data


def _encoded(message: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(message)
    except orjson.JSONEncodeError:  # an integer past 64 bits
        return to_json(message, fallback=lambda fragment: orjson.loads(orjson.dumps(fragment)))
