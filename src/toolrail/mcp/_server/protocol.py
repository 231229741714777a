"""The official SDK's server, which speaks both protocol eras, in front of a service."""

import asyncio
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.types import (
    INTERNAL_ERROR,
    CallToolRequestParams,
    ElicitResult,
    NotificationParams,
    PaginatedRequestParams,
)
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from toolrail.extend import logger
from toolrail.mcp._server.callers import Caller, caller_of
from toolrail.mcp._server.exchange import CONNECTION_KEY, Exchange, declares_forms
from toolrail.mcp._server.http.sessions import Sessions
from toolrail.mcp._server.service import CACHING, Service

RequestContext = ServerRequestContext[Any, Any]

ANSWER_SECONDS = 600
"""How long a request of a handshake client stays open for a person's answer."""


class _Server(Server[Any]):
    """The SDK's HTTP transport asks for the capabilities with no options."""

    notifies: NotificationOptions

    def get_capabilities(self, _: NotificationOptions | None = None, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().get_capabilities(self.notifies, *args, **kwargs)


def sdk_server(service: Service, sessions: Sessions | None = None, has_sessions: bool = True) -> Server[Any]:
    def caller(ctx: RequestContext) -> Caller:
        if ctx.request is None:
            return Caller()
        if sessions is not None and ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            sessions.confirm(ctx.request)
        return caller_of(ctx.request)

    async def list_tools(ctx: RequestContext, params: PaginatedRequestParams | None) -> Any:
        tools, paging = await service.list_tools(caller(ctx), params.cursor if params else None)
        return {"tools": [tool.entry for tool in tools], "resultType": "complete", **paging, **CACHING}

    async def call_tool(ctx: RequestContext, params: CallToolRequestParams) -> Any:
        # The SDK cancels a handler again at every await, which would cut a tool's own clean-up short.
        exchange = _exchange(ctx, params, caller(ctx))
        call = asyncio.create_task(service.call_tool(exchange))
        if exchange.connection is not None:
            exchange.connection.cancel_call = call.cancel
        try:
            await asyncio.wait([call])
            if call.cancelled():
                raise MCPError(INTERNAL_ERROR, "The call was cancelled. It may have run.")
            return {"resultType": "complete", **call.result()}
        finally:
            call.cancel()

    async def initialized(ctx: RequestContext, _params: object) -> None:
        if has_sessions:
            await service.changes.relay(ctx.session.send_tool_list_changed)  # until the session ends

    server = _Server(
        service.name,
        version=version("toolrail"),
        instructions=service.instructions,
        get_tool_input_schema=service.header_schema,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_subscriptions_listen=service.changes.listen,
    )
    server.notifies = NotificationOptions(tools_changed=has_sessions)
    server.add_notification_handler("notifications/initialized", NotificationParams, initialized)
    server.middleware.clear()  # the SDK's spans would repeat the executor's
    return server


def _exchange(ctx: RequestContext, params: CallToolRequestParams, caller: Caller) -> Exchange:
    session = ctx.session
    exchange = Exchange(params.name, params.arguments or {}, caller, ctx.protocol_version, ctx.meta or {})
    if ctx.meta and ctx.meta.get("progress_token") is not None:
        exchange.report = session.report_progress
    elicitation = session.client_capabilities and session.client_capabilities.elicitation
    exchange.shows_forms = declares_forms(None if elicitation is None else dict(elicitation))
    if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
        exchange.state, exchange.responses = params.request_state, params.input_responses
        return exchange
    if caller.request is not None:
        exchange.connection = caller.request.scope.get(CONNECTION_KEY)
    if session.can_send_request:
        exchange.elicit = partial(_elicit, ctx)
    else:
        exchange.shows_forms = False
    return exchange


async def _elicit(ctx: RequestContext, message: str, form: dict[str, Any]) -> ElicitResult:
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            return await ctx.session.elicit_form(message, form, ctx.request_id)
    except (MCPError, ValidationError, TimeoutError) as error:
        logger.warning("The MCP client gave no answer to an approval: %.200r", error)
        return ElicitResult(action="cancel")
