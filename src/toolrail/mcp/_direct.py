"""Answers well-formed stateless `tools/call` and `tools/list` requests in the ASGI call itself.

For each request the SDK's transport starts two task groups and validates the result it is given, which
takes several times as long as the call. This applies the SDK's checks to the request. Whatever fails one,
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
from mcp.types import CLIENT_CAPABILITIES_META_KEY, SERVER_INFO_META_KEY
from mcp.types.methods import validate_client_request
from pydantic_core import from_json
from starlette.requests import Request
from starlette.types import Send

from toolrail.mcp._callers import caller_of
from toolrail.mcp._exchange import Exchange, declares_forms
from toolrail.mcp._http_reply import HttpReply
from toolrail.mcp._service import Service

_METHODS = ("tools/call", "tools/list")


class DirectPath:
    def __init__(self, service: Service, server: Server[Any]) -> None:
        self._service = service
        self._meta = {SERVER_INFO_META_KEY: server.server_info_stamp}

    @staticmethod
    def may_take(request: Request) -> bool:
        return request.method == "POST" and request.headers.get("mcp-method") in _METHODS

    def read(self, request: Request, body: bytes) -> dict[str, Any] | None:
        """The request's message, or None if it is one for the SDK."""
        lines = request.headers.items()
        if not all(check_accept_headers(request)) or find_duplicated_routing_header(lines):
            return None
        try:
            message = from_json(body)
            if not _is_request(message):
                return None
            route = classify_inbound_request(message, headers=dict(lines))
            if not isinstance(route, InboundModernRoute):
                return None
            validate_client_request(message["method"], route.protocol_version, message["params"])
        except ValueError:
            return None
        params = message["params"]
        if message["method"] == "tools/call":
            schema = self._service.header_schema(params["name"])
            if schema and validate_mcp_param_headers(schema, params.get("arguments") or {}, request.headers):
                return None
        return None if "requestState" in params or "inputResponses" in params else dict(message)

    async def answer(self, request: Request, message: Mapping[str, Any], send: Send) -> None:
        reply = HttpReply(request.receive, send)
        await reply.give(message["id"], self._outcome(request, message["method"], message["params"], reply))

    async def _outcome(
        self, request: Request, method: str, params: Mapping[str, Any], reply: HttpReply
    ) -> dict[str, Any]:
        try:
            if method == "tools/call":
                result = await self._service.call_tool(_exchange(request, params, reply))
            else:
                tools, fields = await self._service.list_tools(caller_of(request), params.get("cursor"))
                result = {"tools": [tool.encoded for tool in tools], **fields}
        except MCPError as error:
            return {"error": error.error.model_dump(mode="json", exclude_none=True)}
        meta = {**result["_meta"], **self._meta} if "_meta" in result else self._meta
        return {"result": {"resultType": "complete", **result, "_meta": meta}}


def _is_request(message: Any) -> bool:
    return (
        isinstance(message, dict)
        and message.get("jsonrpc") == "2.0"
        and type(message.get("id")) in (int, str)
    )


def _exchange(request: Request, params: Mapping[str, Any], reply: HttpReply) -> Exchange:
    meta = params["_meta"]
    exchange = Exchange(params["name"], params.get("arguments") or {}, caller_of(request))
    exchange.shows_forms = declares_forms(meta[CLIENT_CAPABILITIES_META_KEY].get("elicitation"))
    if type(token := meta.get("progressToken")) in (int, str):
        exchange.report = partial(_report, reply, token)
    return exchange


async def _report(
    reply: HttpReply, token: int | str, done: float, total: float | None, text: str | None
) -> None:
    fields = {"progressToken": token, "progress": done, "total": total, "message": text}
    await reply.notify("notifications/progress", {k: v for k, v in fields.items() if v is not None})
