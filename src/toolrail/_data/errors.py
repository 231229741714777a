"""Every error that toolrail raises.

ToolrailError
├── ToolDefinitionError     the developer's mistake, raised at definition or construction
├── StoreError              the store cannot be read or written
├── ReplyError              a model's reply cannot be read (defined with the providers)
├── ConnectionFailed        an MCP server cannot be reached (defined in `toolrail.mcp`)
├── ApprovalError           an approval cannot be decided, settled or resumed as asked
└── CallError               why a call gave no value; the model reads its text
    ├── ToolError           raised by a tool, or made from an exception listed in `errors=`
    ├── UnknownTool
    ├── InvalidArguments
    ├── ExpressionError     a call written as Python cannot be read (defined with its parser)
    ├── ToolCrashed         the real exception is its `__cause__`
    ├── ToolTimeout
    ├── CallDenied          status "denied"
    │   └── BudgetExceeded
    ├── ApprovalPending     status "pending"
    │   └── ToolPaused
    └── OutcomeUnknown      status "unknown"
"""

from typing import ClassVar, Literal

Status = Literal["ok", "error", "denied", "pending", "unknown"]


class ToolrailError(Exception):
    """The base of every toolrail error."""


class ToolDefinitionError(ToolrailError):
    """A tool or policy is declared in a way that cannot work."""


class StoreError(ToolrailError):
    """The store cannot be read or written."""


class ApprovalError(ToolrailError):
    """An approval or a paused turn is missing, in another state, or somebody else's."""


class CallError(ToolrailError):
    """Why a call gave no value. Its text is safe for the model to read."""

    status: ClassVar[Status] = "error"
    approval_id: str | None = None
    tool: str | None = None
    """The tool that was called, once `Executor.run` or `ToolResult.unwrap` has raised this."""

    def __init__(self, message: str = "", approval_id: str | None = None) -> None:
        super().__init__(message)
        self.approval_id = approval_id

    @classmethod
    def own_class(cls) -> type["CallError"]:
        """The nearest base class that toolrail defines, and so can store and rebuild."""
        return next(base for base in cls.__mro__ if base.__module__ == __name__)

    def restated(self, text: str) -> "CallError":
        """This error with a new message. A subclass may override `__str__`, so the copy is of `own_class`."""
        if text == str(self):
            return self
        error = self.own_class()(text)
        error.__dict__.update(self.__dict__)
        error.__cause__ = self.__cause__ if type(self) is type(error) else self
        return error


class ToolError(CallError):
    """Raise this in a tool to tell the model what went wrong."""


class UnknownTool(CallError):
    """No tool of that name is open to this caller."""


class InvalidArguments(CallError):
    """The arguments do not fit the tool. It did not run."""


class ToolCrashed(CallError):
    """The tool or a policy raised an exception that the model may not read; see `__cause__`."""


class ToolTimeout(CallError):
    """The tool was stopped at its deadline, or never got its turn."""


class CallDenied(CallError):
    """A guard, an approver or a budget refused the call."""

    status = "denied"


class BudgetExceeded(CallDenied):
    """The call would go over a budget or a rate limit."""


class ApprovalPending(CallError):
    """The call waits for a person's decision. It has not run."""

    status = "pending"


class ToolPaused(ApprovalPending):
    """Pauses a tool that lists it in `errors=`. After the decision, the tool is called with `checkpoint`."""

    checkpoint: str = ""


class OutcomeUnknown(CallError):
    """The call started, and nobody can tell whether it took effect."""

    status = "unknown"
