"""One connection to an MCP server."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context, ContextVar
from itertools import chain, repeat
from typing import Any, Self

import anyio
from mcp import Client
from mcp.types import ElicitRequestParams, ElicitResult, ToolListChangedNotification
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolrail.extend import logger
from toolrail.mcp._client.failures import HttpRefusal, cause_of
from toolrail.mcp._client.listing import RemoteTools, keep_raw_entries, list_tools
from toolrail.mcp._client.transports import Delivery, Transport, delivery

Elicit = Callable[[ElicitRequestParams], Awaitable[ElicitResult]]

PROBE_SECONDS = 5.0
DEBOUNCE_SECONDS = 0.1
LISTEN_AGAIN_SECONDS = (1, 2, 5, 15, 60)

_elicit: ContextVar[Elicit | None] = ContextVar("toolrail_mcp_elicit", default=None)
"""Answers the server's questions about the current task's call."""


class ServerConnection:
    """Keeps the SDK's client open in `task`, because one task must both enter and exit it."""

    def __init__(
        self, transport: Transport, timeout: float, can_elicit: bool, on_tools: Callable[[RemoteTools], None]
    ) -> None:
        self._timeout = timeout
        self._on_tools = on_tools
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._is_retired = False
        self._listing = asyncio.Lock()
        self._tools: RemoteTools | None = None
        self._changes = 0
        self._changed = asyncio.Event()
        self._one_call = asyncio.Lock()
        self._elicit: Elicit | None = None
        """Belongs to the call that holds `_one_call`."""
        self._has_abandoned_call = False
        self.users = 0
        self.needs_probe = False
        """Set when a call timed out, until the server responds again."""
        # A fresh context, as the task outlives its first caller.
        self.task = asyncio.create_task(self._run(transport, can_elicit), context=Context())

    @property
    def is_usable(self) -> bool:
        return not (self._is_retired or self._closing.is_set())

    @contextmanager
    def in_use(self) -> Iterator[Self]:
        self.users += 1
        try:
            yield self
        finally:
            self.users -= 1
            if self._is_retired:
                self.retire()

    def retire(self) -> None:
        """Take no more calls, and close once the current ones have ended."""
        self._is_retired = True
        if not self.users:
            self.close()

    def close(self) -> None:
        if not self._closing.is_set() and not self._client.done():
            self.task.cancel()
        self._closing.set()

    async def tools(self, reload: bool = False) -> RemoteTools:
        """Wait for the handshake, and return the server's tools, cached until it reports a change."""
        if self._tools is not None and not reload:
            return self._tools
        async with asyncio.timeout(self._timeout):
            client = await asyncio.shield(self._client)
        async with asyncio.timeout(self._timeout), self._listing:
            if self._tools is not None and not reload:
                return self._tools
            changes, token = self._changes, delivery.set(sent := Delivery())
            try:
                tools = await list_tools(client)
            except Exception as error:
                if sent.is_error:
                    raise HttpRefusal(sent) from error
                raise
            finally:
                delivery.reset(token)
            self._tools = tools if changes == self._changes else None
            return tools

    @asynccontextmanager
    async def calling(self, elicit: Elicit | None, timeout: float | None) -> AsyncIterator[Client]:
        """Yield the client for one call, and send the server's questions about that call to `elicit`."""
        client = self._client.result()
        if elicit is None or client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            _elicit.set(elicit)
            yield client
            return
        # A handshake server's question does not name its call, so such calls run one at a time.
        async with asyncio.timeout(timeout):
            await self._one_call.acquire()
        self._elicit = None if self._has_abandoned_call else elicit
        try:
            yield client
        except (TimeoutError, asyncio.CancelledError):  # a late question must not reach the next caller
            self._has_abandoned_call = True
            self.retire()
            raise
        finally:
            self._elicit = None
            self._one_call.release()

    async def probe(self) -> None:
        """Close the connection if the server has stopped responding."""
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                await self._client.result().list_tools()
            self.needs_probe = False
        except Exception:
            self.close()

    async def _run(self, transport: Transport, can_elicit: bool) -> None:
        failure: Exception = ConnectionError("the connection was closed")
        delivery.set(sent := Delivery())
        try:
            async with Client(
                self._watched(transport),
                validate_tool_results=False,  # the call has run, whatever its result looks like
                cache=None,
                message_handler=self._on_message,
                elicitation_callback=self._on_question if can_elicit else None,
            ) as client:
                self._client.set_result(client)
                helpers = asyncio.gather(self._subscribe(client), self._report_changes())
                try:
                    await self._closing.wait()
                finally:
                    helpers.cancel()
                    await asyncio.gather(helpers, return_exceptions=True)
        except Exception as error:
            failure = HttpRefusal(sent) if sent.is_error else error
            if self._client.done():
                logger.warning("The connection to an MCP server broke: %s", cause_of(error))
        finally:
            self._closing.set()
            if not self._client.done():
                self._client.set_exception(failure)
                self._client.exception()  # mark it as retrieved, in case every waiter has timed out

    async def _on_question(self, context: object, params: ElicitRequestParams) -> ElicitResult:
        answer = _elicit.get() or self._elicit
        return ElicitResult(action="cancel") if answer is None else await answer(params)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._note_change()

    async def _subscribe(self, client: Client) -> None:
        """A stateless server reports changes only on a subscription stream."""
        tools = client.server_capabilities.tools
        if client.protocol_version not in MODERN_PROTOCOL_VERSIONS or not (tools and tools.list_changed):
            return
        for pause in chain(LISTEN_AGAIN_SECONDS, repeat(LISTEN_AGAIN_SECONDS[-1])):
            with suppress(Exception):  # calls report a server that is down
                async with client.listen(tools_list_changed=True) as changes:
                    self._note_change()  # the list may have changed before the stream was open
                    async for _ in changes:
                        self._note_change()
            self._tools = None
            await asyncio.sleep(pause)

    def _note_change(self) -> None:
        self._changes += 1
        self._tools = None
        self._changed.set()

    async def _report_changes(self) -> None:
        """Also reports once at the start, as a restarted server may have other tools."""
        while True:
            await asyncio.sleep(DEBOUNCE_SECONDS)
            self._changed.clear()
            with suppress(Exception):  # the next call reads the list, and reports the failure
                self._on_tools(await self.tools())
            await self._changed.wait()

    @asynccontextmanager
    async def _watched(self, transport: Transport) -> AsyncIterator[Any]:
        """Relay incoming messages, and notice a server's exit, or the next call would end as unknown."""
        relay, relayed = anyio.create_memory_object_stream[Any]()

        async def pass_on(incoming: Any) -> None:
            with relay:
                with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in incoming:
                        keep_raw_entries(message)
                        await relay.send(message)
                self._closing.set()

        async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(pass_on, incoming)
            with relayed:
                yield relayed, outgoing
            tasks.cancel_scope.cancel()
