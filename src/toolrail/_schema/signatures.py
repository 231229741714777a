"""Reads a callable's parameters as they are written, and the names that its **kwargs takes."""

import dataclasses
import inspect
from typing import Annotated, Any, get_args, get_origin

from toolrail._data.context import ToolContext
from toolrail._schema.docstrings import parse_docstring
from toolrail._schema.interface import EMPTY, UNKNOWN, Interface, Kind, Parameter
from toolrail._schema.scopes import Scope
from toolrail._schema.type_forms import alias_value, is_alias, is_typed_dict, is_union

_VARIADIC_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def signature_of(fn: Any) -> inspect.Signature | None:
    """None for a builtin that has none."""
    wrapper = getattr(fn, "__func__", fn)
    is_wrapper = inspect.isfunction(wrapper) and hasattr(wrapper, "__wrapped__")
    try:
        if not is_wrapper:
            return inspect.signature(fn)
        flags = wrapper.__code__.co_flags & _VARIADIC_FLAGS
        # A wrapper that spells out its parameters may supply some of the wrapped function's itself.
        signature = inspect.signature(fn, follow_wrapped=bool(flags))
    except (TypeError, ValueError):
        return None
    parameters = list(signature.parameters.values())
    is_dispatcher = hasattr(wrapper, "register")
    if is_dispatcher and parameters and parameters[0].name in ("self", "cls") and wrapper is fn:
        del parameters[0]  # singledispatchmethod has bound it, but does not say so
    by_position = len(parameters) if flags == inspect.CO_VARARGS else int(is_dispatcher)
    for index, parameter in enumerate(parameters[:by_position]):
        if parameter.kind is Kind.POSITIONAL_OR_KEYWORD:
            parameters[index] = parameter.replace(kind=Kind.POSITIONAL_ONLY)
    return signature.replace(parameters=parameters)


def read_parameters(interface: Interface, signature: inspect.Signature | None, guesses: bool) -> None:
    if signature is None:
        from toolrail._schema.guessed_signatures import guess_parameters

        parameters = guess_parameters(interface)
    else:
        interface.returns = signature.return_annotation
        parameters = [_read(written, interface.scope) for written in signature.parameters.values()]
    if parameters and parameters[-1].kind is Kind.VAR_KEYWORD:
        interface.kwargs = parameters.pop()
    interface.parameters = parameters
    if interface.kwargs and not _read_unpacked(interface, interface.kwargs) and guesses:
        from toolrail._schema.guessed_signatures import guess_keywords

        guess_keywords(interface, interface.kwargs)


def _read(written: inspect.Parameter, scope: Scope) -> Parameter:
    annotation = scope.resolve(written.annotation)
    is_factory = type(written.default).__module__ == dataclasses.__name__
    default = UNKNOWN if is_factory else written.default
    return Parameter(written.name, written.kind, annotation, default, _is_context(annotation, scope))


def _is_context(annotation: Any, scope: Scope, depth: int = 0) -> bool:
    if isinstance(annotation, type):
        return ToolContext in annotation.__mro__
    if is_union(annotation):
        parts = get_args(annotation)
    elif get_origin(annotation) is Annotated:
        parts = get_args(annotation)[:1]
    elif is_alias(annotation):
        parts = (alias_value(annotation),)
    else:
        return False
    return depth < 3 and any(_is_context(scope.resolve(part), scope, depth + 1) for part in parts)


def _read_unpacked(interface: Interface, kwargs: Parameter) -> bool:
    """Take the names of `**kwargs: Unpack[SomeTypedDict]`."""
    if getattr(get_origin(kwargs.annotation), "_name", None) != "Unpack":
        return False
    record = interface.scope.resolve(get_args(kwargs.annotation)[0])
    record = get_origin(record) or record
    kwargs.annotation = Any
    if not is_typed_dict(record):
        return False
    interface.kwargs = None
    from toolrail._schema.records import record_fields

    scope = Scope(record)
    interface.doc.entries = parse_docstring(record.__doc__).entries | interface.doc.entries
    for name, annotation, is_required in record_fields(record):
        if not interface.declares(name):
            default = EMPTY if is_required else UNKNOWN
            interface.parameters.append(Parameter(name, Kind.KEYWORD_ONLY, annotation, default, scope=scope))
    return True
