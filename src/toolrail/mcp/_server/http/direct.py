"""Answers well-formed `tools/call` and `tools/list` requests in the ASGI call itself.

For each request the SDK's transport starts several tasks and validates the result it is given, which
takes many times as long as the call. This applies the SDK's checks to the request. Whatever fails one,
or is anything else, is left to the SDK, so there is one source of protocol errors.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from mcp import MCPError
from mcp.server.lowlevel import Server
from mcp.server.streamable_http import check_accept_headers
from mcp.shared.inbound import (
    InboundModernRoute,
    classify_inbound_request,
    find_duplicated_routing_header,
    validate_mcp_param_headers,
)
from mcp.types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY, SERVER_INFO_META_KEY
from mcp.types.methods import validate_client_request
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json
from starlette.requests import Request
from starlette.types import Send

from toolrail.mcp._server.callers import caller_of
from toolrail.mcp._server.exchange import CONNECTION_KEY, Exchange, declares_forms
from toolrail.mcp._server.http.reply import HttpReply
from toolrail.mcp._server.http.sessions import Sessions, session_of
from toolrail.mcp._server.service import CACHING, Service

Message = Mapping[str, Any]


class DirectPath:
    def __init__(self, service: Service, server: Server[Any], sessions: Sessions) -> None:
        self._service = service
        self._sessions = sessions
        self._stamp = {SERVER_INFO_META_KEY: server.server_info_stamp}

    async def try_to_answer(self, request: Request, body: bytes, send: Send) -> bool:
        """False leaves the request unanswered, for the SDK."""
        try:
            message = from_json(body)
        except ValueError:
            return False
        version = request.headers.get("mcp-protocol-version")
        answer = self._in_session if version in (None, *HANDSHAKE_PROTOCOL_VERSIONS) else self._stateless
        match message:
            case {"jsonrpc": "2.0", "method": "tools/call" | "tools/list", "id": int() | str()}:
                is_valid = version is not None and _is_valid(request, message, version)
                return is_valid and await answer(request, message, HttpReply(request.receive, send))
            case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as request_id}}:
                if "mcp-session-id" in request.headers:
                    self._sessions.cancel(session_of(request), request_id)
        return False

    async def _stateless(self, request: Request, message: Message, reply: HttpReply) -> bool:
        route = classify_inbound_request(message, headers=dict(request.headers.items()))
        if not isinstance(route, InboundModernRoute):
            return False
        params = message["params"]
        if "requestState" in params or "inputResponses" in params:
            return False
        schema = message["method"] == "tools/call" and self._service.header_schema(params["name"])
        if schema and validate_mcp_param_headers(schema, params.get("arguments") or {}, request.headers):
            return False
        await reply.give(self._response(request, message, reply, is_stateless=True), stops_on_disconnect=True)
        return True

    async def _in_session(self, request: Request, message: Message, reply: HttpReply) -> bool:
        session, params = session_of(request), message.get("params") or {}
        if not self._sessions.is_confirmed(session) or PROTOCOL_VERSION_META_KEY in (
            params.get("_meta") or ()
        ):
            return False
        if message["method"] == "tools/call" and self._service.may_ask_client:
            return False  # only the SDK's session can put a question to the client
        with self._sessions.running(session, message["id"], reply.cancel):
            await reply.give(
                self._response(request, message, reply, is_stateless=False), stops_on_disconnect=False
            )
        return True

    async def _response(
        self, request: Request, message: Message, reply: HttpReply, is_stateless: bool
    ) -> Message:
        params, envelope = message.get("params") or {}, {"jsonrpc": "2.0", "id": message["id"]}
        try:
            if message["method"] == "tools/call":
                result = await self._service.call_tool(_exchange(request, params, reply, is_stateless))
            else:
                tools, paging = await self._service.list_tools(caller_of(request), params.get("cursor"))
                result = {
                    "tools": [tool.encoded for tool in tools],
                    **paging,
                    **(CACHING if is_stateless else {}),
                }
        except MCPError as error:
            return envelope | {"error": error.error.model_dump(mode="json", exclude_none=True)}
        if is_stateless:
            result = {"resultType": "complete", **result, "_meta": result.get("_meta", {}) | self._stamp}
        return envelope | {"result": result}


def _is_valid(request: Request, message: Message, version: str) -> bool:
    if isinstance(message["id"], bool) or not isinstance(message.get("params", {}), dict):
        return False
    if not all(check_accept_headers(request)) or find_duplicated_routing_header(request.headers.items()):
        return False
    try:
        validate_client_request(message["method"], version, message.get("params"))
    except ValueError:
        return False
    return True


def _exchange(request: Request, params: Message, reply: HttpReply, is_stateless: bool) -> Exchange:
    meta = params.get("_meta") or {}
    revision = request.headers["mcp-protocol-version"]
    exchange = Exchange(params["name"], params.get("arguments") or {}, caller_of(request), revision, meta)
    if is_stateless:
        exchange.shows_forms = declares_forms(meta[CLIENT_CAPABILITIES_META_KEY].get("elicitation"))
    elif connection := request.scope.get(CONNECTION_KEY):
        exchange.connection, connection.cancel_call = connection, reply.cancel
    if type(token := meta.get("progressToken")) in (int, str):
        exchange.report = partial(_report, reply, token)
    return exchange


async def _report(
    reply: HttpReply, token: object, done: float, total: float | None, text: str | None
) -> None:
    fields = {"progressToken": token, "progress": done, "total": total, "message": text}
    await reply.notify("notifications/progress", {k: v for k, v in fields.items() if v is not None})
