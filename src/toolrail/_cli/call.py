"""`toolrail call` and `toolrail answer`"""

import json
import sys
from contextlib import nullcontext, suppress
from typing import Any

import click

import toolrail
from toolrail import Executor, ToolCall, ToolContext, ToolResult, Turn, extend
from toolrail._cli.exits import EXIT_CODE_OF, EXIT_CODES, InputError, escape_controls
from toolrail._cli.options import TARGET_HELP, calling_options, provider_option
from toolrail._cli.streams import (
    listen_to_terminal,
    parse_json_object,
    read_stdin,
    stdin_is_terminal,
    tell,
    write_json,
    write_text,
)
from toolrail._cli.targets import load_for_calls
from toolrail.stores import MemoryStore, existing_only


@click.command(epilog=f"{TARGET_HELP}\n\n{EXIT_CODES}")
@calling_options
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", required=False)
@click.option(
    "--key", metavar="TEXT", help="An idempotency key: the call runs once, however often it is made."
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print the status, text, approval id and media as JSON."
)
@click.option("--whole", is_flag=True, help="Do not cut a long result as it is cut for a model.")
def call(
    tool: str, arguments: str | None, key: str | None, as_json: bool, whole: bool, **options: Any
) -> None:
    """Call one tool through every policy, and print what a model would read.

    The arguments are a JSON object. Leave it out, or give -, to read it from standard input.
    With no store, a call that needs approval is asked about at the terminal.

    \b
      toolrail call textwrap:dedent dedent '{"text": "  hi"}'
    """
    if arguments is None and tool.lstrip().startswith("{"):
        raise click.UsageError("Name the TOOL before its arguments. `toolrail check TARGET` lists the tools.")
    if key is not None and not key.strip():  # an unset shell variable would give every call the same key
        raise click.UsageError("--key is empty.")
    executor, ctx = load_for_calls(**options)
    if arguments == "-" and not (arguments := read_stdin().strip()):  # the command that feeds the pipe failed
        raise InputError("Standard input is empty. Pipe in the arguments, or {} for none.")
    if arguments is None and not stdin_is_terminal():
        arguments = read_stdin()
    executor = _with_terminal_approver(executor.replace(max_result_chars=sys.maxsize) if whole else executor)
    if key is not None and executor.store is None:
        raise click.UsageError("--key needs a --store that outlives this command, to remember the call.")
    result = executor.call_sync(ToolCall(tool, (arguments or "").strip(), key=key), ctx)
    if as_json:
        write_json(_summary(result))
    elif result.status == "ok":
        write_text(result.text)
    else:
        tell(result.text)
    if result.status == "pending":
        decide = f"toolrail approvals approve {result.approval_id} --store URL"
        tell(f"Decide with `{decide}`, then make the same call again.")
    elif result.status == "unknown" and result.approval_id and executor.store is not None:
        tell(f"Find out, then record it with `toolrail approvals settle {result.approval_id} --store URL`.")
    sys.exit(EXIT_CODE_OF[result.status])


@click.command(epilog=TARGET_HELP)
@calling_options
@provider_option("The API that the reply came from")
@click.option("--resume", metavar="TURN", help="Finish this paused turn instead of reading a reply.")
@click.option(
    "--full", is_flag=True, help="Print an object with the messages, each result and the turn's id."
)
def answer(provider: str | None, resume: str | None, full: bool, **options: Any) -> None:
    """Run the calls in a model's reply, and print the messages to append.

    The reply is the API's JSON, on standard input. A call that fails is answered like any other, so the
    exit code is 0, or 4 when the turn is paused for approval.

    \b
      toolrail answer tools.py:registry --provider anthropic < reply.json
    """
    if provider is None and resume is None:
        raise click.UsageError("Missing option '--provider'.")
    with nullcontext() if resume is None else existing_only():
        executor, ctx = load_for_calls(**options)
    if resume is None:
        turn = _answer_stdin(executor, str(provider), ctx)
    elif executor.store is None:
        raise click.UsageError("--resume needs the --store in which the turn was paused.")
    else:
        turn = executor.resume_turn_sync(resume, ctx)
    if full:
        results = [_summary(result) for result in turn.results]
        write_json({"messages": turn.messages, "results": results, "stop": turn.stop, "turn_id": turn.id})
    else:
        write_json(turn.messages)
    if turn.id is not None or turn.pending:
        ids = ", ".join(str(result.approval_id) for result in turn.pending)
        tell(f"Paused for approval of {ids}." + (f" Go on with --resume {turn.id}" if turn.id else ""))
        sys.exit(EXIT_CODE_OF["pending"])


def _answer_stdin(executor: Executor, provider: str, ctx: ToolContext) -> Turn:
    from toolrail.providers import ReplyError, get_provider

    known = get_provider(provider)  # report a misspelt name without waiting for input
    text = read_stdin()
    if not text.strip():
        raise InputError("Standard input is empty. Pipe in the model's reply, as JSON.")
    try:
        data = parse_json_object(text, "The reply on standard input", keeps_digits=True)
        reply = extend.read_reply(known, data)
    except ReplyError as error:
        raise InputError(escape_controls(str(error))) from error
    for call in reply.calls:
        if isinstance(call.arguments, dict):  # a long number keeps its digits in the store only as JSON text
            with suppress(ValueError):  # NaN and infinity would become null, and validation must see them
                json.dumps(call.arguments, allow_nan=False)
                call.arguments = extend.close_arguments(call.arguments)
    return _with_terminal_approver(executor).answer_sync(known, reply, ctx)


def _with_terminal_approver(executor: Executor) -> Executor:
    """Ask at the terminal if the executor has no approver and no durable store."""
    if executor.approver is not None or not isinstance(executor.store, MemoryStore | None):
        return executor
    if executor.store is not None:  # a call pending in memory would be lost when this command ends
        executor = executor.replace(store=None)
    return executor.replace(approver=toolrail.ask_in_terminal) if listen_to_terminal() else executor


def _summary(result: ToolResult) -> dict[str, Any]:
    return {
        "tool": result.call.name,
        "status": result.status,
        "text": result.text,
        "approval_id": result.approval_id,
        "reused": result.reused,
        "repairs": list(result.repairs),
        "media": [{"name": m.name, "mime_type": m.mime_type, "base64": m.data} for m in result.media],
    }
