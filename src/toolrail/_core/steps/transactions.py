"""Decides what a call does when its caller is in a Django transaction: join it, leave it, or be refused."""

import weakref
from contextlib import ExitStack
from typing import Any

from asgiref.sync import sync_to_async
from django.db import Error as DatabaseError  # type: ignore[import-untyped]
from django.db import transaction

from toolrail._core.failures import ResultLost, misconfigured
from toolrail._core.ledger.claim import Claim
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, OutcomeUnknown, ToolCrashed
from toolrail._runtime.asgiref import is_under_sync_thread
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.django import open_transactions
from toolrail._tools.function_type import FunctionType
from toolrail._tools.spec import ToolSpec

_NEEDS_THREAD = (
    "Its caller is in a database transaction (atomic), and timeout= would move it to another thread, outside "
    "that transaction. Call it outside the transaction, as from a view marked non_atomic_requests, or give "
    'it isolation="thread", which uses a connection of its own.'
)


def in_callers_transaction(spec: ToolSpec, attempt: Handler) -> Handler:
    policy = spec.policy
    may_leave = spec.options.get("isolation") == "thread"
    is_sync = spec.function_type in (FunctionType.SYNC, FunctionType.SYNC_GENERATOR)

    async def for_sync_caller(call: CallState, connections: list[Any]) -> ToolResult:
        if policy.timeout is None:
            result = await _in_savepoints(attempt, call, connections)
            if call.claim is not None:
                _watch_for_rollback(call.claim, connections)
            return result
        if not may_leave:
            raise misconfigured(call, _NEEDS_THREAD)
        results: list[ToolResult] = await BLOCKING.join([BLOCKING.spawn(attempt, call)])
        return results[0]

    async def for_async_caller(call: CallState) -> ToolResult:
        """The transaction belongs to the sync code that called this event loop, as under `async_to_sync`."""
        if not is_sync:  # asgiref sends an async tool's queries to that thread, whatever its options are
            result = await attempt(call)
            if claim := call.claim:
                await sync_to_async(lambda: _watch_for_rollback(claim, open_transactions()))()
            return result
        if "isolation" not in spec.options and (connections := await sync_to_async(open_transactions)()):
            runtime, call.runtime = call.runtime, BLOCKING
            try:
                return await sync_to_async(lambda: run_blocking(for_sync_caller(call, connections)))()
            finally:
                call.runtime = runtime
        return await attempt(call)

    async def step(call: CallState) -> ToolResult:
        if not call.runtime.blocks:
            return await (for_async_caller if is_under_sync_thread() else attempt)(call)
        connections = open_transactions()
        return await (for_sync_caller(call, connections) if connections else attempt(call))

    return step


def _watch_for_rollback(claim: Claim, connections: list[Any]) -> None:
    """The store cannot roll back with a transaction, so the record must stop saying "ok" if that happens.

    Django has no rollback hook, but it then discards the `on_commit` callbacks without calling them. It does
    not call them at a manual `commit()` either, so only a transaction that `atomic()` commits is watched.
    """
    for connection in connections:
        is_test_case = any(block._from_testcase for block in connection.atomic_blocks)  # it never commits
        if connection.in_atomic_block and connection.commit_on_exit and not is_test_case:
            transaction.on_commit(_Commit(claim), using=connection.alias)


class _Commit:
    def __init__(self, claim: Claim) -> None:
        self._if_discarded = weakref.finalize(self, claim.retract)

    def __call__(self) -> None:
        self._if_discarded.detach()


async def _in_savepoints(attempt: Handler, call: CallState, connections: list[Any]) -> ToolResult:
    """A tool's exception becomes a result, so the caller's `atomic()` would commit its half-done writes."""
    with ExitStack() as savepoints:
        for connection in connections:
            block = transaction.atomic(using=connection.alias)
            # Django lets `atomic(durable=True)` nest in a TestCase's block, and this one must allow that too.
            block._from_testcase = _is_only_in_test_case(connection)
            savepoints.enter_context(block)
        try:
            return await attempt(call)
        except CallError as error:
            if isinstance(error.__cause__, DatabaseError) or _is_tools_exception(call, error):
                raise
            failure = error  # raised after the block, so the writes stay
    raise failure


def _is_tools_exception(call: CallState, error: CallError) -> bool:
    """False for a `ToolError` or a pause, which are deliberate, and for a failure after the tool returned."""
    cause = error.__cause__
    if cause is None or isinstance(cause, CallError) or isinstance(error, ResultLost):
        return False
    return isinstance(error, ToolCrashed | OutcomeUnknown) or isinstance(cause, call.spec.errors)


def _is_only_in_test_case(connection: Any) -> bool:
    """The same test by which Django allows `atomic(durable=True)`."""
    return any(block._from_testcase for block in connection.atomic_blocks[-1:])
