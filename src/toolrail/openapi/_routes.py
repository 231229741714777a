"""Keeps a value from turning one operation's path into another's, as "all" would in `/users/{id}`."""

import re
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import unquote

from toolrail.openapi._layout import PLACEHOLDER
from toolrail.openapi._operations import Operation

ANY_VALUE = "\x00"
"""A wildcard for a value that the model sets. No real path contains it."""


class Route:
    def __init__(self, path: str) -> None:
        self.path = path
        self.segments = _segments(re.split("[?#]", path)[0])

    def fits(self, path: str) -> bool:
        """Some servers decode `%2F` before they split a path, and some after."""
        return self._has(path) or ("%2F" in path and self._has(path.replace("%2F", "/")))

    def _has(self, path: str) -> bool:
        segments = _segments(path)
        return len(segments) == len(self.segments) and all(map(_fits, self.segments, segments))


class Routes:
    """Every operation of a document, chosen or not, since the server routes among them all."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self._routes = [(each.method, each.path) for each in operations]

    @cached_property
    def _by_method(self) -> dict[str, list[Route]]:
        found: dict[str, list[Route]] = {}
        for method, path in self._routes:
            found.setdefault(method, []).append(Route(path))
        return found

    def overlapping(self, method: str, shape: str, has_slashes: bool) -> list[Route]:
        """Returns the routes that `shape` would match for some, but not all, values of its wildcards."""
        own = _segments(shape)
        if has_slashes:  # only the segments before the first value keep their positions
            own = own[: shape.partition(ANY_VALUE)[0].strip("/").count("/")]
        return [
            route
            for route in self._by_method[method]
            if (has_slashes or len(route.segments) == len(own))
            and all(a == b or ANY_VALUE in a or "{" in b for a, b in zip(own, route.segments, strict=False))
            and not route.fits(shape)
        ]


def _segments(path: str) -> list[str]:
    """Many servers ignore case, and a slash at the end."""
    return [unquote(each).lower() for each in path.strip("/").split("/")]


def _fits(template: str, text: str) -> bool:
    """Written without a regular expression, which could backtrack for long on the model's text."""
    if "{" not in template:
        return template == text
    first, *rest = PLACEHOLDER.split(template)[::2]
    if not rest or not (text.startswith(first) and text.endswith(rest[-1])):
        return template == text
    at = len(first)
    for literal in rest[:-1]:
        if (at := text.find(literal, at + 1)) < 0:
            return False
        at += len(literal)
    return at < len(text) - len(rest[-1])
