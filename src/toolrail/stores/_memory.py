"""The store of one process."""

import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from toolrail._runtime.forks import ForkAware
from toolrail.stores._base import Charge, Store
from toolrail.stores._options import CACHE_BYTES, CACHE_ENTRIES, require_positive

if TYPE_CHECKING:
    from cachetools import TLRUCache

    from toolrail.stores._spill import Spill

COUNTERS_IN_MEMORY = 4096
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
    """Keeps everything in this process, until it ends. A forked child gets its own copy.

    A budget must never be forgotten early, so older counters move to a private temporary file.
    """

    shared = False

    def __init__(self, *, cache_entries: int = CACHE_ENTRIES, cache_bytes: int = CACHE_BYTES) -> None:
        require_positive(cache_entries=cache_entries, cache_bytes=cache_bytes)
        self._lock = threading.Lock()
        self._records: dict[str, tuple[str, float]] = {}
        self._counters: dict[str, _Counter] = {}
        self._windows: dict[str, _Window] = {}
        self._spill: Spill | None = None
        self._cache: TLRUCache[str, tuple[str, float]] | None = None
        self._cache_entries = cache_entries
        self._cache_bytes = cache_bytes
        self._sweep_at = _FIRST_SWEEP
        self.watch_forks()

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
            if len(self._counters) > COUNTERS_IN_MEMORY:
                self._spill_oldest(now)
            if self._windows:
                self._sweep_if_grown()
            taken: list[tuple[_Counter, int, float | None]] = []
            try:
                for key, amount, limit, window, idle_ttl in charges:
                    if window is None:
                        counter = self._counters.get(key) or self._recall(key)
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

    def _recall(self, key: str) -> _Counter:
        spilled = self._spill.find(key) if self._spill else (0, 0.0)
        counter = self._counters[key] = _Counter(*spilled)
        return counter

    def _slide(self, key: str, start: float) -> _Window:
        window = self._windows.get(key)
        if window is None:
            window = self._windows[key] = _Window()
        while window.charges and window.charges[0][0] <= start:
            window.total -= window.charges.popleft()[1]
        return window

    def _spill_oldest(self, now: float) -> None:
        if self._spill is None:
            from toolrail.stores._spill import Spill

            self._spill = Spill()
        oldest = list(islice(self._counters.items(), COUNTERS_IN_MEMORY // 4))
        self._spill.keep([(key, counter.total, counter.expires) for key, counter in oldest], now)
        for key, _ in oldest:
            del self._counters[key]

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
                    getsizeof=lambda entry: sys.getsizeof(entry[0]),
                )
            self._cache.pop(key, None)
            if sys.getsizeof(text) <= self._cache_bytes:
                self._cache[key] = (text, ttl)
            if len(self._cache) > self._cache_entries:
                self._cache.popitem()

    def prune(self) -> int:
        with self._lock:
            now = monotonic()
            gone = self._sweep(now)
            if self._cache is not None:
                gone += len(list(self._cache.expire()))
            if self._spill:
                gone += self._spill.prune(now)
            before = len(self._counters)
            self._counters = {key: each for key, each in self._counters.items() if each.expires > now}
            return gone + before - len(self._counters)

    def _sweep_if_grown(self) -> None:
        if len(self._records) + len(self._windows) >= self._sweep_at:
            self._sweep(monotonic())

    def _sweep(self, now: float) -> int:
        before = len(self._records) + len(self._windows)
        self._records = {key: record for key, record in self._records.items() if record[1] > now}
        self._windows = {key: window for key, window in self._windows.items() if window.expires > now}
        left = len(self._records) + len(self._windows)
        # Waiting for the store to double keeps the cost of sweeping constant for each write.
        self._sweep_at = max(_FIRST_SWEEP, 2 * left)
        return before - left

    def close(self) -> None:
        """Does nothing: the temporary file holds budgets, and goes when the store is collected."""

    def before_fork(self) -> None:
        self._lock.acquire()
        if self._spill:
            self._spill.before_fork()

    def after_fork(self, in_child: bool) -> None:
        if self._spill:
            self._spill.after_fork(in_child)
        self._lock.release()
