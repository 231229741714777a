"""Finds the tool or argument that a wrong name was meant to be."""

import re
from collections.abc import Collection

_LONGEST_NAME = 200
_NAMESPACE = re.compile(r"\A(?:functions?|tools?|default_api)[.:/]")
_SEPARATORS = re.compile(r"[\s._:/-]+")


def suggest(name: str, known: Collection[str], limit: int = 3) -> list[str]:
    """The known names nearest to `name`, best first. Empty when none is near."""
    import difflib

    wanted = _folded(name[:_LONGEST_NAME])
    if not wanted:
        return []
    by_folded = {_folded(candidate): candidate for candidate in known}
    near = difflib.get_close_matches(wanted, _sharing_most(wanted, by_folded), limit, cutoff=0.7)
    containing = [
        folded
        for folded in by_folded
        if min(len(folded), len(wanted)) >= 4 and (wanted in folded or folded in wanted)
    ]
    containing.sort(key=lambda folded: abs(len(folded) - len(wanted)))
    return [by_folded[folded] for folded in dict.fromkeys(near + containing)][:limit]


def repair_name(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` is, behind a namespace that models add or with stray space or `()`.

    A name that is only similar is never repaired: it may mean a tool that this caller does not have.
    """
    bare = name.strip().removesuffix("()")
    return next((reading for reading in (bare, _NAMESPACE.sub("", bare)) if reading in known), None)


def _folded(name: str) -> str:
    return _SEPARATORS.sub("", _NAMESPACE.sub("", name)).casefold()


def _sharing_most(wanted: str, names: Collection[str], keep: int = 30) -> list[str]:
    """A shortlist by shared letter pairs, because difflib is too slow for thousands of names."""
    pairs = {wanted[start : start + 2] for start in range(len(wanted) - 1)}
    return sorted(names, key=lambda name: -sum(map(name.__contains__, pairs)) / (len(name) + len(wanted)))[
        :keep
    ]
