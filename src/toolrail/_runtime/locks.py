"""First-come locks by key, shared by every thread and event loop of the process.

Rules that this file keeps:
- A lock is a weighted semaphore, so it serves as a reader-writer lock or a cap. It exists only while held.
- A call made from inside another never waits for its own caller. It takes a lock one level down, so
  that nested calls still exclude each other, and keeps the caller's hold alive until it ends.
- A wait that cannot end is broken off with `Stuck`.
"""

import threading
import time
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from toolrail._runtime.forks import after_fork
from toolrail._runtime.jobs import Signal
from toolrail._runtime.on_loop import is_running_in_event_loop
from toolrail._runtime.runtime import Runtime

Key = tuple[Hashable, ...]
"""Starts with the family of locks that it belongs to."""

UNLIMITED = 1 << 30
FIRST_CHECK_SECONDS = 0.05
LAST_CHECK_SECONDS = 1.0
OVERDUE = "an earlier call ran past its deadline and has not ended"


class Demand(NamedTuple):
    weight: int
    capacity: int
    soft: bool = False
    """Whether to go over capacity rather than fail, when waiting would deadlock."""


SHARED = Demand(1, UNLIMITED)
EXCLUSIVE = Demand(UNLIMITED, UNLIMITED)


class Stuck(Exception):
    """The lock's holder is waiting for the caller, or has run past its deadline."""


class Lock:
    __slots__ = ("free", "holds", "key", "memo", "queue")

    def __init__(self, key: Key, capacity: int) -> None:
        self.key = key
        self.free = capacity
        self.holds: set[Hold] = set()
        self.queue: deque[Hold] | None = None
        self.memo: Any = None
        """What one holder leaves for those who were waiting."""


class Hold:
    """One call's share of one lock, from asking for it to giving it back."""

    __slots__ = ("granted", "inside", "key", "lock", "overdue", "pins", "previous", "thread", "weight")

    def __init__(self, key: Key, demand: Demand, previous: "Hold | None") -> None:
        self.key = key
        self.previous = previous
        self.weight = demand.weight
        self.thread = threading.get_ident()
        self.pins = 1
        self.overdue = False
        self.inside: Hold | None = None
        self.granted: Signal | None = None
        """Made only when the hold has to queue."""
        with _table.mutex:
            if previous is not None:
                key = self._level_below(key, previous)
            lock = _table.locks.get(key)
            if lock is None:
                lock = _table.locks[key] = Lock(key, demand.capacity)
            self.lock = lock
            if lock.free >= self.weight and not lock.queue:
                lock.free -= self.weight
                lock.holds.add(self)
            else:
                self._join_queue()

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()  # a copied or pickled context holds nothing

    async def wait(self, runtime: Runtime, demand: Demand, patience: float) -> None:
        """Wait in the queue. `patience` bounds only the time behind a holder that is past its deadline."""
        assert self.granted is not None
        pause, began = FIRST_CHECK_SECONDS, time.monotonic()
        while not await runtime.wait(self.granted, min(pause, patience)):
            pause = min(pause * 2, LAST_CHECK_SECONDS)
            with _table.mutex:
                if self in self.lock.holds:
                    return
                if self._deadlocked(runtime):
                    self._leave_queue()
                    if not demand.soft:
                        raise Stuck("it is held by a call that is waiting for this one")
                    self._take()
                    return
                if time.monotonic() - began >= patience and any(hold.overdue for hold in self.lock.holds):
                    raise Stuck(OVERDUE)

    def is_nested_in_family(self) -> bool:
        """Whether a call that encloses this one holds a lock of the same family."""
        return any(hold.pins and hold.key[0] == self.key[0] for hold in self._chain() if hold is not self)

    def keep_until(self, signal: Signal) -> None:
        """Outlast `release` until a thread that nobody waits for any more has ended."""
        with _table.mutex:
            self.pins += 1
            self.overdue = True
        signal.when_set(self.release)

    def release(self) -> None:
        with _table.mutex:
            woken = self._unpin()
        for signal in woken:
            signal.set()

    def _unpin(self) -> list[Signal]:
        self.pins -= 1
        if self.pins:
            return []
        lock, woken = self.lock, []
        if self in lock.holds:
            lock.holds.remove(self)
            lock.free += self.weight
        elif self in _table.waiting:
            self._leave_queue()
        while lock.queue and lock.free >= lock.queue[0].weight:
            first = lock.queue[0]
            first._leave_queue()
            first._take()
            assert first.granted is not None
            woken.append(first.granted)
        if not lock.holds and _table.locks.get(lock.key) is lock:
            del _table.locks[lock.key]
        if self.inside is not None:
            self.inside.overdue |= self.overdue
            woken += self.inside._unpin()
        return woken

    def _level_below(self, key: Key, previous: "Hold") -> Key:
        for hold in reversed(list(previous._chain())):
            if hold.pins and hold.lock.key == key:
                key, self.inside = (key,), hold
        if self.inside is not None:
            self.inside.pins += 1
        return key

    def _take(self) -> None:
        self.lock.free -= self.weight
        self.lock.holds.add(self)

    def _join_queue(self) -> None:
        self.granted = Signal()
        if self.lock.queue is None:
            self.lock.queue = deque()
        self.lock.queue.append(self)
        _table.waiting.add(self)

    def _leave_queue(self) -> None:
        assert self.lock.queue is not None
        self.lock.queue.remove(self)
        _table.waiting.remove(self)

    def _chain(self) -> Iterator["Hold"]:
        hold: Hold | None = self
        while hold is not None:
            yield hold
            hold = hold.previous

    def _deadlocked(self, runtime: Runtime) -> bool:
        if (
            runtime.blocks
            and is_running_in_event_loop()
            and any(self._stalls(hold) for hold in self.lock.holds)
        ):
            return True
        # Follow who waits for what this call holds, and who waits for what they hold, and so on.
        held_up = [hold for hold in self._chain() if hold is not self and hold in hold.lock.holds]
        seen = set()
        while held_up:
            lock = held_up.pop().lock
            if lock is self.lock:
                return True
            if lock not in seen:
                seen.add(lock)
                held_up += [h for waiter in lock.queue or () for h in waiter._chain() if h in h.lock.holds]
        return False

    def _stalls(self, hold: "Hold") -> bool:
        """Whether blocking here stops the event loop that `hold`'s call needs in order to end."""
        return hold.thread == self.thread and not hold.overdue


class _Table:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.mutex = threading.RLock()  # the collector may close an abandoned call while this is held
        self.locks: dict[Key, Lock] = {}
        self.waiting: set[Hold] = set()


_table = _Table()
after_fork(_table.reset)
