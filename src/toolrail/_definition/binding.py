"""Turns a model's validated arguments into the arguments of the Python call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from toolrail._data.context import ToolContext
from toolrail._data.errors import InvalidArguments
from toolrail._schema.interface import UNKNOWN, Parameter


@dataclass(slots=True)
class Binding:
    llm_to_python: Mapping[str, str]
    fixed: Mapping[str, Any]
    context_names: tuple[str, ...]
    by_position: tuple[Parameter, ...]
    """The leading parameters that cannot be passed by keyword."""
    variadic: str | None

    @property
    def changes_nothing(self) -> bool:
        return not (
            self.llm_to_python or self.fixed or self.context_names or self.by_position or self.variadic
        )

    def bind(
        self, arguments: Mapping[str, Any], injected: Mapping[str, Any], ctx: ToolContext | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        renamed = self.llm_to_python
        values = {renamed.get(name, name): value for name, value in arguments.items()}
        values.update(self.fixed)
        values.update(injected)
        for name in self.context_names:
            values[name] = ToolContext() if ctx is None else ctx
        return self._take_positional(values), values

    def _take_positional(self, values: dict[str, Any]) -> tuple[Any, ...]:
        rest = tuple(values.pop(self.variadic, ())) if self.variadic else ()
        needed = list(self.by_position)
        while needed and not rest and needed[-1].name not in values:
            needed.pop()
        for parameter in needed:
            if parameter.default is UNKNOWN and parameter.name not in values:
                raise InvalidArguments(self._gap_message(parameter.name))
        return (*(values.pop(parameter.name, parameter.default) for parameter in needed), *rest)

    def _gap_message(self, python_name: str) -> str:
        shown = next((new for new, old in self.llm_to_python.items() if old == python_name), python_name)
        return f"Argument {shown!r} is required when an argument after it is given."
