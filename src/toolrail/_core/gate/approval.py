"""Decides whether a call needs approval, and whether an existing approval still covers it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from toolrail._core.call_json import shown_arguments, stored_request
from toolrail._core.events import Events
from toolrail._core.failures import log_failure
from toolrail._core.gate.edits import apply_edits, is_as_shown, secret_names
from toolrail._core.gate.questions import ask_rule, preview_of, strictest
from toolrail._core.gate.recorder import Recorder
from toolrail._core.ledger.decisions import decided, is_satisfied, question_fields, valid_votes
from toolrail._core.ledger.ledger import NEW_EPOCH, Change
from toolrail._core.ledger.record import Record, approval_of, approvers_of
from toolrail._core.policy_types import Guard
from toolrail._core.settings import Approver
from toolrail._core.state import CallState
from toolrail._core.steps.guards import screen
from toolrail._data.approvers import Decision, NeedsApproval
from toolrail._data.errors import ApprovalError, CallDenied, InvalidArguments
from toolrail._runtime import clock

Check = Callable[[CallState], Awaitable[NeedsApproval | None]]


class ApprovalStep:
    """One tool's guards, approval rule and destinations."""

    def __init__(
        self,
        recorder: Recorder,
        approver: Approver | None,
        guards: Sequence[Guard],
        trust: Check | None,
        events: Events,
    ) -> None:
        self.approver = approver
        self.events = events
        self._recorder = recorder
        self._trust = trust
        self._guards = [guard for guard in guards if guard.before]

    async def screen(self, call: CallState, edits: Mapping[str, Any] | None = None) -> NeedsApproval | None:
        """Apply an approver's edits and run the guards and rules. Returns why approval is needed, or None."""
        if call.screened is None or call.screened[0] != edits:
            if call.invalid is not None:
                raise call.invalid
            if call.revisions:
                call.undo_revisions()  # start from what was sent, so that no guard rewrites a value twice
            if edits:
                apply_edits(call, edits)
            questions = await screen(call, self._guards) if self._guards else []
            if call.spec.policy.require_approval and (question := await ask_rule(call)):
                questions.append(question)
            if self._trust is not None and (question := await self._trust(call)):
                questions.append(question)
            call.screened = (edits, strictest(questions) if questions else None)
        return call.screened[1]

    async def asking(self, call: CallState, question: NeedsApproval) -> Change:
        """Return the change that makes a record pending, with the call's current arguments."""
        preview, arguments, request = await preview_of(call), shown_arguments(call), stored_request(call)
        call.is_shown = True

        def ask(record: Record) -> Record:
            if record.state == "new":
                record = record.changed(epoch=NEW_EPOCH, request=request)
            return record.moved(
                "asked",
                "pending",
                details={"why": question.why},
                **question_fields(question),
                arguments=arguments,
                preview=preview,
                revision=record.revision + 1,
                votes=None,
                decided_by=None,
                secrets=secret_names(call.spec, arguments) or None,
                pinned_until=clock.now() + 2 * record.ttl if record.parent else record.pinned_until,
            )

        return ask

    async def review(self, call: CallState, record: Record) -> Record | None:
        """Return None if a waiting call may run now. Otherwise advance its record one step and return it."""
        edits = (record.request or {}).get("edits")
        try:
            question = await self.screen(call, edits)
        except (InvalidArguments, CallDenied):
            if edits and self.approver is None:  # the edit can be corrected
                await self._move(call, record, _without_edits)
            elif edits:
                call.is_final = True
            raise
        if not record.was_asked:
            if question is None or record.checkpoint is not None:
                return None
            return await self._move(call, record, await self.asking(call, question))
        if record.checkpoint is None and not (call.is_shown or is_as_shown(call, record)):
            same_people = NeedsApproval(record.why or "", approvers_of(record))
            return await self._move(call, record, await self.asking(call, question or same_people))
        if record.state == "pending":
            return await self._ask_approver(call, record)
        if question and record.checkpoint is None and not is_satisfied(record, question.approvers):
            return await self._move(call, record, _needing_more(question))
        return None

    async def _ask_approver(self, call: CallState, record: Record) -> Record:
        assert self.approver is not None
        call.asking = call.has_asked = True
        try:
            answer = await call.runtime.call_slow(self.approver, approval_of(record, call.ctx))
            decision = answer if isinstance(answer, Decision) else Decision(answer)
            if not isinstance(decision.approved, bool):
                raise TypeError(f"The approver gave a {type(answer).__name__}, not a bool or a Decision.")
        except Exception as error:
            log_failure(call, "The approver", error)
            decision = Decision(False, "the approver could not be asked")
        finally:
            call.asking = False

        def decide(current: Record) -> Record | None:
            # If the decision is not allowed, or someone else has decided first, leave the record as it is.
            with suppress(ApprovalError):
                return decided(current, decision, record.revision, None)
            return None

        return await self._move(call, record, decide, only_from=False)

    async def _move(self, call: CallState, record: Record, change: Change, only_from: bool = True) -> Record:
        """Apply a change. With `only_from`, skip it if another process has moved the record meanwhile."""

        def guarded(now: Record) -> Record | None:
            is_same = (now.state, now.revision) == (record.state, record.revision)
            return change(now) if is_same or not only_from else None

        ledger = self._recorder.ledger
        moved = await ledger.offload(call.runtime, ledger.update, record, guarded)
        if moved.state != record.state:
            self.events.approval(moved)
        return moved


def _without_edits(record: Record) -> Record:
    request = dict(record.request or {})
    del request["edits"]
    return record.moved(
        "asked",
        "pending",
        details={"why": "The edit was refused."},
        arguments=request.pop("unedited", record.arguments),
        **request.pop("unedited_question", {}),
        request=request,
        edits=None,
        votes=None,
        decided_by=None,
        revision=record.revision + 1,
    )


def _needing_more(question: NeedsApproval) -> Change:
    def ask(record: Record) -> Record:
        votes = valid_votes(record, question.approvers)
        return record.moved(
            "asked", "pending", None, {"why": question.why}, **question_fields(question), votes=votes
        )

    return ask
