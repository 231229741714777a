"""Sends requests to one MCP server, over one connection for each set of credentials."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcp.shared.dispatcher import ProgressFnT
from mcp.types import CallToolResult

from toolrail import ToolError
from toolrail._data.http_outcomes import request_failure
from toolrail._tools.grants import Grant
from toolrail.mcp._client.connection import Elicit, ServerConnection
from toolrail.mcp._client.credentials import Login
from toolrail.mcp._client.failures import (
    ConnectionFailed,
    HttpRefusal,
    cause_of,
    failure_of,
    failure_to_connect,
)
from toolrail.mcp._client.listing import RemoteTool, RemoteTools
from toolrail.mcp._client.transports import Delivery, Transport, delivery

MAX_CONNECTIONS = 100
"""Beyond this, the least recently used idle connection is closed."""


@dataclass(slots=True)
class OutgoingCall:
    tool: RemoteTool
    """The tool as it was when imported."""
    arguments: dict[str, Any]
    login: Login
    timeout: float | None
    on_progress: ProgressFnT
    elicit: Elicit | None


class ConnectionPool:
    """Must be used from one event loop only."""

    def __init__(
        self,
        transport: Callable[[Grant], Transport],
        connect_timeout: float,
        can_elicit: bool,
        on_tools: Callable[[Hashable, RemoteTools], None],
    ) -> None:
        """`on_tools` receives a login's key and its tools, whenever they may have changed."""
        self._transport = transport
        self._connect_timeout = connect_timeout
        self._can_elicit = can_elicit
        self._on_tools = on_tools
        self._current: dict[Hashable, ServerConnection] = {}
        """By login, the least recently used first."""
        self._alive: set[ServerConnection] = set()
        """Includes retired connections that have not closed yet."""
        self._is_closed = False

    async def list_tools(self, login: Login) -> RemoteTools:
        try:
            async with self._using(login, reload=True) as (_, tools):
                return tools
        except Exception as error:
            cause = login.grant.mask_error(cause_of(error))
            raise ConnectionFailed(f"The MCP server's tools could not be listed: {cause}") from error

    async def call_tool(self, call: OutgoingCall, is_retry: bool = False) -> CallToolResult:
        """Raises `OutcomeUnknown` if the server may have acted, and `ToolError` if it did not or refused."""
        sent, grant = None, call.login.grant
        delivery.set(None)
        try:
            async with self._using(call.login) as (connection, tools):
                _check_unchanged(call.tool, tools)
                async with connection.calling(call.elicit, call.timeout) as client:
                    delivery.set(sent := Delivery(grant))
                    async with asyncio.timeout(call.timeout):
                        name, on_progress = call.tool.name, call.on_progress
                        return await client.call_tool(name, call.arguments, progress_callback=on_progress)
        except ToolError:
            raise
        except Exception as error:
            if sent is None:
                raise failure_to_connect(error, grant) from error
            if isinstance(error, TimeoutError):
                connection.needs_probe = True
                what = f"did not answer within {call.timeout or 0:g} s"
                raise request_failure(what, True) from error
            if is_retry or not sent.lost_session:
                raise failure_of(error, sent, grant) from error
        connection.retire()
        return await self.call_tool(call, is_retry=True)

    async def close(self) -> None:
        self._is_closed = True
        for connection in self._alive:
            connection.close()
        if self._alive:
            await asyncio.wait([connection.task for connection in self._alive])

    @asynccontextmanager
    async def _using(
        self, login: Login, reload: bool = False
    ) -> AsyncIterator[tuple[ServerConnection, RemoteTools]]:
        """Yield the login's connection, and the tools that the server offers now."""
        if (known := self._current.get(login.key)) and known.needs_probe and known.is_usable:
            await known.probe()
        for is_retry in False, True:
            with self._connection(login).in_use() as connection:
                try:
                    tools = await connection.tools(reload)
                except Exception as error:
                    connection.retire()
                    if not is_retry and isinstance(error, HttpRefusal) and error.sent.lost_session:
                        continue
                    raise
                yield connection, tools
                return

    def _connection(self, login: Login) -> ServerConnection:
        if self._is_closed:
            raise ConnectionError("the client is closed")
        connection = self._current.pop(login.key, None)
        if connection is None or not connection.is_usable:
            self._current = {key: each for key, each in self._current.items() if each.is_usable}
            idle = [key for key, each in self._current.items() if not each.users]
            for key in idle[: max(0, len(self._current) + 1 - MAX_CONNECTIONS)]:
                self._current.pop(key).close()
            transport, on_tools = self._transport(login.grant), partial(self._on_tools, login.key)
            connection = ServerConnection(transport, self._connect_timeout, self._can_elicit, on_tools)
            self._alive.add(connection)
            connection.task.add_done_callback(lambda _: self._alive.discard(connection))
        self._current[login.key] = connection
        return connection


def _check_unchanged(imported: RemoteTool, offered: RemoteTools) -> None:
    """The tool's options, and any approval, apply only to the parameters that it had when imported."""
    now = offered.get(imported.name)
    if now is None or now.flaw:
        raise ToolError("The call was not run: the server does not offer this tool now.")
    if now.schema != imported.schema:
        raise ToolError("The call was not run: the tool has changed on its server since it was imported.")
