"""Reads a type as docstrings write it: `list of str, optional`, `{'a', 'b'}`, `Dict[str, int]`."""

import ast
import datetime
import decimal
import pathlib
import re
import typing
import uuid
from collections import abc
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from toolrail._signature.markup import without_markup
from toolrail._signature.scopes import AnnotationScope
from toolrail._signature.type_expressions import Unresolved, evaluate, union_of

_MAX_LENGTH = 400
_SPELLINGS: dict[Any, str] = {
    str: "str string text unicode char character basestring",
    int: "int integer long",
    float: "float double number numeric real",
    bool: "bool boolean true false",
    None: "none nonetype null",
    Any: "any anything",
    list: "list sequence seq iterable array collection ndarray",
    dict: "dict dictionary mapping map",
    tuple: "tuple",
    set: "set",
    bytes: "bytes",
    str | int | float | bool: "scalar hashable",
    str | int: "label",
    abc.Callable: "callable function func callback",
    pathlib.Path: "path",
    datetime.date: "date",
    datetime.datetime: "datetime",
    datetime.timedelta: "timedelta",
    decimal.Decimal: "decimal",
    uuid.UUID: "uuid",
}
_TYPE_OF_WORD = {word: kind for kind, words in _SPELLINGS.items() for word in words.split()}
_REMARK = re.compile(r"[,;(]?\s*\b(optional(?!\[)|required|defaults?\b.*|keyword[- ]only)\)?", re.IGNORECASE)
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[\[({]|[\])}]|,? or |[,|/]|.""")
_CONTAINER = re.compile(r"(\S+) of (.+)")
_QUALIFIER = re.compile(
    r"^(an?|single|positive|non-?negative|[12n]-?d) |[-_ ]?like$| (object|value)$", re.IGNORECASE
)


def type_from_text(text: str, scope: AnnotationScope) -> Any:
    """Return the type, with `Unresolved` for each member that is not understood."""
    text = _REMARK.sub("", without_markup(text[:_MAX_LENGTH]).replace(":obj:", "")).strip(" .,")
    return _union(text, scope)


def _union(text: str, scope: AnnotationScope) -> Any:
    members = [_member(piece, scope) for piece in _alternatives(text) if piece]
    choices = [value for each in members if typing.get_origin(each) is Literal for value in each.__args__]
    others = [each for each in members if typing.get_origin(each) is not Literal]
    return union_of([*([Literal[tuple(choices)]] if choices else []), *others] or [Unresolved])


def _alternatives(text: str) -> Iterator[str]:
    piece, depth = "", 0
    for token in _TOKEN.findall(text):
        depth += (token in "[({") - (token in "])}")
        if depth == 0 and token in (" or ", ", or ", ",", "|", "/"):
            yield piece.strip()
            piece = ""
        else:
            piece += token
    yield piece.strip()


def _member(text: str, scope: AnnotationScope) -> Any:
    if text[0] + text[-1] in ("{}", "()") and ":" not in text:
        return _union(text[1:-1], scope)
    if container := _CONTAINER.fullmatch(text):
        outer, item = _member(container[1], scope), _member(container[2], scope)
        item = _member(container[2].removesuffix("s") or "s", scope) if item is Unresolved else item
        return outer[item] if outer in (list, set) else tuple[item, ...] if outer is tuple else outer  # type: ignore[valid-type]
    try:
        node = ast.parse(_QUALIFIER.sub("", text), mode="eval").body
    except (SyntaxError, ValueError):
        return Unresolved
    match node:
        case ast.Constant(str() | int() as choice) if not isinstance(choice, bool):
            return Literal[choice]
        case ast.Call(ast.Name(outer), [item], []):  # list(str)
            node = ast.Subscript(ast.Name(outer), item)
        case ast.Constant(bool()):
            return bool
    found = evaluate(node, partial(_value_of, scope))
    return found if found is None or isinstance(found, type) or typing.get_origin(found) else Unresolved


def _value_of(scope: AnnotationScope, node: ast.expr) -> Any:
    """Look up a name or read a literal. A docstring is never run as code."""
    if not isinstance(node, ast.Name | ast.Attribute):
        return ast.literal_eval(node)
    name = node.id if isinstance(node, ast.Name) else node.attr
    if name in ("Optional", "Union", "Literal"):
        return getattr(typing, name)
    own = scope.globals.get(name)
    if isinstance(own, type) and own.__module__ == scope.globals.get("__name__") and not name.islower():
        return own
    return _TYPE_OF_WORD.get(name.lower(), own if isinstance(own, type) else Unresolved)
