"""Finds the values that pydantic's strict mode accepts and misreads.

Those are `true` for a number, among choices or in a model that validates for itself; 1 for `true`; digits for
a date; a Decimal that lost digits as a float; and an unknown name that a model would drop.
"""

from collections.abc import Iterator, Mapping
from itertools import chain, repeat
from typing import Any

from toolrail._arguments.expected import KINDS, Expected
from toolrail._arguments.traits import Traits
from toolrail._results.plain import SCALARS

_ARRAYS = (list, tuple, set, frozenset)


class Misreadings:
    def __init__(self, root: Expected, traits: Traits) -> None:
        self._root = root
        self._drops_names = traits.drops_names
        may_misread = (
            traits.takes_dates
            or traits.takes_decimals
            or traits.takes_true_for_one
            or traits.takes_one_for_true
        )
        places = root.places() if may_misread else []
        may_coerce = traits.takes_true_for_one and traits.exposes_input
        self._suspects = {place: _suspect_types(place, may_coerce) for place in places}
        self._watched = _leading_to(places, {p for p in places if self._suspects[p] or p.is_decimal})

    def in_arguments(self, data: dict[str, Any]) -> list[str]:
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

    def _misread(self, values: list[Any], expected: Expected, is_argument: bool = False) -> bool:
        """Check all the values found at one place in the schema together, which keeps long lists quick."""
        types = set(map(type, values))
        # A plain number among the tool's own arguments is left to the validator: its type may be a guess.
        suspects = (_suspect_types(expected, False) if is_argument else self._suspects[expected]) & types
        if suspects and not all(expected.admits(value) for value in values if type(value) in suspects):
            return True
        if float in types and expected.is_decimal and any(map(expected.doubts_digits, values)):
            return True
        if types <= SCALARS:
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


def _holds_unknown_name(value: Any, expected: Expected) -> bool:
    if type(value) in SCALARS or expected.kinds == KINDS:
        return False
    if isinstance(value, Mapping) and "object" in expected.kinds:
        expected = expected.narrowed_to(value)
        if expected.unknown_names(value):
            return True
    elif not isinstance(value, _ARRAYS):
        return False
    return any(_holds_unknown_name(member, inner) for _, member, inner in expected.beside(value))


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
