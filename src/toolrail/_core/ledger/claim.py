"""One process's exclusive right to run a call, kept alive by a lease.

If the lease lapses, other processes mark the record "unknown". Until one of them claims it, the holder may
still retake the lease, and its outcome overrides theirs.

A sync caller writes on its own thread. An async caller queues its two usual writes with the ledger's writer,
to save a thread. The writer then releases the claim's lock, since the caller may be cancelled meanwhile.
"""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from toolrail._core.digests import new_id
from toolrail._core.ledger.ledger import Change, Ledger
from toolrail._core.ledger.record import MOVES, Record, State
from toolrail._core.ledger.writer import RETRY_SECONDS, QueuedWrite
from toolrail._core.storage import LEASE_SECONDS, on_store
from toolrail._data.errors import ApprovalError, StoreError
from toolrail._runtime import clock
from toolrail._runtime.forks import after_fork
from toolrail._runtime.heartbeat import Heartbeat
from toolrail._runtime.jobs import Job, Signal
from toolrail._runtime.runtime import Runtime
from toolrail._runtime.threads import STORE_THREADS
from toolrail.stores import CallWrite

logger = logging.getLogger("toolrail")

_heartbeat = Heartbeat(LEASE_SECONDS / 4)
_repairs = Heartbeat(LEASE_SECONDS / 8)
"""Has its own thread, so that a slow commit cannot delay a renewal."""
_alive: set["Claim"] = set()
_lapsed: set["Claim"] = set()
_unwritten: set["Claim"] = set()
for _claims in _alive, _lapsed, _unwritten:
    after_fork(_claims.clear)


class Claim:
    """`amend`, `interrupt` and `end` only queue a change. `flush` writes it, and `_repair` retries."""

    def __init__(self, ledger: Ledger, running: Record) -> None:
        self.record = running.changed(holder=new_id(), due=clock.now() + LEASE_SECONDS)
        self.match, self.once = running.match, running.once
        self._safe_until = clock.now() + LEASE_SECONDS / 2
        """Before this time, no other process can have seen the lease lapse."""
        self._has_begun = False
        self._ledger = ledger
        self._holder = self.record.holder
        self._state: State = "running"
        self._lock = threading.Lock()
        self._changes: deque[Change] = deque()
        self._is_certain = False
        """Whether `record` is known to match the store. A write that raised may still have been applied."""
        self._ended_at: float | None = None
        self._may_block = False

    @property
    def has_ended(self) -> bool:
        return self._ended_at is not None

    def take(self, conflicts: Callable[[Record], bool]) -> Record | None:
        """Write the claim, or return the record that conflicts with it. Blocks."""
        for earlier in self._equals_unwritten():
            earlier._write_changes()
        with self._lock:
            if self.has_ended:  # its caller was cancelled
                return self.record
            _heartbeat.add(_beat)
            self.record, self._is_certain = self._ledger.admit(self.record, conflicts)
            if not self._is_certain:
                return self.record
            self._started()
            return None

    async def try_take(self, runtime: Runtime) -> bool:
        """Try to write the claim without a thread, for an async caller. If this returns False, use `take`."""
        if runtime.blocks or not self._ledger.store.shared or self._equals_unwritten():
            return False
        _heartbeat.add(_beat)
        self._lock.acquire()  # never blocks, since the claim is not shared yet
        return await self._submit(runtime, self.record, is_start=True)

    async def flush_from(self, runtime: Runtime) -> None:
        """Like `flush`, without blocking an event loop. The usual final write needs no thread."""
        if not runtime.blocks and self._ledger.store.shared and self._lock.acquire(blocking=False):
            is_usual = self._is_certain and len(self._changes) == 1 and self.record.state == "running"
            ended = self._changes[0](self.record) if is_usual else None
            if ended is None or ended.state != "done":
                self._lock.release()
            else:
                with suppress(StoreError):
                    if await self._submit(runtime, ended, is_start=False):
                        return
        await on_store(runtime, self._ledger.store, self.flush)

    async def _submit(self, runtime: Runtime, record: Record, is_start: bool) -> bool:
        """Queue a write. The caller holds the lock, which is released when the write ends."""

        def ended() -> None:
            self._is_certain = queued.error is None and (queued.value or not is_start)
            if queued.value:
                self.record = record
                self._started() if is_start else self._changes.popleft()
                if not self._changes:
                    _unwritten.discard(self)
            self._lock.release()
            done.set()

        try:
            record, done = record.changed(version=record.version + 1), Signal()
            queued = QueuedWrite(
                CallWrite(record.to_row(), is_start and bool(record.match), durable=is_start)
            )
            queued.when_set(ended)
            self._ledger.writer.submit(queued)
        except BaseException:
            self._lock.release()
            raise
        await runtime.wait(done)
        return bool(queued.result())

    async def may_begin(self, runtime: Runtime) -> bool:
        """Whether the tool may start. After a long wait, another process may have taken the call."""
        if clock.now() > self._safe_until:
            await on_store(runtime, self._ledger.store, self._retake)
        record = self.record
        is_own = (record.holder, record.state, record.once) == (self._holder, self._state, self.once)
        self._has_begun |= is_own
        return is_own

    def _started(self) -> None:
        if not self.has_ended:
            _alive.add(self)
        _heartbeat.add(_beat)

    def _equals_unwritten(self) -> list["Claim"]:
        """The claims of equal calls whose "unknown" outcome may not have reached the store yet."""
        return [
            each for each in list(_unwritten) if self.match and each.match == self.match and each._may_block
        ]

    def interrupt(self) -> None:
        """Mark the call "unknown" while its tool keeps running. The lease is still renewed."""
        if not self.has_ended and self._state != "unknown":
            self._state, self._may_block = "unknown", True
            self.amend(_interrupted)

    def end(self, change: Change, is_unknown: bool = False) -> None:
        self._may_block |= is_unknown
        self._ended_at = monotonic()
        self.amend(change)
        _alive.discard(self)

    def retract(self) -> None:
        """Mark a call that succeeded as "unknown", because its transaction was rolled back. Blocks."""

        def rolled_back(record: Record) -> Record | None:
            if record.status != "ok" or record.state != "done":
                return None
            kept = {"match": self.match, "once": self.once, "was_unknown": True}
            return record.moved("rolled back", "unknown", None, None, status=None, outcome=None, **kept)

        self._ledger.watched.add(self.record.tool)
        self.end(rolled_back, is_unknown=True)
        self.flush()

    def flush(self) -> None:
        """Write the queued changes. Blocks. If the store is down, they are retried later."""
        try:
            self._write_changes()
        except StoreError as error:
            logger.warning("The outcome of %r is not recorded yet: %s", self.record, error)
            _heartbeat.add(_beat)

    def flush_soon(self) -> None:
        if self._ledger.store.shared:
            STORE_THREADS.start(Job(self.flush))
        else:
            self.flush()

    def amend(self, change: Change) -> None:
        self._changes.append(change)
        _unwritten.add(self)

    def _write_changes(self) -> None:
        with self._lock:
            while self._changes:
                self._apply(self._changes[0])
                self._changes.popleft()
            _unwritten.discard(self)
            if self._changes:  # another thread has just queued one
                _unwritten.add(self)

    def _apply(self, change: Change) -> None:
        def if_still_held(record: Record) -> Record | None:
            return change(record) if record.holder == self._holder else None

        try:
            record = self.record if self._is_certain else self._ledger.read(self.record.id)
            self._is_certain = False
            if record is not None:
                # An ordinary outcome need not be durable: if it is lost, the call reads as "unknown", which
                # is safe.
                self.record = self._ledger.update(record, if_still_held, durable=self._may_block)
                self._is_certain = True
        except ApprovalError as error:
            logger.error("An outcome was not recorded. %s", error)
            _alive.discard(self)

    def _retake(self) -> None:
        """Renew the lease, or retake it if it has lapsed. Blocks."""
        now = clock.now()
        with self._lock:
            self._is_certain = False
            self._apply(self._retaken)
        self._safe_until = now + LEASE_SECONDS / 2

    def _retaken(self, record: Record) -> Record | None:
        due = clock.now() + LEASE_SECONDS
        if self.has_ended or self._changes:
            return None
        if record.state == self._state:
            return record.changed(due=due)
        if record.state == "running":  # the store has lost the write that made it unknown
            return _interrupted(record)
        # If a person settled it as not run and the tool has not begun, it must not begin now.
        if record.state not in MOVES["retaken"][0] or not (self._has_begun or record.state == "unknown"):
            return None
        return record.moved("retaken", self._state, due=due, once=self.once)


def runs_here(record: Record) -> bool:
    return any(claim._holder == record.holder for claim in _alive.copy())


def _interrupted(record: Record) -> Record | None:
    if record.state not in MOVES["interrupted"][0]:
        return None
    return record.moved("interrupted", "unknown", was_unknown=True, due=clock.now() + LEASE_SECONDS)


def _beat() -> None:
    by_ledger: defaultdict[Ledger, list[Claim]] = defaultdict(list)
    for claim in _alive.copy():
        by_ledger[claim._ledger].append(claim)
    for ledger, claims in by_ledger.items():
        try:
            _renew(ledger, claims)
        except StoreError as error:
            logger.warning("Running calls could not be recorded, and may read as unknown: %s", error)
    if _lapsed or _unwritten:
        _repairs.add(_repair)
    _heartbeat.discard(_beat)
    if _alive or _unwritten:
        _heartbeat.add(_beat)


def _repair() -> None:
    """Retake lapsed leases, and retry failed writes."""
    _repairs.discard(_repair)
    errors: dict[Ledger, StoreError] = {}
    for claim in _lapsed.copy() | _unwritten.copy():
        try:
            if claim._ledger not in errors and not claim._lock.locked():
                claim._write_changes()
                if claim in _lapsed:
                    _lapsed.discard(claim)
                    claim._retake()
        except StoreError as error:
            errors[claim._ledger] = error
            logger.warning("The outcomes of some calls are not recorded yet: %s", error)
        if claim._ledger in errors and claim._ended_at and monotonic() - claim._ended_at > RETRY_SECONDS:
            logger.error("The outcome of %r was not recorded.", claim.record)
            _unwritten.discard(claim)
            _lapsed.discard(claim)


def _renew(ledger: Ledger, claims: list[Claim]) -> None:
    now, records = clock.now(), {claim: claim.record for claim in claims}
    held = {claim: (r.id, r.version) for claim, r in records.items() if r.holder == claim._holder and r.due}
    renewed = ledger.store.renew_calls(list(held.values()), now + LEASE_SECONDS) if held else []
    for claim, is_renewed in zip(held, renewed, strict=True):
        if is_renewed:
            claim._safe_until = now + LEASE_SECONDS / 2
        else:
            _lapsed.add(claim)
