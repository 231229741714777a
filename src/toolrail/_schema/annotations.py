"""Reads a parameter that is more than a plain JSON type: its metadata, its JSON form, or a guess."""

from functools import partial
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.metadata import as_limits, field_limits
from toolrail._schema.narrowing import Narrower
from toolrail._schema.properties import Property
from toolrail._schema.type_schemas import is_lenient, plain_schema
from toolrail._signature.interface import EMPTY, UNKNOWN, Interface, Kind, Param, is_field
from toolrail._signature.type_expressions import union_of
from toolrail._signature.type_forms import (
    NO_FORM,
    is_qualified,
    is_union,
    label_of,
    text_in,
    without_metadata,
)


def read_annotation(
    parameter: Param, interface: Interface, notes: list[str], exposed: tuple[str, ...]
) -> Property | None:
    """Returns None for an optional parameter that JSON cannot express, and raises for a required one."""
    shown = Property(
        parameter, parameter.annotation, UNKNOWN if parameter.is_variadic else parameter.default, {}
    )
    remarks = _narrow(shown, interface)
    if shown.annotation is NO_FORM:
        notes.append(_why_left_out(parameter))
        return None
    notes += remarks
    if parameter.kind is Kind.VAR_POSITIONAL:
        shown.annotation = list[shown.annotation]  # type: ignore[name-defined]
    elif shown.default is None and not _takes_none(shown.annotation):
        shown.annotation = union_of((shown.annotation, None))
    if (schema := plain_schema(shown.annotation)) is None:
        from toolrail._schema.adapters import argument_schema

        try:
            schema, listed, shown.hidden_by_class = argument_schema(shown.annotation, exposed)
        except ToolDefinitionError as error:
            raise ToolDefinitionError(f"parameter {parameter.name!r}: {error}") from error.__cause__
        if names := ", ".join(listed):
            notes.append(
                f"{parameter.name!r} leaves out credential and transport keys: {names} (see expose=)"
            )
    shown.type_schema = schema
    return shown


def _narrow(shown: Property, interface: Interface) -> list[str]:
    """Replace the annotation with the part that JSON can express, or with a guess. Returns the notes."""
    name = shown.parameter.name
    written, limits = _read_metadata(shown)
    narrower = Narrower(shown.parameter.scope or interface.scope)
    narrowed = Any if written is EMPTY else narrower.narrow(written)
    is_missing = written is EMPTY or (narrowed is Any and narrower.unresolved)
    limits = narrower.known(limits)
    if any(type(each).__name__ == "SkipJsonSchema" for each in limits):
        narrowed, limits, is_missing = NO_FORM, [], False
    if narrowed is NO_FORM and limits:  # the metadata may teach pydantic the type
        narrowed, limits = narrower.narrow(Annotated[written, *limits]), []

    if is_missing:
        from toolrail._schema.guesses import guess_type

        narrowed, source = guess_type(shown.parameter, shown.default, interface, narrower)
        lack = "has no annotation" if written is EMPTY else "has an annotation that cannot be resolved"
        guess = f"its type is guessed from {source}" if source else "it takes any value"
        notes = [f"{name!r} {lack}: {guess}"]
    else:
        notes = [f"part of the annotation of {name!r} cannot be resolved"] if narrower.unresolved else []
    if narrower.dropped:
        notes.append(
            f"{name!r} leaves out what has no JSON form: {', '.join(dict.fromkeys(narrower.dropped))}"
        )
    if narrower.opened and not is_missing:
        notes.append(f"{name!r} is shown without the `object` in {narrower.opened[0]}, and takes any value")
    shown.is_guessed, shown.is_resolved = is_lenient(narrowed), not narrower.unresolved
    shown.annotation = Annotated[narrowed, *limits] if limits and narrowed is not NO_FORM else narrowed
    return notes


def _read_metadata(shown: Property) -> tuple[Any, list[Any]]:
    """Take the description, alias and default from `Annotated` and `Field()`. Returns the type and limits."""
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
            limits += as_limits(each)
    return annotation, limits


def _read_field(shown: Property, info: Any) -> None:
    shown.description = info.description or shown.description
    aliases = (info.validation_alias, info.alias, shown.alias)
    shown.alias = next((alias for alias in aliases if isinstance(alias, str)), None)
    if not info.is_required() and (shown.default is EMPTY or shown.make_default):
        shown.default = UNKNOWN if info.default_factory else info.default
        shown.make_default = partial(info.get_default, call_default_factory=True, validated_data={})


def _takes_none(annotation: Any) -> bool:
    bare = without_metadata(annotation)
    return bare is Any or (is_union(bare) and NoneType in bare.__args__)


def _why_left_out(parameter: Param) -> str:
    kind = "its type" if parameter.annotation is EMPTY else label_of(parameter.annotation)
    if not parameter.may_be_omitted:
        raise ToolDefinitionError(
            f"parameter {parameter.name!r} is required, and {kind} has no JSON form. "
            f"Supply it with fixed={{{parameter.name!r}: ...}} or inject=."
        )
    return f"{parameter.name!r} is left out: {kind} has no JSON form"
