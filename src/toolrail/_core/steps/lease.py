"""A lock in the store that lapses soon after its process dies."""

import logging
import secrets
import threading

from toolrail._core.storage import LEASE_SECONDS
from toolrail._runtime.heartbeat import Heartbeat
from toolrail._runtime.jobs import Job
from toolrail._runtime.threads import STORE_THREADS
from toolrail.stores import Store

logger = logging.getLogger("toolrail")

_OVERDUE = "overdue:"
_heartbeat = Heartbeat(LEASE_SECONDS / 4)


class Lease:
    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self._token = secrets.token_hex(8)
        self._mutex = threading.Lock()
        self._is_released = False

    def acquire(self) -> bool:
        return self._store.swap(self._key, None, self._token, LEASE_SECONDS)

    def keep_alive(self) -> None:
        """Start renewing. This is separate from `acquire`, so that a cancelled caller's lease lapses."""
        _heartbeat.add(self._start_renewal)

    def release(self) -> None:
        _heartbeat.discard(self._start_renewal)
        with self._mutex:
            self._is_released = True
            self._swap_to(None)

    def mark_overdue(self) -> None:
        """Tell waiters that the holder has run past its timeout, and may never end."""
        with self._mutex:
            if not self._is_released:
                self._swap_to(_OVERDUE + self._token)

    def is_overdue(self) -> bool:
        """Whether the current holder has called `mark_overdue`."""
        return (self._store.get(self._key) or "").startswith(_OVERDUE)

    def _start_renewal(self) -> None:
        # One thread for each lease: renewing them in turn on a busy store would let some lapse.
        if not self._mutex.locked():
            STORE_THREADS.start(Job(self._renew))

    def _renew(self) -> None:
        with self._mutex:
            if not self._is_released:
                self._swap_to(self._token)

    def _swap_to(self, token: str | None) -> None:
        try:
            is_held = self._store.swap(self._key, self._token, token, LEASE_SECONDS)
            # Retake a lapsed lease, unless another process has it.
            if token and (is_held or self._store.swap(self._key, None, token, LEASE_SECONDS)):
                self._token = token
        except Exception as error:
            logger.warning("The lease %s was not updated, and may lapse: %s", self._key, error)
