"""One parameter as a model sees it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.defaults import shown_default
from toolrail._schema.type_schemas import JSON_TYPES, Schema, plain_schema, type_schema
from toolrail._signature.interface import EMPTY, UNKNOWN, VARIADIC, Interface, Kind, Param, is_field
from toolrail._signature.prose import MAX_PARAMETER_DESCRIPTION, shorten
from toolrail._signature.type_expressions import union_of
from toolrail._signature.type_forms import (
    NO_FORM,
    is_union,
    label_of,
    without_metadata,
)


@dataclass(slots=True)
class Property:
    parameter: Param
    annotation: Any
    default: Any
    description: str = ""
    alias: str | None = None
    make_default: Callable[[], Any] | None = None
    """For a `Field()` default, which the function cannot supply itself."""
    listed_keys: tuple[str, ...] = ()
    """The TypedDict keys inside it that `expose=` can name."""
    is_guessed: bool = False
    is_resolved: bool = True
    type_schema: Schema = field(default_factory=dict)

    @property
    def is_required(self) -> bool:
        return self.default is EMPTY

    def described(self, type_schema: Schema) -> Schema:
        """A copy of the type's schema, with the description and the default."""
        details = {**type_schema, "description": self.description} if self.description else dict(type_schema)
        if self.default is not EMPTY and self.default is not UNKNOWN:
            default = shown_default(self.parameter.name, self.default)
            if (default is not None or self.default is None) and self.type_schema.get("format") != "password":
                details["default"] = default
        return details


def property_for(
    parameter: Param, interface: Interface, notes: list[str], exposed: Collection[str] = ()
) -> Property | None:
    """None when the parameter is optional and JSON cannot express it."""
    default = UNKNOWN if parameter.kind in VARIADIC else parameter.default
    shown = Property(parameter, parameter.annotation, default)
    if interface.schema is not None:
        return shown
    schema = plain_schema(shown.annotation)
    if schema is None or (type(default) not in JSON_TYPES and is_field(default)):
        from toolrail._schema.annotations import read_annotation

        schema = None
        read_annotation(shown, interface, notes, exposed)
    if shown.annotation is NO_FORM:
        return _leave_out(parameter, notes)
    if parameter.kind is Kind.VAR_POSITIONAL:
        shown.annotation, schema = list[shown.annotation], None  # type: ignore[name-defined]
    elif shown.default is None and not _takes_none(shown.annotation):
        shown.annotation, schema = union_of((shown.annotation, None)), None
    try:
        shown.type_schema = type_schema(shown.annotation) if schema is None else schema
    except ToolDefinitionError as error:
        raise ToolDefinitionError(f"parameter {parameter.name!r}: {error}") from error.__cause__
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
