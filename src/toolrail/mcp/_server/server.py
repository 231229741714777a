"""An executor's tools as an MCP server."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Unpack

import uvicorn
from starlette.types import ASGIApp

from toolrail import Executor, Registry, ToolDefinitionError
from toolrail._data.checks import COUNT, FUNCTION
from toolrail.extend import logger, one_or_many, reserve_stdin, reserve_stdout
from toolrail.mcp._server.approvals import ClientApproves
from toolrail.mcp._server.callers import ContextHook
from toolrail.mcp._server.http.access import HttpOptions, is_loopback
from toolrail.mcp._server.http.app import HttpApp
from toolrail.mcp._server.sdk import sdk_server
from toolrail.mcp._server.service import Service
from toolrail.mcp._server.stdio import serve_streams, until_terminated

SHUTDOWN_SECONDS = 10
"""How long running calls get to finish when the server is asked to stop. Then they are cancelled."""

_EVERY_ADDRESS = ("", "0.0.0.0", "::")


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, before_shutdown: Callable[[], None]) -> None:
        super().__init__(config)
        self._before_shutdown = before_shutdown

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._before_shutdown()
        await super().shutdown(sockets)


class ToolServer:
    """Serves tools to MCP clients of every revision. Each call goes through the executor.

    `client_approves` lets the person at the client decide approvals: True, or a function of
    (approval, ctx). `context` makes each request's `ToolContext` from its `Caller`.
    """

    def __init__(
        self,
        tools: Executor | Registry,
        *,
        name: str = "toolrail",
        instructions: str | None = None,
        client_approves: ClientApproves = False,
        context: ContextHook | None = None,
        page_size: int = 1000,
    ) -> None:
        executor = tools if isinstance(tools, Executor) else Executor(tools)
        if not isinstance(client_approves, bool) and not callable(client_approves):
            raise ToolDefinitionError("client_approves= takes True, False or a function of (approval, ctx).")
        if client_approves and executor.approver is not None:
            raise ToolDefinitionError(
                "The executor's approver decides every call, so the client would never be asked. Keep one."
            )
        FUNCTION.or_none().require("ToolServer(context=)", context)
        COUNT.require("ToolServer(page_size=)", page_size)
        self._service = Service(executor, name, instructions, client_approves, context, page_size)
        self._has_hook = context is not None

    def http_app(self, **options: Unpack[HttpOptions]) -> ASGIApp:
        """An ASGI app, to run or to mount. Without authentication it answers only loopback callers."""
        return self._app(options)

    def run_http(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        around: Callable[[ASGIApp], ASGIApp] | None = None,
        **options: Unpack[HttpOptions],
    ) -> None:
        """Serve at http://host:port/mcp until interrupted. Any host but loopback needs authentication.

        `around` takes the ASGI app and returns the app to serve, so it can add middleware or routes.
        """
        named = one_or_many(options.get("allowed_hosts", ()))
        if host not in _EVERY_ADDRESS:
            options["allowed_hosts"] = (*named, f"[{host}]" if ":" in host else host)
        app = self._app(options)
        if not is_loopback(host) and not app.access.authenticates:
            raise ToolDefinitionError(
                f"Serving on {host!r} opens these tools to the network. Give tokens or a token verifier."
            )
        if host in _EVERY_ADDRESS and not named:
            raise ToolDefinitionError(f"Serving on {host!r} needs allowed hosts: the names that clients use.")
        served = app if around is None else around(app)
        config = uvicorn.Config(
            served, host, port, access_log=False, timeout_graceful_shutdown=SHUTDOWN_SECONDS
        )
        with suppress(KeyboardInterrupt):
            _Uvicorn(config, self._service.changes.end_streams).run()

    def run_stdio(self) -> None:
        """Serve until standard input ends. From now on, whatever the process prints goes to stderr."""
        asyncio.run(until_terminated(self.serve_stdio()))

    async def serve_stdio(self) -> None:
        """`run_stdio` on the running event loop."""
        try:
            await serve_streams(
                sdk_server(self._service), reserve_stdin(), reserve_stdout(), SHUTDOWN_SECONDS
            )
        finally:
            await self._service.running.wait_for_clean_up()

    def _app(self, options: HttpOptions) -> HttpApp:
        for budget in self._service.executor.budget_list:
            if "run" in budget.per and budget.window is None and not self._has_hook:
                logger.warning("Over HTTP a run has no end, so %r never refills. Give it window=.", budget)
        return HttpApp(self._service, options)
