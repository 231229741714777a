"""Reads and writes records. Each write is a compare-and-swap, so only one of any racing writers wins.

Every method except `offload` blocks on the store.
"""

import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from toolrail._core.ledger.record import CLOSED, WAITING, Record
from toolrail._core.ledger.writer import Writer
from toolrail._core.storage import on_store
from toolrail._data.errors import ApprovalError
from toolrail._runtime import clock
from toolrail._runtime.runtime import Runtime
from toolrail.stores import CallQuery, CallWrite, Store

SECONDS_WITHOUT_RUN = 900
"""How long a denial answers equal calls that have no `run_id`.

With no store, nobody is told of an unknown outcome, so that too blocks such calls for only this long.
"""

MOST_ONCE_BYTES = 32 << 20

_SWEEP_PAGE = 500
_SWEPT_EPOCH = "ledger:swept-epoch"

T = TypeVar("T")
Change = Callable[[Record], Record | None]
"""Returns the changed record, or None for no change. It is called again if another writer came first."""


class Ledger:
    def __init__(self, store: Store, has_store: bool, watched: set[str]) -> None:
        """If `has_store` is false, `store` is the in-memory one of an executor that was given none."""
        self.store = store
        self._has_store = has_store
        self.writer = Writer(store)
        self.migrated_tools: frozenset[str] | None = None if store.shared else frozenset()
        """The tools with open records from store format 1. None until the store has been asked."""
        self.watched = watched
        """See `SharedState.watched`."""
        self._once_sizes: deque[tuple[str, int]] = deque()
        self._once_bytes = 0
        self._once_lock = threading.Lock()

    def offload(self, runtime: Runtime, method: Callable[..., T], *args: Any) -> Coroutine[Any, Any, T]:
        """Call a blocking method without blocking an async caller's event loop."""
        return on_store(runtime, self.store, method, *args)

    # Reading

    def find(self, record_id: str) -> Record | None:
        record = self.read(record_id)
        return record and self.current(record)

    def get(self, record_id: str) -> Record:
        """The record that an id leads to. Raises `ApprovalError` if there is none."""
        record = self.resolve(record_id)[1]
        if record is None:
            raise ApprovalError(f"There is no approval {record_id!r} in the store.")
        return record

    def resolve(self, record_id: str) -> tuple[str, Record | None]:
        """Follow any aliases from an id. Returns the last id, and its record if that is in the store."""
        record = self.find(record_id)
        if record is not None and record.state == "alias":
            return self.resolve(record.repeat_of or "")
        return record_id, record

    def read(self, record_id: str) -> Record | None:
        """The record as stored. Unlike `find`, this does not apply an expiry or a lapsed lease."""
        is_id = isinstance(record_id, str) and record_id.isascii() and record_id.isalnum()
        row = self.store.get_call(record_id) if is_id else None
        return row and Record.from_row(row)

    def query(self, query: CallQuery) -> list[Record]:
        return [Record.from_row(row) for row in self.store.find_calls(query)]

    def current(self, record: Record, epoch: str | None = None) -> Record:
        """Bring a record up to date after an expiry, a lapsed lease or a restore of the store."""
        if epoch is None:
            epoch = self.store.epoch() if record.state in WAITING else ""
        return self.update(record, lambda record: _overtaken(record, epoch))

    def catch_up(self) -> None:
        """Apply `current` to every record that needs it, so that a query by status is correct."""
        self.writer.flush()
        if (epoch := self.store.epoch()) and (swept := self.store.get(_SWEPT_EPOCH)) != epoch:
            self._sweep(CallQuery(status="pending"), epoch)
            self.store.swap(_SWEPT_EPOCH, swept, epoch)
        self._sweep(CallQuery(due_by=clock.now()), epoch)

    def _sweep(self, query: CallQuery, epoch: str) -> None:
        while records := self.query(query._replace(limit=_SWEEP_PAGE)):
            for record in records:
                self.current(record, epoch)
            if len(records) < _SWEEP_PAGE:
                return
            query = query._replace(after=(records[-1].created, records[-1].id))

    # Writing

    def add(self, record: Record, durable: bool = True) -> Record | None:
        """Insert a record. Returns None if its id is taken."""
        return self._write(record, durable=durable)

    def add_or_update(self, record: Record, change: Change) -> Record:
        """Insert a record, or change the one that has its id. The next claim flushes the write to disk."""
        return self._write(record, durable=False) or self.update(self._reread(record), change, durable=False)

    def add_later(self, record: Record) -> None:
        self.writer.write_later(CallWrite(record.changed(version=1).to_row(), durable=False))

    def update(self, record: Record, change: Change, durable: bool = True) -> Record:
        """Apply a change, retrying on conflict. Returns the resulting record."""
        while (changed := change(record)) is not None:
            if changed.once and not record.once and self.holder_of(changed.once):
                changed = changed.changed(once=None)  # another call has taken the value meanwhile
            if written := self._write(changed, durable=durable):
                return written
            record = self._reread(record)
        return record

    def admit(self, record: Record, conflicts: Callable[[Record], bool]) -> tuple[Record, bool]:
        """Write a record unless another conflicts. Returns (the record, True) or (the other, False).

        The other is a newer version of this record, the holder of its `once` value, or an equal call for
        which `conflicts` is true.
        """
        ignore: list[str] = []
        while not (written := self._write(record, record.match is not None, ignore)):
            stored = self._reread(record) if record.version else self.read(record.id)
            if stored is not None and stored.version != record.version:
                return self.current(stored), False
            if record.once and (holder := self.holder_of(record.once)) and holder.id != record.id:
                return holder, False
            for other in self.query(CallQuery(match=record.match)) if record.match else ():
                if other.id != record.id and other.id not in ignore:
                    blocker = self._blocker(other)
                    if blocker and blocker.id != record.id and conflicts(blocker):
                        return blocker, False
                    ignore.append(other.id)
        return written, True

    def _blocker(self, matched: Record) -> Record | None:
        """Resolve a record that was found by `match`, following an alias. None if it no longer blocks."""
        record = self.read(matched.repeat_of or "") if matched.state == "alias" else matched
        record = record and self.update(self.current(record), self._unblocked)
        return record if record and record.match else None

    def _unblocked(self, record: Record) -> Record | None:
        """Clear the `match` of an old record, so that it stops blocking equal calls."""
        has_run_id = record.run_id is not None
        if record.was_unknown or record.state == "unknown":
            is_attended = record.state not in CLOSED and (record.due is not None or record.was_asked)
            can_lapse = not (has_run_id or self._has_store or is_attended)
        else:
            can_lapse = record.state in CLOSED
        lifetime = record.ttl if has_run_id else SECONDS_WITHOUT_RUN
        is_stale = can_lapse and clock.now() - record.changed_at > lifetime
        return record.changed(match=None) if is_stale and record.match else None

    def holder_of(self, once: str) -> Record | None:
        """The call that has run or is running under a `once` value."""
        return next(map(self.current, self.query(CallQuery(once=once))), None)

    def pin(self, records: Iterable[Record], until: float) -> None:
        """Protect records from pruning, because a paused turn or program needs them."""

        def pinned(record: Record) -> Record | None:
            return record.changed(pinned_until=until) if (record.pinned_until or 0) < until else None

        for record in records:
            self.update(record, pinned, durable=False)

    def _write(
        self, record: Record, check_match: bool = False, ignore: Iterable[str] = (), durable: bool = True
    ) -> Record | None:
        record = record.changed(version=record.version + 1)
        if record.state in WAITING and record.epoch == NEW_EPOCH:
            record = record.changed(epoch=self.store.epoch())
        if not self.writer.write(CallWrite(row := record.to_row(), check_match, tuple(ignore), durable)):
            return None
        if record.once and record.outcome and not self.store.shared:
            self._bound_once_results(record.id, len(row.body))
        return record

    def _bound_once_results(self, newest: str, size: int) -> None:
        """Bound memory by dropping the oldest results of `once` calls. Their `once` values stay taken."""
        with self._once_lock:
            self._once_sizes.append((newest, size))
            self._once_bytes += size
            while self._once_bytes > MOST_ONCE_BYTES:
                oldest, size = self._once_sizes.popleft()
                self._once_bytes -= size
                if record := self.read(oldest):
                    self.update(record, lambda now: now.changed(outcome=None) if now.outcome else None)

    def _reread(self, record: Record) -> Record:
        stored = self.read(record.id)
        if stored is None:
            raise ApprovalError(f"The record {record.id} of {record.tool} is no longer in the store.")
        return stored


NEW_EPOCH = "new"
"""A placeholder for the store's current epoch, which `_write` fills in.

The epoch changes when a store may have lost writes, as after a restore. A record that waited through that may
have run.
"""


def _overtaken(record: Record, epoch: str) -> Record | None:
    if record.state in WAITING and record.epoch != epoch:  # it may have run, and the write been lost
        return record.moved("lost", "unknown", before=record.state, due=None, was_unknown=True)
    if record.due is None or record.due > clock.now():
        return None
    if record.state in WAITING:
        # A paused program has had effects, so keep `match` to tell whoever sends it again.
        return record.moved("expired", "expired", match=record.match if record.state == "paused" else None)
    if record.state == "running":
        return record.moved("lost", "unknown", due=None, was_unknown=True)
    return record.stopped()  # the process that was still running its thread has died
