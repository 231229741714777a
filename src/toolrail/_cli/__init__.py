"""The `toolrail` command. A subcommand's module is loaded only when it is used."""

from importlib import import_module
from typing import Any

import click

from toolrail._cli.exits import EXIT_CODES, reporting_errors

_COMMANDS = {
    "schema": ("schema", "Print the tools as a model sees them."),
    "check": ("check", "List effects, notes and sizes, and fail if a tool cannot be built."),
    "call": ("call", "Call one tool through every policy."),
    "answer": ("call", "Turn a model's reply into the messages to append."),
    "chat": ("chat", "Talk to a model that can call the tools."),
    "approvals": ("approvals", "List and decide the approvals that wait in a store."),
    "history": ("records", "List or export the recorded calls."),
    "disable": ("records", "Switch a tool off on every replica."),
    "enable": ("records", "Switch a disabled tool on again."),
    "console": ("console", "Serve the web console on this machine."),
    "serve": ("serve", "Serve the tools over MCP."),
    "worker": ("worker", "Run the remote tools on a Celery worker."),
}
"""Each command's module and summary. The summaries are here so that `--help` imports no command."""


class _Toolrail(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, summary = _COMMANDS[cmd_name]
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), cmd_name)
        command.short_help = summary
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:  # click suggests only loaded commands
            from difflib import get_close_matches

            for near in get_close_matches(args[0], _COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with reporting_errors():
            return super().invoke(ctx)


@click.group(cls=_Toolrail, epilog=EXIT_CODES, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="toolrail")
def main() -> None:
    """Show, check, call and serve Python callables as LLM tools.

    \b
    Try it on code that you already have:
      toolrail schema textwrap:dedent
      toolrail call textwrap:dedent dedent '{"text": "  hi"}'
    """
