"""The options that several commands share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from toolrail._cli.exits import InputError
from toolrail._cli.streams import parse_json_object

Command = TypeVar("Command", bound=Callable[..., Any])

TARGET_HELP = (
    "TARGET is module:name or file.py:name, and names a registry, an executor or one callable. "
    "With --include it names a module or an object. It can also be a gateway's .toml file. "
    "Loading it runs its code."
)


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that adds several options, in the given order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _split_names(_ctx: click.Context, _option: click.Parameter, given: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(",".join(given).replace(",", " ").split()))


def _read_state(_ctx: click.Context, _option: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for item in given:
        key, equals, value = item.partition("=")
        if item.lstrip().startswith("{"):
            state |= parse_json_object(item, "--state")
        elif key and equals:
            state[key] = value
        else:
            raise InputError(f"--state takes KEY=TEXT or a JSON object, not {item!r}.")
    return state


def provider_option(purpose: str) -> Callable[[Command], Command]:
    # Not a Choice, because importing the target may register another provider.
    names = "openai-chat, openai-responses, anthropic, gemini, gemini-interactions, bedrock or ollama"
    return click.option("--provider", "-p", metavar="NAME", help=f"{purpose}: {names}.")


include_option = click.option(
    "--include",
    "-i",
    multiple=True,
    metavar="NAMES",
    callback=_split_names,
    help="The members of a module or an object to make tools of. Repeat it, or use commas.",
)
state_option = click.option(
    "--state",
    multiple=True,
    metavar="KEY=TEXT|JSON",
    callback=_read_state,
    help="Entries of ctx.state. Repeat it for more.",
)
store_option = click.option(
    "--store",
    metavar="URL",
    help="Use this store, not the executor's own: sqlite:///tools.db, postgresql://..., redis://...",
)
tenant_option = click.option(
    "--tenant", metavar="NAME", help="The tenant that the calls belong to, if the executor names none."
)
strict_option = click.option(
    "--strict/--no-strict",
    default=None,
    help="Use strict mode where a tool fits.  [default: the provider's own]",
)
target_options = combined(click.argument("target"), include_option)
context_options = combined(
    click.option("--user", metavar="NAME", help="The caller, as ctx.user."),
    click.option("--run", metavar="ID", help="The run that the calls count against, as ctx.run_id."),
    state_option,
)
calling_options = combined(target_options, context_options, tenant_option, store_option)
"""The keywords of `targets.load_for_calls`."""
