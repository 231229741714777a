"""The data that may cross between a program and the host."""

import datetime
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from itertools import chain
from typing import Any

from pydantic_core import from_json

from toolrail import Media, ToolResult
from toolrail.extend import to_plain

MAX_SIZE = 16_000_000
ITEM_SIZE = 8
"""The bytes counted for each item of a collection, besides its own length."""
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
_FIXED_SIZE = frozenset({bool, float, type(None), *RICH_TYPES})
_COLLECTIONS = frozenset({list, tuple, set, frozenset})
_TEXTS = (str, Media)

Convert = Callable[[Any], Any]


class Untransferable(Exception):
    """A value is too large or too deep to cross."""


def as_data(value: Any, convert: Convert) -> tuple[Any, int]:
    """Return the value in built-in types, and its size. Any other object is passed through `convert`."""
    converted, size = _measure(value, convert)
    try:
        return _replace(value, converted) if converted else value, size
    except TypeError:
        raise Untransferable("uses an object as a key or in a set") from None


def are_small(values: Collection[Any]) -> bool:
    """A quick test that lets most calls' arguments skip `as_data`."""
    for value in values:
        cls = type(value)
        if not (
            cls in _FIXED_SIZE or (cls is str and len(value) < 1000) or (cls is int and abs(value) < 1 << 64)
        ):
            return False
    return len(values) < 100


def _measure(value: Any, convert: Convert) -> tuple[dict[int, Any], int]:
    """Return the converted objects by id, and the size.

    A shared object counts each time, since a few nested lists can expand to exponentially many items.
    The walk is breadth first, so that `map` and `chain` do most of the work in C.
    """
    converted: dict[int, Any] = {}
    # Keys are kept apart from the other items, because a list of one type needs no grouping.
    keys: list[Any] = []
    items: list[Any] = [value]
    size = 0
    for _ in range(MAX_DEPTH):
        dicts: list[Iterable[Any]] = []
        below: list[Iterable[Any]] = []
        for cls, members in (*_by_type(keys), *_by_type(items)):
            if cls is str or cls is bytes:
                size += sum(map(len, members))
            elif cls is int:
                size += sum(map(int.bit_length, members)) // 8
            elif cls is dict:
                size += 2 * ITEM_SIZE * sum(map(len, members))
                dicts += members
                below.append(chain.from_iterable(map(dict.values, members)))
            elif cls in _COLLECTIONS:
                size += ITEM_SIZE * sum(map(len, members))
                below.append(chain.from_iterable(members))
            else:
                distinct = {id(item): item for item in members if id(item) not in converted}
                converted |= {key: convert(item) for key, item in distinct.items()}
                below.append([converted[id(item)] for item in members])
        if size > MAX_SIZE:
            raise Untransferable(f"is too large (over {MAX_SIZE // 1_000_000} MB)")
        keys, items = list(chain.from_iterable(dicts)), list(chain.from_iterable(below))
        if not items:
            return converted, size
    raise Untransferable(f"is nested more than {MAX_DEPTH} deep")


def _by_type(items: list[Any]) -> list[tuple[type, list[Any]]]:
    """Group the items by type, leaving out the types of a fixed size."""
    types = set(map(type, items))
    return [
        (cls, items if len(types) == 1 else [item for item in items if type(item) is cls])
        for cls in types - _FIXED_SIZE
    ]


def _replace(value: Any, converted: dict[int, Any]) -> Any:
    cls = type(value)
    if cls is dict:
        return {_replace(key, converted): _replace(item, converted) for key, item in value.items()}
    if cls in _COLLECTIONS:
        return cls([_replace(item, converted) for item in value])
    return _replace(converted[id(value)], converted) if id(value) in converted else value


def plain_output(result: ToolResult) -> Any:
    """Parse a result's text, which was rendered under the tool's locks. The output may have changed since."""
    output, text = result.output, result.text
    if isinstance(output, _TEXTS):
        return text
    try:
        return from_json(text)
    except ValueError:  # a policy replaced the text
        return to_plain(output)
