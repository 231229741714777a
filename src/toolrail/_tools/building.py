"""Builds a ToolSpec from a callable, from a raw schema, or from another spec."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._data.libraries import inherits
from toolrail._signature.interface import Interface
from toolrail._tools.callables import name_of, read_callable
from toolrail._tools.option_checks import check_options, overlay
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import LEGAL_NAME, NAME_RULE, naming_errors


def build_spec(source: Any, options: Mapping[str, Any]) -> ToolSpec:
    """The spec of a callable. A spec, or an object with `__tool_spec__`, keeps its own options too."""
    if (base := spec_in(source)) is not None:
        return _rebuild(base, options) if options else base
    if not inspect.isfunction(source) and inherits(type(source), "langchain_core", "BaseTool"):
        from toolrail._tools.langchain_tools import read_langchain_tool

        with naming_errors(options.get("name") or source.name):
            return spec_from(read_langchain_tool(source), check_options(options))
    with naming_errors(options.get("name") or name_of(source) or type(source).__name__):
        return spec_from(read_callable(source), check_options(options))


def build_raw_spec(
    fn: Callable[..., Any],
    parameters: Mapping[str, Any],
    result_schema: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> ToolSpec:
    from toolrail._tools.raw_tools import read_raw_tool

    with naming_errors(options["name"]):
        return spec_from(read_raw_tool(fn, parameters, result_schema), check_options(options))


def spec_in(source: Any) -> ToolSpec | None:
    spec = source if isinstance(source, ToolSpec) else getattr(source, "__tool_spec__", None)
    return spec if isinstance(spec, ToolSpec) else None


def spec_from(interface: Interface, checked_options: Mapping[str, Any]) -> ToolSpec:
    name = checked_options.get("name") or name_of(interface.fn)
    if name is None:
        raise ToolDefinitionError("this callable has no name of its own. Pass name=.")
    if not LEGAL_NAME.fullmatch(name):
        raise ToolDefinitionError(f"a tool's name must be {NAME_RULE}. Pass name=.")
    return ToolSpec(name, interface, checked_options)


def _rebuild(base: ToolSpec, options: Mapping[str, Any]) -> ToolSpec:
    kept = {**base.options, "name": base.name, "description": base.description}
    with naming_errors(options.get("name") or base.name):
        spec = spec_from(base.interface, overlay(kept, check_options(options)))
    spec.follow(base, has_own_description=options.get("description") is not None)
    return spec
