"""Supplies the parameters that come from the context, and not from the model."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from toolrail._core.failures import NotEntered, ResultLost
from toolrail._core.state import CallState, Handler
from toolrail._core.steps.output import Draining, Later, Transform, conclude, with_queries_read
from toolrail._data.calls import ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.media import Media
from toolrail._results import read_json, render_keeping
from toolrail._runtime.background import start_on_loop
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.inbox import block_until
from toolrail._runtime.jobs import Outcome
from toolrail._runtime.on_loop import ASYNC
from toolrail._runtime.runtime import Runtime
from toolrail._tools.scopes import Scope, enter_async, enter_each, inject_each, value_of

Rendered = tuple[Any, str, tuple[Media, ...]]
"""An output, its text and its media."""
_Resolve = Callable[[Awaitable[Any]], Awaitable[Any]]


async def inject(call: CallState) -> None:
    call.injected, scopes = await inject_each(call.spec.inject, call.tools_context(), call.runtime.resolve)
    if scopes:
        # Context managers are entered later, so approvals and the cache compare the context instead.
        call.scopes, call.reads_context = scopes, True


def injecting(proceed: Handler) -> Handler:
    async def step(call: CallState) -> ToolResult:
        if call.invalid is None or call.is_keyed:  # a replay is checked against the injected values
            await inject(call)
        return await proceed(call)

    return step


@dataclass(slots=True)
class ScopedCall:
    """A call with `Scope`s among its arguments. It can be sent to a worker process."""

    fn: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    scopes: Sequence[Scope]
    ctx: ToolContext[Any]
    transform: Transform | None = None
    has_entered: bool = False

    @classmethod
    def of(cls, call: CallState) -> "ScopedCall":
        spec, ctx = call.spec, call.tools_context()
        args, kwargs = spec.bind(call.given, {**call.injected, **call.scopes}, ctx)
        return cls(spec.fn, args, kwargs, list(call.scopes.values()), ctx, spec.result)

    async def run(self) -> Rendered:
        """Run it in the current task."""
        return await self._run(lambda later: later, None)

    def run_blocking(self, loop: asyncio.AbstractEventLoop | None = None) -> Rendered:
        """Run it on this thread. Async parts run on `loop`, or else on the background loop."""

        async def resolve(later: Awaitable[Any]) -> Any:
            return _wait_for(start_on_loop(later, loop)[0]) if loop else await BLOCKING.resolve(later)

        return run_blocking(self._run(resolve, partial(_entered_on_loop, loop)))

    async def _run(self, resolve: _Resolve, as_blocking: Callable[[Any], Any] | None) -> Rendered:
        try:
            async with AsyncExitStack() as stack:
                await enter_each(stack, self.scopes, self.ctx, as_blocking)
                self.has_entered = True
                ending = await self._call(resolve, on_loop=as_blocking is None)
        except Exception as error:
            if self.has_entered:
                raise
            raise NotEntered from error
        if isinstance(ending, ResultLost):
            raise ending
        output, text, media = ending
        # A commit empties SQLAlchemy's rows. Guards and policies must still see what the tool returned.
        kept, text_now, _ = render_keeping(output)
        return (kept if text_now == text else read_json(text, media)), text, media

    async def _call(self, resolve: _Resolve, on_loop: bool) -> Rendered | ResultLost:
        kwargs = {name: value_of(value) for name, value in self.kwargs.items()}
        try:
            output = conclude(self.fn(*map(value_of, self.args), **kwargs), self.transform, Draining())
            if type(output) is Later:
                output = await resolve(output.output)
        except ResultLost as error:  # The model is told that the tool ran, so its transaction must commit.
            return error
        return render_keeping(await with_queries_read(output) if on_loop else output)


def loop_of(runtime: Runtime) -> asyncio.AbstractEventLoop | None:
    """The caller's event loop, if it is async. Its connection pools work only on that loop."""
    return None if runtime.blocks else asyncio.get_running_loop()


@contextmanager
def _entered_on_loop(
    loop: asyncio.AbstractEventLoop | None, manager: AbstractAsyncContextManager[Any]
) -> Iterator[Any]:
    """Use an async context manager from a thread. One task enters and leaves it, as many of them require."""
    entered, finished = Outcome(), Outcome()

    async def hold() -> None:
        async with AsyncExitStack() as stack:
            entered.value = await enter_async(stack, manager)
            entered.set()
            await ASYNC.wait(finished)
            finished.result()

    task, _ = start_on_loop(hold(), loop)
    task.when_set(entered.set)
    try:
        block_until(entered)
        if task.is_set:
            task.result()
        yield entered.value
    except BaseException as error:
        finished.error = error
    finished.set()
    _wait_for(task)


def _wait_for(task: Outcome) -> Any:
    block_until(task)
    return task.result()
