"""Standard input and output, kept apart from whatever the user's code prints."""

import json
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, BinaryIO

import click

from toolrail._cli.exits import Mistake, harmless

MAX_INPUT_BYTES = 100_000_000

_NOT_ASCII = re.compile(r"[^\x00-\x7e]+")


def write_text(out: BinaryIO, text: str) -> None:
    """Exact UTF-8 for a file or a pipe, and escaped for a terminal."""
    if out.isatty():
        text = harmless(text)
    out.write(text.encode(errors="backslashreplace") + (b"" if text.endswith("\n") else b"\n"))
    out.flush()


def write_json(out: BinaryIO, value: Any, indent: bool = False) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=2 if indent or out.isatty() else None, default=_plain)
    write_text(out, _NOT_ASCII.sub(_visible_json, text))


def _visible_json(run: re.Match[str]) -> str:
    from toolrail.extend import is_visible

    return run[0] if is_visible(run[0]) else json.dumps(run[0])[1:-1]


def _plain(value: Any) -> Any:
    """Some SDKs take bytes where their API's JSON has base64."""
    from base64 import b64encode

    from toolrail.extend import to_plain

    return b64encode(value).decode() if isinstance(value, bytes) else to_plain(value)


def cell(value: Any) -> str:
    """A value on one line, with every invisible character spelled out."""
    from toolrail.extend import escaped, printable

    return "-" if value is None else escaped(value) if isinstance(value, str) else printable(value)


def write_table(out: BinaryIO, rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1] = 0
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    write_text(out, "\n".join(lines))


def tell(text: str) -> None:
    """Say something to the person, on standard error."""
    click.echo(harmless(text), err=True)


def read_stdin() -> str:
    """JSON text in any encoding that JSON allows, with or without a byte-order mark."""
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_INPUT_BYTES:
        raise Mistake(f"Standard input is longer than {MAX_INPUT_BYTES:,} bytes.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Mistake(f"Standard input is not UTF-8 or UTF-16 text (see byte {error.start}).") from None


def parse_json(text: str, what: str, keeps_digits: bool = False) -> Any:
    """Read as a call's own text is. Unless the caller `keeps_digits`, a float must hold every number."""
    from toolrail.extend import Unreadable, find_rounded, read_json

    try:
        parsed = read_json(text)
    except Unreadable as error:
        if error.__cause__ is not None:
            raise Mistake(f"{what} is not JSON: {error.__cause__}.") from None
        raise Mistake(f"{what} has values that cannot be read: {error}.") from None
    if not keeps_digits and (digits := find_rounded(text)):
        raise Mistake(f"{what} has a number that would be rounded: {digits:.40}. Write it in quotes.")
    return parsed


def parse_json_object(text: str, what: str, keeps_digits: bool = False) -> dict[str, Any]:
    parsed = parse_json(text, what, keeps_digits)
    if not isinstance(parsed, dict):
        raise Mistake(f"{what} must be a JSON object, in braces.")
    return parsed


def stdin_is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def listen_to_terminal() -> bool:
    """Say whether a person can be asked. If standard input was a pipe, it is the terminal from now on."""
    if not sys.stderr.isatty():
        return False
    if not stdin_is_terminal():
        try:
            sys.stdin = open("CONIN$" if os.name == "nt" else "/dev/tty")  # noqa: SIM115
        except OSError:
            return False
    return True
