"""The ASGI app: every route behind authentication, and every error as a page or as JSON."""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import isawaitable
from typing import Any
from urllib.parse import quote, urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from toolrail import ApprovalError, Executor, StoreError, ToolContext, ToolDefinitionError
from toolrail.console import _api, _pages
from toolrail.console._access import ConsoleAccess, ConsoleOptions
from toolrail.console._auth import Auth, Person, TokenAuth
from toolrail.console._protection import LOOPBACK, Protection
from toolrail.console._rendering import compile_templates, render, url_for
from toolrail.console._requests import Handler, Visit, parse_form, read_body
from toolrail.extend import logger


def console_app(
    executor: Executor,
    *,
    auth: Auth,
    allowed_hosts: str | Iterable[str] = LOOPBACK,
    login_url: str | None = None,
    switch_role: str | None = "admin",
    try_role: str | None = None,
    context: Callable[[Person], ToolContext[Any]] | None = None,
    title: str = "toolrail",
) -> ASGIApp:
    """The console of an executor that has a store, as an ASGI app to mount under any path.

    Args:
        auth: Returns the `Person` behind a Starlette request, or None. It may be async.
        allowed_hosts: The host names at which people reach the console.
        login_url: Where to send a browser that is not signed in, with the way back as `?next=`.
        switch_role: The role that may switch tools off and on.
        try_role: The role that may make real calls from a tool's page.
        context: Returns the context of a person's own calls. The console sets its `user` and `run_id`.
        title: The name at the top of each page.
    """
    if not callable(auth):
        raise ToolDefinitionError(
            "console_app(auth=...) takes a function from a request to a Person, or None."
        )
    if not isinstance(executor, Executor) or executor.store is None:
        raise ToolDefinitionError("The console shows what is in a store. Give it an Executor with store=.")
    for name, role in ("switch_role", switch_role), ("try_role", try_role):
        if not isinstance(role, str | None):
            raise ToolDefinitionError(f"console_app({name}=...) takes the name of one role, or None.")
    if try_role is not None and context is None and callable(executor.tenant):
        raise ToolDefinitionError(
            "The executor reads the tenant from a context, so console_app(try_role=...) needs context=."
        )
    compile_templates()
    options = ConsoleOptions(executor, title, login_url, switch_role, try_role, context)
    routes: list[BaseRoute] = [Mount("/static", StaticFiles(packages=[("toolrail.console", "static")]))]
    for route, handler in (_pages.ROUTES | _api.ROUTES).items():
        method, path = route.split()
        routes.append(Route(path, partial(_handle, options, auth, handler), methods=[method]))
    if isinstance(auth, TokenAuth):
        routes.append(Route("/sign-in", partial(_sign_in, options, auth), methods=["GET", "POST"]))
        routes.append(Route("/sign-out", partial(_sign_out, auth), methods=["POST"]))
    errors = (HTTPException, ApprovalError, StoreError, Exception)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, partial(_error, options)))
    app.state.has_sign_out = isinstance(auth, TokenAuth)
    return Protection(app, allowed_hosts)


async def _handle(options: ConsoleOptions, auth: Auth, handler: Handler, request: Request) -> Response:
    found = await run_in_threadpool(auth, request)
    person = await found if isawaitable(found) else found
    if person is None:
        return _ask_to_sign_in(options, auth, request)
    if not isinstance(person, Person):
        raise TypeError(f"The console's auth must return a Person or None, not a {type(person).__name__}.")
    body = await read_body(request)
    return await run_in_threadpool(
        lambda: handler(Visit(request, options, ConsoleAccess(options, person), body))
    )


def _ask_to_sign_in(options: ConsoleOptions, auth: Auth, request: Request) -> Response:
    login_url = url_for(request, "/sign-in") if isinstance(auth, TokenAuth) else options.login_url
    # The page's script gets a 401, so that it can report the ended session and keep what was typed.
    if (
        login_url is None
        or request.method != "GET"
        or _is_api(request)
        or "x-console-script" in request.headers
    ):
        raise HTTPException(401, "You are not signed in.")
    back = url_for(request, _own_path(request)) + (f"?{request.url.query}" if request.url.query else "")
    return RedirectResponse(f"{login_url}{'&' if '?' in login_url else '?'}{urlencode({'next': back})}", 303)


async def _sign_in(options: ConsoleOptions, auth: TokenAuth, request: Request) -> Response:
    given = {**request.query_params, **parse_form(await read_body(request))}
    home, back = url_for(request, "/"), given.get("next", "")
    # Redirect only within this console: browsers read //host, /\host and /<tab>/host as another site.
    if not back.startswith(home) or back.startswith("//") or quote(back, safe="/?&=%+") != back:
        back = home
    token = given.get("token", "").strip().rpartition("token=")[2]  # a pasted link is accepted too
    if auth.holder_of(token) is None:
        return render(
            request, options, "sign_in.html", 401 if token else 200, next=back, is_wrong=bool(token)
        )
    response = RedirectResponse(back, 303)
    response.set_cookie(auth.cookie, token, path=home, httponly=True, secure=request.url.scheme == "https")
    return response


async def _sign_out(auth: TokenAuth, request: Request) -> Response:
    response = RedirectResponse(url_for(request, "/sign-in"), 303)
    response.delete_cookie(auth.cookie, path=url_for(request, "/"))
    return response


def _error(options: ConsoleOptions, request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, ApprovalError):
        status, message = 400, str(error)
    elif isinstance(error, StoreError):
        logger.warning("The console could not use the store: %s", error)
        status, message = (
            503,
            "The store did not answer. Try again, and check whether your last action was recorded.",
        )
    else:  # Starlette raises it again, for the server to log
        status, message = 500, "Something went wrong in the console. The cause is in the server's log."
    if _is_api(request):
        response = _api.json_response({"error": message}, status)
    else:
        response = render(request, options, "error.html", status, code=status, message=message)
    response.headers.update(headers or {})
    return response


def _own_path(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(request.scope.get("root_path", "").rstrip("/"))


def _is_api(request: Request) -> bool:
    return _own_path(request).startswith("/api/")
