"""Works out the type, schema and description of one parameter."""

from typing import Any

from toolrail._schema.json_tree import SCALAR_TYPES, Schema
from toolrail._schema.properties import Property
from toolrail._schema.type_schemas import plain_schema
from toolrail._signature.interface import EMPTY, VARIADIC, Interface, Param, is_field
from toolrail._signature.prose import MAX_PARAMETER_DESCRIPTION, shorten

_NULL = {"type": "null"}


def property_for(
    parameter: Param, interface: Interface, notes: list[str], exposed: tuple[str, ...]
) -> Property | None:
    """Returns None for an optional parameter that JSON cannot express. Guesses are added to `notes`."""
    annotation, default = parameter.annotation, parameter.default
    if interface.schema is not None:
        return Property(
            parameter, annotation, default, interface.schema["properties"].get(parameter.name, {})
        )
    schema = plain_schema(annotation)
    if schema is not None and parameter.kind not in VARIADIC and _is_plain_default(default, schema):
        shown: Property | None = Property(parameter, annotation, default, schema)
    else:
        from toolrail._schema.annotations import read_annotation

        shown = read_annotation(parameter, interface, notes, exposed)
    if shown is None:
        return None
    if not shown.description and (entry := interface.doc.entries.get(parameter.name)):
        shown.description = shorten(entry.text, MAX_PARAMETER_DESCRIPTION)
    if remark := interface.doc.remarks.get(parameter.name):
        shown.description = f"{shown.description} {shorten(remark, MAX_PARAMETER_DESCRIPTION)}".lstrip()
    return shown


def _is_plain_default(default: Any, schema: Schema) -> bool:
    """False if the default changes the type: a `Field()` adds limits, and `x: int = None` adds null."""
    if default is None:
        return not schema or _NULL in schema.get("anyOf", ())
    return default is EMPTY or type(default) in SCALAR_TYPES or not is_field(default)
