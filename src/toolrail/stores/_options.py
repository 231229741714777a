"""The options that several stores take."""

from math import inf

from toolrail._data.errors import ToolDefinitionError

CACHE_ENTRIES = 10_000
CACHE_BYTES = 64 * 2**20
MOST_SORTED = 200
"""How many overdue rows a query sorts. With more, it walks an index that is in the order of the page."""


def require_positive(**options: object) -> None:
    for name, value in options.items():
        if not (isinstance(value, int | float) and 0 < value < inf):
            raise ToolDefinitionError(f"{name}= takes a finite number above 0, not {value!r}.")
