"""Works out the type, schema and description of one parameter."""

from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import SCALAR_TYPES
from toolrail._schema.properties import Property
from toolrail._schema.type_schemas import plain_schema
from toolrail._signature.interface import EMPTY, UNKNOWN, VARIADIC, Interface, Kind, Param, is_field
from toolrail._signature.prose import MAX_PARAMETER_DESCRIPTION, shorten
from toolrail._signature.type_expressions import union_of
from toolrail._signature.type_forms import (
    NO_FORM,
    is_union,
    label_of,
    without_metadata,
)


def property_for(
    parameter: Param, interface: Interface, notes: list[str], exposed: tuple[str, ...]
) -> Property | None:
    """None when the parameter is optional and JSON cannot express it."""
    default = UNKNOWN if parameter.kind in VARIADIC else parameter.default
    shown = Property(parameter, parameter.annotation, default)
    if interface.schema is not None:
        return shown
    schema = plain_schema(shown.annotation)
    if schema is None or (type(default) not in SCALAR_TYPES and is_field(default)):
        from toolrail._schema.annotations import read_annotation

        schema = None
        read_annotation(shown, interface, notes)
    if shown.annotation is NO_FORM:
        return _leave_out(parameter, notes)
    if parameter.kind is Kind.VAR_POSITIONAL:
        shown.annotation, schema = list[shown.annotation], None  # type: ignore[name-defined]
    elif shown.default is None and not _takes_none(shown.annotation):
        shown.annotation, schema = union_of((shown.annotation, None)), None
    if schema is None and (schema := plain_schema(shown.annotation)) is None:
        from toolrail._schema.adapters import argument_schema

        try:
            schema, hidden = argument_schema(shown.annotation, exposed)
        except ToolDefinitionError as error:
            raise ToolDefinitionError(f"parameter {parameter.name!r}: {error}") from error.__cause__
        if hidden:
            names = ", ".join(hidden)
            notes.append(
                f"{parameter.name!r} leaves out credential and transport keys: {names} (see expose=)"
            )
    shown.type_schema = schema
    if not shown.description and (entry := interface.doc.entries.get(parameter.name)):
        shown.description = shorten(entry.text, MAX_PARAMETER_DESCRIPTION)
    if remark := interface.doc.remarks.get(parameter.name):
        shown.description = f"{shown.description} {shorten(remark, MAX_PARAMETER_DESCRIPTION)}".lstrip()
    return shown


def _takes_none(annotation: Any) -> bool:
    bare = annotation if is_union(annotation) else without_metadata(annotation)
    return bare is Any or (is_union(bare) and type(None) in bare.__args__)


def _leave_out(parameter: Param, notes: list[str]) -> Property | None:
    kind = "its type" if parameter.annotation is EMPTY else label_of(parameter.annotation)
    if not parameter.may_be_omitted:
        raise ToolDefinitionError(
            f"parameter {parameter.name!r} is required, and {kind} has no JSON form. "
            f"Supply it with fixed={{{parameter.name!r}: ...}} or inject=."
        )
    notes.append(f"{parameter.name!r} is left out: {kind} has no JSON form")
    return None
