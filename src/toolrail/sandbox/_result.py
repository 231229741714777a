"""How a program ended, and the report that the model reads."""

import reprlib
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any

from toolrail import CallError, Status, ToolCall, ToolResult
from toolrail.extend import clip
from toolrail.sandbox._state import CallSummary

MAX_NOTICES = 20
MAX_NOTICE_CHARS = 500
MAX_CALLS_QUOTED = 10
MAX_CALL_CHARS = 200

_HEADINGS = {"denied": "denied", "unknown": "unknown", "error": "failed"}
_REVISED = " with its arguments changed before it ran"
_SILENT = "The program printed nothing and has no value. To see a value, end with an expression or print it."

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring, _brief.maxother = 2, 60, 60


@dataclass(slots=True)
class SandboxResult:
    """A program's value, its output and its calls."""

    output: Any = None
    """The value of its last expression."""
    error: CallError | None = None
    """Why the program did not finish. The model may read the text."""
    stdout: str = ""
    calls: list[ToolResult] = field(default_factory=list)
    """Every tool call, recorded on the host in the order they began. The program cannot change this."""

    @property
    def status(self) -> Status:
        return "ok" if self.error is None else self.error.status

    @property
    def denied(self) -> list[ToolResult]:
        """The calls that were refused, whether or not the program caught the exception."""
        return [call for call in self.calls if call.status == "denied"]

    def unwrap(self) -> Any:
        """Return `output`, or raise `error`."""
        if self.error is not None:
            raise self.error
        return self.output


def history_of(calls: list[ToolResult], revised: Container[int] = ()) -> list[CallSummary]:
    """Summarise the calls that ended. `revised` holds the ids of results whose arguments were changed."""
    latest = [result for result in calls if result.error is None][-MAX_CALLS_QUOTED:]
    # Changed arguments are not shown, since a guard may have added values that the model must not read.
    written = {
        id(each): _as_written(each.call) + (_REVISED if id(each) in revised else "") for each in latest
    }
    return [
        (result.status, clip(_error_with_name(result), MAX_NOTICE_CHARS))
        if result.error
        else ("ok", written.get(id(result), result.call.name))
        for result in calls
        if result.status != "pending"
    ]


def report(result: SandboxResult, history: list[CallSummary]) -> dict[str, Any]:
    """Return the output of `run_python`, or raise its error. Calls come first, so truncation keeps them."""
    if result.error is not None:
        raise type(result.error)(failure_of(result, history))
    notices = _by_heading(history, "")
    if result.output is None and not result.stdout:
        # With no output, a model would send the program again.
        return {**notices, "ran": _ran(history), "result": None, "note": _SILENT}
    printed = {"printed": result.stdout} if result.stdout else {}
    return {**notices, "result": result.output, **printed}


def failure_of(result: SandboxResult, history: list[CallSummary]) -> str:
    notices, ran = _by_heading(history, str(result.error)), _ran(history)
    parts = [f"{heading.capitalize()}: {text}" for heading, texts in notices.items() for text in texts]
    if ran:
        parts.append(f"These calls had already run, and were not undone: {', '.join(ran)}.")
    parts.append(str(result.error))
    if result.stdout:
        parts.append(f"Printed:\n{result.stdout}")
    return "\n".join(parts)


def _ran(history: list[CallSummary]) -> list[str]:
    """The latest calls as they were written, after a count of the earlier ones."""
    calls = [text for status, text in history if status == "ok"]
    earlier = [text.partition("(")[0] for text in calls[:-MAX_CALLS_QUOTED]]
    return _counted([*earlier, *calls[-MAX_CALLS_QUOTED:]])


def _by_heading(history: list[CallSummary], traceback: str) -> dict[str, list[str]]:
    return {
        title: found for status, title in _HEADINGS.items() if (found := _notices(history, status, traceback))
    }


def _notices(history: list[CallSummary], wanted: str, traceback: str) -> list[str]:
    texts = _counted(text for status, text in history if status == wanted)
    if wanted == "error":  # the error that ended the program is already in its traceback
        texts = [text for text in texts if not traceback.endswith(text.split(": ", 1)[-1])]
    more = len(texts) - MAX_NOTICES
    return [*texts[:MAX_NOTICES], f"... and {more:,} more."] if more > 0 else texts


def _counted(texts: Iterable[str]) -> list[str]:
    return [text if count == 1 else f"{text} ({count:,} times)" for text, count in Counter(texts).items()]


def _error_with_name(failed: ToolResult) -> str:
    name = failed.call.name
    return failed.text if name in failed.text else f"{name}: {failed.text}"


def _as_written(call: ToolCall) -> str:
    assert not isinstance(call.arguments, str)
    named = (f"{name}={_brief.repr(value)}" for name, value in call.arguments.items())
    arguments = ", ".join([*map(_brief.repr, call.positional), *named])
    return f"{call.name}({arguments[:MAX_CALL_CHARS]}{'...' if len(arguments) > MAX_CALL_CHARS else ''})"
