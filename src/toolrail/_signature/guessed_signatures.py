"""Parameters that a signature does not show: those of some builtins, and the names that **kwargs takes."""

import dataclasses
import re
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.interface import EMPTY, UNKNOWN, Interface, Kind, Param
from toolrail._signature.stub_lookup import overloads_in_stubs

_NESTED = re.compile(r"""'[^']*'|"[^"]*"|\([^()]*\)|\{[^{}]*\}|(?<=[\w=])\[[^\[\],][^\[\]]*\]""")
_PIECE = re.compile(r"[\[\]]|[^\[\],]+")
_PARAMETER = re.compile(r"(\*{0,2})([^\W\d]\w*)\s*(?::[^=]*)?(=.*)?")


def guess_parameters(interface: Interface) -> list[Param]:
    """Read the parameters of a callable with no signature from its docstring's first line, or its stubs."""
    overloads = overloads_in_stubs(interface)
    clinic = getattr(interface.target, "__text_signature__", None)
    line = clinic[1:-1] if isinstance(clinic, str) else interface.doc.call_line
    parameters = None if line is None else _parse_call_line(line)
    if parameters is not None:
        interface.notes.append("it has no signature: its parameters are taken from its docstring")
        return _corrected_by(overloads, parameters)
    if overloads:
        interface.notes.append("it has no signature: its parameters are taken from stubs")
        return _widest(overloads)
    raise ToolDefinitionError("its signature cannot be read. Declare the parameters with wrap_schema().")


def _parse_call_line(line: str) -> list[Param] | None:
    """Parse a line such as `x, [base=math.e]`. Returns None if part of it is not understood."""
    parameters: list[Param] = []
    depth, is_keyword_only = 0, False
    for piece in filter(None, map(str.strip, _PIECE.findall(_NESTED.sub("", line)))):
        if piece in "[]":
            depth += 1 if piece == "[" else -1
        elif piece == "/":
            for earlier in parameters:
                earlier.kind = Kind.POSITIONAL_ONLY
        elif piece == "*":
            is_keyword_only = True
        elif match := _PARAMETER.fullmatch(piece):
            stars, name, default = match.groups()
            kind = _kind(stars, is_keyword_only, is_named=bool(default) and not depth)
            is_optional = not stars and (default or depth)
            parameters.append(Param(name, kind, default=UNKNOWN if is_optional else EMPTY))
            is_keyword_only = is_keyword_only or bool(stars)
        elif not piece.startswith("$"):  # $self and $module are bound already
            return None
    return parameters


def _kind(stars: str, is_keyword_only: bool, is_named: bool) -> Kind:
    if stars:
        return Kind.VAR_POSITIONAL if stars == "*" else Kind.VAR_KEYWORD
    if is_keyword_only:
        return Kind.KEYWORD_ONLY
    return Kind.POSITIONAL_OR_KEYWORD if is_named else Kind.POSITIONAL_ONLY


def _corrected_by(overloads: list[list[Param]], parameters: list[Param]) -> list[Param]:
    """Use stubs to correct which parameters are optional or positional-only. Docstrings are often wrong."""
    by_position = {each.name for one in overloads for each in one if each.kind is Kind.POSITIONAL_ONLY}
    optional = {each.name for one in overloads for each in one if each.default is UNKNOWN}
    for parameter in parameters:
        if parameter.name in optional:
            parameter.default = UNKNOWN
        if parameter.kind is Kind.POSITIONAL_OR_KEYWORD and parameter.name in by_position:
            parameter.kind = Kind.POSITIONAL_ONLY
    return parameters


def _widest(overloads: list[list[Param]]) -> list[Param]:
    """Return the longest overload, in which a parameter is required only if every overload requires it."""
    required = [{each.name for each in one if each.default is EMPTY} for one in overloads]
    always = set.intersection(*required)
    return [
        dataclasses.replace(each, annotation=EMPTY, default=EMPTY if each.name in always else UNKNOWN)
        for each in max(overloads, key=len)
    ]


def guess_keywords(interface: Interface, kwargs: Param) -> None:
    """Add the names that stubs or the docstring say **kwargs takes."""
    keyword_kinds = (Kind.POSITIONAL_OR_KEYWORD, Kind.KEYWORD_ONLY)
    stubbed = [
        each.name for one in overloads_in_stubs(interface) for each in one if each.kind in keyword_kinds
    ]
    documented = [name for name, entry in interface.doc.entries.items() if entry.is_keyword]
    annotation = EMPTY if kwargs.annotation is Any else kwargs.annotation
    for source, names in (("stubs", stubbed), ("its docstring", documented)):
        new = [name for name in dict.fromkeys(names) if _is_new_keyword(name, interface, kwargs)]
        interface.parameters += [Param(name, Kind.KEYWORD_ONLY, annotation, UNKNOWN) for name in new]
        if new:
            interface.notes.append(f"names for **{kwargs.name} are taken from {source}")


def _is_new_keyword(name: str, interface: Interface, kwargs: Param) -> bool:
    is_generic = name in (kwargs.name, "self", "cls", "args", "kwargs", "kwds")
    return name.isidentifier() and not is_generic and not interface.declares(name)
