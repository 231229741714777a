"""Turns a model's validated arguments into the arguments of the Python call."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.interface import UNKNOWN, Kind, Param


class Binding:
    def __init__(
        self,
        parameters: Sequence[Param],
        new_names: Mapping[str, str],
        options: Mapping[str, Any],
        field_defaults: Mapping[str, Callable[[], Any]],
    ) -> None:
        """`new_names` maps each shown parameter's Python name to the name that the model uses.

        `field_defaults` makes the value of each left-out parameter whose default is a `Field()`.
        """
        self.llm_to_python = {new: old for old, new in new_names.items() if new != old}
        self.context_names = [each.name for each in parameters if each.is_context]
        self._fixed = options.get("fixed", {})
        self._field_defaults = field_defaults
        self._by_position = _passed_by_position(parameters)
        self.prerequisites: dict[str, list[str]] = {}
        """Each optional positional argument with no known default, and the later ones that need it."""
        if self._by_position:
            self._find_prerequisites(new_names, {*self._fixed, *options.get("inject", ())})

    @property
    def changes_nothing(self) -> bool:
        supplies = self._fixed or self.context_names or self._field_defaults
        return not (supplies or self.llm_to_python or self._by_position)

    def bind(
        self, arguments: Mapping[str, Any], injected: Mapping[str, Any], ctx: ToolContext | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and the keyword arguments of the call."""
        renamed = self.llm_to_python
        values = {renamed.get(name, name): value for name, value in arguments.items()}
        for name, make_default in self._field_defaults.items():
            values[name] = make_default()
        values.update(self._fixed)
        values.update(injected)
        for name in self.context_names:
            values[name] = ToolContext() if ctx is None else ctx
        return self._take_positional(values) if self._by_position else (), values

    def _take_positional(self, values: dict[str, Any]) -> tuple[Any, ...]:
        needed = list(self._by_position)
        rest = tuple(values.pop(needed.pop().name, ())) if needed[-1].is_variadic else ()
        while needed and not rest and needed[-1].name not in values:
            needed.pop()
        return (*(values.pop(parameter.name, parameter.default) for parameter in needed), *rest)

    def _find_prerequisites(self, shown: Mapping[str, str], supplied: Container[str]) -> None:
        names = [parameter.name for parameter in self._by_position]
        for index, parameter in enumerate(self._by_position):
            later = [name for name in names[index + 1 :] if name in shown or name in supplied]
            if parameter.default is not UNKNOWN or parameter.name in supplied or not later:
                continue
            if parameter.name not in shown or not all(name in shown for name in later):
                raise ToolDefinitionError(
                    f"{parameter.name!r} has no known default, and must be passed before {later[0]!r}. "
                    "Supply it with fixed=."
                )
            self.prerequisites[shown[parameter.name]] = [shown[name] for name in later]


def _passed_by_position(parameters: Sequence[Param]) -> list[Param]:
    """Return the leading parameters that cannot be passed by keyword. *args, if there is one, comes last."""
    kinds = [each.kind for each in parameters]
    if Kind.VAR_POSITIONAL in kinds:
        return [each for each in parameters if each.kind <= Kind.VAR_POSITIONAL]
    return list(parameters[: kinds.count(Kind.POSITIONAL_ONLY)])
