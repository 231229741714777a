"""One connection to an MCP server, kept open by a task of its own."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any

import anyio
from mcp import Client

from toolrail import ToolrailError
from toolrail.extend import logger
from toolrail.mcp._client.transports import AccessRefused, Transport


class ConnectionFailed(ToolrailError):
    """An MCP server could not be started or reached, or did not list its tools."""


class Connection:
    """The SDK's client must be entered and left by one task, and its calls come from many."""

    def __init__(self, transport: Callable[[], Transport]) -> None:
        self._ended = asyncio.Event()
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(
            self._hold(transport), context=Context()
        )  # outlives its first caller
        self.is_suspect = False
        """Set when a call got no answer, until the server has shown that it still responds."""

    @property
    def is_open(self) -> bool:
        return not self._ended.is_set()

    async def client(self) -> Client:
        """Wait for the handshake. Raises whatever made it fail."""
        return await asyncio.shield(self._client)

    def end(self) -> None:
        if self.is_open and not self._client.done():
            self._task.cancel()
        self._ended.set()

    async def close(self) -> None:
        """End the connection, and wait until a server process is gone."""
        self.end()
        await asyncio.wait([self._task])

    async def _hold(self, transport: Callable[[], Transport]) -> None:
        failure: Exception = ConnectionError("the connection was closed")
        try:
            # A result that breaks its output schema is still the only record of a call that ran.
            async with Client(self._watched(transport()), validate_tool_results=False, cache=None) as client:
                self._client.set_result(client)
                await self._ended.wait()
        except Exception as error:
            failure = error
            if self._client.done():
                logger.warning("The connection to an MCP server broke: %s", cause_of(error))
        finally:
            self._ended.set()
            if not self._client.done():
                self._client.set_exception(failure)
                self._client.exception()  # its waiters may all have given up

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


def cause_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error.__cause__, AccessRefused):
        return str(error.__cause__)
    return (
        "it did not answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
    )
