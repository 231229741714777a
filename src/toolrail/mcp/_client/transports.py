"""The stdio and HTTP transports."""

import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from toolrail._data.http_outcomes import error_may_have_run
from toolrail._tools.grants import Grant, header_and_query_items

Path = str | os.PathLike[str]
Transport = AbstractAsyncContextManager[Any]

MAX_REPLY_BYTES = 64 * 1024 * 1024


@dataclass(slots=True)
class Delivery:
    """The HTTP outcome of one request. The SDK's errors do not say whether a request was sent."""

    grant: Grant | None = None
    """Collects the secrets that an `Auth` adds, so that they can be masked."""
    never_sent: bool = False
    response: httpx2.Response | None = None
    reason: str = ""
    """The start of an error's body."""

    @property
    def is_error(self) -> bool:
        return self.response is not None and self.response.is_error

    @property
    def lost_session(self) -> bool:
        """Whether the server no longer knows the session. The specification says 404, but many send 400."""
        reply = self.response
        return bool(reply and reply.status_code in (400, 404) and "mcp-session-id" in reply.request.headers)


delivery: ContextVar[Delivery | None] = ContextVar("toolrail_mcp_delivery", default=None)
"""The SDK sends each request in the context of the task that made it."""


def over_stdio(command: list[str], cwd: Path | None, grant: Grant) -> Transport:
    folder = None if cwd is None else os.fspath(cwd)
    process = StdioServerParameters(command=command[0], args=command[1:], env=grant.headers, cwd=folder)
    return stdio_client(process, sys.__stderr__ or sys.stderr)  # a notebook's `sys.stderr` is no real file


@asynccontextmanager
async def over_http(url: str, connect_timeout: float, grant: Grant) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(connect_timeout, read=None, pool=None)  # each call has a deadline of its own

    async with (
        _RecordingClient(
            headers=grant.headers, auth=grant.flow and _RecordingAuth(grant.flow), timeout=timeout
        ) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=MAX_REPLY_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


class _RecordingClient(httpx2.AsyncClient):
    """Records the final response in `delivery`, after an `Auth` has answered any challenge."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # A GET resumes a call that is already under way.
        noted = (request.method == "POST" and delivery.get()) or Delivery()
        noted.never_sent, noted.response, noted.reason = False, None, ""
        try:
            response = noted.response = await super().send(request, **options)
        except Exception as error:
            noted.never_sent |= not error_may_have_run(error)
            raise
        noted.never_sent = False
        if _is_json(response) and not response.is_redirect:
            response = await _read_within_limit(response)
        if response.is_error:
            with suppress(httpx2.HTTPError):
                start = response.content if _is_json(response) else await anext(response.aiter_bytes(), b"")
                noted.reason = start.decode(errors="replace").strip()
        return response


class _RecordingAuth(httpx2.Auth):
    """Records whether the call may have run when an `Auth` fails: not if it was unsent, or got a 4xx."""

    def __init__(self, auth: httpx2.Auth) -> None:
        self._auth = auth

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        noted = (request.method == "POST" and delivery.get()) or Delivery()
        noted.never_sent, before = True, header_and_query_items(request)
        async with aclosing(self._auth.async_auth_flow(request)) as flow:
            with suppress(StopAsyncIteration):
                step = await anext(flow)
                while True:
                    is_call = step.method == "POST" and step.url.path == request.url.path
                    if is_call and noted.grant is not None:
                        noted.grant.note_added(step, before)
                    could_have_run = not noted.never_sent
                    noted.never_sent &= not is_call
                    response = yield step
                    if is_call and not could_have_run:
                        noted.never_sent = response.is_client_error
                    step = await flow.asend(response)


def _is_json(response: httpx2.Response) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith("application/json")


async def _read_within_limit(response: httpx2.Response) -> httpx2.Response:
    """The SDK limits the size of a stream's event, but would read a JSON reply of any size."""
    content = bytearray()
    async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            content += chunk
            if len(content) > MAX_REPLY_BYTES:
                raise httpx2.ReadError(f"The reply is larger than {MAX_REPLY_BYTES:,} bytes.")
    headers = [each for each in response.headers.raw if each[0].lower() != b"content-encoding"]
    return httpx2.Response(
        response.status_code, headers=headers, content=bytes(content), request=response.request
    )
