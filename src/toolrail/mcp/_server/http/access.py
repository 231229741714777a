"""Access control for the HTTP endpoint: Host, Origin and bearer tokens."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256
from ipaddress import IPv6Address, ip_address
from typing import TypedDict

from mcp.server.auth.middleware.auth_context import AuthContextMiddleware
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken, TokenVerifier
from mcp.server.auth.routes import build_resource_metadata_url, create_protected_resource_routes
from mcp.server.auth.settings import AuthSettings
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from toolrail import ToolDefinitionError
from toolrail.extend import one_or_many

MIN_TOKEN_CHARS = 16

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_PROXY_HEADERS = {b"forwarded", b"via", b"x-forwarded-for", b"x-real-ip"}
_TOKEN = re.compile(rf"[!-~]{{{MIN_TOKEN_CHARS},}}")
_HOST = re.compile(r"(?P<name>[\w.-]+|\[[0-9A-Fa-f:.]+\])(:(\d+|\*))?")


class HttpOptions(TypedDict, total=False):
    tokens: Mapping[str, str]
    """Each user's bearer token."""
    token_verifier: TokenVerifier
    auth: AuthSettings
    """With a verifier: required scopes, the audience, and the metadata that OAuth clients look for."""
    allowed_hosts: str | Iterable[str]
    allowed_origins: str | Iterable[str]
    sessions: bool
    """Whether handshake clients get a session, which lives on one replica."""


class Access:
    def __init__(self, options: HttpOptions) -> None:
        self._verifier = _verifier_in(options)
        self._auth = options.get("auth")
        origins = [
            f"{scheme}://{host}" for host in _any_port(_LOOPBACK_NAMES) for scheme in ("http", "https")
        ]
        settings = TransportSecuritySettings(
            allowed_hosts=_any_port((*_LOOPBACK_NAMES, *one_or_many(options.get("allowed_hosts", ())))),
            allowed_origins=[*origins, *one_or_many(options.get("allowed_origins", ()))],
        )
        self._headers = TransportSecurityMiddleware(settings)

    @property
    def authenticates(self) -> bool:
        return self._verifier is not None

    async def refusal(self, request: Request) -> Response | None:
        if self._verifier is None and _is_remote(request):
            return PlainTextResponse(
                "This server has no authentication, so it serves only loopback, with no proxy.", 403
            )
        return await self._headers.validate_request(request, is_post=request.method == "POST")

    def guarding(self, app: ASGIApp) -> ASGIApp:
        """Wrap `app` in the token check, if there is one."""
        if self._verifier is None:
            return app
        auth = self._auth
        resource = auth.resource_server_url if auth else None
        audience = resource if auth and auth.validate_token_resource is not False else None
        required = RequireAuthMiddleware(
            AuthContextMiddleware(app),
            (auth and auth.required_scopes) or [],
            build_resource_metadata_url(resource) if resource else None,
            scopes_supported=auth.scopes_supported if auth else None,
        )
        return AuthenticationMiddleware(
            required, BearerAuthBackend(self._verifier, resource_server_url=audience)
        )

    def metadata_routes(self) -> list[Route]:
        auth = self._auth
        if auth is None or auth.resource_server_url is None:
            return []
        scopes = auth.required_scopes if auth.scopes_supported is None else auth.scopes_supported
        return create_protected_resource_routes(auth.resource_server_url, [auth.issuer_url], scopes)


class _KnownTokens:
    """Looks tokens up by digest, to prevent timing attacks."""

    def __init__(self, tokens: Mapping[str, str]) -> None:
        if not isinstance(tokens, Mapping) or not tokens or not all(isinstance(u, str) and u for u in tokens):
            raise ToolDefinitionError("tokens= takes a mapping from each user's name to their token.")
        if not all(isinstance(token, str) and _TOKEN.fullmatch(token) for token in tokens.values()):
            raise ToolDefinitionError(
                f"A token must be at least {MIN_TOKEN_CHARS} ASCII characters with no spaces, and tokens= "
                "maps users to tokens. Make one with secrets.token_urlsafe()."
            )
        self._users = {sha256(token.encode()).digest(): user for user, token in tokens.items()}
        if len(self._users) < len(tokens):
            raise ToolDefinitionError("Two users have the same token, so they could not be told apart.")

    async def verify_token(self, token: str) -> AccessToken | None:
        user = self._users.get(sha256(token.encode()).digest())
        return None if user is None else AccessToken(token=token, client_id=user, subject=user, scopes=[])


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return (mapped or address).is_loopback


def _is_remote(request: Request) -> bool:
    """A mounted app cannot see which address its server is bound to, so this checks each request."""
    if not _PROXY_HEADERS.isdisjoint(dict(request.scope["headers"])):
        return True
    peer = request.scope.get("client")
    return bool(peer and _is_remote_address(peer[0]))


@lru_cache(maxsize=256)
def _is_remote_address(host: str) -> bool:
    return not is_loopback(host) and host != "testclient"  # Starlette's in-process client has no address


def _verifier_in(options: HttpOptions) -> TokenVerifier | None:
    if "tokens" in options and "token_verifier" in options:
        raise ToolDefinitionError("Give tokens= or token_verifier=, not both.")
    if "auth" in options and (
        "token_verifier" not in options or not isinstance(options["auth"], AuthSettings)
    ):
        raise ToolDefinitionError("auth= takes the SDK's AuthSettings, and needs token_verifier=.")
    if "token_verifier" in options and not hasattr(options["token_verifier"], "verify_token"):
        raise ToolDefinitionError("token_verifier= takes an object with `async def verify_token(token)`.")
    return _KnownTokens(options["tokens"]) if "tokens" in options else options.get("token_verifier")


def _any_port(hosts: Iterable[str]) -> list[str]:
    """A host that names no port is allowed on every port."""
    allowed = []
    for host in hosts:
        parts = _HOST.fullmatch(host) if isinstance(host, str) else None
        if parts is None:
            raise ToolDefinitionError(f"An allowed host is a name such as 'tools.example.com', not {host!r}.")
        allowed += [host, f"{host}:*"] if host == parts["name"] else [host]
    return allowed
