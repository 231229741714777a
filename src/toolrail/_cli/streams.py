"""Standard input and output, kept apart from whatever the user's code prints."""

import json
import os
import re
import sys
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import click

from toolrail import extend
from toolrail._cli.exits import InputError, escape_controls

MAX_INPUT_BYTES = 100_000_000

_NOT_ASCII = re.compile(r"[^\x00-\x7e]+")


def write_text(text: str) -> None:
    """Print to standard output: exact UTF-8 for a file or a pipe, and escaped for a terminal."""
    out = extend.reserve_stdout()
    if out.isatty():
        text = escape_controls(text)
    out.write(text.encode(errors="backslashreplace") + (b"" if text.endswith("\n") else b"\n"))
    out.flush()


def write_json(value: Any, indent: bool = False) -> None:
    indent = indent or extend.reserve_stdout().isatty()
    text = json.dumps(value, ensure_ascii=False, indent=2 if indent else None, default=_plain)
    write_text(text if extend.is_visible(text.replace("\n", "")) else _NOT_ASCII.sub(_visible_json, text))


def _visible_json(run: re.Match[str]) -> str:
    return run[0] if extend.is_visible(run[0]) else json.dumps(run[0])[1:-1]


def _plain(value: Any) -> Any:
    """Some SDKs take bytes where their API's JSON has base64."""
    return b64encode(value).decode() if isinstance(value, bytes) else extend.to_plain(value)


def cell(value: Any) -> str:
    """A value on one line, with every invisible character spelled out."""
    if value is None:
        return "-"
    return extend.escaped(value) if isinstance(value, str) else extend.printable(value)


def write_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1] = 0
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    write_text("\n".join(lines))


def tell(text: str) -> None:
    """Print a message on standard error."""
    click.echo(escape_controls(text), err=True)


def read_stdin() -> str:
    """JSON text in any encoding that JSON allows, with or without a byte-order mark."""
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_INPUT_BYTES:
        raise InputError(f"Standard input is longer than {MAX_INPUT_BYTES:,} bytes.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"Standard input is not UTF-8 or UTF-16 text (see byte {error.start}).") from None


def parse_json(text: str, what: str, keeps_digits: bool = False) -> Any:
    """Parse strict JSON. A number that a float would round is refused, unless `keeps_digits` is true."""
    try:
        parsed = extend.read_json(text)
    except extend.Unreadable as error:
        if error.__cause__ is not None:
            raise InputError(f"{what} is not JSON: {error.__cause__}.") from None
        raise InputError(f"{what} has values that cannot be read: {error}.") from None
    if not keeps_digits and (digits := extend.find_rounded(text)):
        raise InputError(f"{what} has a number that would be rounded: {digits:.40}. Write it in quotes.")
    return parsed


def parse_json_object(text: str, what: str, keeps_digits: bool = False) -> dict[str, Any]:
    parsed = parse_json(text, what, keeps_digits)
    if not isinstance(parsed, dict):
        raise InputError(f"{what} must be a JSON object, in braces.")
    return parsed


def stdin_is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def listen_to_terminal() -> bool:
    """Return whether there is a terminal to ask at. If so, it replaces a piped standard input."""
    if not sys.stderr.isatty():
        return False
    if not stdin_is_terminal():
        try:
            sys.stdin = open("CONIN$" if os.name == "nt" else "/dev/tty")  # noqa: SIM115
        except OSError:
            return False
    return True
