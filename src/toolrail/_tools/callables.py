"""Reads any callable: through partials and decorators, to its parameters, docs and owner."""

import functools
import inspect
import sys
from typing import Any, get_overloads

from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.docstrings import parse_docstring
from toolrail._signature.interface import Docstring, Interface, name_of
from toolrail._signature.markers import marker_in, marker_of
from toolrail._signature.scopes import AnnotationScope
from toolrail._signature.signatures import apply_partial, from_signature, read_parameters, written_signature
from toolrail._signature.sources import DeclaredParameters, declaration_of

_MAX_WRAPPERS = 100


def read_callable(fn: Any, guesses: bool = True) -> Interface:
    """Return the callable's interface. Without `guesses`, docs and stubs are not searched for parameters."""
    if isinstance(fn, classmethod | property) or not callable(fn):
        raise ToolDefinitionError(
            f"a {type(fn).__name__} is not callable. Wrap a function, or a method of an object or a class."
        )
    inner = _unwrap(fn, until=lambda each: isinstance(each, functools.partial) or inspect.ismethod(each))
    if isinstance(inner, functools.partial):
        interface = read_callable(inner.func, guesses)
        apply_partial(interface, inner)
        interface.fn = fn
        if isinstance(vars(inner).get("__doc__"), str):
            interface.doc.description = parse_docstring(inner.__doc__).description
        return interface

    target = _unwrap(inner.__func__ if inspect.ismethod(inner) else inner)
    author = _author_of(target)
    interface = Interface(fn, target, _owner_of(fn, inner), AnnotationScope(author))
    declared = _declared_parameters(fn)
    if declared is not None and not isinstance(declared, inspect.Signature):
        from toolrail._tools.declared import read_schema

        read_schema(interface, declared)
        interface.doc.description = (interface.schema or {}).pop("description", "")
        if isinstance(target, type):
            _annotate_fields(interface, target)
        return interface
    written = written_signature(fn) if declared is None else from_signature(declared)
    interface.doc = _read_docs(fn, target, author, [each.name for each in written[0]] if written else [])
    read_parameters(interface, written, guesses)
    if isinstance(target, type):
        interface.returns = target
    return interface


def _declared_parameters(fn: Any) -> DeclaredParameters | None:
    """Ask the registered parameter sources, and then the built-in ones: pydantic models and boto3."""
    if (declared := declaration_of(fn)) is not None:
        return declared
    if isinstance(fn, type) and hasattr(fn, "__pydantic_validator__"):
        from toolrail._tools.models import model_parameters

        return model_parameters(fn)
    if isinstance(
        getattr(fn, "__self__", None), getattr(sys.modules.get("botocore.client"), "BaseClient", ())
    ):
        from toolrail._schema.aws import operation_schema

        return operation_schema(fn)
    return None


def _unwrap(fn: Any, until: Any = lambda each: False) -> Any:
    for _ in range(_MAX_WRAPPERS):
        if until(fn) or isinstance(fn, type) or not callable(inner := getattr(fn, "__wrapped__", None)):
            return fn
        fn = inner
    raise ToolDefinitionError("its signature cannot be read. Declare the parameters with wrap_schema().")


def _author_of(target: Any) -> Any:
    """Return the function that holds the annotations, such as a class's `__init__`, or else `target`."""
    if inspect.isfunction(target):
        return target
    is_class = isinstance(target, type)
    for method in (target.__init__, target.__new__) if is_class else (type(target).__call__,):
        # A generated __init__, as of a dataclass or a NamedTuple, has no source of its own.
        if inspect.isfunction(function := _unwrap(method)) and function.__code__.co_filename != "<string>":
            return function
    return target


def _owner_of(fn: Any, inner: Any) -> object:
    if inspect.isfunction(inner) or isinstance(inner, type):
        # A singledispatchmethod keeps its object in a closure.
        is_dispatcher = inspect.isfunction(fn) and hasattr(fn, "register")
        return inspect.getclosurevars(fn).nonlocals.get("obj") if is_dispatcher else None
    owner = getattr(inner, "__self__", None) if inspect.isroutine(inner) else inner
    return None if inspect.ismodule(owner) else owner


def _read_docs(fn: Any, target: Any, author: Any, parameters: list[str]) -> Docstring:
    text = fn.__doc__ or target.__doc__ or _docstring_elsewhere(fn, target)
    doc = parse_docstring(text, name_of(target), parameters)
    if author is not target:
        more = parse_docstring(author.__doc__, None, parameters)
        doc.description = doc.description or more.description
        doc.entries |= more.entries
        doc.remarks |= more.remarks
    return doc


def _docstring_elsewhere(fn: Any, target: Any) -> str | None:
    """Return the docstring of an overload, or of the method that this one overrides."""
    overloads = get_overloads(target) if inspect.isfunction(target) else ()
    inherited = inspect.getdoc(fn) if inspect.ismethod(fn) else None
    return next((each.__doc__ for each in overloads if each.__doc__), inherited)


def _annotate_fields(interface: Interface, model: type) -> None:
    fields = getattr(model, "__pydantic_fields__", {})
    by_alias = {field.alias or name: field for name, field in fields.items()}
    for parameter in interface.parameters:
        if field := by_alias.get(parameter.name):
            parameter.annotation = field.annotation
            markers = (*map(marker_of, field.metadata), marker_in(field.annotation, interface.scope))
            parameter.marker = next(filter(None, markers), None)
    interface.returns = model
