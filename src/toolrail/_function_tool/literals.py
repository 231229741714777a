"""The value of an argument in a call expression, computed from its syntax tree without running code."""

import ast
import enum
import math
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any

from toolrail import CallError

MAX_DEPTH = 50
MAX_EQUAL_HASHES = 1000
MAX_MAGNITUDE = sys.float_info.max

JSON_WORDS = {"true": True, "false": False, "null": None}
_NUMBERS = frozenset({int, float})
_OTHER_CONSTANTS = frozenset({str, bytes, bool, type(None)})
_SIGNS: dict[type[ast.AST], Callable[[Any], Any]] = {ast.UAdd: operator.pos, ast.USub: operator.neg}
_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_TOO_LARGE = f"a number in it is larger than {MAX_MAGNITUDE:.1e}"
_NAMES_OF_REFUSED: dict[type[ast.AST], str] = {
    ast.Call: "a call inside an argument",
    ast.Starred: "unpacking with *",
    ast.JoinedStr: "an f-string",
    ast.Subscript: "indexing",
    ast.BinOp: "that operator",
    ast.UnaryOp: "that operator",
    ast.Constant: "a complex number or `...`",
}


class ExpressionError(CallError, ValueError):
    """The text is not a call that can be read. Nothing ran."""


def unreadable(why: str) -> ExpressionError:
    return ExpressionError(f"The call cannot be read: {why}.")


def dotted_name(node: ast.expr) -> str | None:
    """`a.b.c` as text, or None if the node is anything else."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None


def value_of(node: ast.expr, variables: Mapping[str, Any], depth: int = 0) -> Any:
    if type(node) is ast.Constant:  # most nodes are, so they skip the match below
        value: Any = node.value
        kind = type(value)
        if kind in _OTHER_CONSTANTS:
            return value
        if kind in _NUMBERS:  # a literal has no sign
            return value if value <= MAX_MAGNITUDE else _number(value)
    if depth >= MAX_DEPTH:
        raise unreadable(f"it is nested more than {MAX_DEPTH} deep")
    match node:
        case ast.List():
            return values_of(node.elts, variables, depth + 1)
        case ast.Dict():
            return _dict(node, variables, depth + 1)
        case ast.Name() | ast.Attribute() if name := dotted_name(node):
            return _look_up(name, variables)
        case ast.Tuple():
            return tuple(values_of(node.elts, variables, depth + 1))
        case ast.Set():
            return set(_keys(node.elts, variables, depth + 1))
        case ast.UnaryOp() if type(node.op) in _SIGNS:
            return _SIGNS[type(node.op)](_number(value_of(node.operand, variables, depth + 1)))
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            left, right = map(_number, values_of([node.left, node.right], variables, depth + 1))
            return _calculate(type(node.op), left, right)
    refused = _NAMES_OF_REFUSED.get(type(node), "code")
    raise unreadable(f"{refused} is not allowed (line {node.lineno}). Write the value itself")


def values_of(nodes: list[ast.expr], variables: Mapping[str, Any], depth: int = 0) -> list[Any]:
    return [value_of(node, variables, depth) for node in nodes]


def _dict(node: ast.Dict, variables: Mapping[str, Any], depth: int) -> Any:
    keys = [key for key in node.keys if key is not None]
    if len(keys) < len(node.keys):
        raise unreadable("unpacking with ** is not allowed")
    built = dict(zip(_keys(keys, variables, depth), values_of(node.values, variables, depth), strict=True))
    if len(built) < len(keys):
        raise unreadable("a dict in it has the same key twice")
    return built


def _keys(nodes: list[ast.expr], variables: Mapping[str, Any], depth: int) -> list[Any]:
    keys = values_of(nodes, variables, depth)
    try:
        hashes = set(map(hash, keys))
    except TypeError:
        raise unreadable("a list, set or dict cannot be a key, or a member of a set") from None
    if len(keys) - len(hashes) > MAX_EQUAL_HASHES:  # building the table would take quadratic time
        raise unreadable("too many keys of a dict or set in it are alike")
    return keys


def _number(value: Any) -> Any:
    # The exact type: a subclass could bring operators of its own, and `true` is not an amount.
    if type(value) not in _NUMBERS:
        raise unreadable(f"arithmetic takes real numbers, not a {type(value).__name__}")
    if not abs(value) <= MAX_MAGNITUDE:
        raise unreadable(_TOO_LARGE)
    return value


def _calculate(operation: type[ast.AST], left: Any, right: Any) -> Any:
    # Estimate a power's size first, since computing a huge one is slow.
    if operation is ast.Pow and left and right * math.log2(abs(left)) > sys.float_info.max_exp:
        raise unreadable(_TOO_LARGE)
    try:
        return _number(_ARITHMETIC[operation](left, right))
    except ZeroDivisionError:
        raise unreadable("it divides by zero") from None
    except OverflowError:
        raise unreadable(_TOO_LARGE) from None


def _look_up(name: str, variables: Mapping[str, Any]) -> Any:
    """A dot reaches a dict's key or an enum's member. It never reads an attribute, which could run code."""
    if name in variables:
        return variables[name]
    if name in JSON_WORDS:
        return JSON_WORDS[name]
    found: Any = variables
    for part in name.split("."):
        members: Any = found.__members__ if type(found) is enum.EnumType else found
        is_table = members is not found or found is variables or type(found) is dict
        if not is_table or part not in members:
            raise unreadable(f"there is no variable {name[:80]!r}. If it is text, put it in quotes")
        found = members[part]
    return found
