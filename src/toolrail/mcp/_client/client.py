"""An MCP server as a source of tools."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Self, TypeVar, Unpack
from weakref import WeakSet

import httpx2
from mcp.types import CallToolResult
from pydantic_core import to_jsonable_python

from toolrail import ToolContext, ToolDefinitionError
from toolrail._runtime.forks import after_fork
from toolrail._runtime.jobs import Job
from toolrail._runtime.threads import start_job
from toolrail._tools.options import SharedOptions, ToolOptions
from toolrail._tools.registry import Registry
from toolrail._tools.spec import ToolSpec
from toolrail.mcp._client.importing import specs_of
from toolrail.mcp._client.link import Link
from toolrail.mcp._client.transports import Path, Transport, over_http, over_stdio

T = TypeVar("T")


class MCPClient:
    """A server to take tools from: a URL, or a command as a list of words.

    It connects on first use, and again after the server has died. Its tools work from any thread and
    any event loop, until `close`.
    """

    def __init__(
        self,
        server: str | Sequence[Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        headers: Mapping[str, str] | None = None,
        auth: httpx2.Auth | None = None,
        connect_timeout: float = 30,
    ) -> None:
        self._transport: Callable[[], Transport]
        if isinstance(server, str) and server.startswith(("http://", "https://")):
            _refuse_unused("a URL", env=env, cwd=cwd)
            self._transport = partial(over_http, server, headers, auth, connect_timeout)
        elif isinstance(server, Sequence) and not isinstance(server, str) and server:
            _refuse_unused("a command", headers=headers, auth=auth)
            self._transport = partial(over_stdio, [os.fspath(word) for word in server], env, cwd)
        else:
            raise ToolDefinitionError(
                'MCPClient takes an http(s) URL, or a command as a list such as ["python", "server.py"].'
            )
        self._connect_timeout = connect_timeout
        self._reset()
        _clients.add(self)

    async def import_tools(
        self,
        registry: Registry,
        include: str | Iterable[str] | None = None,
        *,
        prefix: str = "",
        overrides: Mapping[str, ToolOptions] | None = None,
        **options: Unpack[SharedOptions],
    ) -> list[ToolSpec]:
        """Add the server's tools, or those that `include` names: all of them, or none.

        `options` apply to each, and `overrides` holds more options by the server's name for a tool.
        """
        tools = await asyncio.wrap_future(_submit(self._link.list_tools()))
        return _added(registry, specs_of(tools, self._send, include, prefix, overrides or {}, options))

    def import_tools_sync(
        self,
        registry: Registry,
        include: str | Iterable[str] | None = None,
        *,
        prefix: str = "",
        overrides: Mapping[str, ToolOptions] | None = None,
        **options: Unpack[SharedOptions],
    ) -> list[ToolSpec]:
        tools = _submit(self._link.list_tools()).result()
        return _added(registry, specs_of(tools, self._send, include, prefix, overrides or {}, options))

    async def close(self) -> None:
        """Disconnect, and end a server that this started. Later calls of its tools give errors."""
        await asyncio.wrap_future(_submit(self._link.close()))

    def close_sync(self) -> None:
        _submit(self._link.close()).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_sync()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _reset(self) -> None:
        self._link = Link(self._transport, self._connect_timeout)

    async def _send(self, name: str, arguments: dict[str, Any], timeout: float | None) -> CallToolResult:
        callers = copy_context()

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            callers.run(ToolContext().progress, progress, total, message)

        plain = to_jsonable_python({key: _revealed(value) for key, value in arguments.items()})
        return await asyncio.wrap_future(_submit(self._link.call_tool(name, plain, timeout, on_progress)))


def _revealed(value: Any) -> Any:
    """A fixed or injected secret is meant for the server, and would otherwise arrive as asterisks."""
    return value.get_secret_value() if hasattr(type(value), "get_secret_value") else value


def _added(registry: Registry, specs: list[ToolSpec]) -> list[ToolSpec]:
    registry._add_all(specs)
    return specs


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
            start_job(Context().run(Job, _loops[0].run_forever))
    return asyncio.run_coroutine_threadsafe(work, _loops[0])


@atexit.register
def _close_all() -> None:
    for closing in [_submit(client._link.close()) for client in _clients] if _loops else ():
        closing.result()


def _leave_connections_to_parent() -> None:
    # Finalising them here would take the parent's pipes out of the selector that both processes share.
    _inherited.extend([*_loops, *(client._link for client in _clients)])
    _loops.clear()
    for client in _clients:
        client._reset()


after_fork(_leave_connections_to_parent)
