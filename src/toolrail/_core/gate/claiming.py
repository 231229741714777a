"""Runs a permitted call. If it must not run twice, its record is claimed first."""

from functools import partial
from typing import Any

from toolrail._core.call_json import stored_request
from toolrail._core.failures import policy_failure
from toolrail._core.gate import notices
from toolrail._core.gate.identity import once_value
from toolrail._core.gate.recorder import Ending, Recorder
from toolrail._core.gate.repeats import Repeats
from toolrail._core.gate.switches import Switches, switched_off
from toolrail._core.ledger.claim import Claim
from toolrail._core.ledger.record import WAITING, Record
from toolrail._core.state import CallState, Handler
from toolrail._core.steps.locking import holding
from toolrail._data.calls import ToolResult
from toolrail._data.errors import (
    CallError,
    StoreError,
    ToolPaused,
)
from toolrail._runtime.locks import EXCLUSIVE
from toolrail._tools.spec import ToolSpec


def while_claimed(attempt: Handler) -> Handler:
    """Check that the claim is still held, since the call may have waited long for a lock or a cap."""

    async def step(call: CallState) -> ToolResult:
        if call.claim is not None and not await call.claim.may_begin(call.runtime):
            raise notices.may_have_run(call.claim.record)
        return await attempt(call)

    return step


class Claiming:
    """For one tool. `run` returns None if another process came first, and the gate then tries again."""

    def __init__(
        self,
        spec: ToolSpec,
        recorder: Recorder,
        repeats: Repeats,
        switches: Switches,
        screens: bool,
        proceed: Handler,
    ) -> None:
        self._recorder = recorder
        self._ledger = recorder.ledger
        self._repeats = repeats
        self._switches = switches
        self._screens = screens
        self._proceed = proceed
        self._idempotent = spec.policy.idempotent
        self._pauses = ToolPaused in spec.errors and recorder.may_wait
        may_have_record = self._pauses or (recorder.may_wait and screens) or recorder.records_all
        self._always_claims = bool(spec.policy.once) or (may_have_record and not self._idempotent)

    async def run(self, call: CallState) -> ToolResult | None:
        """The gate takes the run's lock before this, so a call sees the outcome of the one before it."""
        if call.cleared is not None and not (call.record and call.record.was_asked):
            call.cleared.set()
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
        if await self._switches.is_off_now(call):
            raise switched_off(call)
        waiting, once = call.record, await once_value(call)
        if waiting is not None and waiting.edits and not self._idempotent:
            await self._ledger.offload(
                call.runtime, self._ledger.add, self._recorder.alias_as_edited(call, waiting)
            )
        claim = Claim(self._ledger, self._running(call, once))
        try:
            is_taken = waiting is None and await claim.try_take(call.runtime)
            other = (
                None
                if is_taken
                else await self._ledger.offload(call.runtime, self._take, call, claim, waiting)
            )
        except BaseException as error:  # the write may have succeeded despite the error
            call.claim = claim
            self._recorder.finish(call, error)
            call.claim = None
            claim.flush_soon()
            if isinstance(error, StoreError) and self._idempotent and waiting is None and once is None:
                return await self._run_unclaimed(call)
            raise
        if other is not None:
            return await self._repeats.resolve_conflict(call, other, once)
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
        if record is None:
            request = stored_request(call) if self._pauses else None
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
        other = claim.take(partial(self._repeats.conflicts, call))
        # Check the epoch after the write, since the store could be restored from a backup at any time.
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
