"""Reads any callable: through partials and decorators, to its parameters, docs and owner."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.docstrings import Docstring, parse_docstring
from toolrail._schema.interface import Interface, Kind
from toolrail._schema.scopes import Scope
from toolrail._schema.signatures import read_parameters, signature_of
from toolrail._schema.sources import declaration_of

_MAX_WRAPPERS = 100


def name_of(fn: Any) -> str | None:
    while isinstance(fn, functools.partial) and not hasattr(fn, "__name__"):
        fn = fn.func
    name = getattr(fn, "__name__", None)
    return name if isinstance(name, str) and name != "<lambda>" else None


def read_callable(fn: Any, guesses: bool = True) -> Interface:
    """Without `guesses`, no docs or stubs are searched for the names that **kwargs takes."""
    if isinstance(fn, classmethod | property) or not callable(fn):
        raise ToolDefinitionError(
            f"a {type(fn).__name__} is not callable. Wrap a function, or a method of an object or a class."
        )
    inner = _unwrap(fn, until=lambda each: isinstance(each, functools.partial) or inspect.ismethod(each))
    if isinstance(inner, functools.partial):
        interface = read_callable(inner.func, guesses)
        _apply_partial(interface, inner)
        interface.fn = fn
        if isinstance(vars(inner).get("__doc__"), str):
            interface.doc.description = parse_docstring(inner.__doc__).description
        return interface

    target = _unwrap(inner.__func__ if inspect.ismethod(inner) else inner)
    author = _author_of(target)
    interface = Interface(fn, target, _owner_of(inner), Scope(author), Docstring())
    declared = declaration_of(fn)
    if isinstance(declared, Mapping):
        from toolrail._schema.declared import read_schema

        read_schema(interface, declared)
        interface.doc.description = (interface.schema or {}).pop("description", "")
        if isinstance(target, type):
            _annotate_fields(interface, target)
        return interface
    signature = declared or signature_of(fn)
    interface.doc = _read_docs(fn, target, author, signature.parameters if signature else {})
    read_parameters(interface, signature, guesses)
    if isinstance(target, type):
        interface.returns = target
    return interface


def _unwrap(fn: Any, until: Any = lambda each: False) -> Any:
    for _ in range(_MAX_WRAPPERS):
        if until(fn) or isinstance(fn, type) or not callable(inner := getattr(fn, "__wrapped__", None)):
            return fn
        fn = inner
    raise ToolDefinitionError("its signature cannot be read. Declare the parameters with wrap_schema().")


def _author_of(target: Any) -> Any:
    """The function that holds the annotations, where there is one."""
    if inspect.isfunction(target):
        return target
    is_class = isinstance(target, type)
    for method in (target.__init__, target.__new__) if is_class else (type(target).__call__,):
        # A generated __init__, as of a dataclass or a NamedTuple, has no source of its own.
        if inspect.isfunction(function := _unwrap(method)) and function.__code__.co_filename != "<string>":
            return function
    return target


def _owner_of(fn: Any) -> object:
    if inspect.isfunction(fn) or isinstance(fn, type):
        return None
    owner = getattr(fn, "__self__", None) if inspect.isroutine(fn) else fn
    return None if inspect.ismodule(owner) else owner


def _read_docs(fn: Any, target: Any, author: Any, parameters: Mapping[str, Any]) -> Docstring:
    is_inherited = inspect.ismethod(fn) and fn.__doc__ is None
    text = inspect.getdoc(fn) if is_inherited else fn.__doc__
    if inspect.isfunction(target) or inspect.ismethod(fn):
        text = text if inspect.isroutine(fn) or "__doc__" in getattr(fn, "__dict__", ()) else target.__doc__
    doc = parse_docstring(text or target.__doc__, name_of(target), parameters)
    if author is not target:
        more = parse_docstring(author.__doc__, None, parameters)
        doc.description = doc.description or more.description
        doc.entries |= more.entries
    return doc


def _annotate_fields(interface: Interface, model: type) -> None:
    fields = getattr(model, "__pydantic_fields__", {})
    annotations = {field.alias or name: field.annotation for name, field in fields.items()}
    for parameter in interface.parameters:
        parameter.annotation = annotations.get(parameter.name, parameter.annotation)
    interface.returns = model


def _apply_partial(interface: Interface, partial: functools.partial[Any]) -> None:
    """The partial goes on passing its own values, so its parameters only have to disappear."""
    positional = [each for each in interface.parameters if each.kind <= Kind.POSITIONAL_OR_KEYWORD]
    has_variadic = any(each.kind is Kind.VAR_POSITIONAL for each in interface.parameters)
    if len(partial.args) > len(positional) and not has_variadic:
        raise ToolDefinitionError("the partial binds more positional values than the function takes.")
    bound = {each.name: value for each, value in zip(positional, partial.args, strict=False)}
    for name in partial.keywords:
        if name in bound or not (interface.accepts(name) or name in interface.bound):
            raise ToolDefinitionError(f"the partial binds {name!r}, which the function cannot take.")
    bound |= partial.keywords

    kept = []
    needs_keywords = False
    for parameter in interface.parameters:
        if parameter.name in bound and parameter.is_context:
            raise ToolDefinitionError(
                f"the partial binds {parameter.name!r}, but the ToolContext is given at call time."
            )
        if parameter.name in bound:
            # Nothing after a parameter that is bound by keyword can be reached by position.
            needs_keywords = needs_keywords or parameter.name in partial.keywords
        elif not needs_keywords:
            kept.append(parameter)
        elif parameter.kind is not Kind.VAR_POSITIONAL:
            parameter.kind = Kind.KEYWORD_ONLY
            kept.append(parameter)
    interface.parameters = kept
    interface.bound |= bound
