"""Handles a call that conflicts with a record: its own from an earlier try, or an equal call's."""

from functools import partial
from math import inf
from operator import or_
from time import monotonic

from toolrail._core.call_json import shown_arguments
from toolrail._core.digests import Canonical
from toolrail._core.failures import log_failure
from toolrail._core.gate import notices, resuming
from toolrail._core.gate.identity import identity_of
from toolrail._core.gate.recorder import Recorder
from toolrail._core.ledger.claim import runs_here
from toolrail._core.ledger.record import CLOSED, WAITING, Record
from toolrail._core.outcomes import unpack_result
from toolrail._core.state import CallState, innermost_hold
from toolrail._core.steps.injection import inject
from toolrail._core.steps.locking import busy, holding, patience
from toolrail._core.storage import poll_pauses
from toolrail._data.calls import ToolResult
from toolrail._data.errors import (
    ApprovalError,
    StoreError,
    ToolError,
)
from toolrail._runtime.locks import EXCLUSIVE
from toolrail._tools.spec import ToolSpec


class Repeats:
    """For one tool. A method returns None when it has changed the call's record, and the gate goes on."""

    def __init__(self, spec: ToolSpec, recorder: Recorder) -> None:
        self._recorder = recorder
        self._ledger = recorder.ledger
        self._idempotent = spec.policy.idempotent

    # Its own record

    async def load(self, call: CallState, record: Record | None) -> None:
        """Attach the record that has the call's key, following an alias."""
        if record is None:
            return
        resuming.check_key(call, record)
        if record.state == "alias":
            call.alias = record.id
            await self._join(call, record.repeat_of or "")
        else:
            call.record = record

    async def replay(self, call: CallState, record: Record) -> ToolResult:
        await self._mark_delivered(call, record)
        if record.state != "done":
            raise notices.not_approved(record)
        if record.outcome is None:
            raise ToolError(f"{call.name} ended earlier as {record.status!r}, and its result was not kept.")
        if call.invalid is not None:  # for the `after` guards
            call.sent = call.given = dict(record.arguments)
        if call.joined:
            call.tell(notices.REPEATED)
        if record.edits and record.seconds is not None:
            call.tell(notices.edited(record))
        call.is_replay, call.not_approved = True, record.stops_reply
        result = unpack_result(call.spec, call.request, record.outcome)
        result.approval_id = record.id if record.was_asked else None
        return result

    async def _mark_delivered(self, call: CallState, record: Record) -> bool:
        """Stop blocking equal calls, now that one has received the outcome. False if another was first."""
        is_first = False

        def delivered(now: Record) -> Record | None:
            nonlocal is_first
            is_first = now.match is not None
            return now.changed(match=None) if is_first else None

        if record.match is not None:
            await self._ledger.offload(call.runtime, self._ledger.update, record, delivered)
        return is_first

    async def wait_for(self, call: CallState, record: Record, seconds: float = inf) -> Record:
        """Wait for a running call to end. A lock avoids polling within this process, and detects deadlock."""

        async def poll(call: CallState) -> Record:
            if (hold := innermost_hold.get()) and hold.inside is not None:
                raise busy(call, "this call is made from inside the one that it repeats")
            pauses, give_up = poll_pauses(), monotonic() + seconds
            try:
                while (
                    now := await self._ledger.offload(call.runtime, self._ledger.get, record.id)
                ).state == "running":
                    if monotonic() > give_up:
                        raise busy(call, "an equal call of this run has not ended")
                    await call.runtime.sleep(next(pauses))
            except (StoreError, ApprovalError) as error:
                log_failure(call, "The store", error)
                raise notices.may_have_run(record) from None
            return now

        return await holding(("record", record.id), EXCLUSIVE, False, poll, call)

    # Another call's record

    def conflicts(self, call: CallState, other: Record) -> bool:
        """Whether an equal call's record stops this call from starting on its own."""
        if other.state == "unknown" and not self._idempotent:
            return True
        if other.is_running_unasked:  # in this process, the run's lock already orders them
            return other.runs_alone and not runs_here(other)
        if call.record is not None and call.record.state != "held":  # it has an approval, or has begun
            return False
        if other.state == "done" and other.was_unknown:
            return True
        # An approval covers one call. Another call may use it only if the tool would see the same input.
        is_kept = self._recorder.may_wait or not other.was_asked  # otherwise an approver has already used it
        may_pass = is_kept and call.record is None and not (call.parent or other.parent)
        if not may_pass or call.identity is None:
            return False
        is_as_edited = other.state in WAITING and other.match != call.identity.match  # found by its alias
        return is_as_edited or other.likeness == call.identity.likeness

    async def resolve_conflict(self, call: CallState, other: Record, once: str | None) -> ToolResult | None:
        if other.id == call.id:  # another process has the same key
            if call.record is None:
                await self.load(call, other)
            else:
                call.record = other
            return None
        is_once = once is not None and other.once == once
        if other.is_running_unasked or (is_once and other.state == "running"):
            await self.wait_for(call, other, inf if is_once else patience(call))
            return None
        if other.state == "unknown" and (is_once or not self._idempotent):
            call.repeat_of = other.id
            raise notices.repeats_unknown(call.name, other.id if other.user == call.caller.user else None)
        if other.state in CLOSED:
            return await self._answer_from(call, other, is_once)
        if not is_once and await self._add_alias(call, other.id):
            await self._join(call, other.id)
        return None

    async def share(self, call: CallState) -> bool:
        """Join the equal call that another reply made after the same approval. False if this is the first."""
        first = call.id
        for place in call.places:
            alias = await self._recorder.link(call, place, partial(or_, {"id": first}), pins=True)
            first = alias.links["id"]  # the id that was stored first wins
        if first == call.id:
            return False
        if await self._add_alias(call, first):
            await self._join(call, first)
        return True

    async def _answer_from(self, call: CallState, other: Record, is_once: bool) -> ToolResult | None:
        if not is_once and not await self._mark_delivered(call, other):
            return None
        call.repeat_of = other.id
        if other.state != "done":
            raise notices.not_approved(other)
        may_read = resuming.may_read(call, other, is_once, self._recorder.has_policies)
        if not may_read or other.outcome is None or (is_once and not _has_its_arguments(call, other)):
            raise notices.ran_before(call.name)
        call.tell(notices.DONE_BEFORE if is_once else notices.LATE)
        return unpack_result(call.spec, call.request, other.outcome)

    async def _add_alias(self, call: CallState, record_id: str) -> bool:
        """Point the call's key at the record that it joins. False if the key has just got a record."""
        if not call.is_keyed:
            return True
        draft = self._recorder.draft(call)
        until = draft.created + draft.ttl
        alias = draft.moved(
            "joined", "alias", repeat_of=record_id, match=None, arguments=None, pinned_until=until
        )
        if await self._ledger.offload(call.runtime, self._ledger.add, alias):
            call.alias = alias.id
            return True
        await self.load(call, await self._ledger.offload(call.runtime, self._ledger.find, call.id))
        return False

    async def _join(self, call: CallState, record_id: str) -> None:
        """Take another call's id. If its record is not written yet, whichever call is first writes it."""
        call.joined = True
        call.id, call.record = await self._ledger.offload(call.runtime, self._ledger.resolve, record_id)
        if call.spec.inject:
            await inject(call)  # an injected value may hold the idempotency key, which has just changed


def _has_its_arguments(call: CallState, other: Record) -> bool:
    """Whether the other call ran with this call's arguments. Masked secrets are compared by digest."""
    if call.spec.has_passwords or Canonical(call.given).has_secret:
        return (call.identity or identity_of(call)).arguments == other.digest
    return shown_arguments(call) == other.arguments
