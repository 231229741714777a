"""Reads parameters that a JSON Schema declares."""

from collections.abc import Mapping
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import copy_json, resolve_pointer
from toolrail._schema.normalizing import normalize_schema
from toolrail._schema.reshaping import ROOT_NAME, without_unused_definitions
from toolrail._schema.type_schemas import Schema
from toolrail._signature.docstrings import Docstring
from toolrail._signature.interface import EMPTY, UNKNOWN, Interface, Kind, Parameter
from toolrail._signature.scopes import Scope


def read_raw_tool(
    fn: Any, parameters: Mapping[str, Any], result_schema: Mapping[str, Any] | None
) -> Interface:
    """The interface of `fn(**arguments)`. Its own signature adds only what the model never sees."""
    from toolrail._signature.callables import read_callable

    if not callable(fn):
        raise ToolDefinitionError(f"fn must be callable, and a {type(fn).__name__} is not.")
    try:
        interface = read_callable(fn, guesses=False)
    except ToolDefinitionError:  # it has no signature to compare with the schema
        interface = Interface(fn, fn, fn, Scope(), Docstring(), kwargs=Parameter("kwargs", Kind.VAR_KEYWORD))
    own = {each.name: each for each in interface.parameters if not each.is_variadic}
    read_schema(interface, parameters)
    _fit_to_function(interface, own)
    if result_schema is not None:
        _read_result_schema(interface, result_schema)
    return interface


def _read_result_schema(interface: Interface, declared: Mapping[str, Any]) -> None:
    """It only describes the result, so the tool is still usable when it is invalid."""
    try:
        interface.result_schema, _ = normalize_schema(declared, "result_schema")
    except ToolDefinitionError as error:
        if not isinstance(declared, Mapping):
            raise
        interface.notes.append(f"its result schema is left out: {str(error).removesuffix('.')}")


def _fit_to_function(interface: Interface, own: Mapping[str, Parameter]) -> None:
    """Refuse a schema that allows calls which the function cannot take."""
    declared = {each.name: each for each in interface.parameters if each.name not in interface.bound}
    if interface.kwargs is None and (strays := [name for name in declared if name not in own]):
        raise ToolDefinitionError(f"the schema declares {strays[0]!r}, which the function cannot take.")
    for name, written in own.items():
        if written.kind is Kind.POSITIONAL_ONLY:
            raise ToolDefinitionError(f"the function must take {name!r} by keyword. Wrap it in a lambda.")
        if written.is_context:
            declared[name] = Parameter(name, Kind.KEYWORD_ONLY, is_context=True)
        elif name not in declared:
            interface.undeclared[name] = written
        elif written.default is EMPTY and declared[name].default is not EMPTY:
            interface.notes.append(f"{name!r} is made required, since the function has no default for it")
            declared[name].default = EMPTY
            (interface.schema or {}).setdefault("required", []).append(name)
    interface.parameters = list(declared.values())


def read_schema(interface: Interface, declared: Mapping[str, Any]) -> None:
    schema, notes = normalize_schema(declared, "parameters")
    schema = _with_root_in_place(schema)
    interface.notes += notes
    if schema.get("type") in (["object"], ["object", "null"], ["null", "object"]):
        schema["type"] = "object"
    if schema.setdefault("type", "object") != "object":
        raise ToolDefinitionError(f'the schema must have "type": "object", not {schema["type"]!r}.')
    schema.get("$defs", {}).get(ROOT_NAME, {}).setdefault("type", "object")
    properties = schema.setdefault("properties", {})
    required = schema.get("required", ())
    for name in required:
        properties.setdefault(name, {})
    interface.schema = schema
    interface.parameters = [
        Parameter(name, Kind.KEYWORD_ONLY, default=EMPTY if name in required else _default_in(body))
        for name, body in properties.items()
    ]


def _default_in(schema: Schema | bool) -> Any:
    return schema.get("default", UNKNOWN) if isinstance(schema, dict) else UNKNOWN


def _with_root_in_place(schema: Schema) -> Schema:
    """Providers and options need the properties at the top, where a recursive model has only a `$ref`."""
    if "$ref" not in schema or "properties" in schema:
        return schema
    root = resolve_pointer(schema, schema["$ref"])
    if not isinstance(root, dict):
        return schema
    return without_unused_definitions(copy_json(root) | {k: v for k, v in schema.items() if k != "$ref"})
