"""The step that keeps a call from running until it is approved, and from running twice."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from toolrail._core.failures import log_failure
from toolrail._core.invocation import Handler, Invocation
from toolrail._core.lease import poll_pauses
from toolrail._core.steps.approval.book import ApprovalBook, edits_of
from toolrail._core.steps.approval.drafts import Drafts, is_as_approved
from toolrail._core.steps.approval.edits import check_edits
from toolrail._core.steps.approval.notices import awaiting, denied, held_back, refusal_of
from toolrail._core.steps.approval.once import Changes, run_claimed
from toolrail._core.steps.approval.record import Approval, Decision
from toolrail._core.steps.guards import Guard, screen
from toolrail._core.steps.locking import holding
from toolrail._core.steps.storage import on_store, unpack_result
from toolrail._data.calls import ToolResult
from toolrail._data.errors import ApprovalError, ApprovalPending, CallDenied, InvalidArguments
from toolrail._runtime.locks import EXCLUSIVE, innermost_hold

T = TypeVar("T")
Approver = Callable[[Approval], Any]
"""Gives a bool or a `Decision`, or an awaitable of one."""


class ApprovalGate:
    """One tool's approval step."""

    def __init__(
        self,
        book: ApprovalBook | None,
        approver: Approver | None,
        drafts: Drafts,
        guards: Sequence[Guard],
        on_decision: Callable[[Approval], None],
        proceed: Handler,
    ) -> None:
        self._book = book
        self._approver = approver
        self._drafts = drafts
        self._guards = guards
        self._on_decision = on_decision
        self._proceed = proceed

    async def __call__(self, call: Invocation) -> ToolResult:
        if call.record is not None:
            if not self._drafts.is_callers(call, call.record):
                raise CallDenied(
                    f"{call.name} was not run: its approval was made for another user, tenant or context."
                )
            return await self._take_up(call, call.record, screened=False)
        if await _needs_approval(call):
            if self._book is None:
                return await self._ask_and_run(call)
            return await self._take_up(call, await self._open(call), screened=True)
        if call.held:
            call.record = await self._stored(call, ApprovalBook.add, self._drafts.automatic(call))
            raise held_back(call)
        return await self._proceed(call)

    async def _ask_and_run(self, call: Invocation) -> ToolResult:
        """With no store there is nothing to resume, so the decision is used on the spot."""
        if self._approver is None:
            raise CallDenied(f"{call.name} was not run: it needs approval, and there is nobody to ask.")
        approval = await self._drafts.for_approver(call)
        self._on_decision(approval)
        decision = await self._ask(call, approval)
        self._on_decision(replace(approval, status="approved" if decision.approved else "denied"))
        if not decision.approved:
            raise denied(call, decision.reason)
        if edits := edits_of(approval, decision):
            await self._edit(call, edits)
        return await self._proceed(call)

    async def _open(self, call: Invocation) -> Approval:
        key = self._drafts.key(call)
        while True:
            approval, indexed = await self._stored(call, ApprovalBook.open_for, key)
            if approval is None:
                draft = await self._drafts.for_approver(call)
                approval = await self._stored(call, ApprovalBook.add_for, key, indexed, draft)
            if approval is not None:
                return approval

    async def _take_up(self, call: Invocation, approval: Approval, screened: bool) -> ToolResult:
        """The calls of this process take turns, which spares polling and shows up a wait that cannot end."""
        call.record = approval
        advance = partial(self._advance, screened)
        return await holding(("approval", approval.id), EXCLUSIVE, False, advance, call)

    async def _advance(self, screened: bool, call: Invocation) -> ToolResult:
        """Take a recorded call as far as it can go now."""
        assert call.record is not None
        approval, hold, pauses, just_decided = call.record, innermost_hold.get(), poll_pauses(), False
        if hold is not None and hold.granted is not None:  # it waited, so the record has moved on
            approval = await self._stored(call, ApprovalBook.get, approval.id)
        while True:
            call.record = approval
            if approval.status in ("denied", "done") and not approval.delivered:
                await self._stored(call, partial(ApprovalBook.change, delivered=True), approval)
            if approval.result is not None:
                return _replay(call, approval, approval.result)
            await self._refuse_unless_open(call, approval)
            if approval.status == "pending":
                if not screened:  # so that the answer can be about this very call
                    await self._edit(call, approval.edits or {})
                    screened = True
                decision = await self._ask(call, approval)
                with suppress(ApprovalError):  # someone else decided first, and the record says how
                    await self._stored(call, ApprovalBook.decide, approval.id, decision)
                just_decided = is_as_approved(call, approval)
            elif approval.status == "running":
                await call.runtime.sleep(next(pauses))
            else:
                assert self._book is not None
                run = partial(self._run, call, approval, screened, just_decided)
                if result := await run_claimed(call, self._book, approval, run):
                    return result
                await call.runtime.sleep(next(pauses))
            approval = await self._stored(call, ApprovalBook.get, approval.id)

    async def _refuse_unless_open(self, call: Invocation, approval: Approval) -> None:
        if refusal := refusal_of(call, approval):
            raise refusal
        if approval.status == "pending" and (self._approver is None or call.held):
            raise awaiting(call, approval.id)
        if approval.waits_for and approval.status == "approved":
            awaited = await self._stored(call, ApprovalBook.get, approval.waits_for)
            if awaited.status == "pending":
                raise ApprovalPending(f"{call.name} is paused until {awaited.tool} is approved.", approval.id)
        if call.held and approval.status != "running":
            raise held_back(call)

    async def _run(
        self, call: Invocation, approval: Approval, screened: bool, just_decided: bool
    ) -> ToolResult | Changes:
        """Run a claimed call, unless it turns out to need a decision first."""
        if approval.edits or not screened:
            await self._edit(call, approval.edits or {})
        if approval.automatic:
            may_run = bool(approval.waits_for) or not await _needs_approval(call)
        else:
            may_run = just_decided or is_as_approved(call, approval)
        if may_run:
            return await self._proceed(call)
        draft = await self._drafts.for_approver(call)
        shown = {"arguments": draft.arguments, "preview": draft.preview, "digests": draft.digests}
        return {"status": "pending", "automatic": False, "granted": False, **shown}

    async def _ask(self, call: Invocation, approval: Approval) -> Decision:
        assert self._approver is not None
        call.asking = True
        try:
            answer = await call.runtime.call_slow(self._approver, replace(approval, ctx=call.ctx))
            decision = answer if isinstance(answer, Decision) else Decision(answer)
            if not isinstance(decision.approved, bool):
                raise TypeError(f"The approver gave a {type(answer).__name__}, not a bool or a Decision.")
        except Exception as error:
            log_failure(call, "The approver", error)
            return Decision(False, "the approver could not be asked")
        finally:
            call.asking = False
        return decision

    async def _edit(self, call: Invocation, edits: dict[str, Any]) -> None:
        if call.invalid is not None:
            raise call.invalid
        call.undo_revisions()  # start from what was sent, so that no guard rewrites a value twice
        try:
            call.revise(edits)
            check_edits(edits, call.arguments)
        except InvalidArguments as error:
            raise InvalidArguments(
                f"The approver changed the arguments, and they do not fit. {error}"
            ) from None
        await screen(call, self._guards)

    async def _stored(self, call: Invocation, method: Callable[..., T], *args: Any) -> T:
        assert self._book is not None
        return await on_store(call.runtime, self._book.store, method, self._book, *args)


async def _needs_approval(call: Invocation) -> bool:
    rule = call.spec.policy.require_approval
    if not callable(rule):
        return rule
    try:
        return bool(await call.runtime.call(rule, call.arguments, call.ctx))
    except Exception as error:
        log_failure(call, "The approval rule", error)
        raise CallDenied(f"{call.name} was not run: its approval rule failed.") from error


def _replay(call: Invocation, approval: Approval, stored: dict[str, Any]) -> ToolResult:
    return replace(unpack_result(call, stored), approval_id=None if approval.automatic else approval.id)
