"""Builds the specs behind a `FunctionTool`: the one that models see, and the one that Python callers use."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from toolrail import ToolDefinitionError, ToolSpec
from toolrail._function_tool.python_objects import widened
from toolrail._function_tool.views import FunctionDefinition
from toolrail._signature.interface import name_of
from toolrail._tools.building import build_spec, spec_from, spec_in
from toolrail._tools.callables import read_callable
from toolrail._tools.option_checks import check_options
from toolrail._tools.tool_names import naming_errors
from toolrail.training._component import Component, FunGradComponent, GradComponent

NAME_OF_A_LAMBDA = "anonymous"

_FORWARDING_CALLS = (Component.__call__, GradComponent.__call__)


class Specs(NamedTuple):
    shown: ToolSpec
    run: ToolSpec
    """`shown` itself, unless a parameter takes Python objects that JSON cannot express."""
    unfit: str | None = None
    """Why no model could call the tool, if one of those parameters is required."""


def get_fun_schema(name: str, func: Callable[..., Any]) -> dict[str, Any]:
    """The JSON Schema of a function's arguments. `name` is used in error messages."""
    if isinstance(func, Component) and hasattr(func, "_shown_spec"):
        func = func._shown_spec()
    with naming_errors(name):
        return specs_of(func, None, {}).shown.json_schema()


def specs_of(fn: Any, definition: FunctionDefinition | None, options: Mapping[str, Any]) -> Specs:
    specs = _build(fn, options) if definition is None else _build_as_defined(fn, definition, options)
    if specs.run is not specs.shown:
        specs.run.follow(specs.shown, has_own_description=False)
    return specs


def _build_as_defined(fn: Any, definition: FunctionDefinition, options: Mapping[str, Any]) -> Specs:
    if not isinstance(definition, FunctionDefinition):
        raise ToolDefinitionError(
            f"definition= takes a FunctionDefinition, not a {type(definition).__name__}."
        )
    specs = _build(fn, {"name": definition.func_name, "description": definition.func_desc or None, **options})
    properties = (definition.func_parameters or {}).get("properties", {})
    described = {name: p for name, p in properties.items() if isinstance(p, Mapping) and "description" in p}
    if described:
        specs.shown.describe(parameters={name: p["description"] for name, p in described.items()})
    return specs


def _build(fn: Any, options: Mapping[str, Any]) -> Specs:
    if spec_in(fn) is not None:
        shown = build_spec(fn, options)
        wide = widened(shown.interface)
        kept = {**shown.options, "name": shown.name, "description": shown.description}
        return Specs(shown, shown if wide is None else spec_from(wide, kept))
    fn = _as_function(fn)
    name = options.get("name") or _name_of(fn)
    with naming_errors(name):
        checked = check_options({**options, "name": name})
        interface = read_callable(fn)
        wide = widened(interface)
        run = spec_from(wide or interface, checked)
    try:
        return Specs(run if wide is None else spec_from(interface, checked), run)
    except ToolDefinitionError as error:
        return Specs(run, run, f"Tool {name!r}: {error}")


def _as_function(fn: Any) -> Any:
    """A component's `__call__` takes anything, so the tool shows the function that it passes the call to."""
    component = fn.__self__ if inspect.ismethod(fn) and fn.__name__ == "__call__" else fn
    if not isinstance(component, Component) or type(component).__call__ not in _FORWARDING_CALLS:
        return fn
    inner = component.fn if isinstance(component, FunGradComponent) else component.call

    @functools.wraps(inner)
    def call(*args: Any, **kwargs: Any) -> Any:
        return component(*args, **kwargs)

    call.__name__ = _name_of(inner) if isinstance(component, FunGradComponent) else _name_of(component)
    if not isinstance(component, FunGradComponent):
        call.__doc__ = inner.__doc__ or type(component).__doc__
    return call


def _name_of(fn: Any) -> str:
    while isinstance(fn, functools.partial) and name_of(fn) in (None, "__call__"):
        fn = fn.func
    name = name_of(fn)
    if name == "__call__" and inspect.ismethod(fn):
        return type(fn.__self__).__name__
    return name or (NAME_OF_A_LAMBDA if inspect.isroutine(fn) else type(fn).__name__)


def written_function(fn: Any) -> Any:
    """The function whose kind decides a tool's `function_type`."""
    return fn if (shown := _as_function(fn)) is fn else shown.__wrapped__
