"""An approver that asks at the terminal."""

import json
import re
import sys
import threading
from typing import Any

from toolrail._data.approvers import Decision, is_specific
from toolrail._data.records import Approval

_one_question_at_a_time = threading.Lock()

# Python calls these printable, but they draw nothing: Unicode's default-ignorable marks and letters, such as
# variation selectors and Hangul fillers, and the blank Braille pattern.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def ask_in_terminal(approval: Approval, *, ask_again: bool = True) -> Decision:
    """Show the call on standard error and read the decision from standard input. No input means no.

    An answer that is not understood repeats the question, or denies the call if `ask_again` is false.
    """
    with _one_question_at_a_time:
        print(describe(approval), file=sys.stderr)
        while True:
            answer = _read("Run it? [y]es / [N]o / [e]dit: ").lower()
            if answer in ("y", "yes"):
                return Decision(True)
            if answer in ("", "n", "no"):
                return Decision(False, (answer and _read("Reason for the model (optional): ")) or None)
            if answer in ("e", "edit") and (changes := _read_changes()):
                return Decision(True, arguments=changes)
            if not ask_again:
                return Decision(False, "the answer could not be read")


def describe(approval: Approval) -> str:
    who = "" if approval.user is None else f" for {printable(approval.user)}"
    state = f"needs approval{who}" if approval.status == "pending" else f"is {approval.status}{who}"
    lines = [f"{approval.tool} {state}:"]
    lines += [f"  {escaped(name)} = {printable(value)}" for name, value in approval.arguments.items()]
    if approval.why and is_specific(approval.why):
        lines.append(f"  ! {escaped(approval.why)}")
    if isinstance(approval.preview, str):
        lines += [f"  | {escaped(line)}" for line in approval.preview.splitlines()]
    elif approval.preview is not None:
        lines.append(f"  | {printable(approval.preview)}")
    return "\n".join(lines)


def printable(value: Any) -> str:
    """JSON in which nothing that the model wrote can move the cursor or reorder the line."""
    return escaped(json.dumps(value, ensure_ascii=False))


def escaped(text: str) -> str:
    """Escape line breaks and invisible characters."""
    return text if is_visible(text) else "".join(c if is_visible(c) else ascii(c)[1:-1] for c in text)


def is_visible(text: str) -> bool:
    return text.isprintable() and not _BLANK.search(text)


def _read(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def _read_changes() -> dict[str, Any] | None:
    try:
        changes = json.loads(_read('Arguments to change and run with, such as {"amount": 5}: '))
    except ValueError:
        changes = None
    if isinstance(changes, dict):
        return changes
    print("That is not a JSON object.", file=sys.stderr)
    return None
