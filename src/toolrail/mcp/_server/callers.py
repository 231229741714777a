"""Identifies who sent a request, and builds the context for their calls."""

import secrets
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass, field

from mcp import MCPError
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.types import INVALID_REQUEST
from starlette.requests import Request

from toolrail import CallDenied, ToolContext
from toolrail.extend import ASYNC, Front, digest

_RUN_PREFIXES = _HTTP_RUN, _STDIO_RUN = "mcp:", "mcp-stdio-"


@dataclass(frozen=True, slots=True)
class Caller:
    """The sender of an MCP request."""

    user: str | None = None
    """The token's subject or `sub` claim, or else its client id. None without authentication."""
    token: AccessToken | None = field(default=None, repr=False)
    """The verified token, with its scopes and claims."""
    request: Request | None = field(default=None, repr=False)
    """The HTTP request. None over stdio."""


ContextHook = Callable[[Caller], ToolContext | Awaitable[ToolContext]]


def caller_of_request(request: Request | None) -> Caller:
    user = None if request is None else request.scope.get("user")
    if not isinstance(user, AuthenticatedUser):
        return Caller(request=request)
    token = user.access_token
    # Many verifiers fill only the claims, and all the users of one application share its client id.
    subject = token.subject or (token.claims or {}).get("sub")
    return Caller(token.client_id if subject in (None, "") else str(subject), token, request)


class Contexts:
    """Builds each request's context.

    The default run depends only on the tenant and the user. If it depended on anything that a client can
    vary, such as a session or `ctx.state`, the client could get a fresh budget at will. Over stdio the run
    also ends with the process, which only its owner can restart.
    """

    def __init__(self, hook: ContextHook | None, front: Front) -> None:
        self._hook = hook
        self._front = front
        self._process = secrets.token_hex(8)

    async def of(self, caller: Caller) -> ToolContext:
        ctx = ToolContext() if self._hook is None else await _call_hook(self._hook, caller)
        if ctx.user is None:
            ctx.user = caller.user
        if ctx.run_id is None:
            tenant, user, _ = self._front.caller(ctx)
            # Run ids go into traces and logs, so they hold only a digest of the user.
            if caller.request is None:
                ctx.run_id = _STDIO_RUN + digest(self._process, tenant, user)
            elif user is not None:  # anonymous callers get no run: they share a budget, but no lock
                ctx.run_id = _HTTP_RUN + digest(tenant, user)
        return ctx


def context_for_resume(ctx: ToolContext, run_id: str | None) -> ToolContext:
    """Return the context in which to resume a call that was made in the run `run_id`.

    A client cannot choose a default run, so it may resume a call from an earlier one, as after a restart.
    The executor still checks the tenant and the user.
    """
    if str(run_id).startswith(_RUN_PREFIXES) and str(ctx.run_id).startswith(_RUN_PREFIXES):
        ctx = copy(ctx)
        ctx.run_id = run_id
    return ctx


async def _call_hook(hook: ContextHook, caller: Caller) -> ToolContext:
    try:
        ctx = await ASYNC.call(hook, caller)
    except CallDenied as refusal:
        raise MCPError(INVALID_REQUEST, str(refusal) or "This caller is not served.") from None
    if not isinstance(ctx, ToolContext):
        raise TypeError(f"context= returned a {type(ctx).__name__}, not a ToolContext.")
    return copy(ctx)  # the hook may return the same object for every request
