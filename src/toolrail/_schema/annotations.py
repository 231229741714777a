"""Reads a parameter whose annotation is not a plain JSON type: its metadata, its JSON form, or a guess."""

from functools import partial
from typing import Annotated, Any, get_args, get_origin

from toolrail._schema.metadata import as_limits, field_limits
from toolrail._schema.narrowing import Narrower
from toolrail._schema.properties import Property
from toolrail._schema.type_schemas import is_lenient
from toolrail._signature.interface import EMPTY, UNKNOWN, Interface, is_field
from toolrail._signature.type_forms import NO_FORM, is_qualified, text_in


def read_annotation(shown: Property, interface: Interface, notes: list[str]) -> None:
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
        from toolrail._schema.guesses import guess_type

        narrowed, source = guess_type(shown.parameter, shown.default, interface, narrower)
        lack = "has no annotation" if written is EMPTY else "has an annotation that cannot be resolved"
        guess = f"its type is guessed from {source}" if source else "it takes any value"
        remarks = [f"{name!r} {lack}: {guess}"]
    else:
        remarks = [f"part of the annotation of {name!r} cannot be resolved"] if narrower.unresolved else []
    if narrower.dropped:
        remarks.append(
            f"{name!r} leaves out what has no JSON form: {', '.join(dict.fromkeys(narrower.dropped))}"
        )
    if narrower.opened and not is_missing:
        remarks.append(f"{name!r} is shown without the `object` in {narrower.opened[0]}, and takes any value")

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
            limits += as_limits(each)
    return annotation, limits


def _read_field(shown: Property, info: Any) -> None:
    shown.description = info.description or shown.description
    aliases = (info.validation_alias, info.alias, shown.alias)
    shown.alias = next((alias for alias in aliases if isinstance(alias, str)), None)
    if not info.is_required() and (shown.default is EMPTY or shown.make_default):
        shown.default = UNKNOWN if info.default_factory else info.default
        shown.make_default = partial(info.get_default, call_default_factory=True, validated_data={})
