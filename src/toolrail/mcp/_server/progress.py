"""Carries a tool's progress reports, made on any thread, to the client."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import Context
from typing import TypeVar

from toolrail.extend import ASYNC, clip, hearing_progress, logger, to_plain

T = TypeVar("T")
Report = Callable[[float, float | None, str | None], Awaitable[None]]

MAX_WAITING_REPORTS = 100
MAX_MESSAGE_CHARS = 2000


class ProgressRelay:
    """Serves one call. A tool that reports faster than the client reads loses its older reports."""

    def __init__(self, report: Report, redactors: Sequence[Callable[[str], str]]) -> None:
        self._report = report
        self._redactors = redactors
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[float, float | None, str | None]] = deque(maxlen=MAX_WAITING_REPORTS)
        self._highest = -math.inf
        self._is_due = False
        self._is_over = False
        self._sender: asyncio.Task[None] | None = None

    async def during(self, work: Awaitable[T]) -> T:
        try:
            with hearing_progress(self._hear):
                value = await work
            self._is_over = True
            if self._sender is not None:
                await self._sender
            await self._send_waiting()  # no report may follow the result
            return value
        finally:
            self._is_over = True
            if self._sender is not None:
                self._sender.cancel()

    def _hear(self, done: float, total: float | None, message: str | None) -> None:
        if self._is_over:
            return
        self._waiting.append((done, total, message))
        if not self._is_due:
            self._is_due = True
            with suppress(RuntimeError):  # the server has stopped, and the tool's thread has not
                # A fresh context: the tool's own would make the sender look like a part of the tool.
                self._loop.call_soon_threadsafe(self._start_sending, context=Context())

    def _start_sending(self) -> None:
        self._is_due = False
        if not self._is_over and (self._sender is None or self._sender.done()):
            self._sender = self._loop.create_task(self._send_waiting())

    async def _send_waiting(self) -> None:
        while self._waiting:
            try:
                await self._send(*self._waiting.popleft())
            except Exception:
                logger.exception("A progress report was not sent")

    async def _send(self, done: float, total: float | None, message: str | None) -> None:
        if not self._highest < done < math.inf:  # the protocol requires an increase
            return
        self._highest = done
        if message is not None:
            for redact in self._redactors:
                message = await ASYNC.call(redact, str(message))
            message = to_plain(clip(str(message), MAX_MESSAGE_CHARS))
        known_total = float(total) if total is not None and math.isfinite(total) else None
        await self._report(float(done), known_total, message)
