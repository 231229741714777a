"""Delivers notifications, at least once and in order for each record (a transactional outbox).

A notification is added to its record in the same write as the move, so a crash cannot lose it. Any process
with `notify=` then sends it.
"""

import logging
import random
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from toolrail._core.ledger.ledger import Ledger
from toolrail._core.ledger.record import Record
from toolrail._data.errors import ApprovalError, StoreError, ToolrailError
from toolrail._data.notification import Notification, Notify
from toolrail._runtime import clock
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.forks import ForkAware
from toolrail._runtime.jobs import Job
from toolrail._runtime.threads import ThreadPool
from toolrail.stores import CallQuery
from toolrail.stores._base import column

POLL_SECONDS = 1.0
SENDERS = 4
LEASE_SECONDS = 60
"""After this long with no answer from its sender, another process sends the notification."""
FIRST_RETRY_SECONDS = 5
LONGEST_RETRY_SECONDS = 3600
GIVE_UP_SECONDS = 3 * 86_400

logger = logging.getLogger("toolrail")

_threads = ThreadPool("toolrail-notify", 8 * SENDERS, nests=False)


class Outbox(ForkAware):
    """Polls on its own thread until no executor refers to it."""

    def __init__(self, ledger: Ledger, tenant: str | None, targets: Sequence[Notify]) -> None:
        self._ledger = ledger
        self._tenant = tenant
        self._targets = targets
        self._is_failing = False
        self.after_fork(in_child=True)
        self.watch_forks()

    def serves(self, ledger: Ledger, tenant: str | None, targets: Sequence[Notify]) -> bool:
        return ledger is self._ledger and self._tenant in (None, tenant) and targets == self._targets

    def wake(self) -> None:
        self._woken.set()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._woken, self._sending = threading.Event(), set[str]()
            arguments = (weakref.ref(self), self._woken)
            threading.Thread(target=_poll, args=arguments, name="toolrail-outbox", daemon=True).start()

    def send_due(self) -> None:
        try:
            self._ledger.catch_up()  # expiries and lapsed leases are applied only when read
            query = CallQuery(tenant=column(self._tenant), notify_by=clock.now(), limit=2 * SENDERS)
            for record in self._ledger.query(query):
                if len(self._sending) < SENDERS and record.id not in self._sending:
                    self._sending.add(record.id)
                    _threads.start(Job(self._send, record))
            self._is_failing = False
        except StoreError as error:
            if not self._is_failing:
                logger.warning("Notifications wait until the store is back: %s", error)
            self._is_failing = True

    def _send(self, record: Record) -> None:
        try:
            notice = record.outbox[0]
            leased = {**notice, "at": clock.now() + LEASE_SECONDS + random.random()}
            record = self._replace(record, notice, leased)
            if record.outbox and record.outbox[0] == leased:
                self._replace(record, leased, self._deliver(record, notice))
            self.wake()
        except (StoreError, ApprovalError) as error:
            logger.warning("A notification about %r will be sent again: %s", record, error)
        finally:
            self._sending.discard(record.id)

    def _replace(self, record: Record, old: Mapping[str, Any], new: Mapping[str, Any] | None) -> Record:
        def change(now: Record) -> Record | None:
            if not now.outbox or now.outbox[0] != old:
                return None
            return now.changed(outbox=[*([new] if new else []), *now.outbox[1:]] or None)

        return self._ledger.update(record, change, durable=False)

    def _deliver(self, record: Record, notice: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Send a notification to each target. Returns its entry for a retry, or None if none is needed."""
        notification, reached = _notification(record, notice), list(notice.get("reached", ()))
        for place, target in enumerate(self._targets):
            try:
                if place not in reached:
                    run_blocking(BLOCKING.call(target, notification))
                    reached.append(place)
            except Exception as error:
                trace = None if isinstance(error, ToolrailError) else error
                logger.warning(
                    "The notification %s was not delivered: %s", notification.id, error, exc_info=trace
                )
        if len(reached) >= len(self._targets):
            return None
        if clock.now() - notification.at > GIVE_UP_SECONDS:
            logger.error("The notification %s is given up.", notification.id)
            return None
        tries = notice.get("tries", 0)
        pause = min(FIRST_RETRY_SECONDS * 2**tries, LONGEST_RETRY_SECONDS) * random.uniform(1, 1.25)
        return {**notice, "at": clock.now() + pause, "tries": tries + 1, "reached": reached}


def _poll(reference: "weakref.ref[Outbox]", woken: threading.Event) -> None:
    while True:
        woken.wait(POLL_SECONDS)
        woken.clear()
        if (outbox := reference()) is None:
            return
        try:
            outbox.send_due()
        except Exception:  # the next notification still needs this thread
            logger.exception("Looking for notifications failed")
        del outbox


def _notification(record: Record, notice: Mapping[str, Any]) -> Notification:
    at, _, by, *_ = [*record.log[notice["entry"]], None]
    return Notification(
        id=f"{record.id}_{notice['entry']}",
        type=notice["topic"],
        at=at,
        approval_id=record.id,
        tool=record.tool,
        tenant=record.tenant,
        user=record.user,
        run_id=record.run_id,
        turn_id=record.turn_id,
        by=by,
        arguments=dict(record.arguments),
        why=record.why,
    )
