"""The runtime of a sync caller. It never suspends."""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import suppress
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
    values: list[T] = []
    steps = _stepping(coroutine, values)
    for _ in steps:
        with suppress(StopIteration):
            while True:
                steps.throw(StrayAwait("A sync call has no event loop to await on."))
    return values[0]


@types.coroutine
def _stepping(coroutine: Any, values: list[Any]) -> Generator[Any, None, None]:
    """Takes the value without the `StopIteration` that `send` would raise, which costs more than this."""
    values.append((yield from coroutine))


BLOCKING = BlockingRuntime(blocks=True)
