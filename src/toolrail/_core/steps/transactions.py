"""Decides what a call does when its caller is in a Django transaction: join it, leave it, or be refused."""

from contextlib import ExitStack
from typing import Any

from asgiref.sync import sync_to_async
from django.db import Error as DatabaseError  # type: ignore[import-untyped]
from django.db import transaction

from toolrail._core.failures import misconfigured
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError
from toolrail._runtime.asgiref import is_under_sync_thread
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.django import open_transactions
from toolrail._tools.function_type import FunctionType
from toolrail._tools.spec import ToolSpec

_NEEDS_THREAD = "timeout= would move it to another thread, outside that transaction"
_IS_RECORDED = "its record would still say that it succeeded if that transaction were rolled back"


def in_callers_transaction(spec: ToolSpec, attempt: Handler) -> Handler:
    policy = spec.policy
    may_leave = spec.options.get("isolation") == "thread"
    is_sync = spec.function_type in (FunctionType.SYNC, FunctionType.SYNC_GENERATOR)

    async def for_sync_caller(call: CallState, connections: list[Any]) -> ToolResult:
        if policy.timeout is None and not _outlives_rollback(call, connections):
            return await _in_savepoints(attempt, call, connections)
        if not may_leave:
            raise _refusal(call, _IS_RECORDED if policy.timeout is None else _NEEDS_THREAD)
        results: list[ToolResult] = await BLOCKING.join([BLOCKING.spawn(attempt, call)])
        return results[0]

    async def for_async_caller(call: CallState) -> ToolResult:
        """The transaction belongs to the sync code that called this event loop, as under `async_to_sync`."""
        if not is_sync:  # asgiref sends an async tool's queries to that thread, whatever its options are
            if call.is_recorded and _outlives_rollback(call, await sync_to_async(open_transactions)()):
                raise _refusal(call, _IS_RECORDED)
        elif "isolation" not in spec.options and (connections := await sync_to_async(open_transactions)()):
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


def _outlives_rollback(call: CallState, connections: list[Any]) -> bool:
    return call.is_recorded and not all(map(_is_only_in_test_case, connections))


def _refusal(call: CallState, why: str) -> CallError:
    return misconfigured(
        call,
        f"Its caller is in a database transaction (atomic), and {why}. Call it outside the transaction, as "
        'from a view marked non_atomic_requests, or make it a sync tool with isolation="thread", which uses '
        "a connection of its own.",
    )


async def _in_savepoints(attempt: Handler, call: CallState, connections: list[Any]) -> ToolResult:
    """A tool's exception becomes a result, so the caller would not learn that its transaction is broken."""
    with ExitStack() as savepoints:
        for connection in connections:
            block = transaction.atomic(using=connection.alias)
            # Django lets `atomic(durable=True)` nest in a TestCase's block, and this one must allow that too.
            block._from_testcase = _is_only_in_test_case(connection)
            savepoints.enter_context(block)
        try:
            return await attempt(call)
        except CallError as error:
            if isinstance(error.__cause__, DatabaseError):
                raise
            failure = error  # Only a database error rolls back to the savepoint.
    raise failure


def _is_only_in_test_case(connection: Any) -> bool:
    """The same test by which Django allows `atomic(durable=True)`."""
    return any(block._from_testcase for block in connection.atomic_blocks[-1:])
