"""A thread of its own for an object that is tied to the thread that made it."""

import threading
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, Self, TypeVar

from toolrail._data.errors import ToolrailError
from toolrail._runtime.django import close_connections, run_as_request
from toolrail._runtime.inbox import Inbox, block_until, this_thread
from toolrail._runtime.jobs import Job, Signal
from toolrail._runtime.threads import owned_objects

P = ParamSpec("P")
T = TypeVar("T")


class OwnerThread:
    """Builds objects on one thread, and runs their methods there whenever they are called as tools."""

    def __init__(self) -> None:
        self._inbox = Inbox()
        self._closing = False
        self._closed = Signal()
        self._mutex = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="toolrail-owner", daemon=True)
        self._thread.start()

    def build(self, factory: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make an object on this thread. Wrap it like any other."""
        built = self.run(factory, *args, **kwargs)
        owned_objects[id(built)] = (self.start_job, built)
        return built

    def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function on this thread and wait for it, as set-up and clean-up code must."""
        job = Job(partial(fn, *args, **kwargs))
        self.start_job(job)
        block_until(job)
        value: T = job.result()
        return value

    def start_job(self, job: Job) -> None:
        with self._mutex:  # a job queued behind the closing job would never run
            if self._closing or not self._thread.is_alive():
                raise ToolrailError("This OwnerThread is closed, or belongs to a forked process's parent.")
            self._inbox.put(job)

    def close(self) -> None:
        """End the thread after its queued jobs, and release its objects."""
        with self._mutex:
            self._closing = True
            self._inbox.put(Job(self._closed.set))
        for key, (start, _) in list(owned_objects.items()):
            if start == self.start_job:
                del owned_objects[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self) -> None:
        this_thread.inbox = self._inbox
        block_until(self._closed, run=run_as_request)
        close_connections(only_old=False)
