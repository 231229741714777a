"""Requests to one MCP server, across users and reconnections."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcp import Client
from mcp.shared.dispatcher import ProgressFnT
from mcp.types import CallToolResult
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolrail import ToolError
from toolrail._data.http_outcomes import request_failure
from toolrail._tools.grants import Grant
from toolrail.mcp._client.connection import (
    ConnectionFailed,
    Elicit,
    HttpRefusal,
    ServerConnection,
    cause_of,
    elicit,
)
from toolrail.mcp._client.credentials import Login
from toolrail.mcp._client.failures import failure_of, failure_to_connect, has_lost_session
from toolrail.mcp._client.listing import RemoteTool, RemoteTools
from toolrail.mcp._client.transports import Delivery, Transport, delivery

MAX_CONNECTIONS = 100
"""Beyond these, the idle connection that was used longest ago is closed."""
PROBE_SECONDS = 5.0
REFRESH_SECONDS = 0.1
"""Changes that come this close together are read as one."""


@dataclass(slots=True)
class Request:
    tool: RemoteTool
    """As it was imported."""
    arguments: dict[str, Any]
    login: Login
    timeout: float | None
    idempotent: bool
    on_progress: ProgressFnT
    elicit: Elicit | None


class Link:
    """Used on one event loop only."""

    def __init__(
        self,
        transport: Callable[[Grant], Transport],
        connect_timeout: float,
        answers: bool,
        on_tools: Callable[[Hashable, RemoteTools], None],
    ) -> None:
        """`on_tools` is given a login's key and its list, when that may have changed."""
        self._transport = transport
        self._connect_timeout = connect_timeout
        self._answers = answers
        self._on_tools = on_tools
        self._current: dict[Hashable, ServerConnection] = {}
        """By login, the least recently used first."""
        self._alive: dict[ServerConnection, asyncio.Task[None]] = {}
        self._refreshing: dict[ServerConnection, asyncio.Task[None]] = {}
        self._is_closed = False

    async def list_tools(self, login: Login) -> RemoteTools:
        try:
            async with self._using(login, afresh=True) as (_, _, tools):
                return tools
        except Exception as error:
            cause = login.grant.mask_error(cause_of(error))
            raise ConnectionFailed(f"The MCP server's tools could not be listed: {cause}") from error

    async def call_tool(self, request: Request) -> CallToolResult:
        """Raises `OutcomeUnknown` if the server may have acted, and `ToolError` if it did not or refused."""
        grant = request.login.grant
        for is_last in False, True:
            sent: Delivery | None = None
            delivery.set(None)
            try:
                async with self._using(request.login) as (connection, client, tools):
                    _check_unchanged(request.tool, tools)
                    async with self._turn(connection, client, request):
                        delivery.set(sent := Delivery(grant))
                        async with asyncio.timeout(request.timeout):
                            name, arguments = request.tool.name, request.arguments
                            return await client.call_tool(
                                name, arguments, progress_callback=request.on_progress
                            )
            except ToolError:
                raise
            except Exception as error:
                if sent is None:
                    raise failure_to_connect(error, grant) from error
                if isinstance(error, TimeoutError):
                    connection.is_suspect = True
                    what = f"did not answer within {request.timeout or 0:g} s"
                    raise request_failure(what, True, request.idempotent) from error
                if is_last or not has_lost_session(sent):
                    raise failure_of(error, sent, grant, request.idempotent) from error
                self._retire(connection)
        raise AssertionError

    async def close(self) -> None:
        self._is_closed = True
        for connection in self._alive:
            connection.end()
        if self._alive:
            await asyncio.wait(self._alive.values())

    @asynccontextmanager
    async def _using(
        self, login: Login, afresh: bool = False
    ) -> AsyncIterator[tuple[ServerConnection, Client, RemoteTools]]:
        """The login's connection, and the tools that it offers now."""
        if (known := self._current.get(login.key)) and known.is_suspect and known.is_open:
            await _probe(known)
        for is_last in False, True:
            connection = self._connection(login)
            connection.calls += 1
            try:
                try:
                    async with asyncio.timeout(self._connect_timeout):
                        client = await connection.client()
                    async with asyncio.timeout(self._connect_timeout):
                        tools = await connection.tools(afresh)
                except Exception as error:
                    self._retire(connection)
                    if not is_last and isinstance(error, HttpRefusal) and has_lost_session(error.sent):
                        continue
                    raise
                yield connection, client, tools
                return
            finally:
                connection.calls -= 1
                if self._current.get(login.key) is not connection:
                    self._retire(connection)

    @asynccontextmanager
    async def _turn(
        self, connection: ServerConnection, client: Client, request: Request
    ) -> AsyncIterator[None]:
        """Lead the server's questions to this call's caller, and to nobody else."""
        if request.elicit is None or client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            elicit.set(request.elicit)
            yield
            return
        async with asyncio.timeout(request.timeout):
            await connection.turn.acquire()
        connection.asked = None if connection.has_stray_call else request.elicit
        try:
            yield
        except (TimeoutError, asyncio.CancelledError):  # the server may yet ask on behalf of this call
            connection.has_stray_call = True
            self._retire(connection)
            raise
        finally:
            connection.asked = None
            connection.turn.release()

    def _connection(self, login: Login) -> ServerConnection:
        if self._is_closed:
            raise ConnectionError("the client is closed")
        connection = self._current.pop(login.key, None)
        if connection is None or not connection.is_open:
            idle = [each for each in self._current.values() if not each.calls]
            for oldest in idle[: max(0, len(self._current) + 1 - MAX_CONNECTIONS)]:
                self._retire(oldest)
            connection = ServerConnection(
                self._transport(login.grant), self._answers, partial(self._refresh, login)
            )
            self._alive[connection] = task = asyncio.create_task(connection.closed())
            task.add_done_callback(lambda _: self._alive.pop(connection))
            self._refresh(login, connection)  # a server that was restarted may have other tools
        self._current[login.key] = connection
        return connection

    def _retire(self, connection: ServerConnection) -> None:
        """Take no more calls on it, and end it once those that it has are done."""
        self._current = {key: each for key, each in self._current.items() if each is not connection}
        if not connection.calls:
            connection.end()

    def _refresh(self, login: Login, connection: ServerConnection) -> None:
        async def read() -> None:
            await asyncio.sleep(REFRESH_SECONDS)
            del self._refreshing[connection]
            if connection.is_open:
                with suppress(Exception):  # the next call reads the list, and reports a failure
                    async with asyncio.timeout(self._connect_timeout):
                        self._on_tools(login.key, await connection.tools())

        if connection not in self._refreshing:
            self._refreshing[connection] = asyncio.create_task(read(), context=Context())


def _check_unchanged(imported: RemoteTool, offered: RemoteTools) -> None:
    """The options, and any approval, were given for the arguments that the tool had then."""
    now = offered.get(imported.name)
    if now is None or now.flaw:
        raise ToolError("The call was not run: the server does not offer this tool now.")
    if now.schema != imported.schema:
        raise ToolError("The call was not run: the tool has changed on its server since it was imported.")


async def _probe(connection: ServerConnection) -> None:
    """End a connection whose server has stopped responding altogether."""
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            await (await connection.client()).list_tools()
        connection.is_suspect = False
    except Exception:
        connection.end()
