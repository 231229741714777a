"""Who sent a request, and the context that their calls run in."""

import secrets
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass, field

from mcp import MCPError
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.types import INVALID_REQUEST
from starlette.requests import Request

from toolrail._core.steps.fingerprint import Fingerprint
from toolrail._core.steps.identity import TenantOf
from toolrail._data.context import ToolContext
from toolrail._data.errors import CallDenied
from toolrail._runtime.on_loop import ASYNC


@dataclass(frozen=True, slots=True)
class Caller:
    """What is known of whoever sent a request."""

    user: str | None = None
    """The token's subject or `sub` claim, or else its client id. None without authentication."""
    token: AccessToken | None = field(default=None, repr=False)
    """The verified token, with its scopes and claims."""
    request: Request | None = field(default=None, repr=False)
    """The HTTP request. None over stdio."""


ContextHook = Callable[[Caller], ToolContext | Awaitable[ToolContext]]


def caller_of(request: Request) -> Caller:
    user = request.scope.get("user")
    if not isinstance(user, AuthenticatedUser):
        return Caller(request=request)
    token = user.access_token
    # Many verifiers fill only the claims, and all the users of one application share its client id.
    subject = token.subject or (token.claims or {}).get("sub")
    return Caller(token.client_id if subject in (None, "") else str(subject), token, request)


class Contexts:
    """Makes each request's context.

    Over HTTP a run is an identity, never a session or a connection: a client can open those at will, and
    each would bring a fresh budget. Over stdio it ends with the process, which only its owner can restart.
    """

    def __init__(self, hook: ContextHook | None, tenant_of: TenantOf | None) -> None:
        self._hook = hook
        self._tenant_of = tenant_of
        self._stdio_run = f"mcp-stdio-{secrets.token_hex(8)}"

    async def of(self, caller: Caller) -> ToolContext:
        ctx = ToolContext() if self._hook is None else await _ask(self._hook, caller)
        if ctx.user is None:
            ctx.user = caller.user
        # Anonymous HTTP callers cannot be told apart. With no run they share a budget but no lock.
        if ctx.run_id is None and (ctx.user is not None or caller.request is None):
            scope = self._stdio_run if caller.request is None else "mcp"
            ctx.run_id = f"{scope}:{self._tenant(ctx)}:{'' if ctx.user is None else ctx.user}"
        return ctx

    def _tenant(self, ctx: ToolContext) -> str:
        return "" if self._tenant_of is None else Fingerprint(self._tenant_of(ctx)).digest[:32]


async def _ask(hook: ContextHook, caller: Caller) -> ToolContext:
    try:
        ctx = await ASYNC.call(hook, caller)
    except CallDenied as refusal:
        raise MCPError(INVALID_REQUEST, str(refusal) or "This caller is not served.") from None
    if not isinstance(ctx, ToolContext):
        raise TypeError(f"context= gave a {type(ctx).__name__}, not a ToolContext.")
    return copy(ctx)  # the hook may give every caller the same object
