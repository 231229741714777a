"""`toolrail chat`"""

import io
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import click

from toolrail import ReplyError, Turn, ask_in_terminal, run_turns_sync
from toolrail._cli.exits import FAILED, InputError, escape_controls
from toolrail._cli.options import TARGET_HELP, calling_options, strict_option
from toolrail._cli.streams import cell, stdin_is_terminal, tell, write_text
from toolrail._cli.targets import load_for_calls
from toolrail.extend import needs_extra

KEY_VARIABLE = "TOOLRAIL_API_KEY"
MAX_CHARACTERS_SHOWN = 400
_AT_MAX_STEPS = "The model was still calling tools at the last step. See --max-steps."


@click.command(epilog=TARGET_HELP)
@calling_options
@click.option("--base-url", metavar="URL", required=True, help="Such as http://localhost:11434/v1.")
@click.option("--model", metavar="NAME", required=True, help="The model, as the server names it.")
@click.option(
    "--api-key-env",
    metavar="NAME",
    help=f"The environment variable that holds the server's key.  [default: {KEY_VARIABLE}]",
)
@click.option("--system", metavar="TEXT", help="A system prompt.")
@click.option(
    "--max-steps", type=click.IntRange(1), default=20, show_default=True, help="Requests for each message."
)
@strict_option
def chat(
    base_url: str,
    model: str,
    api_key_env: str | None,
    system: str | None,
    max_steps: int,
    strict: bool | None,
    **options: Any,
) -> None:
    """Talk to a model that can call the tools, over the OpenAI chat API.

    Each line is a message. Calls are shown, and approvals are asked for. End with Ctrl-D.
    """
    ask = partial(_ask, _client(base_url, api_key_env), model)
    options["run"] = options["run"] or os.urandom(8).hex()
    executor, ctx = load_for_calls(**options)
    # Asking again in a pipe would skip messages, and might read a "yes" that was meant for another call.
    prompt = partial(ask_in_terminal, ask_again=stdin_is_terminal())
    executor = executor.replace(approver=executor.approver or prompt)
    typed: list[str] = []
    ctx = replace(ctx, trusted=typed)
    messages = [] if system is None else [{"role": "system", "content": system}]
    converse = partial(run_turns_sync, max_steps=max_steps, strict=strict, on_turn=_show)
    for line in _lines():
        messages.append({"role": "user", "content": line})
        typed.append(line)
        try:
            ended = converse(executor, "openai-chat", ask, messages, ctx)
            problem = _AT_MAX_STEPS if ended.stop == "max_steps" else ended.reason
        except (_RequestFailed, ReplyError) as error:
            problem = str(error)
        if problem is not None:
            tell(problem)
            if not stdin_is_terminal():  # the remaining piped lines assume that this one succeeded
                sys.exit(FAILED)


class _RequestFailed(Exception):
    pass


def _client(base_url: str, key_variable: str | None) -> Any:
    try:
        parts = urlsplit(base_url)
        is_url = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url:
        raise InputError("--base-url takes an http:// or https:// URL, such as http://localhost:11434/v1.")
    # The SDK's own default would send OPENAI_API_KEY to whatever server was named.
    key = os.environ.get(key_variable or KEY_VARIABLE, "").strip()
    if key_variable is not None and not key:
        raise InputError("The environment variable that --api-key-env names is not set.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"The key in {key_variable or KEY_VARIABLE} has characters that a header cannot hold."
        )
    with needs_extra("chat"):
        from openai import OpenAI
    return OpenAI(base_url=base_url, api_key=key or "none")


def _ask(client: Any, model: str, messages: list[Any], tools: list[Any]) -> Any:
    from openai import APIConnectionError, OpenAIError

    try:
        reply = client.chat.completions.create(
            model=model, messages=messages, **({"tools": tools} if tools else {})
        )
    except APIConnectionError as error:
        raise _RequestFailed(
            f"{client.base_url.host} cannot be reached: {error.__cause__ or error}"
        ) from error
    except (OpenAIError, json.JSONDecodeError) as error:
        raise _RequestFailed(f"The request failed: {_shortened(str(error))}") from error
    if isinstance(reply, str):
        raise _RequestFailed("The server did not answer in JSON. A --base-url usually ends in /v1.")
    return reply


def _lines() -> Iterator[str]:
    prompts = stdin_is_terminal()
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding=None if prompts else "utf-8-sig", errors="replace")
    while True:
        if prompts:
            click.echo("> ", nl=False, err=True)
        line = sys.stdin.readline()
        if not line:
            click.echo(nl=prompts, err=True)
            return
        if line.strip():
            yield line.strip()


def _show(turn: Turn) -> None:
    if turn.text:
        write_text(escape_controls(turn.text))
    for result in turn.results:
        arguments = result.call.arguments
        written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        tell(
            f"  {_shortened(f'{result.call.name} {written}')}\n    {result.status}: {_shortened(result.text)}"
        )


def _shortened(text: str) -> str:
    """The text on one line, so that a model cannot forge a line of the command's output."""
    line = cell(" ".join(text[:MAX_CHARACTERS_SHOWN].splitlines()))
    return line if len(text) <= MAX_CHARACTERS_SHOWN else f"{line}... ({len(text):,} characters)"
