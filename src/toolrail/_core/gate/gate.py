"""The step that stops a call from running without approval, or from running twice.

A new call goes through `_begin`: guards and rules check it, and then it waits or runs. A call that already
has a record goes through `_continue`. `repeats` handles a conflict with an equal call, and `claiming` runs a
permitted one.
"""

from contextlib import nullcontext, suppress
from functools import partial

from toolrail._core.call_json import stored_request
from toolrail._core.digests import new_id
from toolrail._core.gate import format_1, notices, resuming
from toolrail._core.gate.approval import ApprovalStep
from toolrail._core.gate.claiming import Claiming
from toolrail._core.gate.identity import once_value
from toolrail._core.gate.recorder import Recorder
from toolrail._core.gate.repeats import Repeats
from toolrail._core.gate.switches import Switches, switched_off
from toolrail._core.ledger.ledger import NEW_EPOCH
from toolrail._core.ledger.record import CLOSED, MOVES, WAITING, Record
from toolrail._core.state import CallState, Handler
from toolrail._core.steps.locking import in_run_order
from toolrail._data.approvers import is_specific
from toolrail._data.calls import ToolResult
from toolrail._data.errors import (
    ApprovalPending,
    CallDenied,
    CallError,
    StoreError,
)
from toolrail._tools.spec import ToolSpec


class Gate:
    """For one tool. A method returns None when it has changed the call's record, and the loop goes on."""

    def __init__(
        self,
        spec: ToolSpec,
        recorder: Recorder,
        switches: Switches,
        approval: ApprovalStep,
        screens: bool,
        in_run: bool,
        proceed: Handler,
    ) -> None:
        """`screens` is true if the tool has guards or may need approval."""
        self._recorder = recorder
        self._ledger = recorder.ledger
        self._switches = switches
        self._approval = approval
        self._screens = screens
        self._repeats = Repeats(spec, recorder)
        self._idempotent = spec.policy.idempotent
        run = Claiming(spec, recorder, self._repeats, switches, screens, proceed).run
        self._run = in_run_order(spec, run) if in_run else run

    async def __call__(self, call: CallState) -> ToolResult:
        is_off = await self._switches.is_off_now(call)
        # Look for a stored result before anything can refuse the call, so that a replay still gets it.
        if call.record is None and call.is_keyed and (self._screens or is_off or _cannot_start(call)):
            with suppress(StoreError) if self._idempotent else nullcontext():
                await self._repeats.load(
                    call, await self._ledger.offload(call.runtime, self._ledger.find, call.id)
                )
        while True:
            result = await (self._begin(call) if call.record is None else self._continue(call, call.record))
            if result is not None:
                return result

    # A call with no record

    async def _begin(self, call: CallState) -> ToolResult | None:
        if call.invalid is not None:
            raise call.invalid
        if self._switches.is_off(call):
            raise switched_off(call)
        migrated = self._ledger.migrated_tools
        if (migrated is None or call.name in migrated) and (self._screens or not self._idempotent):
            with suppress(StoreError) if self._idempotent else nullcontext():
                await self._ledger.offload(call.runtime, format_1.link_equal_calls, call, self._ledger)
        question = await self._approval.screen(call) if self._screens else None
        if call.stopped and not self._idempotent and (question is None or self._approval.approver is None):
            raise notices.skipped(call.name)
        if question is None and call.places and not self._idempotent and await self._repeats.share(call):
            return None
        if question is None and not call.held:
            return await self._run(call)
        draft = self._recorder.draft(call)
        if question is None:
            held = draft.moved("held", "held", request=stored_request(call), match=None, epoch=NEW_EPOCH)
            return await self._open(call, held)
        if self._approval.approver is None and not self._recorder.may_wait:
            because = f" {question.why}" if is_specific(question.why) else ""
            raise CallDenied(
                f"{call.name} was not run: it needs approval, and there is nobody to ask.{because}"
            )
        if (once := await once_value(call)) and (
            holder := await self._ledger.offload(call.runtime, self._ledger.holder_of, once)
        ):
            # do not ask about a call that `once` would refuse
            return await self._repeats.resolve_conflict(call, holder, once)
        pending = (await self._approval.asking(call, question))(draft)
        assert pending is not None
        return await self._open(call, pending)

    async def _open(self, call: CallState, waiting: Record) -> ToolResult | None:
        record, is_own = await self._ledger.offload(
            call.runtime, self._ledger.admit, waiting, partial(self._repeats.conflicts, call)
        )
        if not is_own:
            call.is_shown = False
            return await self._repeats.resolve_conflict(call, record, None)
        call.record, call.verified = record, True
        if record.was_asked:
            self._approval.events.approval(record)
        return None

    # A call with a record

    async def _continue(self, call: CallState, record: Record) -> ToolResult | None:
        self._verify(call, record)
        if record.state == "running":
            call.record = await self._repeats.wait_for(call, record)
            return None
        if record.state in CLOSED:
            return await self._repeats.replay(call, record)
        if record.state == "unknown" and not (self._idempotent and record.before != "pending"):
            raise notices.may_have_run(record)
        try:
            await self._check_its_turn(call, record)
            resuming.check_rebuilt(call, record)
            if moved := await self._approval.review(call, record):
                call.record = moved
                return None
            result = await self._run(call)
        except CallError as error:
            if record.was_asked and error.status != "pending":
                error.approval_id = error.approval_id or record.id
            await self._close_if_final(call, record, error)
            raise
        if result is not None:
            await self._close_if_final(call, record, result)
        return result

    def _verify(self, call: CallState, record: Record) -> None:
        if call.verified:
            return
        try:
            resuming.check_resume(call, record)
        except CallError:
            # Keep the record's contents out of this caller's result and history.
            call.refused_record, call.record, call.id = record, None, new_id()
            call.draft = self._recorder.bare_draft(call)
            if call.resumes:
                call.request = type(call.request)(call.name, id=call.request.id)
            raise
        call.verified = True

    async def _check_its_turn(self, call: CallState, record: Record) -> None:
        """Raise if the call must keep waiting, or must not run."""
        has_approver = self._approval.approver is not None
        is_unapproved = record.state == "held" or (record.state == "pending" and not has_approver)
        if call.stopped and is_unapproved and not self._idempotent:
            call.is_final = True
            raise notices.skipped(call.name)
        if record.state == "pending" and (call.held or call.has_asked or not has_approver):
            if self._recorder.may_wait:
                raise notices.awaiting(record)
            raise CallDenied(f"{call.name} was not run: it needs the approval of other or more people.")
        if record.state == "paused":
            awaited = await self._ledger.offload(call.runtime, self._ledger.find, record.waits_for)
            if awaited is not None and awaited.state == "pending" and not has_approver:
                raise ApprovalPending(f"{call.name} is paused until {awaited.tool} is approved.", awaited.id)
        if call.held or (record.state == "held" and call.is_out_of_turn):
            raise notices.held_back(call.name)
        if self._switches.is_off(call):
            raise switched_off(call)

    async def _close_if_final(self, call: CallState, record: Record, ending: ToolResult | CallError) -> None:
        """Close the record of a waiting call that was refused, so that it cannot run later."""
        if call.claim is not None or ending.status == "pending" or call.is_rebuilt:
            return
        is_repeat = call.repeat_of is not None and ending.status != "unknown"
        if call.is_final or is_repeat or not self._recorder.stays_usable(record):
            fields = self._recorder.outcome_fields(call, ending, keep=True)

            def answered(now: Record) -> Record | None:
                may_close = now.state in MOVES["answered"][0]
                return now.moved("answered", "done", match=None, **fields) if may_close else None

            with suppress(StoreError):  # the record then stays open until it expires
                call.record = await self._ledger.offload(call.runtime, self._ledger.update, record, answered)
        elif isinstance(ending, CallError):
            with suppress(StoreError):
                await self._ledger.offload(
                    call.runtime, self._ledger.update, record, partial(_refused, ending)
                )


def _refused(error: CallError, record: Record) -> Record | None:
    """Log that a waiting call was refused. Consecutive refusals are logged once."""
    if record.state not in WAITING or record.log[-1][1] == "refused":
        return None
    return record.noted("refused", None, {"error": error.own_class().__name__})


def _cannot_start(call: CallState) -> bool:
    return call.invalid is not None or call.held or call.stopped
