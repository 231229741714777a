"""One connection to an MCP server, kept open by a task of its own."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context, ContextVar
from itertools import chain, repeat
from typing import Any

import anyio
from mcp import Client
from mcp.types import ElicitRequestParams, ElicitResult, ToolListChangedNotification
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolrail import ToolrailError
from toolrail.extend import logger
from toolrail.mcp._client.listing import RemoteTools, list_tools, setting_entries_aside
from toolrail.mcp._client.transports import Delivery, Transport, delivery

Elicit = Callable[[ElicitRequestParams], Awaitable[ElicitResult]]

LISTEN_AGAIN_SECONDS = (1, 2, 5, 15, 60)

elicit: ContextVar[Elicit | None] = ContextVar("toolrail_mcp_elicit", default=None)
"""Answers the questions of the call that the current task makes."""


class ConnectionFailed(ToolrailError):
    """An MCP server could not be started or reached, or did not list its tools."""


class ServerConnection:
    """The SDK's client must be entered and left by one task, and its calls come from many."""

    def __init__(
        self, transport: Transport, answers: bool, on_change: Callable[["ServerConnection"], None]
    ) -> None:
        """It `answers` if the server may put questions. `on_change` hears that the tools may have changed."""
        self._on_change = on_change
        self._ended = asyncio.Event()
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        # A fresh context, as it outlives its first caller.
        self._task = asyncio.create_task(self._hold(transport, answers), context=Context())
        self._listing = asyncio.Lock()
        self._tools: RemoteTools | None = None
        self._changes = 0
        self.is_suspect = False
        """Set when a call got no answer, until the server has shown that it still responds."""
        self.calls = 0
        self.turn = asyncio.Lock()
        self.asked: Elicit | None = None
        """A handshake server's question names no call, so it goes to the one that holds `turn`."""
        self.has_stray_call = False
        """Set when a call was given up on, and its questions could be taken for another's."""

    @property
    def is_open(self) -> bool:
        return not self._ended.is_set()

    async def client(self) -> Client:
        """Wait for the handshake. Raises whatever made it fail."""
        return await asyncio.shield(self._client)

    async def tools(self, afresh: bool = False) -> RemoteTools:
        """The list, read again if the server has said that it changed."""
        if self._tools is not None and not afresh:
            return self._tools
        async with self._listing:
            if self._tools is not None and not afresh:
                return self._tools
            changes, token = self._changes, delivery.set(sent := Delivery())
            try:
                tools = await list_tools(await self.client())
            except Exception as error:
                if sent.is_error:
                    raise HttpRefusal(sent) from error
                raise
            finally:
                delivery.reset(token)
            self._tools = tools if changes == self._changes else None
            return tools

    def end(self) -> None:
        if self.is_open and not self._client.done():
            self._task.cancel()
        self._ended.set()

    async def closed(self) -> None:
        """Wait until it has ended, and a server process is gone."""
        await asyncio.wait([self._task])

    async def _hold(self, transport: Transport, answers: bool) -> None:
        failure: Exception = ConnectionError("the connection was closed")
        delivery.set(sent := Delivery())
        try:
            async with Client(
                self._watched(transport),
                validate_tool_results=False,  # the call has run, whatever its result looks like
                cache=None,
                middleware=[setting_entries_aside],
                message_handler=self._hear,
                elicitation_callback=self._elicit if answers else None,
            ) as client:
                listening = asyncio.create_task(self._listen(client))
                self._client.set_result(client)
                try:
                    await self._ended.wait()
                finally:
                    listening.cancel()
        except Exception as error:
            failure = HttpRefusal(sent) if sent.is_error else error
            if self._client.done():
                logger.warning("The connection to an MCP server broke: %s", cause_of(error))
        finally:
            self._ended.set()
            if not self._client.done():
                self._client.set_exception(failure)
                self._client.exception()  # its waiters may all have given up

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._note_change()

    async def _listen(self, client: Client) -> None:
        """A handshake server sends changes unasked. A later one needs a stream to be kept open."""
        tools = client.server_capabilities.tools
        if client.protocol_version not in MODERN_PROTOCOL_VERSIONS or not (tools and tools.list_changed):
            return
        for pause in chain(LISTEN_AGAIN_SECONDS, repeat(LISTEN_AGAIN_SECONDS[-1])):
            with suppress(Exception):  # calls report a server that is down
                async with client.listen(tools_list_changed=True) as changes:
                    self._note_change()  # it may have changed before the stream was open
                    async for _ in changes:
                        self._note_change()
            self._tools = None
            await asyncio.sleep(pause)

    def _note_change(self) -> None:
        self._changes += 1
        self._tools = None
        self._on_change(self)

    async def _elicit(self, context: object, params: ElicitRequestParams) -> ElicitResult:
        answer = elicit.get() or self.asked
        return ElicitResult(action="cancel") if answer is None else await answer(params)

    @asynccontextmanager
    async def _watched(self, transport: Transport) -> AsyncIterator[Any]:
        """Notice a server that goes away between calls. Otherwise the next call would count as lost."""
        relay, relayed = anyio.create_memory_object_stream[Any]()

        async def pass_on(incoming: Any) -> None:
            with relay:
                try:
                    async for message in incoming:
                        await relay.send(message)
                except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                    pass
                self._ended.set()

        async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(pass_on, incoming)
            with relayed:
                yield relayed, outgoing
            tasks.cancel_scope.cancel()


class HttpRefusal(ConnectionError):
    """A request other than a call got an HTTP error."""

    def __init__(self, sent: Delivery) -> None:
        assert sent.response is not None
        self.status = status = sent.response.status_code
        advice = " Check the credentials." if status in (401, 403) else ""
        super().__init__(f"it answered HTTP {status}.{advice}")
        self.sent = sent


def cause_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return (
        "it did not answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
    )
