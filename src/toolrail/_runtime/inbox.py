"""How a thread blocks on a signal."""

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from toolrail._runtime.jobs import Job, Signal

Inbox = SimpleQueue[Job | None]
"""Jobs for one thread. None only wakes it."""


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
    """Wait, and say whether the signal was set in time.

    An owner thread goes on serving its inbox, or a tool on it could never call another that needs it.
    """
    inbox = inbox or this_thread.inbox or Inbox()
    signal.when_set(lambda: inbox.put(None))
    deadline = None if timeout is None else time.monotonic() + timeout
    while not signal.is_set:
        try:
            job = inbox.get(timeout=None if deadline is None else max(deadline - time.monotonic(), 0))
        except Empty:
            break
        if job is not None:
            run(job)
            job.set()
            del job
    return signal.is_set
