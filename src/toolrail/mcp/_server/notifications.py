"""Notifications to clients: a call's progress, and changes to the list of tools."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from mcp.server.context import ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types import SubscriptionFilter, SubscriptionsListenRequestParams, SubscriptionsListenResult

from toolrail import Registry
from toolrail.extend import ASYNC, clip, hearing_progress, logger, to_plain

T = TypeVar("T")
Report = Callable[[float, float | None, str | None], Awaitable[None]]

MAX_WAITING_REPORTS = 100
MAX_MESSAGE_CHARS = 2000
POLL_SECONDS = 0.5


class ProgressSender:
    """Sends one call's progress reports, which may come from any thread.

    If the tool reports faster than the client reads, the oldest reports are dropped.
    """

    def __init__(self, report: Report, redactors: Sequence[Callable[[str], str]]) -> None:
        self._report = report
        self._redactors = redactors
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[float, float | None, str | None]] = deque(maxlen=MAX_WAITING_REPORTS)
        self._highest = -math.inf
        self._is_scheduled = False
        self._is_over = False
        self._sender: asyncio.Task[None] | None = None

    async def during(self, work: Awaitable[T]) -> T:
        try:
            with hearing_progress(self._on_progress):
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

    def _on_progress(self, done: float, total: float | None, message: str | None) -> None:
        if self._is_over:
            return
        self._waiting.append((done, total, message))
        if not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):  # the server has stopped, and the tool's thread has not
                # A fresh context, so that the sender does not inherit the tool's locks and trace.
                self._loop.call_soon_threadsafe(self._start_sending, context=Context())

    def _start_sending(self) -> None:
        self._is_scheduled = False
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


class ListChanges:
    """A registry can change on any thread, so each event loop polls it, once for all of its listeners."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._next: dict[asyncio.AbstractEventLoop, asyncio.Event] = {}
        self._streams: set[ListenHandler] = set()

    async def relay(self, notify: Callable[[], Awaitable[None]], seen: int | None = None) -> None:
        """Call `notify` after each change, until cancelled."""
        seen = self._registry.revision if seen is None else seen
        while True:
            if seen == self._registry.revision:
                await self._next_change(seen).wait()
            else:
                seen = self._registry.revision
                await notify()

    async def listen(
        self, ctx: ServerRequestContext[Any, Any], params: SubscriptionsListenRequestParams
    ) -> SubscriptionsListenResult:
        """Serve `subscriptions/listen`. Each stream has its own handler, so callers share no stream limit."""
        bus = InMemorySubscriptionBus()
        wanted = SubscriptionFilter(tools_list_changed=params.notifications.tools_list_changed)
        relay = asyncio.create_task(
            self.relay(lambda: bus.publish(ToolsListChanged()), self._registry.revision)
        )
        self._streams.add(stream := ListenHandler(bus))
        try:
            return await stream(ctx, params.model_copy(update={"notifications": wanted}))
        finally:
            self._streams.discard(stream)
            relay.cancel()

    def end_streams(self) -> None:
        """Close the subscription streams, which would otherwise delay a shutdown."""
        for stream in list(self._streams):
            stream.close()

    def _next_change(self, revision: int) -> asyncio.Event:
        loop = asyncio.get_running_loop()

        def poll() -> None:
            if self._registry.revision == revision:
                loop.call_later(POLL_SECONDS, poll)
            else:
                self._next.pop(loop).set()

        if loop not in self._next:
            self._next[loop] = asyncio.Event()
            loop.call_later(POLL_SECONDS, poll)
        return self._next[loop]
