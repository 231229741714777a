"""Blocks a thread until a signal is set."""

import threading
import time
from collections import deque
from collections.abc import Callable

from toolrail._runtime.jobs import Job, Signal


class Inbox:
    """Jobs for one thread. Not a `SimpleQueue`, whose `get` hangs if its timeout passes as it starts."""

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()
        self._asleep = threading.Lock()
        self._asleep.acquire()

    def put(self, job: Job) -> None:
        self.jobs.append(job)
        self.wake()

    def wake(self) -> None:
        try:  # noqa: SIM105 (`suppress` costs more, and every hand-off passes here)
            self._asleep.release()
        except RuntimeError:  # it has been woken already
            pass

    def sleep(self, deadline: float | None) -> bool:
        """Wait for `wake`. Return False at the deadline."""
        return self._asleep.acquire(timeout=-1 if deadline is None else max(deadline - time.monotonic(), 0))


class _ThisThread(threading.local):
    inbox: Inbox | None = None
    is_ours = False
    """Whether toolrail started it."""


this_thread = _ThisThread()


def block_until(
    signal: Signal,
    timeout: float | None = None,
    inbox: Inbox | None = None,
    run: Callable[[Job], None] = Job.run,
) -> bool:
    """Wait, and return whether the signal was set in time.

    An owner thread keeps running its jobs meanwhile, so that a tool on it can call another tool on it.
    """
    inbox = inbox or this_thread.inbox or Inbox()
    signal.when_set(inbox.wake)
    deadline = None if timeout is None else time.monotonic() + timeout
    while not signal.is_set:
        if inbox.jobs:
            job = inbox.jobs.popleft()
            run(job)
            job.set()
            del job
        elif not inbox.sleep(deadline):
            break
    return signal.is_set
