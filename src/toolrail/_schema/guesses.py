"""Guesses the type of a parameter that has no usable annotation."""

from collections.abc import Iterator
from typing import Any

from toolrail._schema.interface import EMPTY, UNKNOWN, Interface, Parameter
from toolrail._schema.narrowing import NO_FORM, Narrower
from toolrail._schema.type_schemas import lenient


def guess_type(parameter: Parameter, default: Any, interface: Interface) -> tuple[Any, str | None]:
    """A type that refuses nothing (or NO_FORM, for an optional parameter), and where it comes from."""
    for source, guess in _candidates(parameter, default, interface):
        narrowed = Narrower(interface.scope).narrow(guess)
        if narrowed is NO_FORM and parameter.may_be_omitted:
            return NO_FORM, source
        if narrowed is not NO_FORM and narrowed is not Any:
            return lenient(narrowed), source
    return Any, None


def _candidates(parameter: Parameter, default: Any, interface: Interface) -> Iterator[tuple[str, Any]]:
    if default is not EMPTY and default is not UNKNOWN and default is not None:
        yield "its default", type(default)
