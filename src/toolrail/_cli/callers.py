"""The options that say who is calling and through which API, and who is asked for approvals."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from toolrail._cli.exits import Mistake
from toolrail._cli.streams import listen_to_terminal, parse_json_object
from toolrail._cli.targets import Command

if TYPE_CHECKING:
    from toolrail import Executor, ToolContext


def _read_state(_ctx: click.Context, _option: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for item in given:
        key, equals, value = item.partition("=")
        if item.lstrip().startswith("{"):
            state |= parse_json_object(item, "--state")
        elif key and equals:
            state[key] = value
        else:
            raise Mistake(f"--state takes KEY=TEXT or a JSON object, not {item!r}.")
    return state


state_option = click.option(
    "--state",
    multiple=True,
    metavar="KEY=TEXT|JSON",
    callback=_read_state,
    help="Entries of ctx.state. Repeat it for more.",
)


def caller_options(command: Command) -> Command:
    """Give a command the parameters `run`, `user` and `state`, which make a `ToolContext`."""
    user = click.option("--user", metavar="NAME", help="The caller, as ctx.user.")
    run = click.option("--run", metavar="ID", help="The run that the calls count against, as ctx.run_id.")
    return user(run(state_option(command)))


def provider_option(purpose: str) -> Callable[[Command], Command]:
    # Not a Choice, because importing the target may register another provider.
    names = "openai-chat, openai-responses, anthropic, gemini, gemini-interactions, bedrock or ollama"
    return click.option("--provider", "-p", metavar="NAME", help=f"{purpose}: {names}.")


strict_option = click.option(
    "--strict/--no-strict",
    default=None,
    help="Use strict mode where a tool fits.  [default: the provider's own]",
)


def check_view(executor: "Executor", ctx: "ToolContext") -> None:
    """The `visible` and `tenant` rules often read something that the command line did not supply."""
    with _explaining("visible"):
        executor.specs(ctx)


def check_caller(executor: "Executor", ctx: "ToolContext") -> None:
    check_view(executor, ctx)
    if callable(executor.tenant):
        with _explaining("tenant"):
            executor.tenant(ctx)


@contextmanager
def _explaining(rule: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Mistake(
            f"The executor's `{rule}` rule raised {error!r}. Does it need --user or --state?"
        ) from error


def asking_if_possible(executor: "Executor") -> "Executor":
    """Ask at the terminal for approvals that have nowhere else to go."""
    from toolrail import ask_in_terminal
    from toolrail.stores import MemoryStore

    if executor.approver is not None or not isinstance(executor.store, MemoryStore | None):
        return executor
    if executor.store is not None:  # what waited in memory would end with this command, undecided
        executor = executor.replace(store=None)
    return executor.replace(approver=ask_in_terminal) if listen_to_terminal() else executor
