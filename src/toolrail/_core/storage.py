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
    """Call `fn` on a thread if `store` does I/O and the caller is async. Cancelling does not stop it."""
    if runtime.blocks or not store.shared:
        return fn(*args)
    job = Job(fn, *args)
    STORE_THREADS.start(job)
    await runtime.wait(job)
    value: T = job.result()
    return value


def poll_pauses() -> Iterator[float]:
    """The delays between polls of a store, with exponential backoff."""
    pause = 0.002
    while True:
        yield pause
        pause = min(pause * 1.5, 0.2)
