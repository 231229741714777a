"""The step that keeps a call from running until it may, and from running twice.

A call with no record yet *begins*: it is screened, and then waits or runs. A call with a record *continues*
from that record's state. Either may *meet* the record of another call that stands in its way.
"""

from collections.abc import Callable, Coroutine
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from toolrail._core import resuming
from toolrail._core.failures import log_failure, policy_failure
from toolrail._core.lease import poll_pauses
from toolrail._core.ledger import format_1
from toolrail._core.ledger.claim import Claim
from toolrail._core.ledger.ledger import NEW_EPOCH
from toolrail._core.ledger.outcomes import unpack_result
from toolrail._core.ledger.record import CLOSED, MOVES, WAITING, Record
from toolrail._core.ledger.switches import Switches
from toolrail._core.recorder import Ending, Recorder, shown_arguments, stored_request
from toolrail._core.state import CallState, Handler, new_id
from toolrail._core.steps import notices
from toolrail._core.steps.approval import ApprovalStep
from toolrail._core.steps.injection import inject
from toolrail._core.steps.locking import busy, holding, in_run_order
from toolrail._core.steps.once import once_value
from toolrail._core.steps.questions import is_specific
from toolrail._core.storage import on_store
from toolrail._data.calls import ToolResult
from toolrail._data.errors import (
    ApprovalError,
    ApprovalPending,
    CallDenied,
    CallError,
    StoreError,
    ToolError,
    ToolPaused,
)
from toolrail._runtime.locks import EXCLUSIVE, innermost_hold
from toolrail._tools.spec import ToolSpec

T = TypeVar("T")


class Gate:
    """One tool's way through the ledger. Its steps give None to be taken again, from the call's record."""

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
        """It `screens` if the tool has guards or may need approval."""
        self._recorder = recorder
        self._ledger = recorder.ledger
        self._switches = switches
        self._approval = approval
        self._screens = screens
        self._proceed = proceed
        self._idempotent = spec.policy.idempotent
        self._pauses = ToolPaused in spec.errors and recorder.may_wait
        may_have_record = self._pauses or (recorder.may_wait and screens) or recorder.records_all
        self._always_claims = bool(spec.policy.once) or (may_have_record and not self._idempotent)
        self._run = in_run_order(spec, self._run_in_turn) if in_run else self._run_in_turn

    async def __call__(self, call: CallState) -> ToolResult:
        is_off = await self._is_off(call)
        # A replay must get its stored answer, and not be refused as a new call would be.
        if call.record is None and call.is_keyed and (self._screens or is_off or _is_hindered(call)):
            with suppress(StoreError) if self._idempotent else nullcontext():
                await self._load(call, await self._stored(call, self._ledger.find, call.id))
        while True:
            result = await (self._begin(call) if call.record is None else self._continue(call, call.record))
            if result is not None:
                return result

    # A call with no record

    async def _begin(self, call: CallState) -> ToolResult | None:
        if call.invalid is not None:
            raise call.invalid
        if self._switches.is_off(call):
            raise notices.disabled(call.name)
        migrated = self._ledger.migrated_tools
        if (migrated is None or call.name in migrated) and (self._screens or not self._idempotent):
            with suppress(StoreError) if self._idempotent else nullcontext():
                await self._stored(call, format_1.link_equal_calls, call, self._ledger)
        question = await self._approval.screen(call) if self._screens else None
        if call.stopped and not self._idempotent and (question is None or self._approval.approver is None):
            raise notices.skipped(call.name)
        if question is None and not call.held:
            return await self._run(call)
        draft = self._recorder.draft(call)
        if question is None:
            held = draft.moved("held", "held", request=stored_request(call), match=None, epoch=NEW_EPOCH)
            return await self._open(call, held)
        if self._approval.approver is None and not self._recorder.may_wait:
            call.not_approved, because = True, f" {question.why}" if is_specific(question.why) else ""
            raise CallDenied(
                f"{call.name} was not run: it needs approval, and there is nobody to ask.{because}"
            )
        if (once := await once_value(call)) and (
            holder := await self._stored(call, self._ledger.holder_of, once)
        ):
            return await self._meet(call, holder, once)  # nobody is asked about what cannot run
        pending = (await self._approval.asking(call, question))(draft)
        assert pending is not None
        return await self._open(call, pending)

    async def _open(self, call: CallState, waiting: Record) -> ToolResult | None:
        record, is_own = await self._stored(call, self._ledger.admit, waiting, partial(self._is_in_way, call))
        if not is_own:
            call.is_shown = False
            return await self._meet(call, record, None)
        call.record, call.verified = record, True
        if record.was_asked:
            self._approval.events.approval(record)
        return None

    async def _load(self, call: CallState, record: Record | None) -> None:
        """Go on from the record that has the call's key."""
        if record is None:
            return
        resuming.check_key(call, record)
        if record.state == "alias":
            call.alias = record.id
            await self._join(call, await self._stored(call, resuming.follow_alias, self._ledger, record.id))
        else:
            call.record = record

    # A call with a record

    async def _continue(self, call: CallState, record: Record) -> ToolResult | None:
        self._verify(call, record)
        if record.state == "running":
            call.record = await self._wait_for(call, record)
            return None
        if record.state in CLOSED:
            return await self._replay(call, record)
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
            # Nothing of the record may reach this caller, or their history.
            call.record, call.id = None, new_id()
            call.draft = self._recorder.bare_draft(call)
            if call.resumes:
                call.request = type(call.request)(call.name, id=call.request.id)
            raise
        call.verified = True

    async def _check_its_turn(self, call: CallState, record: Record) -> None:
        """Raise while the call has to wait, or if it is not to run after all."""
        has_approver = self._approval.approver is not None
        is_unapproved = record.state == "held" or (record.state == "pending" and not has_approver)
        if call.stopped and is_unapproved and not self._idempotent:
            call.is_final = True
            raise notices.skipped(call.name)
        if record.state == "pending" and (call.held or call.has_asked or not has_approver):
            if self._recorder.may_wait:
                raise notices.awaiting(record, is_specific(record.why))
            call.not_approved = True
            raise CallDenied(f"{call.name} was not run: it needs the approval of other or more people.")
        if record.state == "paused":
            awaited = await self._stored(call, self._ledger.find, record.waits_for)
            if awaited is not None and awaited.state == "pending" and not has_approver:
                raise ApprovalPending(f"{call.name} is paused until {awaited.tool} is approved.", awaited.id)
        if call.held or (record.state == "held" and call.is_out_of_turn):
            raise notices.held_back(call.name)
        if self._switches.is_off(call):
            raise notices.disabled(call.name)

    async def _close_if_final(self, call: CallState, record: Record, ending: ToolResult | CallError) -> None:
        """Record the answer of a waiting call that did not run. The model hears it, so it must stand."""
        if call.claim is not None or ending.status == "pending" or call.is_rebuilt:
            return
        is_repeat = call.repeat_of is not None and ending.status != "unknown"
        if call.is_final or is_repeat or not self._recorder.stays_usable(record):
            fields = self._recorder.outcome_fields(call, ending, keep=True)

            def answered(now: Record) -> Record | None:
                may_close = now.state in MOVES["answered"][0]
                return now.moved("answered", "done", match=None, **fields) if may_close else None

            with suppress(StoreError):  # it then waits on, and expires
                call.record = await self._stored(call, self._ledger.update, record, answered)

    async def _replay(self, call: CallState, record: Record) -> ToolResult:
        await self._mark_heard(call, record)
        if record.state != "done":
            call.not_approved = True
            raise notices.not_approved(record, is_specific(record.why))
        if record.outcome is None:
            raise ToolError(f"{call.name} ended earlier as {record.status!r}, and its result was not kept.")
        if call.invalid is not None:  # for the `after` guards
            call.sent = call.given = dict(record.arguments)
        if call.joined:
            call.tell(notices.REPEATED)
        if record.edits and record.seconds is not None:
            call.tell(notices.edited(record))
        call.is_replay = True
        result = unpack_result(call, record.outcome)
        result.approval_id = record.id if record.was_asked else None
        return result

    async def _mark_heard(self, call: CallState, record: Record) -> bool:
        """Let equal calls run again, now that one has heard the outcome. False if another was first."""
        is_first = False

        def heard(now: Record) -> Record | None:
            nonlocal is_first
            is_first = now.match is not None
            return now.changed(match=None) if is_first else None

        if record.match is not None:
            await self._stored(call, self._ledger.update, record, heard)
        return is_first

    async def _wait_for(self, call: CallState, record: Record) -> Record:
        """Wait for whoever runs it. Within this process, a lock spares polling and shows up a deadlock."""

        async def poll(call: CallState) -> Record:
            if (hold := innermost_hold.get()) and hold.inside is not None:
                raise busy(call, "this call is made from inside the one that it repeats")
            pauses = poll_pauses()
            try:
                while (now := await self._stored(call, self._ledger.get, record.id)).state == "running":
                    await call.runtime.sleep(next(pauses))
            except (StoreError, ApprovalError) as error:
                log_failure(call, "The store", error)
                raise notices.may_have_run(record) from None
            return now

        return await holding(("record", record.id), EXCLUSIVE, False, poll, call)

    # Another call's record

    def _is_in_way(self, call: CallState, other: Record) -> bool:
        """Whether the record of an equal call decides what becomes of this one."""
        if other.state == "unknown" and not self._idempotent:
            return True
        if call.record is not None and call.record.state != "held":  # it has an approval, or has begun
            return False
        if other.state == "done" and other.was_unknown:
            return True
        # An approval is for one call. It may pass only to one that the tool could not tell from that.
        is_kept = self._recorder.may_wait or not other.was_asked  # otherwise it was used on the spot
        may_pass = is_kept and call.record is None and not (call.parent or other.parent)
        return may_pass and call.identity is not None and other.likeness == call.identity.likeness

    async def _meet(self, call: CallState, other: Record, once: str | None) -> ToolResult | None:
        if other.id == call.id:  # another process has this very call
            if call.record is None:
                await self._load(call, other)
            else:
                call.record = other
            return None
        is_once = once is not None and other.once == once
        if is_once and other.state == "running":
            await self._wait_for(call, other)
            return None
        if other.state == "unknown" and (is_once or not self._idempotent):
            call.repeat_of = other.id
            raise notices.repeats_unknown(call.name, other.id if other.user == call.caller.user else None)
        if other.state in CLOSED:
            return await self._answer_from(call, other, is_once)
        if not is_once and (not call.is_keyed or await self._add_alias(call, other)):
            await self._join(call, other)
        return None

    async def _answer_from(self, call: CallState, other: Record, is_once: bool) -> ToolResult | None:
        if not is_once and not await self._mark_heard(call, other):
            return None
        call.repeat_of = other.id
        if other.state != "done":
            call.not_approved = True
            raise notices.not_approved(other, is_specific(other.why))
        is_same = shown_arguments(call) == other.arguments or not is_once
        try:
            if not (is_once and other.tenant is not None):  # `once` is for the whole tenant, whoever asks
                resuming.check_resume(call, other)
        except CallError:
            is_same = False
        if not is_same or other.outcome is None:
            raise notices.ran_before(call.name)
        call.tell(notices.DONE_BEFORE if is_once else notices.LATE)
        return unpack_result(call, other.outcome)

    async def _add_alias(self, call: CallState, other: Record) -> bool:
        """Have the call's key lead to the record that it joins, so that a replay does not begin anew."""
        alias = self._recorder.draft(call).moved(
            "joined", "alias", repeat_of=other.id, match=None, arguments=None, pinned_until=other.expires
        )
        if await self._stored(call, self._ledger.add, alias):
            call.alias = alias.id
            return True
        await self._load(call, await self._stored(call, self._ledger.find, call.id))
        return False

    async def _join(self, call: CallState, other: Record) -> None:
        call.id, call.record, call.joined = other.id, other, True
        if call.spec.inject:
            await inject(call)  # a value may hold the idempotency key, which is now the other's

    # Running

    async def _run_in_turn(self, call: CallState) -> ToolResult | None:
        """The claim comes after the run's lock, so that a call sees how the one before it ended."""
        is_shared = call.record is not None or call.is_keyed or call.spec.policy.once
        if is_shared:
            return await holding(("record", call.id), EXCLUSIVE, False, self._claim_and_run, call)
        if self._always_claims or (call.name in self._ledger.watched and not self._idempotent):
            return await self._claim_and_run(call)
        return await self._run_unclaimed(call)

    async def _run_unclaimed(self, call: CallState) -> ToolResult:
        if self._recorder.records_all:
            call.draft = self._recorder.draft(call)
        try:
            return await self._proceed(call)
        except BaseException as error:
            self._recorder.note_if_unknown(call, error)
            raise

    async def _claim_and_run(self, call: CallState) -> ToolResult | None:
        if await self._is_off(call):
            raise notices.disabled(call.name)
        waiting, once = call.record, await once_value(call)
        claim = Claim(self._ledger, self._running(call, once))
        try:
            is_taken = waiting is None and await claim.take_unopposed(call.runtime)
            other = None if is_taken else await self._stored(call, self._take, call, claim, waiting)
        except BaseException as error:  # the claim may have been written all the same
            call.claim = claim
            self._recorder.finish(call, error)
            call.claim = None
            claim.flush_soon()
            if isinstance(error, StoreError) and self._idempotent and waiting is None and once is None:
                return await self._run_unclaimed(call)
            raise
        if other is not None:
            return await self._meet(call, other, once)
        call.claim, call.record, call.verified = claim, claim.record, True
        call.renders = call.renders or call.is_keyed or call.joined or bool(once or claim.record.was_asked)
        if claim.record.edits:
            call.tell(notices.edited(claim.record))
        ending: Ending
        try:
            ending = await self._proceed(call)
        except BaseException as error:
            is_crash = call.started and isinstance(error, Exception) and not isinstance(error, CallError)
            ending = policy_failure(call, error) if is_crash else error
        return await self._finish(call, claim, ending)

    def _running(self, call: CallState, once: str | None) -> Record:
        draft, record = self._recorder.draft(call), call.record
        request = stored_request(call) if self._pauses else None
        if record is None:
            return draft.moved("started", "running", once=once, request=request, match=self._match(draft))
        before = record.state if record.state in WAITING else record.before
        ran: dict[str, Any] = {
            "arguments": draft.arguments,
            "match": self._match(draft),
            "likeness": draft.likeness,
        }
        return record.moved("started", "running", once=once, before=before, tenant=draft.tenant, **ran)

    def _match(self, draft: Record) -> str | None:
        return None if self._idempotent and not self._screens else draft.match

    def _take(self, call: CallState, claim: Claim, waiting: Record | None) -> Record | None:
        other = claim.take(partial(self._is_in_way, call))
        # Checked after the write, since the store may have gone back to an older copy at any moment.
        if (
            other is None
            and waiting
            and waiting.state in WAITING
            and waiting.epoch != self._ledger.store.epoch()
        ):
            claim.end(lambda now: now.moved("lost", "unknown", due=None) if now.state == "running" else None)
            claim.flush()
            return claim.record
        return other

    async def _finish(self, call: CallState, claim: Claim, ending: Ending) -> ToolResult:
        self._recorder.finish(call, ending)
        if isinstance(ending, GeneratorExit):
            claim.flush_soon()
        else:
            await claim.flush_from(call.runtime)
        record = call.record = claim.record
        if not call.started:
            call.notice = ""
        if isinstance(ending, ToolResult):
            ending.approval_id = record.id if record.was_asked else None
            return ending
        if isinstance(ending, CallError) and (record.was_asked or ending.status == "unknown"):
            ending.approval_id = ending.approval_id or record.id
        raise ending

    async def _is_off(self, call: CallState) -> bool:
        if self._switches.is_stale:
            await self._stored(call, self._switches.refresh)
        return self._switches.is_off(call)

    def _stored(self, call: CallState, fn: Callable[..., T], *args: Any) -> Coroutine[Any, Any, T]:
        return on_store(call.runtime, self._ledger.store, fn, *args)


def _is_hindered(call: CallState) -> bool:
    return call.invalid is not None or call.held or call.stopped
