"""Spots the few inputs that pydantic's strict mode takes and should not, at a fraction of its cost.

Those are NaN and numbers that overflow; a name given twice; an unknown name that a model would drop; `true`
for a number, among choices or in a model that validates for itself; 1 for `true`; digits for a date; and a
Decimal that lost digits as a float.
A doubt only sends the call on to the full review.
"""

from collections.abc import Iterator, Mapping
from itertools import chain, repeat
from math import isfinite
from operator import attrgetter
from typing import Any

import orjson
from pydantic_core import to_json

from toolrail._arguments.expected import KINDS, Expected
from toolrail._arguments.json_input import MAX_DEPTH, MAX_SIZE
from toolrail._data.core_nodes import Traits
from toolrail._results.quick_json import all_finite

_SHORT = 1024
"""Text up to this length is quicker to parse again than to search."""
_FIELDS_SET = attrgetter("__pydantic_fields_set__")
_DIGITS = b"0123456789"
_ZEROED = bytes.maketrans(_DIGITS + b"+.E", b"0" * 12 + b"e")
_MORE_DIGITS_THAN_A_FLOAT = b"0" * 17
_MOST_PLACES = 5000
_SCALARS = {str, int, float, bool, type(None)}
_ARRAYS = (list, tuple, set, frozenset)
_KEEP_OBJECTS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS
_ORJSON_DEPTH = 255


class Screen:
    """The checks that one tool's schema calls for."""

    def __init__(self, root: Expected, traits: Traits) -> None:
        self._root = root
        self._counts_names = not traits.adds_values
        self._drops_names = traits.drops_names
        self._takes_any_depth = traits.exposes_input or traits.drops_names or traits.may_recurse
        places = _places(root)
        self._floats = any("number" in place.kinds for place in places)
        self._decimals = any(place.may_be_decimal for place in places)
        self._dates = any(place.wants_dates for place in places)
        self._only_true = any(map(_has_boolean_choice, places))
        # A plain number among the tool's own arguments is left to the validator: its type may be a guess.
        in_models = (member for place in places if place is not root for member in place.members.values())
        self._numbers = any(map(_has_number_choice, places)) or (
            traits.exposes_input
            and any(_is_numeric(p) for member in in_models for p in (member, *member.inner()))
        )
        self._suspects = {place: _suspect_types(place, traits.exposes_input) for place in places}
        self._watched = _leading_to(places, {p for p in places if self._suspects[p] or p.is_decimal})
        self._looks_at_values = any(
            (self._dates, self._only_true, self._numbers, self._decimals, self._drops_names)
        )
        self.only_counts = self._counts_names and not (self._floats or self._looks_at_values)
        """Whether text passes for having one colon to each argument, and so no name given twice."""
        self.prefers_text = any(place.reads_better_as_text for place in places)

    def passes_text(self, text: str, values: dict[str, Any]) -> bool:
        """Whether `values`, which the validator made from `text`, can be trusted."""
        colons = text.count(":")
        try:
            if len(text) > _SHORT and self._counts_names and self._accounts_for(colons, values):
                return self._passes_unparsed(text, values)
            data = orjson.loads(text)  # refuses NaN, Infinity and 1e999
            # A repeated name is gone after a round trip, and its colon with it.
            if colons != len(data) and colons != orjson.dumps(data).count(b":"):
                return False
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            return False
        return not self._looks_at_values or self._passes_values(text.encode(), data)

    def passed_data(self, data: dict[str, Any]) -> bytes | None:
        """None unless strict mode can be trusted with the data. Then its JSON, or b"" if it holds objects."""
        try:
            try:
                encoded, holds_objects = orjson.dumps(data, None, _KEEP_OBJECTS), False
            except orjson.JSONEncodeError:  # with stand-ins it still raises for a cycle or a lone surrogate
                encoded, holds_objects = orjson.dumps(data, _opaque, _KEEP_OBJECTS), True
            if len(encoded) > 2 * MAX_DEPTH and self._takes_any_depth:
                _refuse_too_deep(data)
        except orjson.JSONEncodeError:
            return None
        if len(encoded) > MAX_SIZE:
            return None
        may_hold_nan = self._floats and encoded.find(b"null") >= 0  # which is how orjson writes it
        if may_hold_nan and (holds_objects or not all_finite(to_json(data))):
            return None
        may_mislead = self._looks_at_values and (self._is_long(encoded) or self._may_be_misread(encoded))
        if may_mislead and self.doubts(data):
            return None
        return b"" if holds_objects else encoded

    def doubts(self, data: dict[str, Any]) -> list[str]:
        """The arguments that hold a value of the wrong kind where strict mode would not notice."""
        return [
            name
            for name, value in data.items()
            if self._is_doubtful(value, self._root.members.get(name, self._root.other_members))
        ]

    def _is_doubtful(self, value: Any, expected: Expected) -> bool:
        if self._drops_names and _holds_unknown_name(value, expected):
            return True
        return expected in self._watched and self._misread([value], expected, is_argument=True)

    def _accounts_for(self, colons: int, values: dict[str, Any]) -> bool:
        """Whether the values show a source for every colon in the text, which leaves none for a repeat."""
        left = colons - len(values) - sum(value.count(":") for value in values.values() if type(value) is str)
        lists = [
            (value, member.other_items)
            for name, member in self._root.members.items()
            if type(value := values.get(name)) is list
            and not member.first_items
            and member.other_items.kinds == {"object"}
        ]
        if left == sum(len(items) * len(item.required) for items, item in lists):
            return True
        try:
            return left == sum(sum(map(len, map(_FIELDS_SET, items))) for items, item in lists if item.names)
        except AttributeError:  # they are not pydantic models
            return False

    def _passes_unparsed(self, text: str, values: dict[str, Any]) -> bool:
        scalars = (type(v) in (str, int, bool) or (type(v) is float and isfinite(v)) for v in values.values())
        if not self._looks_at_values and (not self._floats or all(scalars)):
            return True
        encoded = text.encode()
        if self._floats and _may_not_be_finite(encoded):
            orjson.loads(encoded)
        return not self._looks_at_values or self._passes_values(encoded)

    def _passes_values(self, encoded: bytes, data: dict[str, Any] | None = None) -> bool:
        if self._is_long(encoded):
            return False
        return not (self._may_be_misread(encoded) and self.doubts(data or orjson.loads(encoded)))

    def _is_long(self, encoded: bytes) -> bool:
        return self._decimals and _MORE_DIGITS_THAN_A_FLOAT in encoded.translate(_ZEROED)

    def _may_be_misread(self, encoded: bytes) -> bool:
        if self._only_true or self._drops_names:
            return True
        if self._numbers and (b"true" in encoded or b"false" in encoded):
            return True
        if not self._dates:
            return False
        without_digits = encoded.translate(None, _DIGITS + b"+.")
        return b'""' in without_digits or b'"-"' in without_digits

    def _misread(self, values: list[Any], expected: Expected, is_argument: bool = False) -> bool:
        """Check all the values found at one place in the schema together, which keeps long lists quick."""
        types = set(map(type, values))
        suspects = (_suspect_types(expected, False) if is_argument else self._suspects[expected]) & types
        if suspects and not all(expected.admits(value) for value in values if type(value) in suspects):
            return True
        if float in types and expected.is_decimal and any(map(expected.doubts_digits, values)):
            return True
        if types <= _SCALARS:
            return False
        return any(self._misread(*column) for column in self._columns(values, types, expected))

    def _columns(
        self, values: list[Any], types: set[type], expected: Expected
    ) -> Iterator[tuple[list[Any], Expected]]:
        if any(issubclass(cls, Mapping) for cls in types):
            objects = values if types == {dict} else [dict(v) for v in values if isinstance(v, Mapping)]
            for name, member in expected.members.items():
                if member in self._watched:
                    yield list(map(dict.get, objects, repeat(name))), member
            if expected.other_members in self._watched:
                declared = expected.names
                yield (
                    [v for each in objects for k, v in each.items() if k not in declared],
                    expected.other_members,
                )
        if any(issubclass(cls, _ARRAYS) for cls in types):
            arrays = [list(value) for value in values if isinstance(value, _ARRAYS)]
            for index, item in enumerate(expected.first_items):
                if item in self._watched:
                    yield [array[index] for array in arrays if index < len(array)], item
            if expected.other_items in self._watched:
                start = len(expected.first_items)
                yield list(chain.from_iterable(array[start:] for array in arrays)), expected.other_items


def _opaque(value: Any) -> int:
    if isinstance(value, (*_ARRAYS, Mapping, str, float)):
        raise TypeError  # what it holds has to be reviewed
    return 0


def _refuse_too_deep(data: dict[str, Any]) -> None:
    if any(type(value) in (dict, list, tuple) for value in data.values()):
        deepened: Any = data
        for _ in range(_ORJSON_DEPTH - MAX_DEPTH):
            deepened = [deepened]
        orjson.dumps(deepened, _opaque, _KEEP_OBJECTS)  # raises past its own limit, and so past ours


def _may_not_be_finite(encoded: bytes) -> bool:
    zeroed = bytearray(encoded).translate(_ZEROED)  # quicker than that of bytes, even with the copy
    # Amid so many zeros, `rfind` is three times as quick as `in`.
    return not all_finite(encoded) or zeroed.rfind(b"0e000") >= 0 or b"0" * 200 in zeroed


def _holds_unknown_name(value: Any, expected: Expected) -> bool:
    if type(value) in _SCALARS or expected.kinds == KINDS:
        return False
    if isinstance(value, Mapping) and "object" in expected.kinds:
        expected = expected.narrowed_to(value)
        if expected.unknown_names(value):
            return True
    elif not isinstance(value, _ARRAYS):
        return False
    return any(_holds_unknown_name(member, inner) for _, member, inner in expected.beside(value))


def _places(root: Expected) -> list[Expected]:
    found, seen = [root], {root}
    for place in found:
        fresh = dict.fromkeys(inner for inner in place.inner() if inner not in seen)
        if len(found) < _MOST_PLACES:
            found += fresh
            seen.update(fresh)
    return found


def _leading_to(places: list[Expected], targets: set[Expected]) -> set[Expected]:
    """The targets, and every place that holds one at any depth."""
    while more := [p for p in reversed(places) if p not in targets and not targets.isdisjoint(p.inner())]:
        targets.update(more)
    return targets


def _suspect_types(expected: Expected, may_be_coerced: bool) -> set[type]:
    suspects: set[type] = {str} if expected.wants_dates else set()
    if _has_number_choice(expected) or (may_be_coerced and _is_numeric(expected)):
        suspects.add(bool)
    return suspects | {int, float} if _has_boolean_choice(expected) else suspects


def _is_numeric(place: Expected) -> bool:
    return "integer" in place.kinds and "boolean" not in place.free_kinds


def _has_number_choice(place: Expected) -> bool:
    return any(type(choice) in (int, float) and choice in (0, 1) for choice in place.choices)


def _has_boolean_choice(place: Expected) -> bool:
    return any(type(choice) is bool for choice in place.choices)
