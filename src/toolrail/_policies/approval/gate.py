"""The step that keeps a call from running until it is approved, and from running twice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from toolrail._data.calls import ToolResult
from toolrail._data.errors import ApprovalError, ApprovalPending, CallDenied, InvalidArguments, OutcomeUnknown
from toolrail._policies.approval.book import ApprovalBook, edits_of
from toolrail._policies.approval.drafts import Drafts
from toolrail._policies.approval.once import run_claimed
from toolrail._policies.approval.record import Approval, Decision
from toolrail._policies.failures import log_failure
from toolrail._policies.guards import Guard, screen
from toolrail._policies.invocation import Handler, Invocation
from toolrail._policies.lease import poll_pauses
from toolrail._policies.storage import on_store, unpack_result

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
            self._drafts.check_caller(call, call.record)
            return await self._advance(call, call.record, screened=False)
        if await _needs_approval(call):
            if self._book is None:
                return await self._ask_and_run(call)
            return await self._advance(call, await self._open(call), screened=True)
        if call.held:
            call.record = await self._stored(call, ApprovalBook.add, self._drafts.automatic(call))
            raise _held(call)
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
            raise _denied(call, decision.reason)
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

    async def _advance(self, call: Invocation, approval: Approval, screened: bool) -> ToolResult:
        """Take a recorded call as far as it can go now."""
        pauses = poll_pauses()
        while True:
            call.record = approval
            if approval.result is not None:
                return _replay(call, approval, approval.result)
            await self._refuse_unless_open(call, approval)
            if approval.status == "pending":
                await self._decide(call, approval)
            elif approval.status != "running" and (
                result := await self._try_to_run(call, approval, screened)
            ):
                return result
            else:
                await call.runtime.sleep(next(pauses))
            approval = await self._stored(call, ApprovalBook.get, approval.id)

    async def _refuse_unless_open(self, call: Invocation, approval: Approval) -> None:
        if approval.status == "denied":
            if not approval.delivered:
                await self._stored(call, lambda book: book.change(approval, delivered=True))
            raise _denied(call, approval.reason, approval.id)
        if approval.status == "expired":
            raise CallDenied(f"{call.name} was not run: its approval expired.", approval.id)
        if approval.status == "unknown" and not (approval.granted and call.spec.policy.idempotent):
            raise OutcomeUnknown(
                f"{call.name} may have started earlier, and it is not known whether it took effect. "
                "It will not run again until a person has checked.",
                approval.id,
            )
        if approval.status == "pending" and (self._approver is None or call.held):
            raise _awaiting(call, approval.id)
        if approval.waits_for and approval.status == "approved":
            awaited = await self._stored(call, ApprovalBook.get, approval.waits_for)
            if awaited.status == "pending":
                raise ApprovalPending(f"{call.name} is paused until {awaited.tool} is approved.", approval.id)
        if call.held and approval.status != "running":
            raise _held(call)

    async def _decide(self, call: Invocation, approval: Approval) -> None:
        decision = await self._ask(call, approval)
        try:
            await self._stored(call, ApprovalBook.decide, approval.id, decision)
        except ApprovalError:
            return  # someone else decided first, and the record says how

    async def _try_to_run(self, call: Invocation, approval: Approval, screened: bool) -> ToolResult | None:
        """None when another process has the call, or when it turns out to need a decision first."""

        async def run() -> ToolResult | dict[str, Any]:
            if approval.edits:
                await self._edit(call, approval.edits)
            elif not screened:
                call.undo_revisions()
                await screen(call, self._guards)
                if not approval.automatic:
                    self._drafts.check_arguments(call, approval)
            if approval.automatic and not approval.waits_for and await _needs_approval(call):
                draft = await self._drafts.for_approver(call)
                shown = {"arguments": draft.arguments, "preview": draft.preview, "supplied": draft.supplied}
                return {"status": "pending", "automatic": False, "granted": False, **shown}
            return await self._proceed(call)

        assert self._book is not None
        return await run_claimed(call, self._book, approval, run)

    async def _ask(self, call: Invocation, approval: Approval) -> Decision:
        assert self._approver is not None
        try:
            answer = await call.runtime.call_slow(self._approver, replace(approval, ctx=call.ctx))
            decision = answer if isinstance(answer, Decision) else Decision(answer)
            if not isinstance(decision.approved, bool):
                raise TypeError(f"The approver gave a {type(answer).__name__}, not a bool or a Decision.")
        except Exception as error:
            log_failure(call, "The approver", error)
            return Decision(False, "the approver could not be asked")
        return decision

    async def _edit(self, call: Invocation, edits: dict[str, Any]) -> None:
        call.undo_revisions()  # start from what was sent, so that no guard rewrites a value twice
        try:
            call.revise(edits)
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


def _awaiting(call: Invocation, approval_id: str) -> ApprovalPending:
    return ApprovalPending(
        f"{call.name} has not run yet: it is waiting for a person's approval (id {approval_id}).", approval_id
    )


def _held(call: Invocation) -> ApprovalPending:
    return ApprovalPending(f"{call.name} has not run yet: it follows a call that is waiting for approval.")


def _denied(call: Invocation, reason: str | None, approval_id: str | None = None) -> CallDenied:
    because = f" Reason: {reason}" if reason else ""
    return CallDenied(f"{call.name} was not run: the approver denied it.{because}", approval_id)
