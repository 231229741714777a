"""Sends one process's remote calls and receives their answers, on two threads however many are in flight."""

import json
import os
import secrets
import threading
import time
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from toolrail._core.failures import logger
from toolrail._data.context import ToolContext
from toolrail._data.errors import StoreError
from toolrail._runtime.jobs import Job, Outcome
from toolrail._runtime.threads import start_job
from toolrail.remote._broker import Broker
from toolrail.remote._channel import ID_LENGTH, TICK_SECONDS, Action, NewCall, Notice

_MOST_IN_A_BATCH = 100
_MOST_TEXT_IN_A_BATCH = 2**20
_FIRST_REMINDER_SECONDS = 2.0
_MOST_REMINDERS_A_REVIEW = 8


class PendingCall(Outcome):
    """One call in flight. Its `value` is the `Notice` that ended it, and `error` is why it was not sent."""

    def __init__(self, request: str, kind: str, start_within: float, timeout: float | None) -> None:
        super().__init__()
        self.id = secrets.token_hex(ID_LENGTH // 2)
        self.offer = NewCall(self.id, request, start_within, timeout)
        self.kind = kind
        self.context = copy_context()
        self.action: Action = "keep"
        self.announced = False
        """Whether its Celery message may have been sent. Until then it cannot run."""
        self.submitted_at = time.monotonic()
        self.remind_at = self.submitted_at + _FIRST_REMINDER_SECONDS


class Dispatcher:
    def __init__(self, broker: Broker, lost_after: float) -> None:
        self.pid = os.getpid()
        self._broker = broker
        self._channel = broker.channel
        self._lost_after = lost_after
        self._review_every = min(1.0, lost_after / 4)
        self._inbox = secrets.token_hex(16)
        self._producer: Any = None
        self._lock = threading.Lock()
        self._pending: dict[str, PendingCall] = {}
        self._outbox: list[PendingCall] = []
        self._sending = self._listening = False

    def submit(self, pending: PendingCall) -> None:
        with self._lock:
            self._pending[pending.id] = pending
            if not self._listening:
                start_job(Job(self._listen))
                self._listening = True
            self._post(pending)

    def withdraw(self, pending: PendingCall) -> None:
        """Keep the call from starting, or have it killed. `pending` is set once that is known."""
        with self._lock:
            pending.action = "cancel"
            if pending.announced:
                self._post(pending)
                return
        self._end(pending.id, Notice("unstarted"))

    def _post(self, pending: PendingCall) -> None:
        self._outbox.append(pending)
        if not self._sending:
            start_job(Job(self._send))
            self._sending = True

    def _end(self, call_id: str, notice: Notice) -> None:
        with self._lock:
            pending = self._pending.pop(call_id, None)
        if pending is not None:
            pending.value = notice
            pending.set()

    def _send(self) -> None:
        while batch := self._next_batch():
            try:
                self._send_batch(batch)
            except Exception as error:  # Celery's transports each have errors of their own.
                self._fail(batch, error)

    def _next_batch(self) -> list[PendingCall]:
        with self._lock:
            count = size = 0
            for pending in self._outbox[:_MOST_IN_A_BATCH]:
                if size < _MOST_TEXT_IN_A_BATCH:
                    count, size = count + 1, size + len(pending.offer.request)
            batch, self._outbox[:count] = self._outbox[:count], []
            self._sending = bool(batch)
            return batch

    def _send_batch(self, batch: list[PendingCall]) -> None:
        wanted, unwanted = [], {}
        for pending in batch:
            if pending.action == "keep":
                wanted.append(pending)
            elif pending.announced:
                unwanted[pending.id] = pending.action
        if unwanted:
            self._channel.review(self._inbox, unwanted)
        if offers := [pending.offer for pending in wanted if not pending.announced]:
            self._channel.offer(self._inbox, self._lost_after, offers)
        for pending in wanted:
            self._announce(pending)

    def _announce(self, pending: PendingCall) -> None:
        with self._lock:
            if pending.action != "keep":  # It was withdrawn while Redis took the offer.
                return
            pending.announced = True
        try:
            self._producer = self._producer or self._broker.connect()
            # In the caller's context, so that Celery's tracing hooks see its span.
            pending.context.copy().run(self._broker.announce, self._producer, pending.id, pending.kind)
        except Exception as error:
            # The message may have arrived all the same. If the call has started, it goes on.
            with self._lock:
                pending.error = error
                pending.action = "unqueue" if pending.action == "keep" else pending.action
            producer, self._producer = self._producer, None
            with suppress(Exception):
                producer.connection.collect()
            raise

    def _fail(self, batch: list[PendingCall], error: Exception) -> None:
        """Fail every unsent call. Otherwise each batch would wait for its own timeout."""
        with self._lock:
            waiting, self._outbox = self._outbox, []
        for pending in batch + waiting:
            if not pending.announced:
                pending.error = error
                self._end(pending.id, Notice("unstarted"))

    def _listen(self) -> None:
        heard = reviewed = time.monotonic()
        while self._is_needed():
            try:
                if time.monotonic() - reviewed >= self._review_every:
                    self._review()
                    reviewed = time.monotonic()
                if news := self._channel.next_notice(self._inbox):
                    self._receive(*news)
                heard = time.monotonic()
            except Exception as error:
                if not isinstance(error, StoreError):
                    logger.exception("A notice about a remote call could not be read")
                for pending in self._announced():
                    if time.monotonic() - max(heard, pending.submitted_at) >= self._lost_after:
                        self._end(pending.id, Notice("lost", str(error)))
                time.sleep(TICK_SECONDS)

    def _is_needed(self) -> bool:
        with self._lock:
            self._listening = bool(self._pending)
            return self._listening

    def _announced(self) -> list[PendingCall]:
        with self._lock:
            return [pending for pending in self._pending.values() if pending.announced]

    def _review(self) -> None:
        if actions := {pending.id: pending.action for pending in self._announced()}:
            self._remind(self._channel.review(self._inbox, actions))

    def _remind(self, queued: list[str]) -> None:
        """Announce the oldest waiting calls again: a busy or dead worker may hold their messages."""
        now = time.monotonic()
        with self._lock:
            due = [
                pending for pending in map(self._pending.get, queued) if pending and pending.remind_at <= now
            ]
            for pending in due[:_MOST_REMINDERS_A_REVIEW]:
                pending.remind_at = now + (now - pending.submitted_at)
                self._post(pending)

    def _receive(self, call_id: str, notice: Notice) -> None:
        if notice.kind != "progress":
            self._end(call_id, notice)
        elif pending := self._pending.get(call_id):
            try:
                pending.context.run(ToolContext().progress, *json.loads(notice.body))
            except Exception:
                logger.exception("A progress listener failed")
