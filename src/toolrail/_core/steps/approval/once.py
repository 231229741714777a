"""Running a recorded call at most once, and recording how it ended."""

from collections.abc import Awaitable, Callable
from typing import Any

from toolrail._core.failures import logger
from toolrail._core.invocation import Invocation
from toolrail._core.lease import Lease
from toolrail._core.steps.approval.book import ApprovalBook
from toolrail._core.steps.approval.record import Approval
from toolrail._core.steps.attempt import late_result
from toolrail._core.steps.storage import on_store, pack_error, pack_result
from toolrail._data.calls import ToolResult
from toolrail._data.errors import (
    CallDenied,
    CallError,
    InvalidArguments,
    OutcomeUnknown,
    StoreError,
)
from toolrail._runtime.jobs import Job
from toolrail._runtime.threads import start_job

Changes = dict[str, Any]


async def run_claimed(
    call: Invocation,
    book: ApprovalBook,
    approval: Approval,
    run: Callable[[], Awaitable[ToolResult | Changes]],
) -> ToolResult | None:
    """Claim the record and run, or give None. `run` may give changes to the record in place of a result."""
    claim = await _claim(call, book, approval)
    if claim is None:
        return None
    claimed, lease = claim
    lease.keep_alive()
    call.renders = True
    changes: Changes | None = None
    try:
        outcome = await run()
        if not isinstance(outcome, ToolResult):
            changes = outcome
            return None
        changes = {"status": "done", "result": pack_result(outcome), "delivered": True}
        outcome.approval_id = None if approval.automatic else approval.id
        return outcome
    except CallError as error:
        error.approval_id = error.approval_id or approval.id
        # The model hears that a held call was refused and may make it afresh, so that answer is final too.
        is_final = call.started or (approval.automatic and not approval.waits_for)
        if is_final and not (call.started and isinstance(error, OutcomeUnknown)):
            changes = {"status": "done", "result": pack_error(error), "delivered": True}
        elif approval.edits and type(error) in (InvalidArguments, CallDenied):  # the edit can be corrected
            changes = {"status": "pending", "granted": False, "edits": None}
        raise
    finally:
        # A call that never began, such as one over budget, leaves its approval as it was.
        changes = changes or {"status": "unknown" if call.started else approval.status}
        await on_store(call.runtime, book.store, _record, call, book, claimed, lease, changes)


async def _claim(call: Invocation, book: ApprovalBook, approval: Approval) -> tuple[Approval, Lease] | None:
    """A claim that goes through after its caller was cancelled is given back."""
    if call.runtime.blocks or not book.store.shared:
        return book.claim(approval)
    job = Job(book.claim, approval)

    def give_back() -> None:
        if job.value is not None:
            claimed, lease = job.value
            _record(call, book, claimed, lease, {"status": approval.status})

    start_job(job)
    try:
        await call.runtime.wait(job)
    except BaseException:
        job.when_set(lambda: start_job(Job(give_back)))
        raise
    claim: tuple[Approval, Lease] | None = job.result()
    return claim


def _record(call: Invocation, book: ApprovalBook, claimed: Approval, lease: Lease, changes: Changes) -> None:
    try:
        recorded = _change_or_log(book, claimed, changes)
    finally:
        lease.release()

    def settle_late() -> None:
        if recorded and (result := late_result(call)):
            _change_or_log(book, recorded, {"status": "done", "result": pack_result(result)})

    if call.straggler is not None:
        call.straggler.when_set(settle_late)


def _change_or_log(book: ApprovalBook, approval: Approval, changes: Changes) -> Approval | None:
    """The caller still gets the result when it cannot be recorded. Everyone else will read "unknown"."""
    try:
        if changed := book.change(approval, **changes):
            return changed
        cause = "the record was changed or lost meanwhile"
    except StoreError as error:
        cause = str(error)
    logger.error(
        "Approval %s of %s was not marked %s: %s", approval.id, approval.tool, changes["status"], cause
    )
    return None
