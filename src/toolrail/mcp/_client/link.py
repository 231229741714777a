"""Requests to one MCP server, across reconnections, and what it means when one fails."""

import asyncio
from collections.abc import Callable
from typing import Any

import httpx2
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.dispatcher import ProgressFnT
from mcp.types import (
    CONNECTION_CLOSED,
    INVALID_REQUEST,
    PARSE_ERROR,
    REQUEST_TIMEOUT,
    CallToolResult,
    Tool,
)

from toolrail import OutcomeUnknown, ToolError
from toolrail.extend import logger
from toolrail.mcp._client.connection import Connection, ConnectionFailed, cause_of
from toolrail.mcp._client.transports import AccessRefused, Transport

MAX_TOOLS = 20_000
PROBE_SECONDS = 5.0

# The SDK reports a broken reply under these codes, and an HTTP error such as a gateway's 504 in these words.
_NO_REPLY_CODES = (CONNECTION_CLOSED, INVALID_REQUEST, PARSE_ERROR, REQUEST_TIMEOUT)
_HTTP_ERROR = "Server returned an error response"
_POST_FAILED = "HTTP request failed"


class Link:
    """Used on one event loop only."""

    def __init__(self, transport: Callable[[], Transport], connect_timeout: float) -> None:
        self._transport = transport
        self._connect_timeout = connect_timeout
        self._current: Connection | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._is_closed = False

    async def list_tools(self) -> list[Tool]:
        try:
            _, client = await self._connected()
            async with asyncio.timeout(self._connect_timeout):
                return await _all_tools(client)
        except Exception as error:
            raise ConnectionFailed(
                f"The MCP server's tools could not be listed: {cause_of(error)}"
            ) from error

    async def call_tool(
        self, name: str, arguments: dict[str, Any], timeout: float | None, on_progress: ProgressFnT
    ) -> CallToolResult:
        """Raises `OutcomeUnknown` if the server may have acted, and `ToolError` if it did not or refused."""
        for _ in range(2):
            try:
                connection, client = await self._connected()
            except Exception as error:
                logger.error("The MCP server of %r cannot be reached: %s", name, cause_of(error))
                raise _not_run() from error
            try:
                async with asyncio.timeout(timeout):
                    return await client.call_tool(name, arguments, progress_callback=on_progress)
            except SessionNotFoundError:  # the server turned the request away unread
                connection.end()
            except TimeoutError as error:
                connection.is_suspect = True
                raise _lost(f"did not answer within {timeout or 0:g} s") from error
            except Exception as error:
                raise _failure(error) from error
        raise _not_run()

    async def close(self) -> None:
        self._is_closed = True
        self._retire()
        if self._closing:
            await asyncio.wait(self._closing)

    async def _connected(self) -> tuple[Connection, Client]:
        if (current := self._current) is not None and current.is_suspect and current.is_open:
            await _probe(current)
        if self._is_closed:
            raise ConnectionError("the client is closed")
        if self._current is None or not self._current.is_open:
            self._retire()
            self._current = Connection(self._transport)
        connection = self._current
        try:
            async with asyncio.timeout(self._connect_timeout):
                return connection, await connection.client()
        except TimeoutError:
            connection.end()
            raise

    def _retire(self) -> None:
        if self._current is not None:
            closing = asyncio.create_task(self._current.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
            self._current = None


async def _probe(connection: Connection) -> None:
    """End a connection whose server has stopped responding altogether."""
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            await (await connection.client()).list_tools()
        connection.is_suspect = False
    except Exception:
        connection.end()


async def _all_tools(client: Client) -> list[Tool]:
    tools: list[Tool] = []
    cursor: str | None = None
    seen: set[str | None] = set()
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if len(tools) > MAX_TOOLS:
            raise ValueError(f"there are more than {MAX_TOOLS:,}")
        if (cursor := page.next_cursor) is None:
            return tools
    raise ValueError("its pages go round in a circle")


def _failure(error: Exception) -> ToolError | OutcomeUnknown:
    if isinstance(error.__cause__, AccessRefused):
        return ToolError("The call was not run: the tool's server refused access.")
    if isinstance(error, ConnectionClosedError):
        never_connected = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        # Connecting can also fail while the SDK resumes the stream of a call that is under way.
        return (
            _not_run() if never_connected and error.message.startswith(_POST_FAILED) else _lost("went away")
        )
    if isinstance(error, MCPError) and error.code not in _NO_REPLY_CODES and error.message != _HTTP_ERROR:
        return ToolError(error.message)
    logger.error("An MCP server gave no usable reply: %s", cause_of(error))
    return _lost("gave no usable reply")


def _not_run() -> ToolError:
    return ToolError("The call was not run: the tool's server cannot be reached.")


def _lost(what: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"The tool's server {what}, so it is not known whether the call took effect. Check that first."
    )
