"""Walks a value breadth first, so that the loops over its items run in C."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from toolrail._results.plain import SCALARS

FINITE_SCALARS = SCALARS - {float}
"""The types whose every value is JSON. A float may be NaN."""

# Tracking ids doubles the time. A small, shallow value has too few paths to need it.
_MAX_UNTRACKED_DEPTH = 4
_MAX_UNTRACKED_ITEMS = 10_000
_COLLECTIONS = frozenset({list, tuple, set, frozenset})

Children = Callable[[Any, list[Any]], Iterable[list[Any]]]


def by_type(values: list[Any], children: Children | None = None) -> Iterator[tuple[type, list[Any]]]:
    """Yield everything in `values` except `FINITE_SCALARS`, in groups of one type. It ends on cycles.

    It enters dicts, lists, tuples and sets. `children` returns the contents of a group of any other type.
    """
    pending = [(values, 0)]
    seen: set[int] = set()
    for level, depth in pending:
        types = set(map(type, level))
        for cls in types - FINITE_SCALARS:
            group: list[Any] = level if len(types) == 1 else [value for value in level if type(value) is cls]
            if cls is not float and (depth > _MAX_UNTRACKED_DEPTH or len(group) > _MAX_UNTRACKED_ITEMS):
                unseen = {id(value): value for value in group if id(value) not in seen}
                seen.update(unseen)
                group = list(unseen.values())
                if not group:
                    continue
            yield cls, group
            if cls is dict:
                pending.append((list(chain.from_iterable(map(dict.values, group))), depth + 1))
            elif cls in _COLLECTIONS:
                pending.append((list(group[0] if len(group) == 1 else chain.from_iterable(group)), depth + 1))
            elif children:
                pending += [(inside, depth + 1) for inside in children(cls, group)]


def are_finite(floats: Iterable[float]) -> bool:
    """False also for floats so large that their sum overflows."""
    return math.isfinite(sum(floats))
