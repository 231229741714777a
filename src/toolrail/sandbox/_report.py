"""What the model reads of a program. The list of calls comes first, so that truncation keeps it."""

import reprlib
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._results import clip
from toolrail.sandbox._result import SandboxResult
from toolrail.sandbox._state import Ended

MOST_NOTICES = 20
LONGEST_NOTICE = 500
MOST_CALLS_SPELLED_OUT = 10
LONGEST_CALL = 200

_HEADINGS = {"denied": "denied", "unknown": "unknown", "error": "failed"}
_REVISED = " with its arguments changed before it ran"
_SILENT = "The program printed nothing and has no value. To see a value, end with an expression or print it."

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring, _brief.maxother = 2, 60, 60


def history_of(calls: list[ToolResult], revised: Container[int] = ()) -> list[Ended]:
    latest = [result for result in calls if result.error is None][-MOST_CALLS_SPELLED_OUT:]
    # The new values are not shown, as a guard may have put in what the model must not read.
    written = {
        id(each): _as_written(each.call) + (_REVISED if id(each) in revised else "") for each in latest
    }
    return [
        (result.status, clip(_naming(result), LONGEST_NOTICE))
        if result.error
        else ("ok", written.get(id(result), result.call.name))
        for result in calls
        if result.status != "pending"
    ]


def report(result: SandboxResult, history: list[Ended]) -> dict[str, Any]:
    """The output of `run_python`. Raises if the program failed."""
    if result.error is not None:
        raise type(result.error)(failure_of(result, history))
    notices = _by_heading(history, "")
    if result.output is None and not result.stdout:
        # With no output, a model would send the program again.
        return {**notices, "ran": _ran(history), "result": None, "note": _SILENT}
    printed = {"printed": result.stdout} if result.stdout else {}
    return {**notices, "result": result.output, **printed}


def failure_of(result: SandboxResult, history: list[Ended]) -> str:
    notices, ran = _by_heading(history, str(result.error)), _ran(history)
    parts = [f"{heading.capitalize()}: {text}" for heading, texts in notices.items() for text in texts]
    if ran:
        parts.append(f"These calls had already run, and were not undone: {', '.join(ran)}.")
    parts.append(str(result.error))
    if result.stdout:
        parts.append(f"Printed:\n{result.stdout}")
    return "\n".join(parts)


def _ran(history: list[Ended]) -> list[str]:
    """The latest calls as they were written, after a count of the earlier ones."""
    calls = [text for status, text in history if status == "ok"]
    earlier = [text.partition("(")[0] for text in calls[:-MOST_CALLS_SPELLED_OUT]]
    return _counted([*earlier, *calls[-MOST_CALLS_SPELLED_OUT:]])


def _by_heading(history: list[Ended], traceback: str) -> dict[str, list[str]]:
    return {
        title: found for status, title in _HEADINGS.items() if (found := _notices(history, status, traceback))
    }


def _notices(history: list[Ended], wanted: str, traceback: str) -> list[str]:
    texts = _counted(text for status, text in history if status == wanted)
    if wanted == "error":  # the one that ended the program is in its traceback
        texts = [text for text in texts if not traceback.endswith(text.split(": ", 1)[-1])]
    more = len(texts) - MOST_NOTICES
    return [*texts[:MOST_NOTICES], f"... and {more:,} more."] if more > 0 else texts


def _counted(texts: Iterable[str]) -> list[str]:
    return [text if count == 1 else f"{text} ({count:,} times)" for text, count in Counter(texts).items()]


def _naming(failed: ToolResult) -> str:
    name = failed.call.name
    return failed.text if name in failed.text else f"{name}: {failed.text}"


def _as_written(call: ToolCall) -> str:
    assert not isinstance(call.arguments, str)
    named = (f"{name}={_brief.repr(value)}" for name, value in call.arguments.items())
    arguments = ", ".join([*map(_brief.repr, call.positional), *named])
    return f"{call.name}({arguments[:LONGEST_CALL]}{'...' if len(arguments) > LONGEST_CALL else ''})"
