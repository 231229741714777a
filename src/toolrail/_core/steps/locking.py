"""Concurrency limits: within a run, on one object, and for one `kind`."""

import time
from collections.abc import Callable, Coroutine
from functools import partial
from itertools import count, islice
from math import ceil
from typing import Any, TypeVar

from toolrail._core.state import CallState, Handler, innermost_hold
from toolrail._core.steps.lease import Lease
from toolrail._core.storage import on_store, poll_pauses
from toolrail._data.calls import ToolResult
from toolrail._data.errors import ToolTimeout
from toolrail._runtime.locks import EXCLUSIVE, OVERDUE, SHARED, Demand, Hold, Key, Stuck
from toolrail._tools.function_type import FunctionType
from toolrail._tools.spec import ToolSpec
from toolrail.stores import Store

PATIENCE_SECONDS = 30.0
"""How long a tool with no timeout waits behind a call that has run past its deadline."""

T = TypeVar("T")
Step = Callable[[CallState], Coroutine[Any, Any, T]]

_BLOCKING = (FunctionType.SYNC, FunctionType.SYNC_GENERATOR)


async def holding(key: Key, demand: Demand, outlasts: bool, proceed: Step[T], call: CallState) -> T:
    """Run `proceed` under a lock. With `outlasts`, a thread that times out keeps the lock until it ends."""
    hold = Hold(key, demand, _enclosing_hold(call))
    token = innermost_hold.set(hold)
    try:
        if hold.granted is not None:
            try:
                await hold.wait(call.runtime, demand, patience(call))
            except Stuck as stuck:
                raise busy(call, str(stuck)) from None
        return await proceed(call)
    finally:
        if outlasts and call.abandoned_thread is not None:
            hold.keep_until(call.abandoned_thread)
        hold.release()
        innermost_hold.reset(token)


def _enclosing_hold(call: CallState) -> Hold | None:
    # A thread that a tool starts has no context variables, so its `ctx` carries the hold too.
    return innermost_hold.get() or getattr(call.known_ctx, "_hold", None)


def in_run_order(spec: ToolSpec, proceed: Step[T]) -> Step[T]:
    """A call that is not parallel-safe runs alone within its run."""
    demand = _demand_of(spec)
    return lambda call: holding(("run", _run_of(call)), demand, False, proceed, call)


def behind_own_thread(spec: ToolSpec, proceed: Handler) -> Handler:
    """Make a tool wait for its own timed-out thread in this run. The run's other tools do not wait."""
    if spec.function_type not in _BLOCKING or spec.owner is not None or spec.policy.parallel_safe:
        return proceed
    return lambda call: holding(("tool", _run_of(call), spec), EXCLUSIVE, True, proceed, call)


def one_at_a_time(spec: ToolSpec, proceed: Handler) -> Handler:
    """Methods of one object exclude each other across runs, executors and threads."""
    return partial(holding, ("object", id(spec.owner)), _demand_of(spec), True, proceed)


def capped(kind: str, cap: int, store: Store, proceed: Handler) -> Handler:
    """At most `cap` calls of a kind run at once, in all the processes that share the store."""
    inner = partial(_in_shared_slot, kind, cap, store, proceed) if store.shared else proceed
    return partial(holding, ("kind", kind, cap, id(store)), Demand(1, cap, soft=True), True, inner)


class _Slots:
    """A cap's leases in a shared store. Local waiters split the polling, so as not to flood the store."""

    def __init__(self, store: Store, kind: str, cap: int) -> None:
        self._store = store
        self._kind = kind
        self._cap = cap
        self._cursor = count()
        self._waiters: set[CallState] = set()

    async def take(self, call: CallState) -> Lease:
        pauses, give_up = poll_pauses(), time.monotonic() + patience(call)
        self._waiters.add(call)
        try:
            while not (lease := await on_store(call.runtime, self._store, self._search, len(self._waiters))):
                if time.monotonic() > give_up and await on_store(
                    call.runtime, self._store, self._are_all_overdue
                ):
                    raise busy(call, OVERDUE)
                await call.runtime.sleep(next(pauses))
        finally:
            self._waiters.discard(call)
        return lease

    def _search(self, waiters: int) -> Lease | None:
        share = islice(self._cursor, ceil(self._cap / waiters))
        return next(filter(Lease.acquire, map(self._slot, share)), None)

    def _are_all_overdue(self) -> bool:
        return all(self._slot(number).is_overdue() for number in range(self._cap))

    def _slot(self, number: int) -> Lease:
        return Lease(self._store, f"slot:{self._kind}:{number % self._cap}")


async def _in_shared_slot(kind: str, cap: int, store: Store, proceed: Handler, call: CallState) -> ToolResult:
    hold = innermost_hold.get()
    assert hold is not None
    # A deadlock across processes could not be detected, so a nested call uses its caller's slot.
    if hold.is_nested_in_family() or hold.lock.free < 0:
        return await proceed(call)
    slots = hold.lock.memo = hold.lock.memo or _Slots(store, kind, cap)  # shared by all tools of this kind
    lease = await slots.take(call)
    try:
        lease.keep_alive()
        return await proceed(call)
    finally:
        if call.abandoned_thread is not None:
            call.abandoned_thread.when_set(lease.release)
            await on_store(call.runtime, store, lease.mark_overdue)
        else:
            await on_store(call.runtime, store, lease.release)


def _run_of(call: CallState) -> Key:
    return call.caller.tenant if callable(call.tenant) else call.tenant, call.ctx.user, call.run_id


def patience(call: CallState) -> float:
    return call.spec.policy.timeout or PATIENCE_SECONDS


def busy(call: CallState, why: str) -> ToolTimeout:
    return ToolTimeout(f"{call.name} was not run. What it needs is busy: {why}.")


def _demand_of(spec: ToolSpec) -> Demand:
    return SHARED if spec.policy.parallel_safe else EXCLUSIVE
