"""The in-memory store, for one process."""

import sys
import threading
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from math import inf
from typing import TYPE_CHECKING

from toolrail._runtime.clock import monotonic
from toolrail._runtime.forks import ForkAware
from toolrail.stores._base import CallQuery, CallRow, CallWrite, Charge, Store
from toolrail.stores._common import CACHE_BYTES, CACHE_ENTRIES, require_positive
from toolrail.stores._memory_calls import MemoryCalls

if TYPE_CHECKING:
    from cachetools import TLRUCache

_FIRST_SWEEP = 1024


class _Counter:
    __slots__ = ("expires", "total")

    def __init__(self, total: int = 0, expires: float = 0.0) -> None:
        self.total = total
        self.expires = expires


class _Window(_Counter):
    __slots__ = ("charges",)

    def __init__(self) -> None:
        super().__init__()
        self.charges: deque[tuple[float, int]] = deque()


class MemoryStore(Store, ForkAware):
    """Keeps everything in this process, until it ends. A forked child gets its own copy."""

    shared = False

    def __init__(self, *, cache_entries: int = CACHE_ENTRIES, cache_bytes: int = CACHE_BYTES) -> None:
        require_positive(cache_entries=cache_entries, cache_bytes=cache_bytes)
        self._lock = threading.RLock()  # the collector may end an abandoned call while this is held
        self._records: dict[str, tuple[str, float]] = {}
        self._counters: dict[str, _Counter] = {}
        self._windows: dict[str, _Window] = {}
        self._sets: dict[str, tuple[set[str], float]] = {}
        self._calls = MemoryCalls()
        self._cache: TLRUCache[str, tuple[str, float]] | None = None
        self._cache_entries = cache_entries
        self._cache_bytes = cache_bytes
        self._sweep_at = _FIRST_SWEEP
        self.watch_forks()

    def get_call(self, id: str) -> CallRow | None:
        with self._lock:
            return self._calls.get(id)

    def find_calls(self, query: CallQuery) -> list[CallRow]:
        with self._lock:
            return self._calls.find(query)

    def write_calls(self, writes: Sequence[CallWrite]) -> list[bool]:
        with self._lock:
            return [self._calls.write(write) for write in writes]

    def renew_calls(self, versions: Sequence[tuple[str, int]], due: float) -> list[bool]:
        with self._lock:
            return [self._calls.renew(id, version, due) for id, version in versions]

    def delete_calls(self, before: float, tenant: str | None = None) -> int:
        with self._lock:
            return self._calls.delete(before, tenant)

    def add_members(self, key: str, members: Collection[str], limit: int, ttl: float) -> None:
        with self._lock:
            held = self._members(key)
            for member in members:
                if len(held) >= limit:
                    break
                held.add(member)
            self._sets[key] = (held, monotonic() + ttl)
            self._sweep_if_grown()

    def has_members(self, key: str, members: Sequence[str]) -> list[bool]:
        held = self._members(key)
        return [member in held for member in members]

    def _members(self, key: str) -> set[str]:
        entry = self._sets.get(key)
        return entry[0] if entry and entry[1] > monotonic() else set()

    def get(self, key: str) -> str | None:
        record = self._records.get(key)
        return record[0] if record and record[1] > monotonic() else None

    def swap(self, key: str, old: str | None, new: str | None, ttl: float | None = None) -> bool:
        with self._lock:
            if self.get(key) != old:
                return False
            if new is None:
                self._records.pop(key, None)
            else:
                self._records[key] = (new, inf if ttl is None else monotonic() + ttl)
                self._sweep_if_grown()
            return True

    def scan(self, prefix: str) -> Iterator[tuple[str, str]]:
        with self._lock:
            records, now = self._records.copy(), monotonic()
        return ((key, text) for key, (text, ends) in records.items() if key.startswith(prefix) and ends > now)

    def charge(self, charges: Sequence[Charge]) -> int | None:
        with self._lock:
            now = monotonic()
            self._sweep_if_grown()
            taken: list[tuple[_Counter, int, float | None]] = []
            try:
                for key, amount, limit, window, idle_ttl in charges:
                    if window is None:
                        counter = self._counters.get(key) or self._counters.setdefault(key, _Counter())
                        if counter.expires <= now and not any(counter is entry[0] for entry in taken):
                            counter.total = 0
                    else:
                        counter = self._slide(key, now - window)
                    if counter.total + amount > limit:
                        return len(taken)
                    counter.total += amount
                    taken.append((counter, amount, idle_ttl if window is None else window))
                for counter, amount, ttl in taken:
                    counter.expires = inf if ttl is None else now + ttl
                    if type(counter) is _Window:
                        counter.charges.append((now, amount))
                taken = []
            finally:
                for counter, amount, _ in taken:
                    counter.total -= amount
            return None

    def _slide(self, key: str, start: float) -> _Window:
        window = self._windows.get(key)
        if window is None:
            window = self._windows[key] = _Window()
        while window.charges and window.charges[0][0] <= start:
            window.total -= window.charges.popleft()[1]
        return window

    def cached(self, key: str) -> str | None:
        with self._lock:
            entry = self._cache.get(key) if self._cache is not None else None
        return entry[0] if entry else None

    def cache(self, key: str, text: str, ttl: float) -> None:
        from cachetools import TLRUCache

        with self._lock:
            if self._cache is None:
                self._cache = TLRUCache(
                    self._cache_bytes,
                    ttu=lambda _key, entry, now: now + entry[1],
                    timer=monotonic,
                    getsizeof=lambda entry: sys.getsizeof(entry[0]),
                )
            self._cache.pop(key, None)
            if sys.getsizeof(text) <= self._cache_bytes:
                self._cache[key] = (text, ttl)
            if len(self._cache) > self._cache_entries:
                self._cache.popitem()

    def prune(self) -> int:
        with self._lock:
            cached = 0 if self._cache is None else len(list(self._cache.expire()))
            return self._sweep(monotonic()) + self._calls.prune() + cached

    def _size(self) -> int:
        return len(self._records) + len(self._counters) + len(self._windows) + len(self._sets)

    def _sweep_if_grown(self) -> None:
        if self._size() >= self._sweep_at:
            self._sweep(monotonic())

    def _sweep(self, now: float) -> int:
        before = self._size()
        self._records = {key: record for key, record in self._records.items() if record[1] > now}
        self._sets = {key: entry for key, entry in self._sets.items() if entry[1] > now}
        self._counters = {key: counter for key, counter in self._counters.items() if counter.expires > now}
        self._windows = {key: window for key, window in self._windows.items() if window.expires > now}
        # Waiting for the store to double keeps the cost of sweeping constant for each write.
        self._sweep_at = max(_FIRST_SWEEP, 2 * self._size())
        return before - self._size()

    def close(self) -> None:
        """There is nothing to release."""

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._lock = threading.RLock()
        else:
            self._lock.release()
