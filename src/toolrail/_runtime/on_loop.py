"""The runtime of a caller on an asyncio event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from toolrail._runtime.jobs import Job, Outcome, Signal
from toolrail._runtime.runtime import DeadlinePassed, Runtime
from toolrail._runtime.threads import start_job

T = TypeVar("T")


class TaskOutcome(Outcome):
    """The outcome of an awaitable, run as a task on the current loop."""

    __slots__ = ("_task",)

    def start(self, work: Coroutine[Any, Any, Any]) -> None:
        self._task = asyncio.create_task(self._capture(work))
        self._task.add_done_callback(lambda _: self._finish(work))

    def cancel(self) -> bool:
        self._task.cancel()
        return False

    async def _capture(self, work: Coroutine[Any, Any, Any]) -> None:
        try:
            self.value = await work
        except BaseException as error:  # a SystemExit left in a task would end the whole loop
            self.error = error

    def _finish(self, work: Coroutine[Any, Any, Any]) -> None:
        if self._task.cancelled():  # before its first step
            work.close()
            self.error = asyncio.CancelledError()
        self.set()


class AsyncRuntime(Runtime):
    async def wait(self, signal: Signal, timeout: float | None = None) -> bool:
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        def wake_from_any_thread() -> None:
            try:  # noqa: SIM105 (`suppress` costs more, and every blocking tool passes here)
                loop.call_soon_threadsafe(wake)
            except RuntimeError:  # the loop has closed, so nobody is waiting
                pass

        signal.when_set(wake_from_any_thread)
        timer = None if timeout is None else loop.call_later(timeout, wake)
        try:
            await woken
        finally:
            if timer is not None:
                timer.cancel()
        return signal.is_set

    async def offload(self, fn: Callable[..., T], *args: Any) -> T:
        job = Job(fn, *args)
        start_job(job)
        await self.wait(job)
        value: T = job.result()
        return value

    def resolve(self, awaitable: Awaitable[T], timeout: float | None = None) -> Awaitable[T]:
        return awaitable if timeout is None else within(awaitable, timeout)

    def spawn(self, fn: Callable[..., Coroutine[Any, Any, Any]], *args: Any) -> Outcome:
        outcome = TaskOutcome()
        outcome.start(fn(*args))
        return outcome

    def is_cancelled(self) -> bool:
        task = asyncio.current_task()
        return task is None or task.cancelling() > 0

    async def abandon(self, started: Iterable[Outcome]) -> None:
        running = [outcome for outcome in started if not outcome.is_set]
        for outcome in running:
            outcome.cancel()
        for outcome in running:
            await self.wait(outcome)


async def within(awaitable: Awaitable[T], timeout: float | None) -> T:
    deadline = asyncio.timeout(timeout)
    try:
        async with deadline:
            return await awaitable
    except TimeoutError:
        if deadline.expired():
            raise DeadlinePassed from None
        raise


def is_running_in_event_loop() -> bool:
    """Whether this thread is running an asyncio event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


ASYNC = AsyncRuntime(blocks=False)
