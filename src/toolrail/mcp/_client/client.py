"""An MCP server as a source of tools."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any, Self, TypeVar, Unpack
from weakref import WeakSet

from mcp.types import ElicitRequestParams, ElicitResult
from pydantic_core import to_jsonable_python

from toolrail import Registry, SharedOptions, ToolContext, ToolDefinitionError, ToolOptions
from toolrail._data.checks import FUNCTION, SECONDS
from toolrail._runtime.forks import after_fork
from toolrail._tools.grants import Grant, before_sending, revealed, secrets_in
from toolrail._tools.groups import ImportedTools
from toolrail.extend import ASYNC, BLOCKING, logger, run_blocking
from toolrail.mcp._client.connection import Elicit
from toolrail.mcp._client.credentials import Login, ServerCredentials
from toolrail.mcp._client.importing import ToolEndpoint, ToolImport
from toolrail.mcp._client.listing import RemoteTools
from toolrail.mcp._client.pool import ConnectionPool, OutgoingCall
from toolrail.mcp._client.results import output_of
from toolrail.mcp._client.transports import Path, Transport, over_http, over_stdio

T = TypeVar("T")
Overrides = Mapping[str, ToolOptions] | Callable[[str], ToolOptions]
Values = Mapping[str, Any] | Callable[[ToolContext], Any]


class MCPClient:
    """A server to take tools from: a URL, or a command as a list of words.

    It connects on first use, and again after the server has died. Its tools work from any thread and
    any event loop, until `close`.

    `env`, `headers` and `auth` are fixed, or functions of the `ToolContext`; each user then has a connection
    of their own. `on_elicit(params, ctx)` answers the server's questions: with a dict to accept, or None.
    """

    def __init__(
        self,
        server: str | Sequence[Path],
        *,
        env: Values | None = None,
        cwd: Path | None = None,
        headers: Values | None = None,
        auth: Any = None,
        on_elicit: Callable[[ElicitRequestParams, ToolContext], Any] | None = None,
        connect_timeout: float = 30,
    ) -> None:
        self._transport: Callable[[Grant], Transport]
        if isinstance(server, str) and server.startswith(("http://", "https://")):
            _refuse_unused("a URL", env=env, cwd=cwd)
            self._transport = partial(over_http, server, connect_timeout)
            self._credentials = ServerCredentials("headers", headers, auth)
        elif isinstance(server, Sequence) and not isinstance(server, str) and server:
            _refuse_unused("a command", headers=headers, auth=auth)
            self._transport = partial(over_stdio, [os.fspath(word) for word in server], cwd)
            self._credentials = ServerCredentials("env", env, None)
        else:
            raise ToolDefinitionError(
                'MCPClient takes an http(s) URL, or a command as a list such as ["python", "server.py"].'
            )
        FUNCTION.or_none().require("MCPClient(on_elicit=)", on_elicit)
        SECONDS.or_none().require("MCPClient(connect_timeout=)", connect_timeout)
        self._on_elicit = on_elicit
        self._connect_timeout = connect_timeout
        self._imports: list[tuple[Hashable, ToolImport]] = []
        """Each import, with the key of the login that listed its tools."""
        self._reset()
        _clients.add(self)

    async def import_tools(
        self,
        registry: Registry,
        include: str | Iterable[str] | None = None,
        *,
        prefix: str = "",
        overrides: Overrides | None = None,
        ctx: ToolContext | None = None,
        **options: Unpack[SharedOptions],
    ) -> ImportedTools:
        """Add the server's tools, or those that `include` names.

        `options` apply to each, and `overrides` holds more options by the server's name for a tool, or is
        a function from the name that a tool gets here to its options. A tool that cannot be read is listed
        in the result's `skipped`. `ctx` supplies the credentials for the list.
        """
        login = await self._credentials.of(ctx)
        offered = await asyncio.wrap_future(_submit(self._pool.list_tools(login)))
        takes_context = self._credentials.need_context or self._on_elicit is not None
        imported = ToolImport(registry, include, prefix, overrides or {}, options, self._send, takes_context)
        tools = imported.add(offered)
        self._imports.append((login.key, imported))
        return tools

    def import_tools_sync(
        self,
        registry: Registry,
        include: str | Iterable[str] | None = None,
        *,
        prefix: str = "",
        overrides: Overrides | None = None,
        ctx: ToolContext | None = None,
        **options: Unpack[SharedOptions],
    ) -> ImportedTools:
        work = self.import_tools(registry, include, prefix=prefix, overrides=overrides, ctx=ctx, **options)
        return run_blocking(BLOCKING.resolve(work))

    async def close(self) -> None:
        """Disconnect, and stop any server process that was started. Later calls of its tools fail."""
        await asyncio.wrap_future(_submit(self._pool.close()))

    def close_sync(self) -> None:
        _submit(self._pool.close()).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_sync()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _reset(self) -> None:
        can_elicit = self._on_elicit is not None
        self._pool = ConnectionPool(self._transport, self._connect_timeout, can_elicit, self._follow)

    def _follow(self, key: Hashable, offered: RemoteTools) -> None:
        """One user's list never adds tools for the others."""
        for own_key, imported in list(self._imports):
            if own_key == key:
                imported.follow(offered)

    async def _send(self, endpoint: ToolEndpoint, arguments: dict[str, Any], ctx: ToolContext | None) -> Any:
        callers = copy_context()

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            callers.run(ToolContext().progress, progress, total, message and login.grant.mask_data(message))

        login, tool = await before_sending(self._credentials.of(ctx), endpoint.timeout), endpoint.tool
        login = Login(login.key, login.grant.hiding(secrets_in(arguments, endpoint.supplied)))
        # The SDK converts them too, but a failure there would look like a call that may have run.
        plain = to_jsonable_python({name: revealed(value) for name, value in arguments.items()})
        elicit = None if ctx is None or self._on_elicit is None else _eliciting(self._on_elicit, ctx)
        call = OutgoingCall(tool, plain, login, endpoint.timeout, on_progress, elicit)
        result = await asyncio.wrap_future(_submit(self._pool.call_tool(call)))
        return output_of(result, tool.wraps_result, login.grant)


def _eliciting(hook: Callable[..., Any], ctx: ToolContext) -> Elicit:
    """The hook runs on the caller's event loop, or if it is sync, on a thread."""
    loop = asyncio.get_running_loop()

    async def ask(params: ElicitRequestParams) -> ElicitResult:
        try:
            work = asyncio.run_coroutine_threadsafe(ASYNC.call_slow(hook, params, ctx), loop)
            if (answer := await asyncio.wrap_future(work)) is None:
                return ElicitResult(action="decline")
            fields = getattr(params, "requested_schema", {}).get("properties", {})
            defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
            return ElicitResult(action="accept", content={**defaults, **answer} if fields else None)
        except Exception:  # the error's text must not reach the server
            logger.exception("on_elicit= failed, so the server's question was not answered")
            return ElicitResult(action="cancel")

    return ask


def _refuse_unused(kind: str, **given: object) -> None:
    for option, value in given.items():
        if value is not None:
            raise ToolDefinitionError(f"MCPClient: {option}= does nothing with {kind}.")


# Connections live on a loop of their own, which no tool can block and no caller can close.
_loops: list[asyncio.AbstractEventLoop] = []
_inherited: list[object] = []
_starting = threading.Lock()
_clients: WeakSet[MCPClient] = WeakSet()


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        if not _loops:
            _loops.append(asyncio.new_event_loop())
            threading.Thread(target=_loops[0].run_forever, name="toolrail-mcp", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, _loops[0])


@atexit.register
def _close_all() -> None:
    for closing in [_submit(client._pool.close()) for client in _clients] if _loops else ():
        closing.result()


def _leave_connections_to_parent() -> None:
    # Finalising these would remove the parent's pipes from the selector that both processes share.
    _inherited.extend([*_loops, *(client._pool for client in _clients)])
    _loops.clear()
    for client in _clients:
        client._reset()


after_fork(_leave_connections_to_parent)
