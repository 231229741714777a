"""Reads a callable's parameters as they are written, and the names that its **kwargs takes."""

import dataclasses
import functools
import inspect
from typing import Any, get_args, get_origin

from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.docstrings import parse_docstring
from toolrail._signature.functions import VARIADIC_FLAGS, is_bare_function, parameters_of
from toolrail._signature.interface import EMPTY, UNKNOWN, DocEntry, Interface, Kind, Param
from toolrail._signature.markers import CONTEXT, marker_called_in, marker_in, marker_of
from toolrail._signature.scopes import POSTPONED, AnnotationScope, declaring_class
from toolrail._signature.type_forms import is_typed_dict, is_unpacked

Written = tuple[list[Param], Any]
"""Parameters and a return annotation, with no annotation resolved yet."""


def written_signature(fn: Any) -> Written | None:
    """Returns None for a builtin that has no signature."""
    if is_bare_function(fn):
        return parameters_of(fn), fn.__annotations__.get("return", EMPTY)
    wrapper = getattr(fn, "__func__", fn)
    is_wrapper = inspect.isfunction(wrapper) and hasattr(wrapper, "__wrapped__")
    flags = wrapper.__code__.co_flags & VARIADIC_FLAGS if is_wrapper else VARIADIC_FLAGS
    try:
        # Follow only a wrapper with *args or **kwargs. Any other may supply some arguments itself.
        parameters, returns = from_signature(inspect.signature(fn, follow_wrapped=bool(flags)))
    except (TypeError, ValueError):
        return None
    is_dispatcher = is_wrapper and hasattr(wrapper, "register")
    if is_dispatcher and wrapper is fn and parameters and parameters[0].name in ("self", "cls"):
        del parameters[0]  # singledispatchmethod binds `self`, but leaves it in the signature
    by_position = len(parameters) if flags == inspect.CO_VARARGS else int(is_dispatcher)
    if is_wrapper and flags & inspect.CO_VARARGS:
        by_position = max(by_position, _renamed_by(wrapper, parameters, is_bound=wrapper is not fn))
    for parameter in parameters[:by_position]:
        if parameter.kind is Kind.POSITIONAL_OR_KEYWORD:
            parameter.kind = Kind.POSITIONAL_ONLY
    return parameters, returns


def _renamed_by(wrapper: Any, parameters: list[Param], is_bound: bool) -> int:
    """Count the leading parameters that a wrapper such as `(request, *args, **kwargs)` has renamed."""
    code = wrapper.__code__
    required = code.co_argcount - len(wrapper.__defaults__ or ())  # optional ones belong to the wrapper
    pairs = zip(code.co_varnames[is_bound:required], parameters, strict=False)
    return max((count for count, (own, each) in enumerate(pairs, 1) if own != each.name), default=0)


def from_signature(signature: inspect.Signature) -> Written:
    parameters = []
    for each in signature.parameters.values():
        is_factory = type(each.default).__module__ == dataclasses.__name__
        parameters.append(
            Param(each.name, each.kind, each.annotation, UNKNOWN if is_factory else each.default)
        )
    return parameters, signature.return_annotation


def read_parameters(interface: Interface, written: Written | None, guesses: bool) -> None:
    if written is None and not guesses:
        written = [Param("kwargs", Kind.VAR_KEYWORD)], EMPTY
    elif written is None:
        from toolrail._signature.guessed_signatures import guess_parameters

        written = guess_parameters(interface), EMPTY
    interface.parameters, interface.returns = written
    if isinstance(interface.scope.author, type):
        _find_inherited(interface.parameters, interface.scope.author)
    for parameter in interface.parameters:
        interface.scope.can_wait = parameter.kind is not Kind.VAR_KEYWORD
        resolve_annotation(parameter, interface.scope)
    interface.scope.can_wait = False
    if interface.parameters and interface.parameters[-1].kind is Kind.VAR_KEYWORD:
        kwargs = interface.kwargs = interface.parameters.pop()
        if not _read_unpacked(interface, kwargs) and guesses:
            from toolrail._signature.guessed_signatures import guess_keywords

            guess_keywords(interface, kwargs)


def _find_inherited(fields: list[Param], cls: type) -> None:
    """Give each inherited field of a generated `__init__` the scope of the class that declared it."""
    for each in fields:
        if (owner := declaring_class(cls, each.name)) is not cls:
            each.scope = AnnotationScope(owner)


def resolve_annotation(parameter: Param, scope: AnnotationScope) -> None:
    """Resolve the annotation and find its marker. This can be repeated after more names are defined."""
    scope = parameter.scope or scope
    if isinstance(parameter.annotation, POSTPONED):
        parameter.postponed = parameter.annotation
    if parameter.postponed is not None:
        parameter.annotation = scope.resolve(parameter.postponed)
    marker = marker_in(parameter.annotation, scope) or marker_of(parameter.default)
    if marker is None and isinstance(parameter.postponed, str) and "(" in parameter.postponed:
        marker = marker_called_in(parameter.postponed, scope)
    parameter.is_context = marker == CONTEXT
    parameter.marker = None if parameter.is_context else marker


def _read_unpacked(interface: Interface, kwargs: Param) -> bool:
    """Add the keys of `**kwargs: Unpack[SomeTypedDict]` as parameters. Returns whether there were any."""
    if not is_unpacked(kwargs.annotation):
        return False
    record = interface.scope.resolve(get_args(kwargs.annotation)[0])
    record = get_origin(record) or record
    kwargs.annotation = Any
    if not is_typed_dict(record):
        return False
    interface.kwargs = None
    from toolrail._signature.fields import field_docstrings, record_fields

    entries = {name: DocEntry(text) for name, text in field_docstrings(record).items()}
    interface.doc.entries = entries | parse_docstring(record.__doc__).entries | interface.doc.entries
    for name, annotation, is_required, scope in record_fields(record):
        if not interface.declares(name):
            default = EMPTY if is_required else UNKNOWN
            interface.parameters.append(Param(name, Kind.KEYWORD_ONLY, annotation, default, scope=scope))
            resolve_annotation(interface.parameters[-1], scope)
    return True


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
