"""One process's right to run a call, kept alive by a lease.

Without a renewed lease, others read the record as "unknown". The holder knows better for as long as nobody
else has claimed the record: it retakes a lapsed lease, and its outcome wins.
"""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from time import monotonic

from toolrail._core.lease import LEASE_SECONDS
from toolrail._core.ledger.ledger import Change, Ledger
from toolrail._core.ledger.record import MOVES, Record, State
from toolrail._core.ledger.writer import RETRY_SECONDS
from toolrail._core.state import new_id
from toolrail._data.errors import ApprovalError, StoreError
from toolrail._runtime import clock
from toolrail._runtime.forks import after_fork
from toolrail._runtime.heartbeat import Heartbeat
from toolrail._runtime.jobs import Job
from toolrail._runtime.threads import STORE_THREADS

logger = logging.getLogger("toolrail")

_heartbeat = Heartbeat(LEASE_SECONDS / 4)
_alive: set["Claim"] = set()
_unwritten: set["Claim"] = set()
after_fork(_alive.clear)
after_fork(_unwritten.clear)


class Claim:
    """`interrupt` and `end` only queue a change. `flush` writes it, and the heartbeat does if that fails."""

    def __init__(self, ledger: Ledger, running: Record) -> None:
        self.record = running.changed(holder=new_id(), due=clock.now() + LEASE_SECONDS)
        self._ledger = ledger
        self._holder = self.record.holder
        self._state: State = "running"
        self._lock = threading.Lock()
        self._changes: deque[Change] = deque()
        self._is_certain = False
        """Whether `record` is known to have been written. A write that fails may have been applied."""
        self._ended_at: float | None = None

    @property
    def has_ended(self) -> bool:
        return self._ended_at is not None

    def take(self, stands_in_way: Callable[[Record], bool]) -> Record | None:
        """Write the claim, or give the record that stands in its way. Blocks."""
        for earlier in list(_unwritten):  # it may be "unknown" in all but the store
            if earlier is not self and self.record.match and earlier.record.match == self.record.match:
                earlier._write_changes()
        with self._lock:
            if self.has_ended:  # its caller was cancelled
                return self.record
            _heartbeat.add(_beat)
            self.record, self._is_certain = self._ledger.admit(self.record, stands_in_way)
            if not self._is_certain:
                return self.record
            _alive.add(self)
            _heartbeat.add(_beat)
            return None

    def interrupt(self) -> None:
        """Note that the caller was told "unknown" while the tool goes on. The lease shows that it does."""
        if not self.has_ended and self._state != "unknown":
            self._state = "unknown"
            self._queue(_interrupted)

    def end(self, change: Change) -> None:
        self._ended_at = monotonic()
        self._queue(change)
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

    def _queue(self, change: Change) -> None:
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
                # If a power cut loses this write, the call reads as "unknown", which is safe.
                self.record = self._ledger.update(record, if_still_held, durable=False)
                self._is_certain = True
        except ApprovalError as error:
            logger.error("An outcome was not recorded. %s", error)
            _alive.discard(self)

    def _retake(self, record: Record) -> Record | None:
        due = clock.now() + LEASE_SECONDS
        if self.has_ended or self._changes:
            return None
        if record.state == self._state:
            return record.changed(due=due)
        return record.moved("retaken", self._state, due=due) if record.state in MOVES["retaken"][0] else None


def _interrupted(record: Record) -> Record | None:
    if record.state not in MOVES["interrupted"][0]:
        return None
    return record.moved("interrupted", "unknown", was_unknown=True, due=clock.now() + LEASE_SECONDS)


def _beat() -> None:
    by_ledger: defaultdict[Ledger, list[Claim]] = defaultdict(list)
    for claim in _alive | _unwritten:
        by_ledger[claim._ledger].append(claim)
    for ledger, claims in by_ledger.items():
        try:
            _renew(ledger, [claim for claim in claims if claim in _alive])
            for claim in claims:
                claim._write_changes()
        except StoreError as error:
            logger.warning("Running calls could not be recorded, and may read as unknown: %s", error)
            for claim in claims:
                if claim._ended_at is not None and monotonic() - claim._ended_at > RETRY_SECONDS:
                    logger.error("The outcome of %r was not recorded.", claim.record)
                    _unwritten.discard(claim)
    _heartbeat.discard(_beat)
    if _alive or _unwritten:
        _heartbeat.add(_beat)


def _renew(ledger: Ledger, claims: list[Claim]) -> None:
    records = [claim.record for claim in claims]
    held = [r for claim, r in zip(claims, records, strict=True) if r.holder == claim._holder and r.due]
    versions = [(record.id, record.version) for record in held]
    renewed = ledger.store.renew_calls(versions, clock.now() + LEASE_SECONDS) if held else []
    lapsed = {record for record, is_renewed in zip(held, renewed, strict=True) if not is_renewed}
    for claim, record in zip(claims, records, strict=True):
        if record in lapsed:
            with claim._lock:
                claim._apply(claim._retake)
