"""The extension point for callables whose parameters are declared outside their signature."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from toolrail._data.errors import ToolDefinitionError

Declaration = inspect.Signature | Mapping[str, Any]
ParameterSource = Callable[[Any], Declaration | None]
Source = TypeVar("Source", bound=ParameterSource)


def _aws_operation(fn: Any) -> Declaration | None:
    client = sys.modules.get("botocore.client")
    if client is None or not isinstance(getattr(fn, "__self__", None), client.BaseClient):
        return None
    from toolrail._signature.aws import operation_schema

    return operation_schema(fn)


def _pydantic_model(fn: Any) -> Declaration | None:
    """A model validates its own fields, and its validators must not run twice."""
    if not (isinstance(fn, type) and hasattr(fn, "__pydantic_validator__")):
        return None
    from toolrail._schema.adapters import rich_schema

    return rich_schema(fn, "validation")


_sources: list[ParameterSource] = [_aws_operation, _pydantic_model]


def register_parameter_source(source: Source) -> Source:
    """Have `source(fn)` asked about each callable that is wrapped from now on, before older sources.

    It gives None for a callable that it does not know. Otherwise it gives an `inspect.Signature`, or the
    JSON Schema of the keyword arguments, whose `description` then describes the tool.
    """
    if not callable(source):
        raise ToolDefinitionError(f"A parameter source must be a function, not a {type(source).__name__}.")
    _sources.insert(0, source)
    return source


def declaration_of(fn: Any) -> Declaration | None:
    for source in _sources:
        if (declared := source(fn)) is None:
            continue
        if not isinstance(declared, inspect.Signature | Mapping):
            raise ToolDefinitionError(
                f"the parameter source {source!r} gave a {type(declared).__name__}, "
                "where a Signature, a JSON Schema or None is needed."
            )
        return declared
    return None
