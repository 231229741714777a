"""The extension point for callables whose parameters are declared outside their signature."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from toolrail._data.errors import ToolDefinitionError

DeclaredParameters = inspect.Signature | Mapping[str, Any]
ParameterSource = Callable[[Any], DeclaredParameters | None]
AnySource = TypeVar("AnySource", bound=ParameterSource)


_sources: list[ParameterSource] = []


def register_parameter_source(source: AnySource) -> AnySource:
    """Call `source(fn)` for each callable that is wrapped from now on. Newer sources are tried first.

    The source returns None for a callable that it does not know. Otherwise it returns an `inspect.Signature`,
    or the JSON Schema of the keyword arguments, whose `description` then describes the tool.
    """
    if not callable(source):
        raise ToolDefinitionError(f"A parameter source must be a function, not a {type(source).__name__}.")
    _sources.insert(0, source)
    return source


def has_sources() -> bool:
    return bool(_sources)


def declaration_of(fn: Any) -> DeclaredParameters | None:
    for source in _sources:
        if (declared := source(fn)) is None:
            continue
        if not isinstance(declared, inspect.Signature | Mapping):
            raise ToolDefinitionError(
                f"the parameter source {source!r} returned a value of type {type(declared).__name__}, "
                "where a Signature, a JSON Schema or None is needed."
            )
        return declared
    return None
