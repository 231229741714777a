"""Sends one process's remote calls and hears their answers, on two threads however many are in flight."""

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
from toolrail.remote._board import ID_LENGTH, TICK_SECONDS, Notice, Offer, Wish
from toolrail.remote._broker import Broker

_MOST_IN_A_BATCH = 100
_MOST_TEXT_IN_A_BATCH = 2**20
_FIRST_REMINDER_SECONDS = 2.0
_MOST_REMINDERS_A_REVIEW = 8


class Ticket(Outcome):
    """One call in flight. Its `value` is the `Notice` that ended it, and `error` is why it was not sent."""

    def __init__(self, request: str, kind: str, start_within: float, timeout: float | None) -> None:
        super().__init__()
        self.id = secrets.token_hex(ID_LENGTH // 2)
        self.offer = Offer(self.id, request, start_within, timeout)
        self.kind = kind
        self.context = copy_context()
        self.wish: Wish = "keep"
        self.announced = False
        """Whether a worker may have heard of it. Until then it is sure not to run."""
        self.submitted_at = time.monotonic()
        self.remind_at = self.submitted_at + _FIRST_REMINDER_SECONDS


class Dispatcher:
    def __init__(self, broker: Broker, lost_after: float) -> None:
        self.pid = os.getpid()
        self._broker = broker
        self._board = broker.board
        self._lost_after = lost_after
        self._review_every = min(1.0, lost_after / 4)
        self._inbox = secrets.token_hex(16)
        self._producer: Any = None
        self._lock = threading.Lock()
        self._tickets: dict[str, Ticket] = {}
        self._outbox: list[Ticket] = []
        self._sending = self._listening = False

    def submit(self, ticket: Ticket) -> None:
        with self._lock:
            self._tickets[ticket.id] = ticket
            if not self._listening:
                start_job(Job(self._listen))
                self._listening = True
            self._post(ticket)

    def withdraw(self, ticket: Ticket) -> None:
        """Keep the call from starting, or have it killed. The ticket is set once that is known."""
        with self._lock:
            ticket.wish = "cancel"
            if ticket.announced:
                self._post(ticket)
                return
        self._end(ticket.id, Notice("unstarted"))

    def _post(self, ticket: Ticket) -> None:
        self._outbox.append(ticket)
        if not self._sending:
            start_job(Job(self._send))
            self._sending = True

    def _end(self, call_id: str, notice: Notice) -> None:
        with self._lock:
            ticket = self._tickets.pop(call_id, None)
        if ticket is not None:
            ticket.value = notice
            ticket.set()

    def _send(self) -> None:
        while batch := self._next_batch():
            try:
                self._send_batch(batch)
            except Exception as error:  # Celery's transports each have errors of their own.
                self._fail(batch, error)

    def _next_batch(self) -> list[Ticket]:
        with self._lock:
            count = size = 0
            for ticket in self._outbox[:_MOST_IN_A_BATCH]:
                if size < _MOST_TEXT_IN_A_BATCH:
                    count, size = count + 1, size + len(ticket.offer.request)
            batch, self._outbox[:count] = self._outbox[:count], []
            self._sending = bool(batch)
            return batch

    def _send_batch(self, batch: list[Ticket]) -> None:
        wanted, unwanted = [], {}
        for ticket in batch:
            if ticket.wish == "keep":
                wanted.append(ticket)
            elif ticket.announced:
                unwanted[ticket.id] = ticket.wish
        if unwanted:
            self._board.review(self._inbox, unwanted)
        if offers := [ticket.offer for ticket in wanted if not ticket.announced]:
            self._board.offer(self._inbox, self._lost_after, offers)
        for ticket in wanted:
            self._announce(ticket)

    def _announce(self, ticket: Ticket) -> None:
        with self._lock:
            if ticket.wish != "keep":  # It was withdrawn while Redis took the offer.
                return
            ticket.announced = True
        try:
            self._producer = self._producer or self._broker.connect()
            # In the caller's context, so that Celery's tracing hooks see its span.
            ticket.context.copy().run(self._broker.announce, self._producer, ticket.id, ticket.kind)
        except Exception as error:
            # The message may have arrived all the same. If the call has started, it goes on.
            with self._lock:
                ticket.error = error
                ticket.wish = "unqueue" if ticket.wish == "keep" else ticket.wish
            producer, self._producer = self._producer, None
            with suppress(Exception):
                producer.connection.collect()
            raise

    def _fail(self, batch: list[Ticket], error: Exception) -> None:
        """Fail all that waits to be sent, or each batch would sit through a timeout of its own."""
        with self._lock:
            waiting, self._outbox = self._outbox, []
        for ticket in batch + waiting:
            if not ticket.announced:
                ticket.error = error
                self._end(ticket.id, Notice("unstarted"))

    def _listen(self) -> None:
        heard = reviewed = time.monotonic()
        while self._is_needed():
            try:
                if time.monotonic() - reviewed >= self._review_every:
                    self._review()
                    reviewed = time.monotonic()
                if news := self._board.next_notice(self._inbox):
                    self._hear(*news)
                heard = time.monotonic()
            except Exception as error:
                if not isinstance(error, StoreError):
                    logger.exception("A notice about a remote call could not be read")
                for ticket in self._announced():
                    if time.monotonic() - max(heard, ticket.submitted_at) >= self._lost_after:
                        self._end(ticket.id, Notice("lost", str(error)))
                time.sleep(TICK_SECONDS)

    def _is_needed(self) -> bool:
        with self._lock:
            self._listening = bool(self._tickets)
            return self._listening

    def _announced(self) -> list[Ticket]:
        with self._lock:
            return [ticket for ticket in self._tickets.values() if ticket.announced]

    def _review(self) -> None:
        if wishes := {ticket.id: ticket.wish for ticket in self._announced()}:
            self._remind(self._board.review(self._inbox, wishes))

    def _remind(self, queued: list[str]) -> None:
        """Announce the oldest waiting calls again: a busy or dead worker may hold their messages."""
        now = time.monotonic()
        with self._lock:
            due = [ticket for ticket in map(self._tickets.get, queued) if ticket and ticket.remind_at <= now]
            for ticket in due[:_MOST_REMINDERS_A_REVIEW]:
                ticket.remind_at = now + (now - ticket.submitted_at)
                self._post(ticket)

    def _hear(self, call_id: str, notice: Notice) -> None:
        if notice.kind != "progress":
            self._end(call_id, notice)
        elif ticket := self._tickets.get(call_id):
            try:
                ticket.context.run(ToolContext().progress, *json.loads(notice.body))
            except Exception:
                logger.exception("A progress listener failed")
