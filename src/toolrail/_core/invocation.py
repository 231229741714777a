"""A call as guards and policies see it."""

from collections.abc import Mapping
from typing import Any

from toolrail._core.state import CallState
from toolrail._data.context import ToolContext
from toolrail._runtime.runtime import Runtime
from toolrail._tools.spec import ToolSpec


class Invocation:
    """A validated call. It is read-only: a guard changes arguments by returning the changes."""

    __slots__ = ("_state",)

    def __init__(self, state: CallState) -> None:
        self._state = state

    def __repr__(self) -> str:
        return f"<Invocation of {self.name}>"

    @property
    def name(self) -> str:
        return self._state.spec.name

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The validated arguments under the model's names, with their defaults."""
        return self._state.arguments

    @property
    def ctx(self) -> ToolContext[Any]:
        return self._state.ctx

    @property
    def spec(self) -> ToolSpec:
        return self._state.spec

    @property
    def runtime(self) -> Runtime:
        """Await through this, so that a policy also works for sync callers."""
        return self._state.runtime
