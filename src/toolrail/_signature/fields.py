"""Reads the fields of TypedDicts, dataclasses and similar classes, as they are written."""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import Annotated, Any, NamedTuple, NotRequired, Required, get_args, get_origin

from toolrail._results.fields import declared_fields
from toolrail._signature.markup import as_one_line
from toolrail._signature.scopes import AnnotationScope, declaring_class
from toolrail._signature.type_forms import is_qualified, is_typed_dict


class RecordField(NamedTuple):
    name: str
    annotation: Any
    is_required: bool
    scope: AnnotationScope
    """Where the annotation was written."""


def record_fields(cls: Any) -> Iterator[RecordField]:
    scope_of = cache(AnnotationScope)
    if not is_typed_dict(cls):
        for name, parameter in inspect.signature(cls).parameters.items():
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                written = Any if parameter.annotation is parameter.empty else parameter.annotation
                scope = scope_of(declaring_class(cls, name))
                yield RecordField(name, scope.resolve(written), parameter.default is parameter.empty, scope)
        return
    for name, written in cls.__annotations__.items():
        scope = scope_of(declaring_class(cls, name))
        annotation = scope.resolve(written)
        yield RecordField(name, annotation, _is_required(annotation, name in cls.__required_keys__), scope)


def attribute_name(cls: Any, keyword: str, kinds: tuple[str, ...] = ("alias", "validation_alias")) -> str:
    """Return the name of the field that has `keyword` as one of these kinds of alias, or else `keyword`."""
    for name, field in declared_fields(cls).items() if isinstance(cls, type) else ():
        if any(getattr(field, kind, None) == keyword for kind in kinds):
            return name
    return keyword


def field_docstrings(cls: type) -> dict[str, str]:
    """Return the docstring under each field of a TypedDict, read from its module's source."""
    owners = {name: declaring_class(cls, name) for name in cls.__annotations__}
    return {
        name: as_one_line(inspect.cleandoc(text).splitlines())
        for name, owner in owners.items()
        if (text := _docstrings_in(sys.modules.get(owner.__module__)).get((owner.__qualname__, name)))
    }


@lru_cache(maxsize=64)
def _docstrings_in(module: Any) -> dict[tuple[str, str], str]:
    """Return a module's field docstrings, by the class's qualified name and the field's name."""
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):
        return {}
    texts = {}
    for qualname, cls in _classes(tree, ""):
        for pair in pairwise(cls.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[qualname, name] = text
    return texts


def _classes(parent: ast.AST, prefix: str) -> Iterator[tuple[str, ast.ClassDef]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.ClassDef):
            yield prefix + node.name, node
            yield from _classes(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _classes(node, f"{prefix}{node.name}.<locals>.")
        elif isinstance(node, ast.stmt):
            yield from _classes(node, prefix)


def _is_required(annotation: Any, by_default: bool) -> bool:
    """`__required_keys__` cannot see a Required or NotRequired in a postponed annotation."""
    while is_qualified(annotation) or get_origin(annotation) is Annotated:
        if get_origin(annotation) in (Required, NotRequired):
            return get_origin(annotation) is Required
        annotation = get_args(annotation)[0]
    return by_default
