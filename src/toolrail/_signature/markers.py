"""Finds the parameters that the model never sets: the ToolContext, and those that a framework supplies."""

import ast
from functools import lru_cache
from types import FunctionType, UnionType
from typing import Annotated, Any, Literal, Union, get_origin

from toolrail._data.context import ToolContext
from toolrail._data.libraries import inherits, library_name
from toolrail._signature.functions import BUILTIN_TYPES, is_builtin
from toolrail._signature.interface import EMPTY
from toolrail._signature.scopes import POSTPONED, AnnotationScope
from toolrail._signature.type_expressions import Unresolved, evaluate
from toolrail._signature.type_forms import alias_value, is_alias, is_qualified

CONTEXT = "ToolContext"

# Classes and their factory functions, by package. Each marks a parameter as its default, its type, or
# metadata in `Annotated`.
_MARKERS = {
    "fastapi": ("Depends", "Security", "Header", "Cookie"),
    "litestar": ("Dependency", "DependencyKwarg", "HeaderParameter", "CookieParameter"),
    "dependency_injector": ("_Marker",),
    "dishka": ("FromComponent", "_FromComponent"),
    "fast_depends": ("Depends", "Dependant", "CustomField"),
    "langchain_core": ("InjectedToolArg", "_DirectlyInjectedToolArg", "RunnableConfig"),
    "langgraph": ("Runtime",),
    "pydantic_ai": ("RunContext",),
    "agents": ("RunContextWrapper",),
    "mcp": ("Context",),
    "fastmcp": ("Context",),
    "uncalled_for": ("Depends", "Dependency"),  # FastMCP's dependencies
}
_MAX_NESTING = 8


def marker_in(annotation: Any, scope: AnnotationScope, depth: int = 0) -> str | None:
    """Return `CONTEXT`, the name of a framework's marker in the annotation, or None."""
    if is_builtin(annotation):
        return None
    if isinstance(annotation, type):
        return _marker_of_class(annotation)
    origin = get_origin(annotation)
    parts: tuple[Any, ...] = ()
    if origin is Literal or origin is list or depth > _MAX_NESTING:
        return None
    if origin is Union or origin is UnionType:
        parts = annotation.__args__ if annotation is not origin else ()
    elif origin is Annotated:
        if found := next(filter(None, map(marker_of, annotation.__metadata__)), None):
            return marker_in(annotation.__origin__, scope, depth + 1) or found
        parts = (annotation.__origin__,)
    elif isinstance(origin, type):
        parts = (origin,)
    elif isinstance(annotation, POSTPONED):
        parts = (scope.resolve(annotation),)
    elif is_qualified(annotation):
        parts = annotation.__args__
    elif is_alias(alias := origin or annotation):
        parts = (alias_value(alias),)
    for part in parts:
        if found := marker_in(part, scope, depth + 1):
            return found
    return None


def marker_of(value: Any) -> str | None:
    """Return the marker's name if a default, or an item of `Annotated`, is a marker."""
    if value is EMPTY or type(value) in BUILTIN_TYPES:
        return None
    if type(value) is FunctionType:
        return _listed(value)
    if inherits(type(value), "litestar", "ParameterKwarg") and (value.header or value.cookie):
        return "litestar's header or cookie"
    found = _marker_of_class(value if isinstance(value, type) else type(value))
    return None if found == CONTEXT else found


def marker_called_in(text: str, scope: AnnotationScope) -> str | None:
    """Find the marker in text such as `Annotated[str, Depends(later)]`, where `later` is not defined yet."""
    try:
        calls = [node for node in ast.walk(ast.parse(f"({text}\n)")) if isinstance(node, ast.Call)]
    except SyntaxError:
        return None
    callees = (evaluate(call.func, scope.value_of) for call in calls)
    return next(filter(None, (marker_of(each) for each in callees if each is not Unresolved)), None)


@lru_cache(maxsize=1024)
def _marker_of_class(cls: type) -> str | None:
    if ToolContext in cls.__mro__:
        return CONTEXT
    package = next((library_name(base)[0] for base in cls.__mro__ if _listed(base)), None)
    return package and f"{package}'s {cls.__name__}"


def _listed(definition: Any) -> str | None:
    package, name = library_name(definition)
    return f"{package}'s {name}" if name in _MARKERS.get(package, ()) else None
