"""The data that may cross between a program and the host."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pydantic_core import from_json

from toolrail._data.calls import ToolResult
from toolrail._data.media import Media
from toolrail._schema.results import to_plain

MAX_SIZE = 16_000_000
ITEM_SIZE = 8
"""What each item counts for, beside the characters of text."""
MAX_DEPTH = 100

RICH_TYPES = (
    complex,
    Decimal,
    datetime.date,
    datetime.datetime,
    datetime.time,
    datetime.timedelta,
    datetime.timezone,
)
_SMALL_TYPES = frozenset({bool, float, type(None), *RICH_TYPES})
_COLLECTIONS = frozenset({list, tuple, set, frozenset})


class Untransferable(Exception):
    """A value is too large or too deep to cross."""


class Copier:
    """Copies data as a tree of built-in types. `convert` turns any other object into such data.

    The size is counted as a tree's, since a few shared lists can stand for more items than the host can read.
    """

    __slots__ = ("_convert", "_left")

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert
        self._left = MAX_SIZE

    def copy(self, value: Any, depth: int = 0) -> Any:
        cls = type(value)
        if cls is str or cls is bytes:
            self._left -= ITEM_SIZE + len(value)
        elif cls is int:
            self._left -= max(ITEM_SIZE, value.bit_length() >> 3)
        elif cls in _SMALL_TYPES:
            self._left -= ITEM_SIZE
        else:
            self._left -= ITEM_SIZE
            value = self._copy_parts(value, depth + 1)
        if self._left < 0:
            raise Untransferable(f"is too large (over {MAX_SIZE // 1_000_000} MB)")
        return value

    def _copy_parts(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Untransferable(f"is nested more than {MAX_DEPTH} deep")
        cls, copy = type(value), self.copy
        try:
            if cls is dict:
                return {copy(key, depth): copy(item, depth) for key, item in value.items()}
            if cls in _COLLECTIONS:
                return cls([copy(item, depth) for item in value])
        except TypeError:
            raise Untransferable("uses an object as a key or in a set") from None
        return copy(self._convert(value), depth)


def plain_output(result: ToolResult, longest_text: int) -> Any:
    """A result as JSON data: from its text, which was written under the tool's locks, unless that was cut."""
    output, text = result.output, result.text
    if len(text) > longest_text:
        return to_plain(output)
    if isinstance(output, str | Media):
        return text
    try:
        return from_json(text)
    except ValueError:  # a policy gave a text of its own
        return to_plain(output)
