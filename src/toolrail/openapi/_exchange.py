"""Sends one request with a timeout and a size limit, and turns the reply into a value or an error."""

import asyncio
import logging
import traceback
from contextlib import aclosing, suppress
from typing import Any

import httpx2
from pydantic_core import from_json

from toolrail._data.errors import CallError, ToolError
from toolrail._data.http_outcomes import (
    ReplyLost,
    TransientError,
    error_may_have_run,
    request_failure,
    status_may_have_run,
)
from toolrail._data.media import Media
from toolrail._tools.grants import Grant, header_and_query_items
from toolrail.openapi._media_types import BINARY, JSON, essence, kind_of
from toolrail.openapi._transports import ReplyTooLarge

logger = logging.getLogger("toolrail")

_MAX_REASON = 2000
_SHOWN_HEADERS = ("location", "content-type", "content-length", "etag", "last-modified", "allow")


class HttpExchange:
    def __init__(
        self, name: str, grant: Grant, idempotent: bool, timeout: float | None, max_bytes: int
    ) -> None:
        self._name = name
        self._grant = grant
        self._idempotent = idempotent
        self._timeout = timeout
        self._max_bytes = max_bytes
        self._is_connecting = False
        self._response: httpx2.Response | None = None

    async def run(self, transport: httpx2.AsyncBaseTransport, request: httpx2.Request) -> Any:
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                send = self._send if self._grant.flow is None else self._send_with_flow
                response, content = await send(transport, request)
        except ReplyTooLarge as error:
            if 200 <= error.status < 300:
                return self._too_large(error.status)
            failure = self._status_error(self._response or httpx2.Response(error.status), b"")
        except Exception as error:
            failure = self._failure(error, deadline.expired())
        else:
            if 200 <= response.status_code < 300:
                return self._value(response, content, request.method)
            failure = self._status_error(response, content)
        raise failure  # outside `except`, so that it is not chained to an error that holds the credentials

    async def _trace(self, event: str, info: Any) -> None:
        self._is_connecting = event.startswith(("connection.connect", "connection.start_tls"))

    async def _send(
        self, transport: httpx2.AsyncBaseTransport, request: httpx2.Request
    ) -> tuple[httpx2.Response, bytes]:
        request.extensions["trace"] = self._trace
        self._response = None
        response = self._response = await transport.handle_async_request(request)
        chunks, size = [], 0
        async with aclosing(response.aiter_bytes()) as decoded:
            async for chunk in decoded:
                if (size := size + len(chunk)) > self._max_bytes:
                    raise ReplyTooLarge(response.status_code)
                chunks.append(chunk)
        return response, b"".join(chunks)

    async def _send_with_flow(
        self, transport: httpx2.AsyncBaseTransport, request: httpx2.Request
    ) -> tuple[httpx2.Response, bytes]:
        """An `httpx2.Auth` may change the request, send others first, or repeat it after a challenge."""
        before, grant = header_and_query_items(request), self._grant
        self._is_connecting = True  # nothing is sent until the flow yields a request
        async with aclosing(grant.flow.async_auth_flow(request)) as flow:
            sent = await anext(flow)
            while True:
                if sent.url.path == request.url.path:
                    grant.note_added(sent, before)
                self._is_connecting = False
                response, content = await self._send(transport, sent)
                headers = [each for each in response.headers.raw if each[0].lower() != b"content-encoding"]
                try:
                    sent = await flow.asend(
                        httpx2.Response(response.status_code, headers=headers, content=content, request=sent)
                    )
                except StopAsyncIteration:
                    return response, content

    def _failure(self, error: Exception, timed_out: bool) -> CallError:
        report = f"{type(error).__name__}: {error}"
        if not (timed_out or isinstance(error, httpx2.HTTPError)):
            report = "".join(traceback.format_exception(error))
        logger.error("The request of %s failed. %s", self._name, self._grant.mask_error(report))
        if self._response is not None and self._response.is_client_error:
            return self._status_error(self._response, b"")
        if self._is_connecting or not error_may_have_run(error):
            return request_failure("cannot be reached", may_have_run=False)
        what = f"did not answer within {self._timeout:g} s" if timed_out else "gave no complete reply"
        return ReplyLost(what)

    def _status_error(self, response: httpx2.Response, content: bytes) -> CallError:
        status, mask = response.status_code, self._grant.mask_error
        what = f"answered {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
        reason = mask(_decoded(response, content)).strip()
        reason = reason[:_MAX_REASON] + ("…" if len(reason) > _MAX_REASON else "")
        if response.is_client_error:
            wait = response.headers.get("retry-after")
            text = f"The server {what}" + (f" (retry after {mask(wait):.40})" if wait else "")
            kind = TransientError if status in (408, 429) else ToolError
            return kind(f"{text}: {reason}" if reason else f"{text}.")
        if response.is_redirect:
            # A query may hold a signature that grants access.
            target = mask(response.headers.get("location", "").partition("?")[0])[:200]
            what += f" to {target}, which is not followed" if target else ""
            error = ToolError(f"The server {what}.")
            return ReplyLost(what, error) if status_may_have_run(status) else error
        logger.error("The server of %s %s: %s", self._name, what, reason)  # the model does not see a 5xx body
        return ReplyLost(what)

    def _too_large(self, status: int) -> Any:
        size = f"is larger than {self._max_bytes:,} bytes"
        if self._idempotent:
            error = ToolError(f"The reply {size}. Ask for less.")
            raise ReplyLost(f"sent a reply that {size}", error) from None
        return {"status": status, "notice": f"The call succeeded, but its reply {size}. Do not repeat it."}

    def _value(self, response: httpx2.Response, content: bytes, method: str) -> Any:
        mask, headers = self._grant.mask_data, response.headers
        if not content:
            shown = _SHOWN_HEADERS if method in ("HEAD", "OPTIONS") else _SHOWN_HEADERS[:1]
            return {"status": response.status_code} | {k: mask(headers[k]) for k in shown if k in headers}
        media_type = headers.get("content-type", "")
        kind = kind_of(media_type)
        if kind == BINARY or (not media_type and not _is_utf8(content)):
            return Media(content, essence(media_type) or BINARY)
        masked = mask(_decoded(response, content))
        if kind == JSON:
            with suppress(ValueError):  # the call took effect, so a broken reply is passed on as text
                return from_json(masked.removeprefix("\ufeff"))
        return masked


def _decoded(response: httpx2.Response, content: bytes) -> str:
    has_charset = "charset" in response.headers.get("content-type", "").lower()
    try:
        return content.decode((has_charset and response.charset_encoding) or "utf-8", "replace")
    except (LookupError, ValueError):  # Python does not know the charset
        return content.decode("utf-8", "replace")


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True
