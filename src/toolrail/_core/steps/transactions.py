"""Keeps a tool inside the Django transaction that its caller is in, or refuses the call."""

from contextlib import ExitStack
from typing import Any

from asgiref.sync import sync_to_async
from django.db import Error as DatabaseError  # type: ignore[import-untyped]
from django.db import transaction

from toolrail._core.failures import misconfigured
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.django import is_under_sync_thread, open_transactions
from toolrail._tools.function_type import FunctionType
from toolrail._tools.spec import ToolSpec

_TIMEOUT_LEAVES = (
    "Its caller is in a database transaction (atomic), and timeout= would move it to another thread, outside "
    'that transaction. Call it outside the transaction, drop timeout=, or give the tool isolation="thread" '
    "to let it use a connection of its own."
)


def in_callers_transaction(spec: ToolSpec, attempt: Handler) -> Handler:
    may_leave = spec.options.get("isolation") == "thread"
    # An async caller's async tool needs nothing: asgiref sends its queries to the caller's thread.
    takes_thread = spec.function_type in (FunctionType.SYNC, FunctionType.SYNC_GENERATOR)
    may_stray = takes_thread and "isolation" not in spec.options

    async def on_this_thread(call: CallState, connections: list[Any]) -> ToolResult:
        if spec.policy.timeout is not None:
            if may_leave:
                return await attempt(call)
            raise misconfigured(call, _TIMEOUT_LEAVES)
        # The tool's exception becomes a result, so the caller would not learn that its transaction is broken.
        with ExitStack() as savepoints:
            for connection in connections:
                savepoints.enter_context(_savepoint(connection))
            try:
                return await attempt(call)
            except CallError as error:
                if isinstance(error.__cause__, DatabaseError):
                    raise
                failure = error
        raise failure

    async def step(call: CallState) -> ToolResult:
        runtime = call.runtime
        if runtime.blocks:
            if connections := open_transactions():
                return await on_this_thread(call, connections)
        elif (
            may_stray and is_under_sync_thread() and (connections := await sync_to_async(open_transactions)())
        ):
            call.runtime = BLOCKING
            try:
                return await sync_to_async(lambda: run_blocking(on_this_thread(call, connections)))()
            finally:
                call.runtime = runtime
        return await attempt(call)

    return step


def _savepoint(connection: Any) -> Any:
    block = transaction.atomic(using=connection.alias)
    # Django lets `atomic(durable=True)` nest in a TestCase's own block, and this one must not prevent that.
    block._from_testcase = any(each._from_testcase for each in connection.atomic_blocks[-1:])
    return block
