"""Reads a tool that is given as a JSON Schema and a function to run."""

from collections.abc import Mapping
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.normalizing import normalize_schema
from toolrail._signature.interface import EMPTY, Interface, Kind, Param
from toolrail._tools.building import spec_from
from toolrail._tools.callables import read_callable
from toolrail._tools.declared import read_schema
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import naming_errors


def build_raw_spec(
    fn: Any,
    parameters: Mapping[str, Any],
    result_schema: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> ToolSpec:
    with naming_errors(options["name"]):
        interface = _read_function(fn, parameters)
        if result_schema is not None:
            _read_result_schema(interface, result_schema)
        return spec_from(interface, options)


def _read_function(fn: Any, parameters: Mapping[str, Any]) -> Interface:
    """Return the interface of `fn(**arguments)`. The signature adds only hidden parameters."""
    if not callable(fn):
        raise ToolDefinitionError(f"fn must be callable, and a {type(fn).__name__} is not.")
    try:
        interface = read_callable(fn, guesses=False)
    except ToolDefinitionError:  # it has no signature to compare with the schema
        interface = Interface(fn, fn, owner=fn, kwargs=Param("kwargs", Kind.VAR_KEYWORD))
    own = {each.name: each for each in interface.parameters if not each.is_variadic}
    read_schema(interface, parameters)
    _fit_to_function(interface, own)
    return interface


def _read_result_schema(interface: Interface, declared: Mapping[str, Any]) -> None:
    """An invalid result schema is left out with a note, since the tool is usable without one."""
    try:
        interface.result_schema, _ = normalize_schema(declared, "result_schema")
    except ToolDefinitionError as error:
        if not isinstance(declared, Mapping):
            raise
        interface.notes.append(f"its result schema is left out: {str(error).removesuffix('.')}")


def _fit_to_function(interface: Interface, own: Mapping[str, Param]) -> None:
    """Refuse a schema that allows calls which the function cannot take."""
    declared = {each.name: each for each in interface.parameters if each.name not in interface.bound}
    if interface.kwargs is None and (strays := [name for name in declared if name not in own]):
        raise ToolDefinitionError(f"the schema declares {strays[0]!r}, which the function cannot take.")
    for name, written in own.items():
        if written.kind is Kind.POSITIONAL_ONLY:
            raise ToolDefinitionError(f"the function must take {name!r} by keyword. Wrap it in a lambda.")
        if written.is_context:
            declared[name] = Param(name, Kind.KEYWORD_ONLY, is_context=True)
        elif name not in declared:
            interface.undeclared[name] = written
        elif written.default is EMPTY and declared[name].default is not EMPTY:
            interface.notes.append(f"{name!r} is made required, since the function has no default for it")
            declared[name].default = EMPTY
            (interface.schema or {}).setdefault("required", []).append(name)
    interface.parameters = list(declared.values())
