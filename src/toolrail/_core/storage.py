"""How async code reaches a store, whose methods block."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from toolrail._runtime.jobs import Job
from toolrail._runtime.runtime import Runtime
from toolrail._runtime.threads import STORE_THREADS

if TYPE_CHECKING:
    from toolrail.stores import Store

LEASE_SECONDS = 8.0
"""How long after a process dies its leases lapse."""

T = TypeVar("T")


async def on_store(runtime: Runtime, store: "Store", fn: Callable[..., T], *args: Any) -> T:
    """Run `fn`, which uses `store`, off the event loop if the store does I/O. It runs even if cancelled."""
    if runtime.blocks or not store.shared:
        return fn(*args)
    job = Job(fn, *args)
    STORE_THREADS.start(job)
    await runtime.wait(job)
    value: T = job.result()
    return value


def poll_pauses() -> Iterator[float]:
    """How long to sleep between looks at a store, while another process holds a lease."""
    pause = 0.002
    while True:
        yield pause
        pause = min(pause * 1.5, 0.2)
