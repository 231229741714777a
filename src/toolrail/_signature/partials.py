"""Hides the parameters that a `functools.partial` binds."""

import functools
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.interface import Interface, Kind


def apply_partial(interface: Interface, partial: functools.partial[Any]) -> None:
    """Remove the bound parameters from the interface. The partial still passes their values itself."""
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
