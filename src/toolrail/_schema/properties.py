"""One parameter as a model sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, get_args, get_origin

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.defaults import shown_default
from toolrail._schema.narrowing import Narrower, field_limits
from toolrail._schema.type_forms import (
    NO_FORM,
    is_qualified,
    is_union,
    label_of,
    text_in,
    without_metadata,
)
from toolrail._schema.type_schemas import Schema, is_lenient, plain_schema, type_schema
from toolrail._signature.interface import EMPTY, UNKNOWN, Interface, Kind, Parameter, is_field
from toolrail._signature.prose import MAX_PARAMETER_DESCRIPTION, shorten
from toolrail._signature.type_expressions import union_of


@dataclass(slots=True)
class Property:
    parameter: Parameter
    annotation: Any
    default: Any
    description: str = ""
    alias: str | None = None
    make_default: Callable[[], Any] | None = None
    """For a `Field()` default, which the function cannot supply itself."""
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


def property_for(parameter: Parameter, interface: Interface, notes: list[str]) -> Property | None:
    """None when the parameter is optional and JSON cannot express it."""
    default = UNKNOWN if parameter.is_variadic else parameter.default
    shown = Property(parameter, parameter.annotation, default)
    if interface.schema is not None:
        return shown
    schema = plain_schema(shown.annotation)
    if schema is None or is_field(default):
        schema = None
        _narrow(shown, interface, notes)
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
    bare = without_metadata(annotation)
    return bare is Any or (is_union(bare) and type(None) in get_args(bare))


def _narrow(shown: Property, interface: Interface, notes: list[str]) -> None:
    name = shown.parameter.name
    written, limits = _read_metadata(shown)
    narrower = Narrower(shown.parameter.scope or interface.scope)
    narrowed = Any if written is EMPTY else narrower.narrow(written)
    is_missing = written is EMPTY or (narrowed is Any and narrower.unresolved)
    limits = narrower.known(limits)
    if any(type(each).__name__ == "SkipJsonSchema" for each in limits):
        narrowed, limits, is_missing = NO_FORM, [], False
    if narrowed is NO_FORM and limits:
        narrowed, limits = narrower.narrow(Annotated[written, *limits]), []

    if is_missing:
        from toolrail._signature.guesses import guess_type

        narrowed, source = guess_type(shown.parameter, shown.default, interface)
        lack = "has no annotation" if written is EMPTY else "has an annotation that cannot be resolved"
        guess = f"its type is guessed from {source}" if source else "it takes any value"
        remarks = [f"{name!r} {lack}: {guess}"]
    else:
        remarks = [f"part of the annotation of {name!r} cannot be resolved"] if narrower.unresolved else []
    if narrower.dropped:
        remarks.append(
            f"{name!r} leaves out what has no JSON form: {', '.join(dict.fromkeys(narrower.dropped))}"
        )

    shown.annotation = narrowed
    if narrowed is not NO_FORM:
        notes += remarks
        shown.is_guessed, shown.is_resolved = is_lenient(narrowed), not narrower.unresolved
        shown.annotation = Annotated[narrowed, *limits] if limits else narrowed


def _read_metadata(shown: Property) -> tuple[Any, list[Any]]:
    """Take texts, aliases and defaults from `Annotated` and `Field()`. Gives the bare type and its limits."""
    annotation = shown.annotation
    metadata: list[Any] = []
    while is_qualified(annotation) or get_origin(annotation) is Annotated:
        annotation, *more = get_args(annotation)
        metadata = more + metadata
    if is_field(shown.default):
        metadata.append(shown.default)
        shown.default = EMPTY
    limits = []
    for each in metadata:
        if is_field(each):
            _read_field(shown, each)
            limits += field_limits(each)
        elif text := text_in(each):
            shown.description = shown.description or text
        else:
            limits.append(each)
    return annotation, limits


def _read_field(shown: Property, info: Any) -> None:
    shown.description = info.description or shown.description
    aliases = (info.validation_alias, info.alias, shown.alias)
    shown.alias = next((alias for alias in aliases if isinstance(alias, str)), None)
    if not info.is_required() and (shown.default is EMPTY or shown.make_default):
        shown.default = UNKNOWN if info.default_factory else info.default
        shown.make_default = partial(info.get_default, call_default_factory=True, validated_data={})


def _leave_out(parameter: Parameter, notes: list[str]) -> Property | None:
    kind = "its type" if parameter.annotation is EMPTY else label_of(parameter.annotation)
    if not parameter.may_be_omitted:
        raise ToolDefinitionError(
            f"parameter {parameter.name!r} is required, and {kind} has no JSON form. "
            f"Supply it with fixed={{{parameter.name!r}: ...}} or inject=."
        )
    notes.append(f"{parameter.name!r} is left out: {kind} has no JSON form")
    return None
