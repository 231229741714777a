"""Sends rows to a store. Concurrent writers share one commit."""

import atexit
import logging
import threading
import weakref
from collections import deque
from itertools import islice
from time import monotonic

from toolrail._data.errors import StoreError
from toolrail._runtime.forks import ForkAware
from toolrail._runtime.heartbeat import Heartbeat
from toolrail._runtime.jobs import Job, Outcome
from toolrail._runtime.threads import STORE_THREADS
from toolrail.stores import CallWrite, Store

MOST_LATE_WRITES = 20_000
LATE_BATCH = 500
RETRY_SECONDS = 3600
"""How long a background write is retried while the store is down."""

logger = logging.getLogger("toolrail")

_heartbeat = Heartbeat(0.2)
_writers: "weakref.WeakSet[Writer]" = weakref.WeakSet()


class QueuedWrite(Outcome):
    """Its result says whether the store accepted it."""

    __slots__ = ("write",)

    def __init__(self, write: CallWrite) -> None:
        super().__init__()
        self.write = write


class Writer(ForkAware):
    def __init__(self, store: Store) -> None:
        self._store = store
        self.after_fork(in_child=True)
        self.watch_forks()
        _writers.add(self)

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # the parent writes what was queued before the fork
            self._turn, self._is_committing = threading.Condition(threading.Lock()), False
            self._draining = threading.Lock()
            self._flushing = threading.Lock()
            self._queue: deque[QueuedWrite] = deque()
            self._late: deque[CallWrite] = deque()
            self._last_flush = monotonic()

    def write(self, write: CallWrite) -> bool:
        """Write a row, and return whether the store accepted it. Blocks."""
        if not self._store.shared:
            return self._store.write_calls([write])[0]
        queued = QueuedWrite(write)
        self._queue.append(queued)
        self._commit_in_turn(queued)
        return bool(queued.result())

    def submit(self, queued: QueuedWrite) -> None:
        """Queue a write for an async caller to wait on. All such callers share one thread."""
        self._queue.append(queued)
        if self._draining.acquire(blocking=False):
            try:
                STORE_THREADS.start(Job(self._drain))
            except BaseException:
                self._draining.release()
                self._queue.remove(queued)
                raise

    def _drain(self) -> None:
        while True:
            self._commit_in_turn(None)
            self._draining.release()
            if not (self._queue and self._draining.acquire(blocking=False)):
                return

    def _commit_in_turn(self, own: QueuedWrite | None) -> None:
        """Wait for the current commit, then commit the queue, unless `own` was already written."""
        with self._turn:
            while self._is_committing and not (own and own.is_set):
                self._turn.wait()
            if own and own.is_set:
                return
            self._is_committing = True
        try:
            self._commit()
        finally:
            with self._turn:
                self._is_committing = False
                self._turn.notify_all()

    def _commit(self) -> None:
        """Write everything that is queued, in one commit."""
        batch = [self._queue.popleft() for _ in range(len(self._queue))]
        try:
            verdicts = self._store.write_calls([queued.write for queued in batch]) if batch else []
            for queued, accepted in zip(batch, verdicts, strict=True):
                queued.value = accepted
        except BaseException as error:
            for queued in batch:
                queued.error = StoreError(str(error))
                queued.error.__cause__ = error
            if not isinstance(error, Exception):  # re-raise Ctrl-C in this thread only
                raise
        finally:
            for queued in batch:
                queued.set()

    def write_later(self, write: CallWrite) -> None:
        """Queue a write that nobody waits for."""
        if not self._store.shared:
            self._store.write_calls([write])
        elif len(self._late) >= MOST_LATE_WRITES:
            logger.error(
                "A call of %s is missing from the history: the store is too far behind.", write.row.tool
            )
        else:
            if not self._late:
                self._last_flush = monotonic()
            self._late.append(write)
            _heartbeat.add(self._flush_in_background)

    @property
    def is_behind(self) -> bool:
        return len(self._late) > MOST_LATE_WRITES // 2 and monotonic() - self._last_flush < 1

    def flush(self) -> None:
        """Write what `write_later` has queued. Blocks."""
        with self._flushing:
            for _ in range(0, len(self._late), LATE_BATCH):
                batch = list(islice(self._late.copy(), LATE_BATCH))
                self._store.write_calls(batch)
                for _ in batch:
                    self._late.popleft()
                self._last_flush = monotonic()

    def _flush_in_background(self) -> None:
        try:
            self.flush()
        except StoreError as error:
            if monotonic() - self._last_flush < RETRY_SECONDS:
                return
            logger.error("%d calls are missing from the history: %s", len(self._late), error)
            with self._flushing:
                self._late.clear()
        _heartbeat.discard(self._flush_in_background)
        if self._late:  # another thread has just queued one
            _heartbeat.add(self._flush_in_background)


@atexit.register
def _flush_all() -> None:
    for writer in list(_writers):
        try:
            writer.flush()
        except StoreError as error:
            logger.error("Some calls are missing from the history: %s", error)
