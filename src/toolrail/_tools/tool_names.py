"""Tool names: the rule for a legal one, naming the tool in errors, and suggestions for a wrong one."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from toolrail._data.errors import ToolDefinitionError

LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
NAME_RULE = "1 to 64 ASCII letters, digits and underscores, not starting with a digit"

_LONGEST_NAME = 200
_NAMESPACE = re.compile(r"\A(?:functions?|tools?|default_api)[.:/]")
_SEPARATORS = re.compile(r"[\s._:/-]+")


@contextmanager
def naming_errors(tool: object) -> Iterator[None]:
    """Put the tool's name in front of a definition error raised in the block."""
    try:
        yield
    except ToolDefinitionError as error:
        error.args = (f"Tool {tool!r}: {error}",)
        raise


def near_name_hint(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest of `known`, or an empty string."""
    from difflib import get_close_matches

    near = get_close_matches(name, list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def suggest(name: str, known: Collection[str], limit: int = 3) -> list[str]:
    """Return the known names that are near `name`, best first."""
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
    """Return the known name that equals `name` without a namespace prefix, surrounding space or a final `()`.

    A name that is only similar is never repaired: it may mean a tool that this caller does not have.
    """
    bare = name.strip().removesuffix("()")
    return next((reading for reading in (bare, _NAMESPACE.sub("", bare)) if reading in known), None)


def _folded(name: str) -> str:
    return _SEPARATORS.sub("", _NAMESPACE.sub("", name)).casefold()


def _sharing_most(wanted: str, names: Collection[str], keep: int = 30) -> list[str]:
    """Shortlist names by shared letter pairs, because difflib is too slow for thousands of names."""
    pairs = {wanted[start : start + 2] for start in range(len(wanted) - 1)}
    return sorted(names, key=lambda name: -sum(map(name.__contains__, pairs)) / (len(name) + len(wanted)))[
        :keep
    ]
