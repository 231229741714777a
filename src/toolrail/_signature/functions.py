"""Reads an undecorated function from its code object, which is far quicker than `inspect.signature`."""

from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import FunctionType, GenericAlias, NoneType, UnionType
from typing import Any, Literal, get_overloads

from toolrail._signature.docstrings import parse_docstring
from toolrail._signature.interface import EMPTY, Interface, Kind, Param

VARIADIC_FLAGS = CO_VARARGS | CO_VARKEYWORDS
BUILTIN_TYPES = frozenset({str, int, float, bool, list, dict, NoneType})

_LITERAL = type(Literal[0])


def is_bare_function(fn: Any) -> bool:
    """Whether this is a function with no attribute such as `__wrapped__`."""
    return type(fn) is FunctionType and not vars(fn)


def parameters_of(fn: FunctionType) -> list[Param]:
    """Return the parameters of a bare function, with their annotations as written."""
    code, annotations, kind = fn.__code__, fn.__annotations__, Kind.POSITIONAL_OR_KEYWORD
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    parameters = [Param(name, kind, annotations.get(name, EMPTY)) for name in names]
    for count, default in enumerate((fn.__defaults__ or ())[::-1][: code.co_argcount], 1):
        parameters[code.co_argcount - count].default = default
    for parameter in parameters[: code.co_posonlyargcount]:
        parameter.kind = Kind.POSITIONAL_ONLY
    for parameter in parameters[code.co_argcount :]:
        parameter.kind = Kind.KEYWORD_ONLY
        parameter.default = (fn.__kwdefaults__ or {}).get(parameter.name, EMPTY)
    if code.co_flags & CO_VARARGS:
        name = code.co_varnames[len(parameters)]
        parameters.insert(code.co_argcount, Param(name, Kind.VAR_POSITIONAL, annotations.get(name, EMPTY)))
    if code.co_flags & CO_VARKEYWORDS:
        name = code.co_varnames[len(parameters)]
        parameters.append(Param(name, Kind.VAR_KEYWORD, annotations.get(name, EMPTY)))
    return parameters


def read_simple_function(fn: Any) -> Interface | None:
    """Read a bare function whose annotations and defaults are all built in. Returns None for any other.

    Such a function has no name to resolve and no parameter that a framework supplies.
    """
    if not is_bare_function(fn) or fn.__code__.co_flags & VARIADIC_FLAGS:
        return None
    code, annotations = fn.__code__, fn.__annotations__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    defaults = (*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values())
    if not all(map(is_builtin, map(annotations.get, names))):
        return None
    if not BUILTIN_TYPES.issuperset(map(type, defaults)):
        return None
    if not fn.__doc__ and get_overloads(fn):  # an overload may have the docstring
        return None
    doc = parse_docstring(fn.__doc__, fn.__name__, names)
    return Interface(fn, fn, doc=doc, parameters=parameters_of(fn), returns=annotations.get("return", EMPTY))


def is_builtin(annotation: Any) -> bool:
    """Whether an annotation is made only of JSON's own types and `Literal`."""
    form = type(annotation)
    if form is type:
        return annotation in BUILTIN_TYPES
    if form is UnionType or (form is GenericAlias and annotation.__origin__ in BUILTIN_TYPES):
        return all(map(is_builtin, annotation.__args__))
    return form is _LITERAL or annotation is Any
