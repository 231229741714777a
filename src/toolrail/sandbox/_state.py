"""The state of a program on the host. Checkpoints pickle these classes, so do not rename or move them."""

from dataclasses import dataclass, field

from toolrail._data.calls import ToolCall
from toolrail.sandbox._steps import Answer, Finished, Printed

CallSummary = tuple[str, str]
"""A call's status, and its error text or, if it succeeded, the call as it was written."""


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
    """Results that the program has not awaited yet, by call id."""
    alarms: dict[int, float] = field(default_factory=dict)
    """When each `asyncio.sleep` ends, in seconds since the epoch."""
    call_count: int = 0
    argument_size: int = 0
    seconds: float = 0
    history: list[CallSummary] = field(default_factory=list)
    """The calls that ended before the latest pause."""
    position: bytes | Finished | None = None
    """The snapshot of a paused program, or its final value if only unawaited calls remain."""
