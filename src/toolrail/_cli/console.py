"""`toolrail console`, and the console that `toolrail serve --http` mounts beside its MCP endpoint."""

import getpass
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import click

from toolrail import Executor, ToolContext
from toolrail._cli.exits import InputError
from toolrail._cli.options import TARGET_HELP, state_option, store_option, target_options
from toolrail._cli.streams import tell
from toolrail._cli.targets import Target
from toolrail.stores import existing_only

PATH = "/console"
_OPERATOR = "console operator"


@click.command(epilog=TARGET_HELP)
@target_options
@store_option
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8750, show_default=True, help="0 picks a free one."
)
@click.option("--user", metavar="NAME", help="Who decides, for the record. By default, your login name.")
@click.option(
    "--role", "roles", multiple=True, metavar="ROLE", help="A role that you approve with. Repeatable."
)
@click.option("--tenant", metavar="NAME", help="Show only this tenant's calls.")
@click.option("--all-tenants", is_flag=True, help="Show every tenant's calls.")
@click.option("--allow-try", is_flag=True, help="Offer a form that makes real calls, through the policies.")
@state_option
def console(
    target: str,
    include: Sequence[str],
    store: str | None,
    port: int,
    user: str | None,
    roles: Sequence[str],
    tenant: str | None,
    all_tenants: bool,
    allow_try: bool,
    state: dict[str, Any],
) -> None:
    """Serve the web console on loopback, and print a link that signs you in."""
    from toolrail.console import ALL_TENANTS, Person, run_console

    if tenant is not None and all_tenants:
        raise InputError("Pass --tenant or --all-tenants, not both.")
    # A mistyped store must not be created, unless the console can make the first call in it.
    opening = nullcontext if allow_try else existing_only
    with opening() if store is None else nullcontext():  # the target opens its own store on import
        loaded = Target(target, include)
    has_tenants = loaded.own_executor is not None and callable(loaded.own_executor.tenant)
    if has_tenants and tenant is None and not all_tenants:
        raise InputError(f"{target} serves several tenants. Pass --tenant NAME or --all-tenants.")
    with opening():
        executor = loaded.executor(store, None if has_tenants else tenant)
    if executor.store is None:
        raise InputError(f"The console shows what is in a store, and {target} has none. Pass --store URL.")
    if all_tenants and isinstance(executor.tenant, str):
        raise InputError(f"{target} serves only the tenant {executor.tenant!r}.")
    person = Person(
        user or getpass.getuser(), (*roles, _OPERATOR), tenant=ALL_TENANTS if tenant is None else tenant
    )
    run_console(
        executor,
        person,
        port=port,
        switch_role=_OPERATOR,
        try_role=_OPERATOR if allow_try else None,
        context=(lambda _: ToolContext(state=dict(state))) if state or allow_try else None,
    )


def beside_console(
    executor: Executor, options: dict[str, Any], http: Mapping[str, Any]
) -> Callable[[Any], Any]:
    """Return a wrapper for the MCP server's ASGI app, which adds the console at `PATH`.

    `options` are the keywords of `console_app`, and `people`. `http` are those of `run_http`.
    """
    from starlette.routing import Mount, Router
    from starlette.types import ASGIApp, Receive, Scope, Send

    from toolrail.console import ALL_TENANTS, Person, TokenAuth, console_app
    from toolrail.console._protection import LOOPBACK

    if "auth" in options and "people" in options:
        raise InputError("The console takes people or auth, not both.")
    if "people" in options and callable(executor.tenant):
        raise InputError("The console's people would see every tenant. Give it auth instead.")
    tokens: dict[Person, str] = {}
    if "auth" not in options:
        people = options.pop("people") if "people" in options else {getpass.getuser(): ["admin"]}
        auth = TokenAuth(*(Person(name, roles, tenant=ALL_TENANTS) for name, roles in people.items()))
        options["auth"], tokens = auth, auth.tokens
    host, port = http.get("host", "127.0.0.1"), http.get("port", 8000)
    bound = [] if host in ("", "0.0.0.0", "::") else [f"[{host}]" if ":" in host else host]
    hosts = [*bound, *map(_without_port, http.get("allowed_hosts", ())), *LOOPBACK]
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
