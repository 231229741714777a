"""Guesses the type of a parameter that has no usable annotation: from stubs, docs, then its default."""

import dataclasses
import datetime
import enum
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, Literal, get_args, get_origin

from toolrail._schema.json_tree import SCALAR_TYPES
from toolrail._schema.narrowing import Narrower
from toolrail._schema.type_schemas import lenient, plain_schema
from toolrail._signature.interface import Interface, Kind, Param
from toolrail._signature.stub_lookup import overloads_in_stubs
from toolrail._signature.type_expressions import union_of
from toolrail._signature.type_forms import NO_FORM, is_sentinel, is_union

_TELLING_DEFAULTS = (enum.Enum, datetime.date, datetime.time, datetime.timedelta, bytes, dict, set, frozenset)


def guess_type(
    parameter: Param, default: Any, interface: Interface, outer: Narrower
) -> tuple[Any, str | None]:
    """Returns a lenient type (or NO_FORM, for an optional parameter), and the source of the guess."""
    for source, guess in _candidates(parameter, default, interface):
        narrowed = dataclasses.replace(outer, scope=interface.scope, dropped=[], unresolved=[]).narrow(guess)
        if narrowed is NO_FORM and parameter.may_be_omitted and not _is_scalar(default):
            return NO_FORM, source
        if narrowed not in (NO_FORM, Any, type(None)):
            return lenient(_admitting(narrowed, default)), source
    return Any, None


def _candidates(parameter: Param, default: Any, interface: Interface) -> Iterator[tuple[str, Any]]:
    overloads = overloads_in_stubs(interface)
    if stubbed := [each.annotation for one in overloads for each in _matches(one, parameter, interface)]:
        yield "stubs", union_of(stubbed)
    entry = interface.doc.entries.get(parameter.name)
    if entry and entry.type_text:
        from toolrail._signature.doc_types import type_from_text

        documented = type_from_text(entry.type_text, interface.scope)
        # The docs of *args give the type of one value, or of them all.
        if not (parameter.is_variadic and (get_origin(documented) or documented) in (list, tuple, dict)):
            yield "its docstring", documented
    if (implied := _implied_by(default)) is not None and not is_sentinel(implied):
        yield "its default", implied


def _matches(overload: list[Param], parameter: Param, interface: Interface) -> list[Param]:
    """By name, or else by position, since stubs often rename a positional-only parameter."""
    named = [each for each in overload if _is_same(each, parameter)]
    if named or parameter.kind is not Kind.POSITIONAL_ONLY or len(overload) != len(interface.parameters):
        return named
    pairs = zip(overload, interface.parameters, strict=True)
    return [stubbed for stubbed, own in pairs if own is parameter and stubbed.kind is own.kind]


def _is_same(stubbed: Param, parameter: Param) -> bool:
    if stubbed.is_variadic or parameter.is_variadic:
        return stubbed.kind is parameter.kind
    return stubbed.name.lstrip("_") == parameter.name.lstrip("_")


def _is_scalar(value: Any) -> bool:
    return value is not None and type(value) in SCALAR_TYPES


def _implied_by(default: Any) -> Any:
    if _is_scalar(default) or isinstance(default, _TELLING_DEFAULTS) or type(default).__module__ == "decimal":
        return type(default)
    if type(default) in (list, tuple):
        kinds = {type(item) if _is_scalar(item) else Any for item in default}
        return list[kinds.pop() if len(kinds) == 1 else Any]  # type: ignore[misc]
    if isinstance(default, PurePath):
        return Path
    return Callable if inspect.isroutine(default) else None


def _admitting(guess: Any, default: Any) -> Any:
    """The guess, widened if its own default shows that it is too narrow."""
    if not _is_scalar(default):
        return guess
    for member in get_args(guess) if is_union(guess) else (guess,):
        is_choice = get_origin(member) is Literal and default in get_args(member)
        if is_choice or member is type(default) or (member is float and type(default) is int):
            return guess
    is_converted = isinstance(guess, type) and plain_schema(guess) is None
    return guess if is_converted else union_of((guess, type(default)))
