"""A call, its result, and a model's turn of calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from toolrail._data.errors import CallError, Status
from toolrail._data.media import Media

Stop = Literal["done", "paused", "cut", "malformed", "unanswered"]
"""How a reply ended.

- "done": the model finished.
- "paused": the API wants the turn sent back so that it can go on.
- "cut": it was cut off, filtered or refused, or ended for an unknown reason.
- "malformed": the model wrote a call that was not delivered as one. The messages ask for a proper call.
- "unanswered": it holds requests that only the application can answer.
"""


@dataclass(slots=True)
class ToolCall:
    """A request to run one tool."""

    name: str
    arguments: Mapping[str, Any] | str = ""
    """A mapping, or the model's raw JSON text."""
    id: str | None = None
    positional: Sequence[Any] = ()
    """Values for the tool's visible parameters, in order, as a call expression gives them."""
    refusal: CallError | None = field(default=None, repr=False)
    """Set when the call must be answered without running, as when the reply was cut off inside it."""
    key: str | None = field(default=None, compare=False)
    """An idempotency key. A second call with the same key returns the stored result and does not run."""


@dataclass(slots=True)
class ToolResult:
    """The answer to one call."""

    call: ToolCall
    status: Status
    output: Any = None
    """The whole Python value."""
    text: str = ""
    """What the model reads."""
    media: Sequence[Media] = ()
    """The images and files in `output`. `text` holds a placeholder for each."""
    error: CallError | None = None
    approval_id: str | None = None
    repairs: Sequence[str] = ()
    """The repairs that were made to the arguments before they passed validation."""
    reused: bool = False
    """Whether this is the cached or stored result of an earlier execution."""
    notice: str = ""
    """A note to the model at the start of `text`, such as that the arguments were edited."""

    @classmethod
    def of_error(cls, call: ToolCall, error: CallError) -> "ToolResult":
        return cls(call, error.status, text=str(error), error=error, approval_id=error.approval_id)

    def unwrap(self) -> Any:
        """Return `output`, or raise `error`."""
        if self.error is not None:
            self.error.tool = self.call.name
            raise self.error
        return self.output


@dataclass(slots=True)
class Turn:
    """One reply of the model, with its calls answered."""

    results: list[ToolResult]
    messages: list[Any]
    """The model's own turn unchanged, then the results: ready to append."""
    text: str = ""
    """What the model said."""
    stop: Stop = "done"
    id: str | None = None
    """Set while the turn is paused. `Executor.resume_turn` takes it, in any process."""
    response_id: str | None = None
    """The API's own id for the reply."""
    usage: dict[str, Any] | None = None
    """The token counts, under the API's own names."""
    stop_reason: str | None = None
    """Why the reply ended, in the API's own words."""
    next_request: dict[str, Any] = field(default_factory=dict)
    """Parameters that the next request needs, such as Anthropic's `container`."""
    unanswered: list[Any] = field(default_factory=list)
    """The reply's requests that are not function calls, which the application has to answer."""

    @property
    def pending(self) -> list[ToolResult]:
        """The results that wait for a person's decision."""
        return [result for result in self.results if result.status == "pending" and result.approval_id]
