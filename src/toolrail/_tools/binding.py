"""Turns a model's validated arguments into the arguments of the Python call."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.interface import UNKNOWN, Param


@dataclass(slots=True)
class Binding:
    llm_to_python: Mapping[str, str]
    fixed: Mapping[str, Any]
    context_names: tuple[str, ...]
    by_position: tuple[Param, ...]
    """The leading parameters that cannot be passed by keyword."""
    variadic: str | None
    field_defaults: Mapping[str, Callable[[], Any]]
    """Makes the default of each left-out parameter that has `Field()` in place of one."""

    @property
    def changes_nothing(self) -> bool:
        supplies = self.fixed or self.context_names or self.field_defaults
        return not (supplies or self.llm_to_python or self.by_position or self.variadic)

    def bind(
        self, arguments: Mapping[str, Any], injected: Mapping[str, Any], ctx: ToolContext | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        renamed = self.llm_to_python
        values = {renamed.get(name, name): value for name, value in arguments.items()}
        for name, make_default in self.field_defaults.items():
            values[name] = make_default()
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
        return (*(values.pop(parameter.name, parameter.default) for parameter in needed), *rest)

    def prerequisites(self, shown: Mapping[str, str], supplied: Container[str]) -> dict[str, list[str]]:
        """Each optional positional argument whose default is unknown, with the later ones that need it.

        `shown` maps Python names to the model's.
        """
        names = [parameter.name for parameter in self.by_position] + (
            [self.variadic] if self.variadic else []
        )
        found = {}
        for index, parameter in enumerate(self.by_position):
            later = [name for name in names[index + 1 :] if name in shown or name in supplied]
            if parameter.default is not UNKNOWN or parameter.name in supplied or not later:
                continue
            if parameter.name not in shown or not all(name in shown for name in later):
                raise ToolDefinitionError(
                    f"{parameter.name!r} has no known default, and must be passed before {later[0]!r}. "
                    "Supply it with fixed=."
                )
            found[shown[parameter.name]] = [shown[name] for name in later]
        return found
