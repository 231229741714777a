"""Chooses the thread on which asgiref, and so Django's async ORM, runs queries. Loaded only with Django."""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from typing import Any, TypeVar

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext

from toolrail._runtime.jobs import Job

T = TypeVar("T")

_has_sync_thread = ContextVar("toolrail_has_sync_thread", default=False)


class SyncThread(Executor):
    """Hands the work of `sync_to_async`, which includes Django's async ORM, to a thread of our choice.

    Left alone, asgiref uses one thread for the whole process, whose connection is never closed. Under an
    ASGI server it uses the request's thread, which is the very one that waits for the call.
    """

    def __init__(self, start: Callable[[Job], None]) -> None:
        self._start: Callable[[Job], None] | None = start
        self._lock = threading.Lock()
        self.was_used = False

    async def serve(self, awaitable: Awaitable[T]) -> T:
        """Await it in a task of its own, since this changes context variables and never resets them."""
        context = ThreadSensitiveContext()
        AsyncToSync.executors.current = None
        SyncToAsync.thread_sensitive_context.set(context)
        SyncToAsync.context_to_thread_executor[context] = self
        _has_sync_thread.set(True)
        return await awaitable

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            # asgiref stores the event loop in a thread-local, where the caller's thread may have its own.
            local = vars(SyncToAsync.threadlocal)
            before = dict(local)
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)
            local.clear()
            local.update(before)

        with self._lock:
            if self._start is None:  # It comes from a task that has outlived the call.
                shared: Executor = SyncToAsync.single_thread_executor
                return shared.submit(fn, *args, **kwargs)
            self._start(Job(run))
            self.was_used = True
        return future

    def close(self) -> None:
        with self._lock:
            self._start = None


def is_under_sync_thread() -> bool:
    """Whether this async code was called by sync code, which may be in a transaction."""
    return _has_sync_thread.get() or getattr(AsyncToSync.executors, "current", None) is not None
