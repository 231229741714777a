"""The last step of every chain: runs the function once, on the right thread and within its timeout."""

from collections.abc import AsyncIterator, Callable, Iterator
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from toolrail._core.failures import outcome_unknown, tool_failure
from toolrail._core.state import CallState, Handler
from toolrail._core.steps.output import (
    READY_TYPES,
    Draining,
    Later,
    conclude,
    keeping_committed_rows,
    with_queries_read,
)
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, ToolTimeout
from toolrail._results import read_queries, render_keeping
from toolrail._results.quick_json import quick_json
from toolrail._runtime import django
from toolrail._runtime.jobs import Job
from toolrail._runtime.runtime import DeadlinePassed
from toolrail._runtime.threads import TOOL_THREADS, owner_thread_of, start_job
from toolrail._tools.function_type import FunctionType
from toolrail._tools.spec import ToolSpec

MOST_ABANDONED_THREADS = 128
"""The most threads of one tool that may keep running after a timeout or cancellation."""

_DRAIN_ALL = Draining()
_abandoned_threads: WeakKeyDictionary[ToolSpec, set[Job]] = WeakKeyDictionary()


def attempting(spec: ToolSpec) -> Handler:
    """Run a tool in this process."""
    transform, timeout = spec.result, spec.policy.timeout
    direct = spec.binds_directly
    is_coroutine = spec.function_type is FunctionType.ASYNC
    owner_thread = owner_thread_of(spec.owner)
    start = owner_thread or start_job
    # When the function is called on the caller's thread: always, or only if the caller is sync.
    is_async = is_coroutine or spec.function_type is FunctionType.ASYNC_GENERATOR
    always_here = is_async or (spec.policy.isolation == "inline" and not owner_thread)
    here_if_sync = timeout is None and not owner_thread
    injects, has_django = bool(spec.inject), django.is_loaded()

    def produce(call: CallState) -> ToolResult | Later:
        output = spec.fn(**call.given) if direct else _invoke(call)
        if transform is not None or type(output) not in READY_TYPES:
            output = conclude(output, transform, _draining(call))
        if type(output) is Later:
            return output
        return respond(call, read_queries(output) if has_django and not call.renders else output)

    async def in_scopes(call: CallState) -> ToolResult:
        from toolrail._core.steps.injection import ScopedCall, loop_of

        runtime, scoped = call.runtime, ScopedCall.of(call)
        if is_async or (always_here and not runtime.blocks):
            try:
                return ToolResult(call.request, "ok", *await runtime.resolve(scoped.run(), timeout))
            finally:
                call.started = scoped.has_entered
        loop = loop_of(runtime)

        def work() -> ToolResult:
            return ToolResult(call.request, "ok", *scoped.run_blocking(loop))

        if runtime.blocks and (always_here or here_if_sync):
            return work()
        return await _on_thread(call, start, Job(work))  # type: ignore[no-any-return]

    async def attempt(call: CallState) -> ToolResult:
        runtime = call.runtime
        deadline = timeout and monotonic() + timeout
        call.started = True
        try:
            if injects and call.scopes:
                return await in_scopes(call)
            if always_here or (here_if_sync and runtime.blocks):
                output = spec.fn(**call.given) if direct else _invoke(call)
                if is_coroutine:
                    output = await (runtime.resolve(output, timeout) if timeout or runtime.blocks else output)
            else:
                output = await _on_thread(call, start, Job(produce, call))
                if type(output) is not Later:
                    return output  # type: ignore[no-any-return]
            if transform is not None or type(output) not in READY_TYPES:
                if type(output) is not Later:
                    output = conclude(output, transform, _draining(call))
                if type(output) is Later:
                    output = await runtime.resolve(output.output, deadline and deadline - monotonic())
            if has_django and not runtime.blocks:
                output = await with_queries_read(output)
            return respond(call, output)
        except DeadlinePassed:
            raise stopped_at_deadline(call) from TimeoutError()
        except (Exception, SystemExit) as error:  # old scripts call `sys.exit` on bad input
            failure = tool_failure(call, error)
        raise failure

    handler = keeping_committed_rows(attempt)
    if has_django and not owner_thread:
        from toolrail._core.steps.transactions import in_callers_transaction  # imports Django

        return in_callers_transaction(spec, handler)
    return handler


def respond(call: CallState, output: Any) -> ToolResult:
    """Render while the locks are still held, before another call can change the value."""
    if not call.renders:
        return ToolResult(call.request, "ok", output)
    # a shortcut for the most common kind of result
    if type(output) is dict and (written := quick_json(output)):
        return ToolResult(call.request, "ok", output, written)
    if call.keeps_iterators and isinstance(output, Iterator | AsyncIterator):
        return ToolResult(call.request, "ok", output, f"{call.name} ran, and its items were streamed.")
    output, text, media = render_keeping(output)
    return ToolResult(call.request, "ok", output, text, media)


def late_result(call: CallState) -> ToolResult | None:
    """The result of a thread that outlived its timeout, if it has now succeeded."""
    value = call.abandoned_thread and call.abandoned_thread.value
    if not isinstance(value, ToolResult):
        return None
    return value if value.text else ToolResult(value.call, "ok", *render_keeping(value.output))


def stopped_at_deadline(call: CallState) -> CallError:
    """Stopping a tool undoes nothing, so the outcome is unknown unless it is declared safe to repeat."""
    policy = call.spec.policy
    if not call.started:
        return ToolTimeout(
            f"{call.name} was not run: what it needs was not ready within {policy.timeout:g} s."
        )
    what = f"timed out after {policy.timeout:g} s and was stopped"
    if policy.idempotent or any(issubclass(cls, policy.retry_on) for cls in (TimeoutError, ToolTimeout)):
        return ToolTimeout(f"{call.name} {what}. Whatever it did before then was not undone.")
    return outcome_unknown(call, what)


async def _on_thread(call: CallState, start: Callable[[Job], None], job: Job) -> Any:
    timeout = call.spec.policy.timeout
    if timeout and len(_abandoned_threads.get(call.spec, ())) >= MOST_ABANDONED_THREADS:
        call.started = False
        raise ToolTimeout(f"{call.name} was not run: too many of its earlier calls have not ended.")
    try:
        start(job)
    except BaseException:
        call.started = not job.cancel()
        raise
    try:
        await call.runtime.wait(job, timeout)
    finally:
        if not (finished := job.is_set):
            call.started = not job.cancel()
            if call.started:
                _abandon(call, job, start)
    if finished:
        return job.result()
    if not call.started:
        raise ToolTimeout(f"{call.name} was not run: its thread was busy for {timeout:g} s.")
    raise outcome_unknown(call, f"timed out after {timeout:g} s and is still running") from TimeoutError()


def _abandon(call: CallState, job: Job, start: Callable[[Job], None]) -> None:
    call.abandoned_thread, running = job, _abandoned_threads.setdefault(call.spec, set())
    running.add(job)
    job.when_set(lambda: running.discard(job))
    if start is start_job:
        TOOL_THREADS.abandon(job)


def _invoke(call: CallState) -> Any:
    ctx = call.tools_context() if call.spec.takes_context else None
    args, kwargs = call.spec.bind(call.given, call.injected, ctx)
    return call.spec.fn(*args, **kwargs)


def _draining(call: CallState) -> Draining:
    # A sync caller cannot iterate over an async generator, so that is read into a list.
    return Draining(False, call.runtime.blocks) if call.keeps_iterators else _DRAIN_ALL
