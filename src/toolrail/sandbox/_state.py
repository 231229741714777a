"""All that the host knows of a program, which is what it stores when the program pauses."""

from dataclasses import dataclass, field

from toolrail._data.calls import ToolCall
from toolrail.sandbox._steps import Answer, Finished, Printed

Ended = tuple[str, str]
"""A call's status, and its error or else how it was written."""


@dataclass(slots=True)
class Queued:
    """A call that the program has made, and that has not run."""

    id: int
    request: ToolCall
    approval_id: str | None = None


@dataclass(slots=True)
class ProgramState:
    printed: Printed
    queue: list[Queued] = field(default_factory=list)
    answers: dict[int, Answer] = field(default_factory=dict)
    """What the program has not collected yet, by call id."""
    alarms: dict[int, float] = field(default_factory=dict)
    """When each `asyncio.sleep` ends, in seconds since the epoch."""
    call_count: int = 0
    argument_size: int = 0
    seconds: float = 0
    history: list[Ended] = field(default_factory=list)
    """The calls that ended before the latest pause."""
    position: bytes | Finished | None = None
    """Where a paused program stands: its snapshot, or its end if only calls that nobody awaits are left."""
