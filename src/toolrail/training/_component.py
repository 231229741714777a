"""The parts of a pipeline, which hold its parameters."""

import copy
import functools
from collections.abc import Awaitable, Callable, Iterator
from inspect import isawaitable
from typing import Any, Self

from toolrail import Registry, ToolSpec
from toolrail.training._copying import Copyable, Memo, rebound
from toolrail.training._descriptions import Description, descriptions_of
from toolrail.training._parameter import Parameter
from toolrail.training._step import TraceStep, for_caller, plain


class Component(Copyable):
    """Holds parameters, tools and other components in its attributes, also inside lists and dicts.

    Write `call`. In training mode the components that it calls return `Parameter`s.
    """

    training = False

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define call().")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the component does in training mode."""
        return self.call(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self.training:
            return self.call(*args, **kwargs)
        node = self.forward(*args, **kwargs)
        return _for_caller_later(node) if isawaitable(node) else for_caller(node)

    def train(self, mode: bool = True) -> Self:
        """Put this component, and every one inside it, in training mode."""
        for component in self.components():
            component.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def components(self) -> list["Component"]:
        """This component and every one inside it."""
        return [part for _, part in _parts(self, "", set()) if isinstance(part, Component)]

    def named_parameters(self) -> dict[str, Parameter]:
        """Every parameter inside: by its attribute path, or as `tool:NAME` and `tool:NAME.PARAMETER`."""
        return named_parameters_of(self)

    def parameters(self) -> list[Parameter]:
        return list(self.named_parameters().values())

    def clear_gradients(self) -> None:
        for parameter in self.parameters():
            parameter.gradients.clear()

    def _attributes(self) -> dict[str, Any]:
        """The values to search for parameters and components."""
        return vars(self)

    def _check_can_optimize(self) -> None:
        """Raise `ToolDefinitionError` if new texts would not change what this component returns."""


class GradComponent(Component):
    """A component that is one step of a trace. Its `call`, sync or async, only ever sees plain values."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.training:
            return super().__call__(*args, **kwargs)
        return self.call(*plain(args, []), **plain(kwargs, []))

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call, and return a `Parameter` linked to the arguments, the inner steps and the parameters."""
        with TraceStep(self._label(), args, kwargs) as step:
            output = self.call(*step.args, **step.kwargs)
        if isawaitable(output):
            return self._finish_later(step, output)
        return step.finish(output, self.parameters())

    async def _finish_later(self, step: TraceStep, pending: Awaitable[Any]) -> Parameter:
        with step:
            output = await pending
        return step.finish(output, self.parameters())

    def _label(self) -> str:
        return type(self).__name__


class FunGradComponent(GradComponent):
    """A function as a step. `uses` lists the parameters and components that it reads. Also a decorator."""

    def __init__(self, fn: Callable[..., Any], *uses: Parameter | Component) -> None:
        if not callable(fn):
            raise TypeError(f"FunGradComponent takes a function, not a {type(fn).__name__}.")
        for used in uses:
            if not isinstance(used, Parameter | Component):
                raise TypeError(
                    "After its function, FunGradComponent takes the parameters and components that it reads, "
                    f"not a {type(used).__name__}."
                )
        self.fn = fn
        self.owner = component_behind(fn)
        self.uses = uses
        functools.update_wrapper(self, fn, updated=())

    def __deepcopy__(self, memo: Memo) -> Self:
        clone = memo[id(self)] = copy.copy(self)
        fn = rebound(self.fn, memo)
        if fn is not self.fn:  # a function that was not rebound still reads the originals
            rest = {name: value for name, value in vars(self).items() if value is not self.fn}
            vars(clone).update(copy.deepcopy(rest, memo), fn=fn, __wrapped__=fn)
        return clone

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def _label(self) -> str:
        return getattr(self.fn, "__name__", type(self.fn).__name__)


def data_of(value: Any) -> Any:
    return value.data if isinstance(value, Parameter) else value


def component_behind(fn: Any) -> Component | None:
    """The component that a callable is, or is a method of."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    owner = fn if isinstance(fn, Component) else getattr(fn, "__self__", None)
    return owner if isinstance(owner, Component) else None


def named_parameters_of(holder: Component | Registry) -> dict[str, Parameter]:
    named: dict[str, Parameter] = {}
    for path, part in _parts(holder, "", set()):
        if isinstance(part, Parameter):
            first = name = part.name if isinstance(part, Description) else path
            count = 1
            while name in named:  # two tools of one name
                count += 1
                name = f"{first}#{count}"
            named[name] = part
    return named


def _parts(value: Any, path: str, seen: set[Any]) -> Iterator[tuple[str, Component | Parameter]]:
    if (mark := _identity_of(value)) in seen:
        return
    seen.add(mark)
    if isinstance(value, Component | Parameter):
        yield path, value
    for key, member in _members(value):
        yield from _parts(member, f"{path}.{key}" if path else str(key), seen)


_SEARCHED = (Component, Parameter, Registry, ToolSpec, dict, list, tuple)


def _identity_of(value: Any) -> Any:
    # A description may be freed during the search, and its id reused, so hold the object itself.
    return value if isinstance(value, Description) else id(value)


def _members(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Parameter):
        return []
    if isinstance(value, ToolSpec):
        return list(enumerate(descriptions_of(value)))
    if isinstance(value, Component):
        value = value._attributes()
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return [(key, member) for key, member in members if isinstance(member, _SEARCHED)]


async def _for_caller_later(node: Awaitable[Any]) -> Any:
    return for_caller(await node)
