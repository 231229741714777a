"""The `toolrail` command. A subcommand's module is loaded only when it is used."""

from importlib import import_module
from typing import Any

import click

from toolrail._cli.exits import EXIT_CODES, reporting_mistakes

_COMMANDS = {
    **{name: name for name in ("schema", "check", "call", "answer", "chat", "approvals", "history")},
    "disable": "switches",
    "enable": "switches",
    "serve": "serve",
    "worker": "worker",
}
"""The module of each command."""


class _Toolrail(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:  # click suggests only loaded commands
            from difflib import get_close_matches

            for near in get_close_matches(args[0], _COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with reporting_mistakes():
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
