"""The event loop on which sync callers' async tools run."""

import asyncio
import threading
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from types import CoroutineType
from typing import Any, TypeVar

from toolrail._runtime import django
from toolrail._runtime.forks import after_fork
from toolrail._runtime.inbox import Inbox, block_until, this_thread
from toolrail._runtime.jobs import Job, Signal
from toolrail._runtime.on_loop import TaskOutcome, is_running_in_event_loop, within
from toolrail._runtime.threads import start_job

T = TypeVar("T")
CANCEL_GRACE_SECONDS = 2

# All threads share one loop, which never stops. A loop for each calling thread would be faster, but a client
# that binds to its first loop would fail on a second thread, and a tool's background tasks would stall
# between calls. Sync code that an async tool called may be blocking that loop, so it gets another one.
_depth = ContextVar("toolrail_loop_depth", default=0)
_loops: dict[int, asyncio.AbstractEventLoop] = {}
after_fork(_loops.clear)


def run_in_background(awaitable: Awaitable[T], timeout: float | None) -> T:
    if not django.is_loaded():
        return _finish(awaitable, timeout)
    # Django's async ORM runs its queries on this thread, and so in the caller's transaction. That is
    # impossible if this thread must wake at a deadline, or has an event loop of its own.
    here = timeout is None and not is_running_in_event_loop()
    inbox, ended = (here and this_thread.inbox) or Inbox(), Signal()

    def start(job: Job) -> None:
        if not (here or queries.was_used):
            start_job(Job(block_until, ended, None, inbox))
        inbox.put(job)

    from toolrail._runtime.asgiref import SyncThread

    queries = SyncThread(start)
    try:
        return _finish(queries.serve(awaitable), timeout, inbox if here else None)
    finally:
        queries.close()
        if queries.was_used:
            inbox.put(Job(ended.set))
            if here:
                block_until(ended, None, inbox)


def start_on_loop(
    awaitable: Awaitable[Any], loop: asyncio.AbstractEventLoop | None = None, timeout: float | None = None
) -> tuple[TaskOutcome, asyncio.AbstractEventLoop]:
    """Start a task from another thread. By default it goes on the background loop."""
    context = copy_context()
    if loop is None:
        depth = _depth.get()
        loop = _loops.get(depth) or _start_loop(depth)
        context.run(_depth.set, depth + 1)
    outcome = TaskOutcome()
    work = (
        awaitable if timeout is None and isinstance(awaitable, CoroutineType) else within(awaitable, timeout)
    )
    loop.call_soon_threadsafe(outcome.start, work, context=context)
    return outcome, loop


def _finish(awaitable: Awaitable[T], timeout: float | None, inbox: Inbox | None = None) -> T:
    outcome, loop = start_on_loop(awaitable, None, timeout)
    try:
        block_until(outcome, None, inbox)
    except BaseException:  # Ctrl-C
        loop.call_soon_threadsafe(outcome.cancel)
        block_until(outcome, CANCEL_GRACE_SECONDS, inbox)
        raise
    value: T = outcome.result()
    return value


def _start_loop(depth: int) -> asyncio.AbstractEventLoop:
    fresh = asyncio.new_event_loop()
    loop = _loops.setdefault(depth, fresh)
    if loop is fresh:
        threading.Thread(target=_keep_running, args=(loop,), name="toolrail-loop", daemon=True).start()
    else:
        fresh.close()
    return loop


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    this_thread.is_ours = True
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out of any task that a tool starts
            loop.run_forever()
