"""The runtime of a sync caller. It never suspends."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from toolrail._data.errors import ToolrailError
from toolrail._runtime.background import run_in_background
from toolrail._runtime.inbox import block_until
from toolrail._runtime.jobs import Job, Outcome, Signal
from toolrail._runtime.runtime import Runtime
from toolrail._runtime.threads import start_job

T = TypeVar("T")


class StrayAwait(ToolrailError):
    """Code behind a sync call awaited something that needs an event loop."""


class BlockingRuntime(Runtime):
    blocks = True

    async def wait(self, signal: Signal, timeout: float | None = None) -> bool:
        return block_until(signal, timeout)

    async def offload(self, fn: Callable[..., T], *args: Any) -> T:
        return fn(*args)

    async def resolve(self, awaitable: Awaitable[T], timeout: float | None = None) -> T:
        return run_in_background(awaitable, timeout)

    def spawn(self, fn: Callable[..., Coroutine[Any, Any, Any]], *args: Any) -> Outcome:
        job = Job(lambda: run_blocking(fn(*args)))
        start_job(job)
        return job

    async def abandon(self, started: Iterable[Outcome]) -> None:
        for outcome in started:  # a thread cannot be stopped, and Ctrl-C must not wait for one
            outcome.cancel()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine that waits only through `BLOCKING`."""
    try:
        coroutine.send(None)
        while True:
            coroutine.throw(StrayAwait("A sync call has no event loop to await on."))
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]


BLOCKING = BlockingRuntime()
