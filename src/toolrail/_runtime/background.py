"""The event loop on which sync callers' async tools run."""

import asyncio
import threading
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import TypeVar

from toolrail._runtime.forks import after_fork
from toolrail._runtime.inbox import block_until, this_thread
from toolrail._runtime.on_loop import TaskOutcome, within

T = TypeVar("T")
CANCEL_GRACE_SECONDS = 2

# One loop serves everyone, so that a client which binds to its first loop keeps working. Only sync code
# that an async tool called, and that may therefore be blocking that loop, gets the next one.
_depth = ContextVar("toolrail_loop_depth", default=0)
_loops: dict[int, asyncio.AbstractEventLoop] = {}
after_fork(_loops.clear)


def run_in_background(awaitable: Awaitable[T], timeout: float | None) -> T:
    depth = _depth.get()
    loop = _loops.get(depth) or _start_loop(depth)
    context = copy_context()
    context.run(_depth.set, depth + 1)
    outcome = TaskOutcome()
    loop.call_soon_threadsafe(outcome.start, within(awaitable, timeout), context=context)
    try:
        block_until(outcome)
    except BaseException:  # Ctrl-C
        loop.call_soon_threadsafe(outcome.cancel)
        block_until(outcome, CANCEL_GRACE_SECONDS)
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
