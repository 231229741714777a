"""The threads that blocking work is handed to.

They are daemons and their number has no cap, so one that is stuck holds up neither the interpreter's
exit nor another tool.
"""

import threading
from queue import Empty, SimpleQueue

from toolrail._runtime.forks import after_fork
from toolrail._runtime.jobs import Job

IDLE_SECONDS = 20
KEPT_IDLE = 4
"""So many threads wait with no timeout, since setting a timer costs as much as the rest of a hand-off."""

_idle: list[SimpleQueue[Job]] = []
after_fork(_idle.clear)


def start_job(job: Job) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="toolrail-worker", daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[Job]) -> None:
    while job := _next_job(inbox):
        job.run()
        _idle.append(inbox)  # before the caller wakes, so that its next call finds this thread
        job.set()
        del job  # an idle thread must not keep a result alive


def _next_job(inbox: SimpleQueue[Job]) -> Job | None:
    try:
        return inbox.get(timeout=IDLE_SECONDS if len(_idle) > KEPT_IDLE else None)
    except Empty:
        try:
            _idle.remove(inbox)
        except ValueError:  # a caller took this thread just now
            return inbox.get()
        return None
