"""Evaluates an annotation piece by piece, so that an unknown name affects only its own piece."""

import ast
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Union


class Unresolved:
    """A placeholder in an annotation for a name that cannot be found."""


def union_of(members: Iterable[Any]) -> Any:
    return Union[tuple(members)]  # noqa: UP007


def evaluate(node: ast.expr, value_of: Callable[[ast.expr], Any]) -> Any:
    """Evaluate a type expression. `value_of` returns the value of a name or a call, or raises."""
    try:
        match node:
            case ast.Constant(value=str(text)):
                return evaluate(ast.parse(f"({text}\n)", mode="eval").body, value_of)
            case ast.Constant(value=value):
                return value
            case ast.BinOp(left, ast.BitOr(), right):
                return union_of((evaluate(left, value_of), evaluate(right, value_of)))
            case ast.List(elements):
                return [evaluate(element, value_of) for element in elements]
            case ast.Subscript(generic, index):
                arguments = index.elts if isinstance(index, ast.Tuple) else [index]
                return _subscript(evaluate(generic, value_of), arguments, value_of)
        return value_of(node)
    except Exception:
        return Unresolved


def _subscript(generic: Any, nodes: list[ast.expr], value_of: Callable[[ast.expr], Any]) -> Any:
    if generic is Literal:
        return generic[tuple(map(value_of, nodes))]
    if generic is Annotated:
        inner = evaluate(nodes[0], value_of)
        try:
            return generic[inner, *map(value_of, nodes[1:])]
        except Exception:
            return generic[inner, Unresolved]
    arguments = tuple(evaluate(node, value_of) for node in nodes)
    try:
        return generic[arguments[0] if len(arguments) == 1 else arguments]
    except TypeError:  # generic only to a type checker
        return generic
