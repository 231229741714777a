"""The interface that every store implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from typing import ClassVar, NamedTuple

FORMAT_VERSION = 2
"""Covers a store's layout and the records that toolrail keeps in it."""

ONLY_TENANT = "main"
"""Counters and migrated records with no tenant are kept under this name, so `tenant="main"` finds them."""

_LONGEST_COLUMN = 300


class Charge(NamedTuple):
    """An amount to add to a counter, unless that would take it past `limit`."""

    key: str
    amount: int
    limit: int
    window: float | None = None
    """Count only what was charged in the last so many seconds. None counts everything."""
    idle_ttl: float | None = None
    """Without a window: forget the counter this many seconds after its last charge. None keeps it."""


class CallRow(NamedTuple):
    """One call's record: its JSON, and the columns that it is found by.

    Text columns are at most 300 characters long, and hold no NUL or lone surrogate. Times are seconds since
    the epoch, by the application's clock (`toolrail.extend.now`).
    """

    id: str
    version: int
    """1 for a new row, and one more at each write."""
    created: float
    """It never changes, and neither do `tool`, `user` and `run_id`."""
    tool: str
    body: str
    """A JSON object, in ASCII."""
    tenant: str | None = None
    user: str | None = None
    run_id: str | None = None
    status: str | None = None
    """Its status in the history. None keeps it out of the history."""
    approval: str | None = None
    """Its status among the approvals. None for most rows."""
    match: str | None = None
    """A digest that equal calls share. It is set for as long as this call may block a repeat."""
    overlaps: bool = False
    """If true, `match` blocks nobody until `due` has passed."""
    once: str | None = None
    """No two rows may hold the same value."""
    due: float | None = None
    """When its lease or its approval runs out."""
    notify_at: float | None = None
    """When a notification about it is to be sent."""
    keep_until: float | None = None
    """From this time the row counts as absent, and the store frees it. None while the call is open."""
    pinned_until: float | None = None
    """`delete_calls` spares it until this time."""


def column(text: str | None) -> str | None:
    """Escape and shorten text so that every database can index it. Different texts stay different."""
    if text is None or (len(text) <= _LONGEST_COLUMN and text.isprintable() and "\\" not in text):
        return text
    escaped = text.encode("unicode_escape").decode()
    if len(escaped) <= _LONGEST_COLUMN:
        return escaped
    return f"{escaped[:200]}\\{sha256(escaped.encode()).hexdigest()}"


class CallWrite(NamedTuple):
    """Adds a row of version 1, or replaces the version before `row`'s.

    It is refused if that is not what the store holds, or if another row holds the same `once`.
    """

    row: CallRow
    check_match: bool = False
    """Also refuse it if another row blocks `row.match`."""
    ignore: Collection[str] = ()
    """The ids of rows that do not count as blocking."""
    durable: bool = True
    """False if a power cut may lose the write, which spares a flush to disk."""


class CallQuery(NamedTuple):
    """Selects the rows that fit every field that is not None, in the order of (`created`, `id`)."""

    tool: str | None = None
    tenant: str | None = None
    user: str | None = None
    run_id: str | None = None
    status: str | None = None
    """`ANY` selects the rows that have a status. It works for `approval` too."""
    approval: str | None = None
    match: str | None = None
    """Selects only the rows that block this value now."""
    once: str | None = None
    since: float | None = None
    """`created` is at least this."""
    until: float | None = None
    """`created` is less than this."""
    due_by: float | None = None
    """`due` is at most this."""
    notify_by: float | None = None
    after: tuple[float, str] | None = None
    """The `created` and `id` of the last row of the page before."""
    newest_first: bool = False
    limit: int | None = None


ANY = "*"


class Store(ABC):
    """Shared state: call rows, text entries, sets, counters and a cache, each with its own space of keys.

    Every method is atomic, is safe to call from any thread, and raises `StoreError` when it fails.
    Times to live are in seconds, by the store's own clock. Whatever has expired is absent.
    """

    shared: ClassVar[bool] = True
    """Whether other processes see it. Such a store does I/O, so async callers reach it from a thread."""

    @abstractmethod
    def get_call(self, id: str) -> CallRow | None:
        """Read a call's row."""

    @abstractmethod
    def find_calls(self, query: CallQuery) -> list[CallRow]:
        """Read a page of rows, at a cost that does not grow with the store."""

    @abstractmethod
    def write_calls(self, writes: Sequence[CallWrite]) -> list[bool]:
        """Apply the writes in order and in one commit, and return whether each was accepted."""

    @abstractmethod
    def renew_calls(self, versions: Sequence[tuple[str, int]], due: float) -> list[bool]:
        """Set only `due` on each row that still has this id and version, and return which rows did."""

    @abstractmethod
    def delete_calls(self, before: float, tenant: str | None = None) -> int:
        """Delete the rows created before a time that have a `keep_until` and are not pinned. Count them."""

    @abstractmethod
    def add_members(self, key: str, members: Collection[str], limit: int, ttl: float) -> None:
        """Add short ASCII texts to a set until it holds `limit`, and keep the set for `ttl` from now."""

    @abstractmethod
    def has_members(self, key: str, members: Sequence[str]) -> list[bool]:
        """Return whether the set holds each text."""

    @abstractmethod
    def get(self, key: str) -> str | None:
        """Read an entry."""

    @abstractmethod
    def swap(self, key: str, old: str | None, new: str | None, ttl: float | None = None) -> bool:
        """Compare-and-swap: set an entry to `new` if it is `old`. None is absent; no `ttl` is forever."""

    @abstractmethod
    def scan(self, prefix: str) -> Iterator[tuple[str, str]]:
        """Return the key and text of each entry whose key starts with `prefix`, in any order."""

    @abstractmethod
    def charge(self, charges: Sequence[Charge]) -> int | None:
        """Apply every charge, or none. Return the index of the first that does not fit, else None."""

    @abstractmethod
    def cached(self, key: str) -> str | None:
        """Read a cache entry."""

    @abstractmethod
    def cache(self, key: str, text: str, ttl: float) -> None:
        """Write a cache entry. The cache is bounded, so an entry may be evicted early."""

    @abstractmethod
    def prune(self) -> int:
        """Free the space of whatever has expired, and return how many entries were deleted."""

    def epoch(self) -> str:
        """A label that changes whenever the store may have lost a write that it had confirmed."""
        return ""

    @abstractmethod
    def close(self) -> None:
        """Release connections and files."""
