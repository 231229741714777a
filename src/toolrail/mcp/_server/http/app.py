"""The ASGI app."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE, RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.routing import Router
from starlette.types import Message, Receive, Scope, Send

from toolrail import ToolDefinitionError
from toolrail.extend import near_name_hint
from toolrail.mcp._server.exchange import CONNECTION_KEY, ClientRequest
from toolrail.mcp._server.http.access import Access, HttpOptions
from toolrail.mcp._server.http.direct import DirectPath
from toolrail.mcp._server.http.sdk_transport import SdkTransport
from toolrail.mcp._server.http.sessions import Sessions, session_of
from toolrail.mcp._server.protocol import sdk_server
from toolrail.mcp._server.service import Service


class HttpApp:
    """Serves MCP at its own root, and at any path that ends in /mcp."""

    def __init__(self, service: Service, options: HttpOptions) -> None:
        for name in options.keys() - HttpOptions.__optional_keys__:
            hint = near_name_hint(name, HttpOptions.__optional_keys__)
            raise ToolDefinitionError(f"There is no HTTP option {name!r}.{hint}")
        self._service = service
        self.access = Access(options)
        self._sessions = Sessions()
        has_sessions = options.get("sessions", True)
        server = sdk_server(service, self._sessions, has_sessions)
        self._sdk = SdkTransport(server, has_sessions)
        self._direct = DirectPath(service, server, self._sessions)
        self._post = RequestBodyLimitMiddleware(self._try_direct, DEFAULT_MAX_REQUEST_BODY_SIZE)
        self._endpoint = self.access.guarding(self._by_method)
        self._other = Router(self.access.metadata_routes(), redirect_slashes=False, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _is_endpoint(scope):
            return await self._other(scope, receive, send)
        refusal = await self.access.refusal(Request(scope))
        await (refusal or self._endpoint)(scope, receive, send)

    async def _by_method(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "DELETE" and "mcp-session-id" in (request := Request(scope)).headers:
            self._sessions.end(session_of(request))
        await (self._post if scope["method"] == "POST" else self._sdk)(scope, receive, send)

    async def _try_direct(self, scope: Scope, receive: Receive, send: Send) -> None:
        whole = await receive()  # the size limit has gathered the body into one message
        receive = _noting_disconnect(scope, receive)
        is_complete = whole["type"] == "http.request" and not whole.get("more_body")
        if is_complete and await self._direct.try_to_answer(Request(scope, receive), whole["body"], send):
            return
        unread = [whole]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._sdk(scope, receive_again, send)

    @asynccontextmanager
    async def _lifespan(self, _app: Any) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await self._sdk.stop()
            await self._service.running.wind_up()


def _noting_disconnect(scope: Scope, receive: Receive) -> Receive:
    connection = scope[CONNECTION_KEY] = ClientRequest()

    async def receive_and_note() -> Message:
        if (message := await receive())["type"] == "http.disconnect":
            connection.close()
        return message

    return receive_and_note


def _is_endpoint(scope: Scope) -> bool:
    path: str = scope["path"].rstrip("/")
    if path.endswith("/mcp"):
        return "/.well-known/" not in path
    return path in ("", scope.get("root_path", "").rstrip("/"))
