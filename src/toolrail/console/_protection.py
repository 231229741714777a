"""Refuses foreign `Host` names and cross-site writes, and tells browsers not to frame or cache a page."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolrail import ToolDefinitionError

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}


class Protection:
    def __init__(self, app: ASGIApp, allowed_hosts: str | Iterable[str]) -> None:
        self._app = app
        self._hosts = set()
        for host in [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts:
            if "*" in host or host.lower().strip("[]") != _host_name(host):
                raise ToolDefinitionError(
                    f"console_app(allowed_hosts=...) takes whole names with no scheme or port, not {host!r}."
                )
            self._hosts.add(_host_name(host))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # Only the static files have an ETag, and only they may be cached.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        headers, app = Headers(scope=scope), self._app
        if _host_name(headers.get("host", "")) not in self._hosts:
            app = PlainTextResponse("The console does not answer to this host name. See allowed_hosts=.", 421)
        elif scope["method"] not in ("GET", "HEAD") and not _is_same_origin(headers):
            app = PlainTextResponse("The console takes changes only from its own pages, or as JSON.", 403)
        await app(scope, receive, send_with_headers)


def is_json(headers: Headers) -> bool:
    return headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"


def _is_same_origin(headers: Headers) -> bool:
    """Only the browser can set these headers, so no CSRF token is needed and replicas share no secret."""
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    if origin := headers.get("origin"):  # plain HTTP gets no Sec-Fetch-Site
        return origin.partition("://")[2].lower() == headers["host"].lower()
    return is_json(headers)  # not a browser: an HTML form cannot send this content type


def _host_name(host: str) -> str | None:
    try:
        parts = urlsplit(f"//{host}")
    except ValueError:
        return None
    return parts.hostname if parts.netloc == host and "@" not in host else None
