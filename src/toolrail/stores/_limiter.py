"""Bounds how many threads use a store's connections at once."""

from queue import Empty, SimpleQueue
from time import monotonic

from toolrail._runtime.forks import ForkAware


class ConnectionLimiter(ForkAware):
    """A context manager that admits `size` threads at a time.

    Entering raises `TimeoutError` once no holder has succeeded for `timeout` seconds. A fixed limit on the
    wait would fail the end of a burst, though the store is healthy.
    """

    def __init__(self, size: int, timeout: float) -> None:
        self._size = size
        self._timeout = timeout
        self._last_success = 0.0
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self._tokens: SimpleQueue[None] = SimpleQueue()  # Much cheaper than a Semaphore.
        for _ in range(self._size):
            self._tokens.put(None)

    def __enter__(self) -> None:
        joined, left = monotonic(), self._timeout
        while left > 0:
            try:
                return self._tokens.get(timeout=left)
            except Empty:
                left = self._timeout - (monotonic() - max(joined, self._last_success))
        raise TimeoutError(f"it has answered nothing for {self._timeout:g} s")

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self._last_success = monotonic()
        self._tokens.put(None)

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._reset()
