"""`toolrail serve`: a TARGET as an MCP server."""

import os
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from toolrail._cli.exits import InputError
from toolrail._cli.importing import import_target
from toolrail._cli.options import TARGET_HELP, store_option, target_options, tenant_option
from toolrail._cli.targets import Target, is_gateway
from toolrail.extend import reserve_stdin, reserve_stdout

_ANY_TRANSPORT = ("name", "instructions", "client_approves", "context")
_IMPORTED = ("context", "token_verifier", "auth")


@click.command(epilog=TARGET_HELP)
@target_options
@store_option
@tenant_option
@click.option("--name", default="toolrail", show_default=True, help="The server's name, as clients show it.")
@click.option("--instructions", metavar="TEXT", help="What clients tell the model about this server.")
@click.option("--client-approves", is_flag=True, help="Let the person at the client decide approvals.")
@click.option("--context", metavar="MODULE:NAME", help="A function from a Caller to a ToolContext.")
@click.option("--http", is_flag=True, help="Serve HTTP at /mcp, not standard input and output.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs authentication.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--token-env",
    multiple=True,
    metavar="[USER=]VARIABLE",
    help="Accept the bearer token in this environment variable, as USER. Repeatable.",
)
@click.option("--token-verifier", metavar="MODULE:NAME", help="A TokenVerifier, as the MCP SDK defines it.")
@click.option("--auth", metavar="MODULE:NAME", help="The SDK's AuthSettings, to go with the verifier.")
@click.option("--allow-host", "allowed_hosts", multiple=True, metavar="NAME", help="A Host that clients use.")
@click.option("--allow-origin", "allowed_origins", multiple=True, metavar="URL", help="An Origin to accept.")
@click.option(
    "--sessions/--no-sessions",
    default=True,
    help="Turn sessions off for replicas behind a balancer that does not keep a client on one.",
)
@click.option(
    "--console/--no-console",
    default=None,
    help="Serve the web console at /console.  [default: for a gateway's file with a store]",
)
def serve(
    target: str, include: Sequence[str], store: str | None, tenant: str | None, http: bool, **flags: Any
) -> None:
    """Serve TARGET's tools over MCP. A flag takes the place of the same key in a gateway's file."""
    from toolrail.mcp import ToolServer

    ctx = click.get_current_context()
    given = {k: v for k, v in flags.items() if ctx.get_parameter_source(k) is not ParameterSource.DEFAULT}
    if not http:
        for option in ctx.command.params:
            if option.name in given and option.name not in _ANY_TRANSPORT:
                raise InputError(f"{option.opts[0]} does nothing without --http.")
        reserve_stdout()  # before TARGET is imported, which may print or read
        reserve_stdin()
    if "token_env" in given:
        given["tokens"] = _tokens(given.pop("token_env"))
    given |= {name: import_target(given[name]) for name in _IMPORTED if name in given}
    own = {name: given.pop(name) for name in _ANY_TRANSPORT if name in given}
    has_console, gateway = given.pop("console", None), None
    if is_gateway(target):
        from toolrail._cli.gateway import Gateway

        gateway = Gateway(target)
        own |= gateway.server_options(own)
        given |= gateway.http_options(given) if http else {}
    executor = Target(target, include).executor(store, tenant)
    server = ToolServer(executor, **own)
    if not http:
        return server.run_stdio()
    if has_console is None:
        has_console = gateway is not None and executor.store is not None
    if has_console:
        from toolrail._cli.console import beside_console

        given["around"] = beside_console(executor, gateway.console_options() if gateway else {}, given)
    server.run_http(**given)


def _tokens(entries: Sequence[str]) -> dict[str, str]:
    """Tokens come from the environment, since anyone on the machine can read a command line."""
    tokens = {}
    for number, entry in enumerate(entries, 1):
        user, _, variable = entry.rpartition("=")
        if not os.environ.get(variable):  # the message omits the name, which may be the token itself
            raise InputError(f"--token-env number {number} names an environment variable that is not set.")
        if (user := user or variable) in tokens:
            raise InputError(f"--token-env names the user {user!r} twice.")
        tokens[user] = os.environ[variable].strip()
    return tokens
