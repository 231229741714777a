"""The call, result and definition classes of `FunctionTool`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from toolrail import Status, ToolCall, ToolError, ToolResult, register_result_type
from toolrail.training._component import data_of


class Function(ToolCall):
    """A `ToolCall` in Python's terms: `name`, `args` and `kwargs`."""

    __slots__ = ("thought",)
    arguments: Mapping[str, Any]

    def __init__(
        self,
        name: str,
        args: Sequence[Any] | None = (),
        kwargs: Mapping[str, Any] | None = None,
        id: str | None = None,
        thought: str | None = None,
    ) -> None:
        self.name = name
        self.positional = () if args is None else args
        self.arguments = {} if kwargs is None else kwargs
        self.id = id
        self.refusal = self.key = None
        self.thought = thought
        """Why the model chose this call, if it said."""

    @property
    def args(self) -> list[Any]:
        return list(self.positional)

    @property
    def kwargs(self) -> Mapping[str, Any]:
        return self.arguments

    def __eq__(self, other: object) -> bool:
        return _content(self) == _content(other) if isinstance(other, ToolCall) else NotImplemented

    def __repr__(self) -> str:
        return f"Function(name={self.name!r}, args={self.args!r}, kwargs={self.kwargs!r})"


class FunctionOutput:
    """A view of the `ToolResult` that a `FunctionTool` got, which is in `result`."""

    __slots__ = ("input", "result")

    def __init__(self, name: str, input: Any = None, *, output: Any = None, error: str | None = None) -> None:
        """For tests and stubs. A tool builds its outputs with `output_of`."""
        call = ToolCall(name)
        self.result = (
            ToolResult(call, "ok", output) if error is None else ToolResult.of_error(call, ToolError(error))
        )
        self.input = input
        """The `Function` or `FunctionExpression` that was executed."""

    @property
    def name(self) -> str:
        return self.result.call.name

    @property
    def status(self) -> Status:
        return self.result.status

    @property
    def output(self) -> Any:
        """The function's value, or None if it failed."""
        return data_of(self.result.output)

    @property
    def error(self) -> str | None:
        """Why there is no output, in words that a model may read. `result.error` is the exception."""
        return None if self.result.error is None else str(self.result.error)

    def __traced_value__(self) -> Any:
        return self.output if self.error is None else {"error": self.error}

    def __repr__(self) -> str:
        return f"FunctionOutput(name={self.name!r}, output={self.output!r}, error={self.error!r})"


def output_of(result: ToolResult, request: Any) -> FunctionOutput:
    output = object.__new__(FunctionOutput)
    output.result = result
    output.input = request
    return output


register_result_type(FunctionOutput, FunctionOutput.__traced_value__)


@dataclass(frozen=True, slots=True)
class FunctionDefinition:
    """What a model is told about a tool."""

    func_name: str
    func_desc: str | None = None
    func_parameters: dict[str, Any] = field(default_factory=dict)
    """The JSON Schema of the arguments."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False)


def _content(call: ToolCall) -> tuple[Any, ...]:
    return call.name, list(call.positional), call.arguments or {}, call.id
