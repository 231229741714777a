"""Guesses the type of a parameter that has no usable annotation: from stubs, docs, then its default."""

import datetime
import enum
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, Literal, get_args, get_origin

from toolrail._schema.narrowing import Narrower
from toolrail._schema.type_forms import NO_FORM, is_sentinel, is_union
from toolrail._schema.type_schemas import JSON_TYPES, lenient, plain_schema
from toolrail._signature.interface import Interface, Parameter
from toolrail._signature.type_expressions import union_of

_TELLING_DEFAULTS = (enum.Enum, datetime.date, datetime.time, datetime.timedelta, bytes, dict, set, frozenset)


def guess_type(parameter: Parameter, default: Any, interface: Interface) -> tuple[Any, str | None]:
    """A type that refuses nothing (or NO_FORM, for an optional parameter), and where it comes from."""
    for source, guess in _candidates(parameter, default, interface):
        narrowed = Narrower(interface.scope).narrow(guess)
        if narrowed is NO_FORM and parameter.may_be_omitted and not _is_scalar(default):
            return NO_FORM, source
        if narrowed not in (NO_FORM, Any, type(None)):
            return lenient(_admitting(narrowed, default)), source
    return Any, None


def _candidates(parameter: Parameter, default: Any, interface: Interface) -> Iterator[tuple[str, Any]]:
    overloads = overloads_in_stubs(interface)
    if stubbed := [each.annotation for one in overloads for each in one if _is_same(each, parameter)]:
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


def _is_same(stubbed: Parameter, parameter: Parameter) -> bool:
    if stubbed.is_variadic or parameter.is_variadic:
        return stubbed.kind is parameter.kind
    return stubbed.name.lstrip("_") == parameter.name.lstrip("_")


def _is_scalar(value: Any) -> bool:
    return value is not None and type(value) in JSON_TYPES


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


def overloads_in_stubs(interface: Interface) -> list[list[Parameter]]:
    for module, qualname in _places(interface):
        if _may_have_stubs(module.partition(".")[0]):
            from toolrail._signature.stubs import stub_overloads

            if overloads := stub_overloads(module, qualname):
                return overloads
    return []


def _places(interface: Interface) -> Iterator[tuple[str, str]]:
    """Each (module, qualified name) under which a stub may declare the callable."""
    target = interface.target
    module, qualname = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
    if not isinstance(qualname, str):
        return
    if isinstance(module, str):
        yield module, qualname
        yield module.partition(".")[0].lstrip("_"), qualname
    owner = getattr(target, "__self__", interface.owner)
    if owner is not None and not inspect.ismodule(owner):
        for cls in (owner if isinstance(owner, type) else type(owner)).__mro__:
            yield cls.__module__, f"{cls.__qualname__}.{qualname.rpartition('.')[2]}"


@lru_cache(maxsize=256)
def _may_have_stubs(package: str) -> bool:
    """Spares most programs the import of the stub reader."""
    if package in sys.stdlib_module_names:
        return True
    folders = getattr(sys.modules.get(package), "__path__", ())
    has_own = any(next(Path(folder).rglob("*.pyi"), None) for folder in folders)
    return has_own or any(Path(entry, f"{package}-stubs").is_dir() for entry in sys.path)
