"""`toolrail answer`"""

import json
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from toolrail._cli.call import summary_of
from toolrail._cli.callers import asking_if_possible, caller_options, check_caller, provider_option
from toolrail._cli.exits import EXIT_CODE_OF, Mistake, harmless
from toolrail._cli.streams import parse_json_object, read_stdin, tell, write_json
from toolrail._cli.targets import TARGET_HELP, load_executor, store_option, target_options, tenant_option

if TYPE_CHECKING:
    from toolrail import Executor, ToolContext, Turn


@click.command(epilog=TARGET_HELP)
@target_options
@provider_option("The API that the reply came from")
@caller_options
@tenant_option
@store_option
@click.option("--resume", metavar="TURN", help="Finish this paused turn instead of reading a reply.")
@click.option(
    "--full", is_flag=True, help="Print an object with the messages, each result and the turn's id."
)
def answer(
    target: str,
    include: tuple[str, ...],
    provider: str | None,
    user: str | None,
    run: str | None,
    state: dict[str, Any],
    tenant: str | None,
    store: str | None,
    resume: str | None,
    full: bool,
) -> None:
    """Run the calls in a model's reply, and print the messages to append.

    The reply is the API's JSON, on standard input. A call that fails is answered like any other, so the
    exit code is 0, or 4 when the turn is paused for approval.

    \b
      toolrail answer tools.py:registry --provider anthropic < reply.json
    """
    from toolrail import ToolContext
    from toolrail.extend import reserve_stdout

    if provider is None and resume is None:
        raise click.UsageError("Missing option '--provider'.")
    out, ctx = reserve_stdout(), ToolContext(run, user, state)
    executor = load_executor(target, include, store, tenant)
    check_caller(executor, ctx)
    if resume is None:
        turn = _answer_stdin(executor, str(provider), ctx)
    elif executor.store is None:
        raise click.UsageError("--resume needs the --store in which the turn was paused.")
    else:
        turn = executor.resume_turn_sync(resume, ctx)
    results = [summary_of(result) for result in turn.results] if full else None
    details = {"messages": turn.messages, "results": results, "stop": turn.stop, "turn_id": turn.id}
    write_json(out, details if full else turn.messages)
    if turn.id is not None or turn.pending:
        ids = ", ".join(str(result.approval_id) for result in turn.pending)
        tell(f"Paused for approval of {ids}." + (f" Go on with --resume {turn.id}" if turn.id else ""))
        sys.exit(EXIT_CODE_OF["pending"])


def _answer_stdin(executor: "Executor", provider: str, ctx: "ToolContext") -> "Turn":
    from toolrail.extend import close_arguments, read_reply
    from toolrail.providers import ReplyError, get_provider

    known = get_provider(provider)  # a misspelt name should not have to wait for the input
    text = read_stdin()
    if not text.strip():
        raise Mistake("Standard input is empty. Pipe in the model's reply, as JSON.")
    try:
        reply = read_reply(known, parse_json_object(text, "The reply on standard input", keeps_digits=True))
    except ReplyError as error:
        raise Mistake(harmless(str(error))) from error
    for call in reply.calls:
        if isinstance(call.arguments, dict):  # only as text does a long number survive being stored
            with suppress(ValueError):  # NaN and infinity would become null, and the parser must see them
                json.dumps(call.arguments, allow_nan=False)
                call.arguments = close_arguments(call.arguments)
    return asking_if_possible(executor).answer_sync(known, reply, ctx)
