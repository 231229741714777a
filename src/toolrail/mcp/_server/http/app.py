"""The ASGI app."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE, RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.routing import Router
from starlette.types import Message, Receive, Scope, Send

from toolrail import ToolDefinitionError
from toolrail.extend import near_name_hint
from toolrail.mcp._server.calls import DISCONNECTED
from toolrail.mcp._server.http.access import Access, HttpOptions
from toolrail.mcp._server.http.direct import DirectPath, is_handshake
from toolrail.mcp._server.http.sessions import SdkTransport
from toolrail.mcp._server.sdk import sdk_server
from toolrail.mcp._server.service import Service


class HttpApp:
    """Serves MCP at its own root, and at any path that ends in /mcp."""

    def __init__(self, service: Service, options: HttpOptions) -> None:
        for name in options.keys() - HttpOptions.__optional_keys__:
            hint = near_name_hint(name, HttpOptions.__optional_keys__)
            raise ToolDefinitionError(f"There is no HTTP option {name!r}.{hint}")
        self._service = service
        self.access = Access(options)
        self._has_sessions = options.get("sessions", True)
        self._server = sdk_server(service, self._has_sessions)
        self._transports: dict[asyncio.AbstractEventLoop, SdkTransport] = {}
        self._direct = DirectPath(service, self._server, self._has_sessions)
        self._post = RequestBodyLimitMiddleware(self._answer_post, DEFAULT_MAX_REQUEST_BODY_SIZE)
        self._endpoint = self.access.guarding(self._by_method)
        self._other = Router(self.access.metadata_routes(), redirect_slashes=False, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _is_endpoint(scope):
            return await self._other(scope, receive, send)
        refusal = await self.access.refusal(Request(scope))
        await (refusal or self._endpoint)(scope, receive, send)

    async def _by_method(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._post if scope["method"] == "POST" else self._transport())(scope, receive, send)

    async def _answer_post(self, scope: Scope, receive: Receive, send: Send) -> None:
        whole = await receive()  # the size limit has gathered the body into one message
        request, session = Request(scope), None
        if is_handshake(request):
            receive, session = _noting_disconnect(scope, receive), self._transport().session_of(request)
        is_complete = whole["type"] == "http.request" and not whole.get("more_body")
        if is_complete and await self._direct.try_to_answer(request, session, whole["body"], receive, send):
            return
        unread = [whole]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._transport()(scope, receive_again, send)

    def _transport(self) -> SdkTransport:
        loop = asyncio.get_running_loop()
        if loop not in self._transports:
            self._transports[loop] = SdkTransport(self._server, self._has_sessions)
            self._transports[loop].task.add_done_callback(lambda _: self._transports.pop(loop))
        return self._transports[loop]

    @asynccontextmanager
    async def _lifespan(self, _app: Any) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if transport := self._transports.get(asyncio.get_running_loop()):
                transport.task.cancel()
                await asyncio.wait([transport.task])
            await self._service.running.wait_for_clean_up()


def _noting_disconnect(scope: Scope, receive: Receive) -> Receive:
    disconnected = scope[DISCONNECTED] = asyncio.get_running_loop().create_future()

    async def receive_and_note() -> Message:
        if (message := await receive())["type"] == "http.disconnect" and not disconnected.done():
            disconnected.set_result(None)
        return message

    return receive_and_note


def _is_endpoint(scope: Scope) -> bool:
    path: str = scope["path"].rstrip("/")
    if path.endswith("/mcp"):
        return "/.well-known/" not in path
    return path in ("", scope.get("root_path", "").rstrip("/"))
