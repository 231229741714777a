"""A clock that tests can move."""

from datetime import timedelta
from typing import Self

from toolrail._runtime import clock


class Clock:
    """Moves toolrail's time forward inside a `with` block, so that a test need not sleep.

    Approvals, leases, records, budgets and cached results go by it. Timeouts and retries go by the real time,
    and so do the counters and the cache that a Redis or PostgreSQL server keeps.
    """

    def __enter__(self) -> Self:
        self._start = clock.offset
        return self

    def __exit__(self, *_: object) -> None:
        clock.offset = self._start

    def advance(self, seconds: float | timedelta) -> None:
        if not hasattr(self, "_start"):
            raise RuntimeError("Use it as `with Clock() as clock:`, so that the time is put back afterwards.")
        step = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if step < 0:
            raise ValueError("The clock only moves forward.")
        clock.offset += step

    def now(self) -> float:
        """Seconds since the epoch."""
        return clock.now()
