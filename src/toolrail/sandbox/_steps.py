"""The messages between the host and a running program. They are plain data, so they can be pickled."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from toolrail._results.plain import encodable

Answer = Mapping[Any, Any]
"""In pydantic-monty's form: a value, an exception or a future, or a mapping from call ids to answers."""

FUTURE: Answer = {"future": ...}


def raising(exception: str, message: str) -> Answer:
    return {"exc_type": exception, "message": encodable(message)}


@dataclass(slots=True)
class Calling:
    id: int
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    size: int
    wants_future: bool


@dataclass(slots=True)
class Sleeping:
    id: int
    seconds: float
    wants_future: bool


@dataclass(slots=True)
class Blocked:
    """Every task of the program waits for one of these futures."""

    ids: list[int]


@dataclass(slots=True)
class Finished:
    output: Any


@dataclass(slots=True)
class Failed:
    message: str
    lines: list[int] = field(default_factory=list)
    """The traceback, outermost first."""
    out_of_time: bool = False


Step = Calling | Sleeping | Blocked | Finished | Failed


@dataclass(slots=True)
class Script:
    source: str
    prelude: str
    variables: dict[str, Any]
    functions: list[str]


@dataclass(slots=True)
class Printed:
    """A program's printed output, up to `room` more characters. `missing` counts the rest."""

    room: int
    parts: list[str] = field(default_factory=list)
    missing: int = 0

    def write(self, _stream: str, text: str) -> None:
        if kept := text[: self.room]:
            self.parts.append(kept)
            self.room -= len(kept)
        self.missing += len(text) - len(kept)

    def __str__(self) -> str:
        notice = f"\n[Cut: {self.missing:,} more characters were printed.]" if self.missing else ""
        return "".join(self.parts) + notice


class Interpreter(Protocol):
    """One program's interpreter. It is freed when the program ends, by `suspend`, or by `abort`.

    All but `abort` block, and may be called from any thread, one at a time.
    """

    def start(self, script: Script) -> Step: ...

    def restore(self, snapshot: bytes) -> Step:
        """Load a snapshot, and return the step at which it was taken."""

    def resume(self, answer: Answer) -> Step: ...

    def suspend(self) -> bytes | Failed: ...

    def abort(self) -> None:
        """Kill the program, even while another thread waits for it. Does nothing once it is freed."""
