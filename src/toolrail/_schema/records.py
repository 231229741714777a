"""Reads TypedDicts, dataclasses and the like field by field.

pydantic refuses a whole class for one field that it cannot resolve or express, and on Python 3.11 it
refuses `typing.TypedDict` itself. So it is given a new TypedDict of the fields that work.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import pairwise
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

from toolrail._schema.narrowing import Narrower, converted
from toolrail._schema.type_forms import NO_FORM, is_qualified, is_typed_dict
from toolrail._signature.prose import as_one_line
from toolrail._signature.scopes import Scope, declaring_class


def record_fields(cls: Any) -> Iterator[tuple[str, Any, bool, Scope]]:
    """(name, annotation, whether it is required, where it was written) for each field."""
    scope_of = cache(Scope)
    if not is_typed_dict(cls):
        for name, parameter in inspect.signature(cls).parameters.items():
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                written = Any if parameter.annotation is parameter.empty else parameter.annotation
                scope = scope_of(declaring_class(cls, name))
                yield name, scope.resolve(written), parameter.default is parameter.empty, scope
        return
    for name, written in cls.__annotations__.items():
        scope = scope_of(declaring_class(cls, name))
        annotation = scope.resolve(written)
        yield name, annotation, _is_required(annotation, name in cls.__required_keys__), scope


def field_texts(cls: type) -> dict[str, str]:
    """The string under each field of a TypedDict, which only its source has."""
    owners = {name: declaring_class(cls, name) for name in cls.__annotations__}
    return {
        name: as_one_line(inspect.cleandoc(text).splitlines())
        for name, owner in owners.items()
        if (text := _strings_under_fields(sys.modules.get(owner.__module__)).get((owner.__qualname__, name)))
    }


@lru_cache(maxsize=64)
def _strings_under_fields(module: Any) -> dict[tuple[str, str], str]:
    """By class and field."""
    try:
        statements = ast.parse(inspect.getsource(module)).body
    except (OSError, TypeError, SyntaxError):
        return {}
    texts = {}
    for cls in (each for each in statements if isinstance(each, ast.ClassDef)):
        for pair in pairwise(cls.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[cls.name, name] = text
    return texts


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
    for name, annotation, is_required, scope in record_fields(cls):
        narrowed = replace(inner, scope=scope).narrow(annotation)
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
