"""How a program ended."""

from dataclasses import dataclass, field
from typing import Any

from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, Status


@dataclass(slots=True)
class SandboxResult:
    """What a program gave, and what it did."""

    output: Any = None
    """The value of its last expression."""
    error: CallError | None = None
    """Why it did not reach its end. The model may read the text."""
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
