"""Where threads wait for one of a store's few connections."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from toolrail._runtime.forks import ForkAware


class Line(ForkAware):
    """Lets `width` threads in at a time. The others wait for as long as the line moves.

    A fixed limit on the wait would fail the end of a burst, though the store is sound.
    """

    def __init__(self, width: int, patience: float) -> None:
        self._width = width
        self._patience = patience
        self._places = threading.Semaphore(width)
        self._last_success = 0.0
        self.watch_forks()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Raises `TimeoutError` once nobody's turn has ended well for `patience` seconds."""
        places, joined = self._places, monotonic()
        has_place = places.acquire(blocking=False)
        while not has_place:
            left = self._patience - (monotonic() - max(joined, self._last_success))
            if left <= 0:
                raise TimeoutError(f"it has answered nothing for {self._patience:g} s")
            has_place = places.acquire(timeout=left)
        try:
            yield
            self._last_success = monotonic()
        finally:
            places.release()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._places = threading.Semaphore(self._width)
