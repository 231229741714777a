"""Who may run at the same time: within a run, on one object, and of one kind."""

from collections.abc import Awaitable, Callable
from functools import partial

from toolrail._data.calls import ToolResult
from toolrail._data.errors import ToolTimeout
from toolrail._definition.spec import ToolSpec
from toolrail._policies.invocation import Handler, Invocation
from toolrail._policies.lease import Lease, poll_pauses
from toolrail._runtime.locks import EXCLUSIVE, SHARED, Demand, Hold, Key, Stuck, innermost_hold
from toolrail.stores import Store

PATIENCE_SECONDS = 30.0
"""How long a tool with no timeout waits behind a call that has run past its deadline."""


async def holding(key: Key, demand: Demand, outlasts: bool, proceed: Handler, call: Invocation) -> ToolResult:
    """Go on under a lock. If it `outlasts` the call, it is kept until the call's thread has ended."""
    hold = Hold(key, demand, _enclosing_hold(call))
    token = innermost_hold.set(hold)
    try:
        if hold.granted is not None:
            try:
                await hold.wait(call.runtime, demand, call.spec.policy.timeout or PATIENCE_SECONDS)
            except Stuck as stuck:
                raise ToolTimeout(f"{call.name} was not run. What it needs is busy: {stuck}.") from None
        return await proceed(call)
    finally:
        if outlasts and call.straggler is not None:
            hold.keep_until(call.straggler)
        hold.release()
        innermost_hold.reset(token)


def _enclosing_hold(call: Invocation) -> Hold | None:
    # A tool's own threads inherit no context variables, but the context that it hands them knows too.
    return innermost_hold.get() or (None if call.known_ctx is None else call.known_ctx._hold)


def in_run_order(spec: ToolSpec, proceed: Handler) -> Handler:
    """A call that is not parallel-safe runs alone within its run."""
    demand = _demand_of(spec)
    inner = proceed
    if spec.policy.timeout and spec.owner is None and not spec.policy.parallel_safe:
        # A thread past its deadline must not stop the whole run, but its own tool has to wait for it.
        inner = _keyed(lambda call: ("tool", call.run_id, call.ctx.user, spec), demand, proceed)

    def step(call: Invocation) -> Awaitable[ToolResult]:
        if call.run_id is None:
            return proceed(call)
        return holding(("run", call.run_id, call.ctx.user), demand, False, inner, call)

    return step


def one_at_a_time(spec: ToolSpec, proceed: Handler) -> Handler:
    """Methods of one object exclude each other across runs, executors and threads."""
    return partial(holding, ("object", id(spec.owner)), _demand_of(spec), True, proceed)


def capped(kind: str, cap: int, store: Store, proceed: Handler) -> Handler:
    """At most `cap` calls of a kind run at once, in all the processes that share the store."""
    inner = partial(_in_shared_slot, kind, cap, store, proceed) if store.shared else proceed
    return partial(holding, ("kind", kind, cap, id(store)), Demand(1, cap, soft=True), True, inner)


async def _in_shared_slot(
    kind: str, cap: int, store: Store, proceed: Handler, call: Invocation
) -> ToolResult:
    hold = innermost_hold.get()
    # No process could see a deadlock over these slots, so a nested call works under its caller's.
    if hold is not None and hold.is_nested_in_family():
        return await proceed(call)
    slots = [Lease(store, f"slot:{kind}:{number}") for number in range(cap)]
    for pause in poll_pauses():
        if lease := await call.runtime.offload(next, filter(Lease.acquire, slots), None):
            break
        await call.runtime.sleep(pause)
    assert lease is not None
    lease.keep_alive()
    try:
        return await proceed(call)
    finally:
        if call.straggler is not None:
            call.straggler.when_set(lease.release)
        else:
            await call.runtime.offload(lease.release)


def _keyed(key_of: Callable[[Invocation], Key], demand: Demand, proceed: Handler) -> Handler:
    return lambda call: holding(key_of(call), demand, True, proceed, call)


def _demand_of(spec: ToolSpec) -> Demand:
    return SHARED if spec.policy.parallel_safe else EXCLUSIVE
