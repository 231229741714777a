"""The web console, mounted beside the MCP endpoint of `toolrail serve --http`."""

import getpass
import re
from collections.abc import Callable, Mapping
from typing import Any

from starlette.routing import Mount, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from toolrail import Executor
from toolrail._cli.exits import Mistake
from toolrail._cli.streams import tell
from toolrail.console import ALL_TENANTS, Person, TokenAuth, console_app

PATH = "/console"

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def beside_console(
    executor: Executor, options: dict[str, Any], http: Mapping[str, Any]
) -> Callable[[ASGIApp], ASGIApp]:
    """`options` are those of `console_app`, and `people`. `http` are those of `run_http`."""
    if "auth" in options and "people" in options:
        raise Mistake("The console takes people or auth, not both.")
    if "people" in options and callable(executor.tenant):
        raise Mistake("The console's people would see every tenant. Give it auth instead.")
    tokens: dict[Person, str] = {}
    if "auth" not in options:
        people = options.pop("people") if "people" in options else {getpass.getuser(): ["admin"]}
        auth = TokenAuth(*(Person(name, roles, tenant=ALL_TENANTS) for name, roles in people.items()))
        options["auth"], tokens = auth, auth.tokens
    host, port = http.get("host", "127.0.0.1"), http.get("port", 8000)
    bound = [] if host in ("", "0.0.0.0", "::") else [f"[{host}]" if ":" in host else host]
    hosts = [*bound, *map(_without_port, http.get("allowed_hosts", ())), *_LOOPBACK]
    console = Router([Mount(PATH, console_app(executor, allowed_hosts=hosts, **options))])

    def around(mcp: ASGIApp) -> ASGIApp:
        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            is_console = scope["type"] == "http" and f"{scope['path']}/".startswith(f"{PATH}/")
            await (console if is_console else mcp)(scope, receive, send)

        tell(f"The console is at http://{hosts[0]}:{port}{PATH}/")
        for person, token in tokens.items():
            tell(f"Sign in as {person.name}: http://{hosts[0]}:{port}{PATH}/sign-in?token={token}")
        return app

    return around


def _without_port(host: str) -> str:
    return re.sub(r":(\d+|\*)$", "", host)
