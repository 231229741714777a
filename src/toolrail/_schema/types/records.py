"""Reads TypedDicts, dataclasses and the like field by field.

pydantic refuses a whole class for one field that it cannot resolve or express, and on Python 3.11 it
refuses `typing.TypedDict` itself. So it is given a new TypedDict of the fields that work.
"""

import inspect
from collections.abc import Iterator
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

from toolrail._schema.reading.scopes import Scope
from toolrail._schema.types.narrowing import Narrower, converted
from toolrail._schema.types.type_forms import NO_FORM, is_qualified, is_typed_dict


def record_fields(cls: Any) -> Iterator[tuple[str, Any, bool]]:
    """(name, annotation, whether it is required) for each field."""
    scope = Scope(cls)
    if not is_typed_dict(cls):
        for name, parameter in inspect.signature(cls).parameters.items():
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                written = Any if parameter.annotation is parameter.empty else parameter.annotation
                yield name, scope.resolve(written), parameter.default is parameter.empty
        return
    for name, written in cls.__annotations__.items():
        annotation = scope.resolve(written)
        yield name, annotation, _is_required(annotation, name in cls.__required_keys__)


def _is_required(annotation: Any, by_default: bool) -> bool:
    """`__required_keys__` cannot see a Required or NotRequired in a postponed annotation."""
    while is_qualified(annotation) or get_origin(annotation) is Annotated:
        if get_origin(annotation) in (Required, NotRequired):
            return get_origin(annotation) is Required
        annotation = get_args(annotation)[0]
    return by_default


def narrow_record(cls: Any, arguments: tuple[Any, ...], outer: Narrower) -> Any:
    from typing_extensions import TypedDict

    key = (cls, repr(arguments))
    if key in outer.records:
        return outer.records[key]
    # Pydantic reads the annotations late, so they are filled in once fields can refer to the class.
    make: Any = TypedDict
    record = make(cls.__name__, {}, total=False)
    record.__module__, record.__doc__ = cls.__module__, _own_docstring(cls)
    extra = {"extra": "forbid"} if outer.is_input else {}
    record.__pydantic_config__ = extra | getattr(cls, "__pydantic_config__", {})
    outer.records[key] = record if is_typed_dict(cls) else converted(record, lambda values: cls(**values))
    inner = outer.inside(cls, arguments)
    for name, annotation, is_required in record_fields(cls):
        narrowed = inner.narrow(annotation)
        if narrowed is not NO_FORM:
            record.__annotations__[name] = Required[narrowed] if is_required else narrowed
        elif is_required:
            outer.records[key] = NO_FORM
        else:
            outer.dropped.append(f"{cls.__name__}.{name}")
    return outer.records[key]


def _own_docstring(cls: type) -> str | None:
    """Not the signature that a dataclass is given for a docstring."""
    return None if (cls.__doc__ or "").startswith(f"{cls.__name__}(") else cls.__doc__
