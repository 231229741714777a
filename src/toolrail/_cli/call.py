"""`toolrail call`"""

import sys
from typing import TYPE_CHECKING, Any

import click

from toolrail._cli.callers import asking_if_possible, caller_options, check_caller
from toolrail._cli.exits import EXIT_CODE_OF, EXIT_CODES, Mistake
from toolrail._cli.streams import read_stdin, stdin_is_terminal, tell, write_json, write_text
from toolrail._cli.targets import TARGET_HELP, load_executor, store_option, target_options, tenant_option

if TYPE_CHECKING:
    from toolrail import ToolResult


@click.command(epilog=f"{TARGET_HELP}\n\n{EXIT_CODES}")
@target_options
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", required=False)
@caller_options
@tenant_option
@store_option
@click.option("--key", metavar="TEXT", help="Name the call, so that it runs once however often it is made.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print the status, text, approval id and media as JSON."
)
@click.option("--whole", is_flag=True, help="Do not cut a long result as it is cut for a model.")
def call(
    target: str,
    include: tuple[str, ...],
    tool: str,
    arguments: str | None,
    user: str | None,
    run: str | None,
    state: dict[str, Any],
    tenant: str | None,
    store: str | None,
    key: str | None,
    as_json: bool,
    whole: bool,
) -> None:
    """Call one tool through every policy, and print what a model would read.

    The arguments are a JSON object. Leave it out, or give -, to read it from standard input.
    With no store, a call that needs approval is asked about at the terminal.

    \b
      toolrail call textwrap:dedent dedent '{"text": "  hi"}'
    """
    from toolrail import ToolCall, ToolContext
    from toolrail.extend import reserve_stdout

    if arguments is None and tool.lstrip().startswith("{"):
        raise click.UsageError("Name the TOOL before its arguments. `toolrail check TARGET` lists the tools.")
    if key is not None and not key.strip():  # an unset shell variable would give every call the same key
        raise click.UsageError("--key is empty.")
    out, ctx = reserve_stdout(), ToolContext(run, user, state)
    executor = load_executor(target, include, store, tenant)
    check_caller(executor, ctx)
    if arguments == "-" and not (arguments := read_stdin().strip()):  # the command before it has failed
        raise Mistake("Standard input is empty. Pipe in the arguments, or {} for none.")
    if arguments is None and not stdin_is_terminal():
        arguments = read_stdin()
    if whole:
        executor = executor.replace(max_result_chars=sys.maxsize)
    request = ToolCall(tool, (arguments or "").strip(), key=key)
    executor = asking_if_possible(executor)
    if key is not None and executor.store is None:
        raise click.UsageError("--key needs a --store that outlives this command, to remember the call.")
    result = executor.call_sync(request, ctx)
    if as_json:
        write_json(out, summary_of(result))
    elif result.status == "ok":
        write_text(out, result.text)
    else:
        tell(result.text)
    if result.status == "pending":
        decide = f"toolrail approvals approve {result.approval_id} --store URL"
        tell(f"Decide with `{decide}`, then make the same call again.")
    elif result.status == "unknown" and result.approval_id and executor.store is not None:
        tell(f"Find out, then record it with `toolrail approvals settle {result.approval_id} --store URL`.")
    sys.exit(EXIT_CODE_OF[result.status])


def summary_of(result: "ToolResult") -> dict[str, Any]:
    return {
        "tool": result.call.name,
        "status": result.status,
        "text": result.text,
        "approval_id": result.approval_id,
        "reused": result.reused,
        "repairs": list(result.repairs),
        "media": [{"name": m.name, "mime_type": m.mime_type, "base64": m.data} for m in result.media],
    }
