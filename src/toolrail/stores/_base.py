"""What toolrail needs of a store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

FORMAT_VERSION = 1
"""Covers a store's layout and the records that toolrail keeps in it."""


class Charge(NamedTuple):
    """An amount to add to a counter, unless that would take it past `limit`."""

    key: str
    amount: int
    limit: int
    window: float | None = None
    """Count only what was charged in the last so many seconds. None counts everything."""
    idle_ttl: float | None = None
    """Without a window: forget the counter this many seconds after its last charge. None keeps it."""


class Store(ABC):
    """Shared state: text records, counters and a cache, each with its own space of keys.

    Every method is atomic, is safe to call from any thread, and raises `StoreError` when it fails.
    Times to live are in seconds, by the store's own clock. An expired record is an absent one.
    """

    shared: ClassVar[bool] = True
    """Whether other processes see it. Such a store does I/O, so async callers reach it from a thread."""

    @abstractmethod
    def get(self, key: str) -> str | None:
        """Read a record."""

    @abstractmethod
    def swap(self, key: str, old: str | None, new: str | None, ttl: float | None = None) -> bool:
        """Set a record to `new` only if it is now `old`. None means absent; no `ttl` keeps it for good."""

    @abstractmethod
    def scan(self, prefix: str) -> Iterator[tuple[str, str]]:
        """Give the key and text of each record whose key starts with `prefix`, in any order."""

    @abstractmethod
    def charge(self, charges: Sequence[Charge]) -> int | None:
        """Apply every charge, or none. Give the index of the first that does not fit, else None."""

    @abstractmethod
    def cached(self, key: str) -> str | None:
        """Read a cache entry."""

    @abstractmethod
    def cache(self, key: str, text: str, ttl: float) -> None:
        """Write a cache entry. The cache is bounded, so an entry may go early."""

    @abstractmethod
    def prune(self) -> int:
        """Free the space of whatever has expired, and say how many entries went."""

    def epoch(self) -> str:
        """A label that changes whenever the store may have lost a write that it had confirmed."""
        return ""

    @abstractmethod
    def close(self) -> None:
        """Release connections and files."""
