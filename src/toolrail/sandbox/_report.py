"""What the model reads of a program. The host's own account comes first, so that no cut can drop it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError
from toolrail._schema.results import clip
from toolrail.sandbox._result import SandboxResult
from toolrail.sandbox._state import Ended

MOST_NOTICES = 20
LONGEST_NOTICE = 500


def history_of(calls: Iterable[ToolResult]) -> list[Ended]:
    return [
        (result.call.name, result.status, clip(result.text, LONGEST_NOTICE) if result.error else "")
        for result in calls
        if result.status != "pending"
    ]


def report(result: SandboxResult, history: list[Ended]) -> dict[str, Any]:
    """The output of `run_python`. Raises if the program failed."""
    notices = {status: found for status in ("denied", "unknown") if (found := _notices(history, status))}
    if result.error is not None:
        raise _failure(result.error, result.stdout, history, notices)
    printed = {"printed": result.stdout} if result.stdout else {}
    return {**notices, "result": result.output, **printed}


def _failure(
    error: CallError, printed: str, history: list[Ended], notices: dict[str, list[str]]
) -> CallError:
    parts = [str(error)]
    if done := Counter(name for name, status, _ in history if status == "ok"):
        parts.append(f"These calls had already run, and were not undone: {', '.join(_counted(done))}.")
    parts += [f"{status.capitalize()}: {text}" for status, texts in notices.items() for text in texts]
    if printed:
        parts.append(f"Printed:\n{printed}")
    return type(error)("\n".join(parts))


def _notices(history: list[Ended], wanted: str) -> list[str]:
    texts = _counted(Counter(text for _, status, text in history if status == wanted))
    more = len(texts) - MOST_NOTICES
    return [*texts[:MOST_NOTICES], f"... and {more:,} more."] if more > 0 else texts


def _counted(counts: Counter[str]) -> list[str]:
    return [text if count == 1 else f"{text} ({count:,} times)" for text, count in counts.items()]
