"""A fast path that answers well-formed `tools/call` and `tools/list` requests in the ASGI call itself.

For each request the SDK's transport starts several tasks and validates the result, which takes many times as
long as the call. This path applies the SDK's checks to the request. Any request that fails a check, and any
other method, goes to the SDK, so all protocol errors come from there.
"""

import time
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
from starlette.types import Receive, Send

from toolrail.mcp._server.callers import caller_of_request
from toolrail.mcp._server.calls import CallRequest, declares_forms
from toolrail.mcp._server.http.reply import HttpReply
from toolrail.mcp._server.http.sessions import Session
from toolrail.mcp._server.service import CACHING, Service

Message = Mapping[str, Any]

KEEP_ALIVE_SECONDS = 60
"""A session's request goes through the SDK at least this often, or the SDK would end the session as idle."""


class DirectPath:
    def __init__(self, service: Service, server: Server[Any], has_sessions: bool) -> None:
        self._service = service
        self._has_sessions = has_sessions
        self._stamp = {SERVER_INFO_META_KEY: server.server_info_stamp}

    async def try_to_answer(
        self, request: Request, session: Session | None, body: bytes, receive: Receive, send: Send
    ) -> bool:
        """Return False to leave the request to the SDK."""
        try:
            message = from_json(body)
        except ValueError:
            return False
        calls = session.direct_calls if session else {}
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as id}}:
                if id in calls:
                    calls[id]()
            case {"jsonrpc": "2.0", "method": "tools/call" | "tools/list", "id": int() | str() as id}:
                is_stateless = not is_handshake(request)
                if _is_valid(request, message) and (
                    self._takes_stateless(request, message)
                    if is_stateless
                    else self._takes_handshake(session, message)
                ):
                    reply = HttpReply(receive, send, cancel_on_disconnect=is_stateless)
                    calls[id] = reply.cancel
                    try:
                        await reply.send(self._response(request, message, reply, is_stateless))
                    finally:
                        calls.pop(id, None)
                    return True
        return False

    def _takes_stateless(self, request: Request, message: Message) -> bool:
        route = classify_inbound_request(message, headers=dict(request.headers.items()))
        if not isinstance(route, InboundModernRoute):
            return False
        params = message["params"]
        if "requestState" in params or "inputResponses" in params:
            return False
        schema = message["method"] == "tools/call" and self._service.header_schema(params["name"])
        arguments = params.get("arguments") or {}
        return not (schema and validate_mcp_param_headers(schema, arguments, request.headers))

    def _takes_handshake(self, session: Session | None, message: Message) -> bool:
        if self._has_sessions and not (session and time.monotonic() - session.used < KEEP_ALIVE_SECONDS):
            return False
        if PROTOCOL_VERSION_META_KEY in (message.get("params", {}).get("_meta") or ()):
            return False
        # Only the SDK's session can put a question to the client.
        return message["method"] == "tools/list" or not self._service.may_ask_client

    async def _response(
        self, request: Request, message: Message, reply: HttpReply, is_stateless: bool
    ) -> Message:
        params, envelope = message.get("params", {}), {"jsonrpc": "2.0", "id": message["id"]}
        try:
            if message["method"] == "tools/call":
                result = await self._service.call_tool(_call_request(request, params, reply, is_stateless))
            else:
                tools, paging = await self._service.list_tools(
                    caller_of_request(request), params.get("cursor")
                )
                caching = CACHING if is_stateless else {}
                result = {"tools": [tool.encoded for tool in tools], **paging, **caching}
        except MCPError as error:
            return envelope | {"error": error.error.model_dump(mode="json", exclude_none=True)}
        if is_stateless:
            result = {"resultType": "complete", **result, "_meta": result.get("_meta", {}) | self._stamp}
        return envelope | {"result": result}


def is_handshake(request: Request) -> bool:
    """Whether the request is from a revision before 2026-07-28, which begins with `initialize`."""
    version = request.headers.get("mcp-protocol-version")
    return version is None or version in HANDSHAKE_PROTOCOL_VERSIONS


def _is_valid(request: Request, message: Message) -> bool:
    if isinstance(message["id"], bool) or not isinstance(message.get("params", {}), dict):
        return False
    if not all(check_accept_headers(request)) or find_duplicated_routing_header(request.headers.items()):
        return False
    try:
        validate_client_request(
            message["method"], request.headers["mcp-protocol-version"], message.get("params")
        )
    except (KeyError, ValueError):
        return False
    return True


def _call_request(request: Request, params: Message, reply: HttpReply, is_stateless: bool) -> CallRequest:
    meta, version = params.get("_meta") or {}, request.headers["mcp-protocol-version"]
    call = CallRequest(
        params["name"], params.get("arguments") or {}, caller_of_request(request), version, meta
    )
    if is_stateless:
        call.shows_forms = declares_forms(meta[CLIENT_CAPABILITIES_META_KEY].get("elicitation"))
    if type(token := meta.get("progressToken")) in (int, str):
        call.report = partial(reply.report_progress, token)
    return call
