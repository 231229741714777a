"""Django keeps a database connection, and so a transaction, for each thread. Here that meets our threads.

Django is never imported: each function does nothing unless the application has loaded it.
"""

import logging
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from typing import Any, TypeVar

from toolrail._runtime.jobs import Job

logger = logging.getLogger("toolrail")

T = TypeVar("T")

_has_sync_thread = ContextVar("toolrail_has_sync_thread", default=False)


def is_loaded() -> bool:
    # The last name that the module defines, since another thread may be importing it.
    return hasattr(sys.modules.get("django.db"), "close_old_connections")


def _connections() -> list[Any]:
    if not (is_loaded() and sys.modules["django.conf"].settings.configured):
        return []
    return sys.modules["django.db"].connections.all(initialized_only=True)  # type: ignore[no-any-return]


def open_transactions() -> list[Any]:
    """This thread's connections that are in a transaction."""
    return [each for each in _connections() if each.connection is not None and not each.autocommit]


def close_connections(only_old: bool = True) -> None:
    """Do on this thread what Django does before and after a request."""
    for connection in _connections():
        try:
            connection.queries_log.clear()
            connection.close_if_unusable_or_obsolete() if only_old else connection.close()
        except Exception:
            logger.exception("A database connection of Django's could not be closed")


def run_as_request(job: Job) -> None:
    if "django.db" not in sys.modules:
        return job.run()
    close_connections()
    job.run()
    close_connections()


class SyncThread(Executor):
    """Hands the work of `sync_to_async`, which includes Django's async ORM, to a thread of our choice.

    Left alone, asgiref uses one thread for the whole process, whose connection is never closed. Under an
    ASGI server it uses the request's thread, which is the very one that waits for the call.
    """

    def __init__(self, start: Callable[[Job], None]) -> None:
        self._asgiref = sys.modules["asgiref.sync"]
        self._start: Callable[[Job], None] | None = start
        self._lock = threading.Lock()
        self.was_used = False

    async def serve(self, awaitable: Awaitable[T]) -> T:
        """Await it in a task of its own, since this changes context variables for good."""
        context = self._asgiref.ThreadSensitiveContext()
        self._asgiref.AsyncToSync.executors.current = None
        self._asgiref.SyncToAsync.thread_sensitive_context.set(context)
        self._asgiref.SyncToAsync.context_to_thread_executor[context] = self
        _has_sync_thread.set(True)
        return await awaitable

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            # asgiref notes the event loop on the thread, and the caller's thread may have one noted already.
            noted = vars(self._asgiref.SyncToAsync.threadlocal)
            before = dict(noted)
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)
            noted.clear()
            noted.update(before)

        with self._lock:
            if self._start is None:  # It comes from a task that has outlived the call.
                shared: Executor = self._asgiref.SyncToAsync.single_thread_executor
                return shared.submit(fn, *args, **kwargs)
            self._start(Job(run))
            self.was_used = True
        return future

    def close(self) -> None:
        with self._lock:
            self._start = None


def is_under_sync_thread() -> bool:
    """Whether this async code was called by sync code, which may be in a transaction."""
    executors = sys.modules["asgiref.sync"].AsyncToSync.executors
    return _has_sync_thread.get() or getattr(executors, "current", None) is not None
