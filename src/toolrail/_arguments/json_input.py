"""Reads argument text into plain data, and holds text and mappings to the same limits."""

import ast
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from toolrail._arguments.limits import LARGE_SIZE, MAX_DEPTH, MAX_DIGITS, MAX_SIZE

TOO_LARGE = f"they are larger than the limit of {MAX_SIZE:,} characters"
TOO_DEEP = f"they are nested deeper than the limit of {MAX_DEPTH} levels"

BARE_NUMBER = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?")
THOUSANDS_OR_FRACTION = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")

_CONTAINERS = (dict, list, tuple, set, frozenset, Mapping)
_FENCE_OPENING = re.compile(r"```[A-Za-z0-9_]*")
_PYTHON_TOKEN = re.compile(r""""(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|\w+|,\s*[])}]|[][(){},]""", re.S)
_PYTHON_ESCAPES = frozenset("\\'\"nrtxuU")
_JSON_WORDS = {"True": "true", "False": "false", "None": "null"}


class Unreadable(Exception):
    """The input is not a JSON value. The message says why, and calls the arguments "they"."""


class Extent(NamedTuple):
    is_large: bool
    depth: int


class WrittenFloat(float):
    """A number with more digits than a float keeps. pydantic makes a Decimal from its `str`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def read_json(text: str) -> Any:
    """Parse text that must be JSON as it stands."""
    return _decode(text, strict=True)


def find_rounded(text: str) -> str | None:
    """The first number in valid JSON text that a float would round, as it is written."""
    numbers: list[str] = []
    json.loads(text, parse_float=numbers.append)
    return next((digits for digits in numbers if isinstance(_number(digits), WrittenFloat)), None)


def read_leniently(text: str) -> tuple[Any, list[str]]:
    """Parse text that may be almost JSON, and list the repairs. Text that was cut off is never completed."""
    repairs = []
    if (unfenced := _without_fence(text)) is not None:
        text = unfenced
        repairs.append("removed a code fence")
    try:
        return read_json(text), repairs
    except Unreadable as unreadable:
        cause = unreadable.__cause__
        if not isinstance(cause, json.JSONDecodeError) or _is_cut_off(cause):
            raise
        for read, repair in _FALLBACKS:
            try:
                return read(text), [*repairs, repair]
            except Unreadable:
                continue
        raise


def check_limits(data: Any) -> Extent:
    """Measure the data, or refuse it as too large or too deep. A cycle is one or the other."""
    level, size = [data], 0
    for depth in range(MAX_DEPTH + 1):
        # A check against Mapping is slow, so it is made once for each type.
        holders = {cls for cls in set(map(type, level)) if issubclass(cls, _CONTAINERS)}
        # A shared container counts once a level: a cycle would otherwise double the level at every turn.
        containers = {id(value): value for value in level if type(value) in holders}.values()
        size += sum(map(len, containers)) + sum([len(value) for value in level if isinstance(value, str)])
        if size > MAX_SIZE:
            raise Unreadable(TOO_LARGE)
        level = []
        for container in containers:
            level += (
                (*container, *container.values()) if isinstance(container, (dict, Mapping)) else container
            )
        if not level:
            return Extent(size > LARGE_SIZE, depth)
    raise Unreadable(TOO_DEEP)


def _decode(text: str, strict: bool) -> Any:
    try:
        return json.loads(text, strict=strict, parse_float=_number, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise Unreadable(_syntax_problem(error)) from error
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None
    except ValueError:
        raise Unreadable(f"they hold an integer of more than {MAX_DIGITS:,} digits") from None


def _is_cut_off(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or error.pos >= len(error.doc.rstrip())


def _syntax_problem(error: json.JSONDecodeError) -> str:
    if _is_cut_off(error):
        return "they end before the JSON is complete. Send the whole call again"
    complaint = error.msg.removesuffix(" at")
    return f"they are not valid JSON ({complaint} at line {error.lineno}, column {error.colno})"


def _number(text: str) -> float:
    number = float(text)
    if len(text) > 15 and math.isfinite(number) and number and Decimal(text) != Decimal(repr(number)):
        return WrittenFloat(text)
    return number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for name, value in pairs:
            if value is not members[name] and repr(value) != repr(members[name]):
                raise Unreadable(f"they give {json.dumps(name[:40])} twice, with different values")
    return members


def _without_fence(text: str) -> str | None:
    text = text.strip()
    opening = _FENCE_OPENING.match(text)
    return text[opening.end() : -3] if opening and text.endswith("```", opening.end()) else None


def _read_python(text: str) -> Any:
    """Rewrite a Python literal token by token, and leave the grammar to the JSON parser.

    Python's own grammar would take `[1,000]` as two numbers and `['a' 'b']` as one string.
    """
    has_comma = [False]

    def as_json(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] in "'\"":
            return _json_string(token)
        has_comma[-1] |= token[0] == ","
        if token in "[({":
            has_comma.append(False)
        elif token[-1] in "])}" and len(has_comma) > 1:
            is_group = not has_comma.pop() and token == ")" and text[match.start() - 1] != "("
            token = token if is_group else token[-1].replace(")", "]")  # `(1)` is no tuple, and stays invalid
        return "[" if token == "(" else _JSON_WORDS.get(token, token)

    if not text.lstrip().startswith(("{", "[", "(")):
        raise Unreadable
    return read_json(_PYTHON_TOKEN.sub(as_json, text))


def _json_string(literal: str) -> str:
    # One unknown escape puts the others in doubt: in 'C:\data\new', `\n` is no line break.
    if not _PYTHON_ESCAPES.issuperset(re.findall(r"\\(.)", literal, re.S)):
        raise Unreadable
    try:
        return json.dumps(ast.literal_eval(literal))
    except (SyntaxError, ValueError):
        raise Unreadable from None


_FALLBACKS = (
    (lambda text: _decode(text, strict=False), "escaped raw control characters in a string"),
    (_read_python, "read a Python literal as JSON"),
)
