"""Who sent a request, and the context that their calls run in."""

import secrets
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from mcp import MCPError
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.types import INVALID_REQUEST
from starlette.requests import Request

from toolrail import CallDenied, ToolContext
from toolrail.extend import ASYNC, Canonical, Front, context_entries, digest

_BY_USER, _BY_PROCESS, _BY_CONTEXT = "mcp:", "mcp-stdio-", "mcp-context:"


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

    def __init__(self, hook: ContextHook | None, front: Front) -> None:
        self._hook = hook
        self._front = front
        self._process = secrets.token_hex(8)

    async def of(self, caller: Caller) -> ToolContext:
        ctx = ToolContext() if self._hook is None else await _ask(self._hook, caller)
        if ctx.user is None:
            ctx.user = caller.user
        if ctx.run_id is None:
            ctx.run_id = self._run_of(caller, ctx)
        return ctx

    def _run_of(self, caller: Caller, ctx: ToolContext) -> str | None:
        """A digest, since a run's id goes into traces and logs."""
        tenant, user, _ = self._front.caller(ctx)
        process = self._process if caller.request is None else None
        if tenant is None and self._hook is not None and (entries := context_entries(ctx)):
            # The context may be all that tells two tenants apart.
            return f"{_BY_CONTEXT}{digest(process, user, _context_text(entries, caller))}"
        if process is not None:
            return f"{_BY_PROCESS}{digest(process, tenant, user)}"
        # Anonymous callers cannot be told apart. With no run they share a budget but no lock.
        return None if user is None else f"{_BY_USER}{digest(tenant, user)}"


def collecting(ctx: ToolContext, run_id: str | None) -> ToolContext:
    """The context in which to resume a call that was made in the run `run_id`.

    A client cannot choose a run that the server names, so it may collect what it left in such a run before
    a restart. The executor still checks the tenant and the user.
    """
    was_ours = str(run_id).startswith((_BY_USER, _BY_PROCESS))
    if was_ours and str(ctx.run_id).startswith((_BY_USER, _BY_PROCESS, _BY_CONTEXT)):
        ctx = copy(ctx)
        ctx.run_id = run_id
    return ctx


def _context_text(entries: dict[str, Any], caller: Caller) -> str:
    """An object, such as a database session, may be new for each request. The credential stands for it."""
    is_one_client = caller.token is not None or caller.request is None
    form = Canonical(entries, sort_keys=True, by_identity=not is_one_client)
    return form.text if form.is_data or caller.token is None else form.text + caller.token.token


async def _ask(hook: ContextHook, caller: Caller) -> ToolContext:
    try:
        ctx = await ASYNC.call(hook, caller)
    except CallDenied as refusal:
        raise MCPError(INVALID_REQUEST, str(refusal) or "This caller is not served.") from None
    if not isinstance(ctx, ToolContext):
        raise TypeError(f"context= gave a {type(ctx).__name__}, not a ToolContext.")
    return copy(ctx)  # the hook may give every caller the same object
