"""The options that several stores take."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from toolrail._data.checks import Check, is_amount
from toolrail._data.errors import StoreError

CACHE_ENTRIES = 10_000
CACHE_BYTES = 64 * 2**20
MOST_SORTED = 200
"""How many overdue rows a query sorts. With more, it walks an index that is in the order of the page."""

_POSITIVE = Check(lambda value: is_amount(value) and value > 0, "a finite number above 0")

may_create = ContextVar("toolrail_may_create_store", default=True)


@contextmanager
def existing_only() -> Iterator[None]:
    """Within this block, opening a store that does not exist raises `StoreNotFound`, and creates none."""
    token = may_create.set(False)
    try:
        yield
    finally:
        may_create.reset(token)


class StoreNotFound(StoreError):
    """Raised within `existing_only()` for a store that was never created."""


def require_positive(**options: object) -> None:
    for name, value in options.items():
        _POSITIVE.require(f"{name}=", value)
