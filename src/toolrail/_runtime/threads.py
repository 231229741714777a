"""The thread pools for blocking work.

Unlike those of `concurrent.futures`, the threads are daemons, so a stuck tool does not block the process's
exit. Stores have their own pool, so busy tools never delay a record's write or a lease's release.
"""

import threading
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue

from toolrail._runtime.django import close_connections, run_as_request
from toolrail._runtime.forks import after_fork
from toolrail._runtime.inbox import this_thread
from toolrail._runtime.jobs import Job

IDLE_SECONDS = 20
KEPT_IDLE = 4
"""This many threads wait with no timeout, since setting a timer costs as much as the rest of a hand-off."""


class ThreadPool:
    """Runs at most `limit` jobs at once, and queues the rest."""

    def __init__(self, name: str, limit: int, nests: bool) -> None:
        """With `nests`, a job that toolrail's own thread starts skips the queue, where it could deadlock."""
        self.limit = limit
        self._name = name
        self._nests = nests
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._mutex = threading.Lock()
        self._idle: list[SimpleQueue[Job]] = []
        self._backlog: deque[Job] = deque()
        self._threads = 0
        self._abandoned = 0

    def start(self, job: Job) -> None:
        try:
            self._idle.pop().put(job)
        except IndexError:
            with self._mutex:
                if self._nests and this_thread.is_ours:
                    return self._add_thread().put(job)
                self._backlog.append(job)
            self._hand_out()

    def abandon(self, job: Job) -> None:
        """Stop counting a job that nobody waits for, so that stuck jobs do not starve the others."""

        def count(change: int) -> None:
            with self._mutex:
                self._abandoned += change

        count(1)
        job.when_set(lambda: count(-1))
        self._hand_out()

    def _hand_out(self) -> None:
        with self._mutex:
            while self._backlog:
                try:
                    inbox = self._idle.pop()
                except IndexError:
                    if self._threads - self._abandoned >= self.limit:
                        return
                    try:
                        inbox = self._add_thread()
                    except RuntimeError:  # the system's own limit
                        if self._threads:
                            return
                        self._backlog.clear()
                        raise
                inbox.put(self._backlog.popleft())

    def _add_thread(self) -> SimpleQueue[Job]:
        inbox: SimpleQueue[Job] = SimpleQueue()
        threading.Thread(target=self._serve, args=(inbox,), name=self._name, daemon=True).start()
        self._threads += 1
        return inbox

    def _serve(self, inbox: SimpleQueue[Job]) -> None:
        this_thread.is_ours = True
        while job := self._next_job(inbox):
            run_as_request(job)
            self._idle.append(inbox)  # before the caller wakes, so that its next call finds this thread
            if self._backlog:
                self._hand_out()
            job.set()
            del job  # an idle thread must not keep a result alive
        close_connections(only_old=False)

    def _next_job(self, inbox: SimpleQueue[Job]) -> Job | None:
        try:
            return inbox.get(timeout=IDLE_SECONDS if len(self._idle) > KEPT_IDLE else None)
        except Empty:
            try:
                self._idle.remove(inbox)
            except ValueError:  # a caller took this thread just now
                return inbox.get()
        with self._mutex:
            self._threads -= 1
        self._hand_out()
        return None


TOOL_THREADS = ThreadPool("toolrail-worker", 128, nests=True)
STORE_THREADS = ThreadPool("toolrail-store", 16, nests=False)

start_job = TOOL_THREADS.start

owned_objects: dict[int, tuple[Callable[[Job], None], object]] = {}
"""The objects that an `OwnerThread` built, by id, each with that thread's `start_job`."""
after_fork(owned_objects.clear)


def owner_thread_of(owner: object) -> Callable[[Job], None] | None:
    """The function that starts a job on the object's own thread, if it has one."""
    entry = owned_objects.get(id(owner))
    return entry[0] if entry else None
