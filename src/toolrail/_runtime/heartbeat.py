"""Work that repeats in the background, such as renewing leases."""

import logging
import threading
import time
from collections.abc import Callable

from toolrail._runtime.forks import after_fork


class Heartbeat:
    """Calls each added function every `interval` seconds, on one thread that ends when none is left."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._mutex = threading.Lock()
        self._members: set[Callable[[], None]] = set()
        self._beating = False

    def add(self, member: Callable[[], None]) -> None:
        if member in self._members and self._beating:
            return
        with self._mutex:
            self._members.add(member)
            if not self._beating:
                threading.Thread(target=self._beat, name="toolrail-heartbeat", daemon=True).start()
                self._beating = True

    def discard(self, member: Callable[[], None]) -> None:
        with self._mutex:
            self._members.discard(member)

    def _beat(self) -> None:
        while True:
            time.sleep(self._interval)
            with self._mutex:
                members = list(self._members)
                if not members:
                    self._beating = False
                    return
            for member in members:
                try:
                    member()
                except Exception:  # the other members still need this thread
                    logging.getLogger("toolrail").exception("Background work failed")
