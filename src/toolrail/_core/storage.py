"""How async code reaches a store, whose methods block."""

from collections.abc import Callable
from typing import Any, TypeVar

from toolrail._runtime.jobs import Job
from toolrail._runtime.runtime import Runtime
from toolrail._runtime.threads import STORE_THREADS
from toolrail.stores import Store

T = TypeVar("T")


async def on_store(runtime: Runtime, store: Store, fn: Callable[..., T], *args: Any) -> T:
    """Run `fn`, which uses `store`, off the event loop if the store does I/O. It runs even if cancelled."""
    if runtime.blocks or not store.shared:
        return fn(*args)
    job = Job(fn, *args)
    STORE_THREADS.start(job)
    await runtime.wait(job)
    value: T = job.result()
    return value
