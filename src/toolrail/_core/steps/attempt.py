"""The end of every chain: run the function once, where its options say, within its timeout."""

import copy
from collections.abc import AsyncIterator, Callable, Iterator
from time import monotonic
from typing import Any, Protocol

from toolrail._core.failures import tool_failure
from toolrail._core.invocation import Handler, Invocation
from toolrail._core.steps.output import READY_TYPES, Draining, Later, conclude
from toolrail._data.calls import ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import OutcomeUnknown, ToolTimeout
from toolrail._results import render_keeping
from toolrail._results.quick_json import quick_json
from toolrail._runtime.jobs import Job
from toolrail._runtime.locks import innermost_hold
from toolrail._runtime.owner_thread import owner_thread_of
from toolrail._runtime.runtime import DeadlinePassed
from toolrail._runtime.threads import start_job
from toolrail._tools.function_type import FunctionType
from toolrail._tools.spec import ToolSpec

_DRAIN_ALL = Draining()


class Remote(Protocol):
    """Runs the tools that are marked `remote=True` somewhere else."""

    async def run(self, call: Invocation) -> ToolResult:
        """Make one attempt within the tool's timeout, waiting only through `call.runtime`.

        Set `call.started` once the tool may have begun. Give an "ok" result or raise `CallError`.
        """


def attempting(spec: ToolSpec) -> Handler:
    """Run a tool in this process."""
    fn, transform, timeout = spec.fn, spec.result, spec.policy.timeout
    direct = spec.binds_directly
    is_coroutine = spec.function_type is FunctionType.ASYNC
    owner_thread = owner_thread_of(spec.owner)
    start = owner_thread.start_job if owner_thread else start_job
    # Where the function is called on the caller's own thread: always, or only for a sync caller.
    is_async = is_coroutine or spec.function_type is FunctionType.ASYNC_GENERATOR
    always_here = is_async or (spec.policy.isolation == "inline" and not owner_thread)
    here_if_sync = timeout is None and not owner_thread

    def produce(call: Invocation) -> ToolResult | Later:
        output = fn(**call.given) if direct else _invoke(call)
        if transform is not None or type(output) not in READY_TYPES:
            output = conclude(output, transform, _draining(call))
        return output if type(output) is Later else respond(call, output)

    async def attempt(call: Invocation) -> ToolResult:
        runtime = call.runtime
        deadline = timeout and monotonic() + timeout
        call.started = True
        try:
            if always_here or (here_if_sync and runtime.blocks):
                output = fn(**call.given) if direct else _invoke(call)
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
            return respond(call, output)
        except DeadlinePassed:
            raise stopped_at_deadline(call) from TimeoutError()
        except (Exception, SystemExit) as error:  # old scripts call `sys.exit` on bad input
            failure = tool_failure(call, error)
        raise failure

    return attempt


def respond(call: Invocation, output: Any) -> ToolResult:
    """Render while the locks are still held, before another call can change the value."""
    if not call.renders:
        return ToolResult(call.request, "ok", output)
    if type(output) is dict and (written := quick_json(output)):  # the commonest result goes straight there
        return ToolResult(call.request, "ok", output, written)
    if call.keeps_iterators and isinstance(output, Iterator | AsyncIterator):
        return ToolResult(call.request, "ok", output, f"{call.name} ran, and its items were streamed.")
    output, text, media = render_keeping(output)
    return ToolResult(call.request, "ok", output, text, media)


def late_result(call: Invocation) -> ToolResult | None:
    """What a call's thread gave after its deadline, if it has ended well."""
    value = call.straggler and call.straggler.value
    if not isinstance(value, ToolResult):
        return None
    return value if value.text else ToolResult(value.call, "ok", *render_keeping(value.output))


def stopped_at_deadline(call: Invocation) -> ToolTimeout:
    return ToolTimeout(
        f"{call.name} timed out after {call.spec.policy.timeout:g} s and was stopped. "
        "Whatever it did before then was not undone."
    )


def outcome_unknown(call: Invocation, why: str) -> OutcomeUnknown:
    advice = "It is safe to call again." if call.spec.policy.idempotent else "Do not repeat it: check first."
    return OutcomeUnknown(f"{call.name} {why}, so it is not known whether it took effect. {advice}")


async def _on_thread(call: Invocation, start: Callable[[Job], None], job: Job) -> Any:
    timeout = call.spec.policy.timeout
    start(job)
    try:
        await call.runtime.wait(job, timeout)
    finally:
        if not (finished := job.is_set):
            call.started = not job.cancel()
            call.straggler = job if call.started else None
    if finished:
        return job.result()
    if not call.started:
        raise ToolTimeout(f"{call.name} was not run: its thread was busy for {timeout:g} s.")
    raise outcome_unknown(call, f"timed out after {timeout:g} s and is still running") from TimeoutError()


def _invoke(call: Invocation) -> Any:
    ctx = call.ctx
    if call.spec.takes_context and (hold := innermost_hold.get()):
        # Calls that the tool makes with this context, from any thread, will not wait for the tool itself.
        ctx = _twin_of(ctx)
        ctx._hold = hold
    args, kwargs = call.spec.bind(call.given, call.injected, ctx)
    return call.spec.fn(*args, **kwargs)


def _twin_of(ctx: ToolContext) -> ToolContext:
    if type(ctx) is ToolContext:
        return ToolContext(ctx.run_id, ctx.user, ctx.state)
    twin = copy.copy(ctx)
    if hasattr(ctx, "__dict__"):
        object.__setattr__(twin, "__dict__", vars(ctx))  # what a tool sets on a subclass reaches the caller
    return twin


def _draining(call: Invocation) -> Draining:
    # A sync caller could not read an async generator, so it gets the items.
    return Draining(False, call.runtime.blocks) if call.keeps_iterators else _DRAIN_ALL
