"""The options, errors and encodings that the built-in stores share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from toolrail._data.checks import Check, is_amount
from toolrail._data.errors import StoreError, ToolDefinitionError
from toolrail.stores._base import FORMAT_VERSION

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


class Unreachable(StoreError):
    """The server is down, hung or still starting."""


@contextmanager
def allowing_outage() -> Iterator[None]:
    """A service must be able to start during an outage. Calls that need the store fail until it ends."""
    try:
        yield
    except Unreachable as error:
        logging.getLogger("toolrail").warning("%s", error)


def wrong_format(store: str, found: object, alternative: str) -> StoreError:
    return StoreError(
        f"{store} is a store of format {found!r:.20}, and this toolrail reads format {FORMAT_VERSION}. "
        f"Upgrade toolrail, or use another {alternative}."
    )


def namespace(kind: str, keyword: str | None, in_url: str | None) -> str:
    """The schema or key prefix, which a keyword or the URL may name. `kind` is its name in the plural."""
    if keyword and in_url and keyword != in_url:
        raise ToolDefinitionError(f"Two {kind} are given, {keyword!r} and {in_url!r}.")
    return keyword or in_url or "toolrail"


def require_positive(**options: object) -> None:
    for name, value in options.items():
        _POSITIVE.require(f"{name}=", value)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
