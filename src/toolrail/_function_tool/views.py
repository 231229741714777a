"""A call, a result and a definition, under the names that go with `FunctionTool`."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolrail._data.calls import ToolCall


class Function(ToolCall):
    """A `ToolCall` that is written and read as Python does it: `name`, `args` and `kwargs`."""

    __slots__ = ()
    arguments: Mapping[str, Any]

    def __init__(
        self,
        name: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        id: str | None = None,
    ) -> None:
        self.name = name
        self.positional = args
        self.arguments = {} if kwargs is None else kwargs
        self.id = id
        self.refusal = None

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


def _content(call: ToolCall) -> tuple[Any, ...]:
    return call.name, list(call.positional), call.arguments or {}, call.id
