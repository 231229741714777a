"""Connects a service to the official SDK's server, which speaks every protocol revision."""

import asyncio
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.types import CallToolRequestParams, ElicitResult, NotificationParams, PaginatedRequestParams
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from toolrail.extend import logger
from toolrail.mcp._server.callers import caller_of_request
from toolrail.mcp._server.calls import CallRequest, cancelled_error, declares_forms
from toolrail.mcp._server.service import CACHING, Service

RequestContext = ServerRequestContext[Any, Any]

ANSWER_SECONDS = 600
"""How long a handshake client's request stays open for a person's answer."""


class _Server(Server[Any]):
    """The SDK's HTTP transport passes no notification options, so it would never declare `listChanged`."""

    notifies: NotificationOptions

    def get_capabilities(self, _: NotificationOptions | None = None, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().get_capabilities(self.notifies, *args, **kwargs)


def sdk_server(service: Service, has_sessions: bool = True) -> Server[Any]:
    async def list_tools(ctx: RequestContext, params: PaginatedRequestParams | None) -> Any:
        tools, paging = await service.list_tools(
            caller_of_request(ctx.request), params.cursor if params else None
        )
        return {"tools": [tool.entry for tool in tools], "resultType": "complete", **paging, **CACHING}

    async def call_tool(ctx: RequestContext, params: CallToolRequestParams) -> Any:
        # The SDK cancels a handler again at every await, which would cut a tool's own clean-up short.
        call = asyncio.create_task(service.call_tool(_call_request(ctx, params)))
        try:
            await asyncio.wait([call])
            if call.cancelled():
                raise cancelled_error()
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


def _call_request(ctx: RequestContext, params: CallToolRequestParams) -> CallRequest:
    session, version, meta = ctx.session, ctx.protocol_version, ctx.meta or {}
    call = CallRequest(params.name, params.arguments or {}, caller_of_request(ctx.request), version, meta)
    if meta.get("progress_token") is not None:
        call.report = session.report_progress
    if version in MODERN_PROTOCOL_VERSIONS:
        call.state, call.responses = params.request_state, params.input_responses
    elif session.can_send_request:
        call.elicit = partial(_elicit, ctx)
    else:
        return call
    elicitation = session.client_capabilities and session.client_capabilities.elicitation
    call.shows_forms = declares_forms(None if elicitation is None else dict(elicitation))
    return call


async def _elicit(ctx: RequestContext, message: str, form: dict[str, Any]) -> ElicitResult:
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            return await ctx.session.elicit_form(message, form, ctx.request_id)
    except (MCPError, ValidationError, TimeoutError) as error:
        logger.warning("The MCP client gave no answer to an approval: %.200r", error)
        return ElicitResult(action="cancel")
