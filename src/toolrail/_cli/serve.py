"""`toolrail serve`: a TARGET as an MCP server."""

import os
from collections.abc import Container, Sequence
from typing import Any

import click
from click.core import ParameterSource

from toolrail._cli.exits import Mistake
from toolrail._cli.importing import import_target
from toolrail._cli.targets import TARGET_HELP, load_executor, store_option, target_options
from toolrail._runtime.standard_streams import reserve_stdin, reserve_stdout


@click.command(epilog=TARGET_HELP)
@target_options
@store_option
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
def serve(
    target: str,
    include: Sequence[str],
    store: str | None,
    name: str,
    instructions: str | None,
    client_approves: bool,
    context: str | None,
    http: bool,
    **http_options: Any,
) -> None:
    """Serve TARGET's tools over MCP."""
    from toolrail.mcp import ToolServer

    if not http:
        _refuse_given(http_options)
        reserve_stdout()  # before TARGET is imported, which may print or read
        reserve_stdin()
    server = ToolServer(
        load_executor(target, include, store),
        name=name,
        instructions=instructions,
        client_approves=client_approves,
        context=None if context is None else import_target(context),
    )
    if http:
        server.run_http(**_resolved(**http_options))
    else:
        server.run_stdio()


def _refuse_given(http_options: Container[str | None]) -> None:
    ctx = click.get_current_context()
    for option in ctx.command.params:
        if (
            option.name in http_options
            and ctx.get_parameter_source(option.name) is not ParameterSource.DEFAULT
        ):
            raise Mistake(f"{option.opts[0]} does nothing without --http.")


def _resolved(token_env: Sequence[str], token_verifier: str | None, auth: str | None, **options: Any) -> Any:
    if token_env:
        options["tokens"] = _tokens(token_env)
    if token_verifier is not None:
        options["token_verifier"] = import_target(token_verifier)
    if auth is not None:
        options["auth"] = import_target(auth)
    return options


def _tokens(entries: Sequence[str]) -> dict[str, str]:
    """Tokens come from the environment, since anyone on the machine can read a command line."""
    tokens = {}
    for number, entry in enumerate(entries, 1):
        user, _, variable = entry.rpartition("=")
        if not os.environ.get(variable):  # not repeated here: it may be the token itself
            raise Mistake(f"--token-env number {number} names an environment variable that is not set.")
        if (user := user or variable) in tokens:
            raise Mistake(f"--token-env names the user {user!r} twice.")
        tokens[user] = os.environ[variable].strip()
    return tokens
