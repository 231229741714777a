"""Tells clients that the list of tools has changed."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types import SubscriptionFilter, SubscriptionsListenRequestParams, SubscriptionsListenResult

from toolrail import Registry

POLL_SECONDS = 0.5


class ListChanges:
    """A registry changes on any thread, so each event loop looks at it, once for all of its listeners."""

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
        """Serve `subscriptions/listen`. With a handler for each stream, no caller can use up a shared cap."""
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
        """They never end by themselves, and would hold up a server that is stopping."""
        for stream in list(self._streams):
            stream.close()

    def _next_change(self, revision: int) -> asyncio.Event:
        loop = asyncio.get_running_loop()

        def look() -> None:
            if self._registry.revision == revision:
                loop.call_later(POLL_SECONDS, look)
            else:
                self._next.pop(loop).set()

        if loop not in self._next:
            self._next[loop] = asyncio.Event()
            loop.call_later(POLL_SECONDS, look)
        return self._next[loop]
