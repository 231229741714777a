"""One process's right to run a call, kept alive by a lease.

Without a renewed lease, others read the record as "unknown". The holder knows better for as long as nobody
else has claimed the record: it retakes a lapsed lease, and its outcome wins.

A sync caller writes on its own thread. An async one hands its two usual writes to the ledger's writer, to
spare a thread. The claim's lock goes with the write, and the writer releases it: the caller may be cancelled.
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
"""A thread of its own, so that no renewal waits for a slow commit."""
_alive: set["Claim"] = set()
_lapsed: set["Claim"] = set()
_unwritten: set["Claim"] = set()
for _claims in _alive, _lapsed, _unwritten:
    after_fork(_claims.clear)


class Claim:
    """`amend`, `interrupt` and `end` only queue a change. `flush` writes it, or a later repair does."""

    def __init__(self, ledger: Ledger, running: Record) -> None:
        self.record = running.changed(holder=new_id(), due=clock.now() + LEASE_SECONDS)
        self.match, self.once = running.match, running.once
        self._safe_until = clock.now() + LEASE_SECONDS / 2
        """Until then, nobody can have taken it for lost."""
        self._has_begun = False
        self._ledger = ledger
        self._holder = self.record.holder
        self._state: State = "running"
        self._lock = threading.Lock()
        self._changes: deque[Change] = deque()
        self._is_certain = False
        """Whether `record` is known to have been written. A write that fails may have been applied."""
        self._ended_at: float | None = None
        self._may_block = False

    @property
    def has_ended(self) -> bool:
        return self._ended_at is not None

    def take(self, conflicts: Callable[[Record], bool]) -> Record | None:
        """Write the claim, or give the record that stands in its way. Blocks."""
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
        """An async caller's first try, which takes no thread of its own. If it is refused, use `take`."""
        if runtime.blocks or not self._ledger.store.shared or self._equals_unwritten():
            return False
        _heartbeat.add(_beat)
        self._lock.acquire()  # nobody else knows of this claim yet
        return await self._submit(runtime, self.record, is_start=True)

    async def flush_from(self, runtime: Runtime) -> None:
        """`flush`, for a caller that must not block. The usual last write takes no thread of its own."""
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
        """Takes over the lock, and releases it once the write has ended, even if the caller has gone."""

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
        """Whether the tool may start now. After a long wait or a stall, the call may be another's."""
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
        """The claims of equal calls that may be "unknown" in all but the store."""
        return [
            each for each in list(_unwritten) if self.match and each.match == self.match and each._may_block
        ]

    def interrupt(self) -> None:
        """Note that the caller was told "unknown" while the tool goes on. The lease shows that it does."""
        if not self.has_ended and self._state != "unknown":
            self._state, self._may_block = "unknown", True
            self.amend(_interrupted)

    def end(self, change: Change, is_unknown: bool = False) -> None:
        self._may_block |= is_unknown
        self._ended_at = monotonic()
        self.amend(change)
        _alive.discard(self)

    def flush(self) -> None:
        """Blocks, and never raises for the store."""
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
            if self._changes:  # queued just now
                _unwritten.add(self)

    def _apply(self, change: Change) -> None:
        def if_still_held(record: Record) -> Record | None:
            return change(record) if record.holder == self._holder else None

        try:
            record = self.record if self._is_certain else self._ledger.read(self.record.id)
            self._is_certain = False
            if record is not None:
                # If a power cut loses an ordinary outcome, the call reads as "unknown", which is safe.
                self.record = self._ledger.update(record, if_still_held, durable=self._may_block)
                self._is_certain = True
        except ApprovalError as error:
            logger.error("An outcome was not recorded. %s", error)
            _alive.discard(self)

    def _retake(self) -> None:
        """Blocks."""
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
        # A person who found that it had not run was right, if it had not begun. It must stay that way.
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
    """Retake the leases that have lapsed, and make the writes that have failed."""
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
