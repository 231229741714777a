"""Builds a ToolSpec from a callable or from another spec.

A simple function with no options needs neither `callables` nor `option_checks`, so they load on first use.
"""

from collections.abc import Mapping
from types import FunctionType
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._data.libraries import inherits
from toolrail._signature.functions import read_simple_function
from toolrail._signature.interface import Interface, name_of
from toolrail._signature.sources import has_sources
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import LEGAL_NAME, NAME_RULE, naming_errors


def build_spec(source: Any, options: Mapping[str, Any]) -> ToolSpec:
    """Return the spec of a callable. A spec, or an object with `__tool_spec__`, keeps its own options too."""
    if (base := spec_in(source)) is not None:
        return _derive(base, options) if options else base
    if type(source) is not FunctionType and inherits(type(source), "langchain_core", "BaseTool"):
        from toolrail._tools.langchain_tools import read_langchain_tool

        with naming_errors(options.get("name") or source.name):
            return spec_from(read_langchain_tool(source), options)
    with naming_errors(options.get("name") or name_of(source) or type(source).__name__):
        if has_sources() or (interface := read_simple_function(source)) is None:
            from toolrail._tools.callables import read_callable

            interface = read_callable(source)
        return spec_from(interface, options)


def spec_in(source: Any) -> ToolSpec | None:
    spec = source if isinstance(source, ToolSpec) else getattr(source, "__tool_spec__", None)
    return spec if isinstance(spec, ToolSpec) else None


def spec_from(interface: Interface, options: Mapping[str, Any]) -> ToolSpec:
    """Check the options against the interface, and return the spec that they make together."""
    if not (options or interface.undeclared):
        return ToolSpec(_own_name(interface), interface, {})
    from toolrail._tools import option_checks

    options = option_checks.check_options(options)
    option_checks.check_parameter_names(interface, options)
    spec = ToolSpec(options.get("name") or _own_name(interface), interface, options)
    option_checks.check_policy(spec)
    return spec


def _own_name(interface: Interface) -> str:
    name = name_of(interface.fn)
    if name is None:
        raise ToolDefinitionError("this callable has no name of its own. Pass name=.")
    if not LEGAL_NAME.fullmatch(name):
        raise ToolDefinitionError(f"a tool's name must be {NAME_RULE}. Pass name=.")
    return name


def _derive(base: ToolSpec, options: Mapping[str, Any]) -> ToolSpec:
    from toolrail._tools.option_checks import check_options, overlay

    kept = {**base.options, "name": base.name, "description": base.description}
    with naming_errors(options.get("name") or base.name):
        spec = spec_from(base.interface, overlay(kept, check_options(options)))
    spec.follow(base, has_own_description=options.get("description") is not None)
    return spec
