"""The interface that lets the pipeline be written once, as `async def`, for sync and async callers.

Pipeline code awaits only other pipeline code and a `Runtime`. `ASYNC` really suspends. `BLOCKING` never
does, so `run_blocking` finishes a coroutine in one step, with no event loop.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from inspect import isawaitable
from typing import Any, TypeVar

from toolrail._runtime.jobs import Outcome, Signal

T = TypeVar("T")
_END = object()
_PLAIN = frozenset({type(None), bool, str, int, float, dict})  # quicker to look up than `isawaitable`


class DeadlinePassed(Exception):
    """The runtime's own timeout, as distinct from a `TimeoutError` that the awaited code raised."""


class Runtime(ABC):
    """Every way in which a call can wait."""

    def __init__(self, *, blocks: bool) -> None:
        self.blocks = blocks  # every call reads it, and a class attribute is slower on Python 3.11

    @abstractmethod
    async def wait(self, signal: Signal, timeout: float | None = None) -> bool:
        """Wait for a signal, and return whether it was set in time."""

    @abstractmethod
    async def offload(self, fn: Callable[..., T], *args: Any) -> T:
        """Call a function that may block, without holding up an event loop."""

    @abstractmethod
    def resolve(self, awaitable: Awaitable[T], timeout: float | None = None) -> Awaitable[T]:
        """Await users' async code. At the timeout, cancel it and raise `DeadlinePassed`."""

    @abstractmethod
    def spawn(self, fn: Callable[..., Coroutine[Any, Any, Any]], *args: Any) -> Outcome:
        """Start `fn(*args)` concurrently. The caller must pass the outcome to `join` or `abandon`."""

    @abstractmethod
    async def abandon(self, started: Iterable[Outcome]) -> None:
        """Cancel spawned work, and wait for whatever can be stopped."""

    def is_cancelled(self) -> bool:
        """Whether someone has asked the caller to stop."""
        return False

    async def join(self, started: list[Outcome]) -> list[Any]:
        """Wait for spawned work. If the wait is cancelled, so is the work."""
        try:
            for outcome in started:
                if not outcome.is_set:
                    await self.wait(outcome)
                outcome.result()
        except BaseException:
            await self.abandon(started)
            raise
        return [outcome.value for outcome in started]

    async def sleep(self, seconds: float) -> None:
        await self.wait(Signal(), seconds)

    async def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call a user's quick hook, sync or async."""
        value = fn(*args)
        return await self.resolve(value) if type(value) not in _PLAIN and isawaitable(value) else value

    async def call_slow(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call a user's hook that may block, sync or async."""
        value = await self.offload(fn, *args)
        return await self.resolve(value) if isawaitable(value) else value

    async def iterate(self, stream: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
        """Read a stream that may block, sync or async."""
        item: Any
        if isinstance(stream, AsyncIterable):
            source = aiter(stream)
            while (item := await self.resolve(anext(source, _END))) is not _END:
                yield item
        elif self.blocks or isinstance(stream, list | tuple):
            for item in stream:
                yield item
        else:
            blocking_source = iter(stream)
            while (item := await self.offload(next, blocking_source, _END)) is not _END:
                yield item
