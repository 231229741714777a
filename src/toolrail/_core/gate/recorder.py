"""Builds a call's record, and writes the call's outcome to it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from toolrail._core.call_json import shown_arguments
from toolrail._core.digests import digest, new_id
from toolrail._core.failures import ResultLost, leaves_unknown, log_failure, tool_failure
from toolrail._core.gate.identity import binding_of, identity_of, match_of, sent_digest
from toolrail._core.ledger.claim import Claim
from toolrail._core.ledger.ledger import NEW_EPOCH, Change, Ledger
from toolrail._core.ledger.record import CLOSED, MOVES, WAITING, Record
from toolrail._core.outcomes import pack_error, pack_result
from toolrail._core.settings import Settings
from toolrail._core.state import CallState
from toolrail._core.steps.attempt import late_result
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, OutcomeUnknown, StoreError, ToolPaused
from toolrail._runtime import clock

LONGEST_NAME = 200
"""Limits the tool names and call ids that a model makes up."""


Ending = ToolResult | BaseException
Links = Callable[[dict[str, Any]], dict[str, Any]]


class Recorder:
    def __init__(self, settings: Settings, ledger: Ledger, may_wait: bool) -> None:
        self.ledger = ledger
        self.records_all = settings.store is not None
        self.has_policies = bool(settings.policies)
        self.may_wait = may_wait
        """Whether a call can be left to wait for a decision."""
        self._constants = {"ttl": settings.approval_ttl, "retention": settings.retention}
        if settings.notify:
            self._constants["notifies"] = True

    # New records

    def blank(self, tool: object, id: str | None = None, **fields: Any) -> Record:
        given = {name: value for name, value in fields.items() if value is not None}
        return Record(id=id or new_id(), created=_next_time(), tool=_short(tool), **self._constants, **given)

    def bare_draft(self, call: CallState, **fields: Any) -> Record:
        """A record with no arguments, for an invalid call: without validation, secrets cannot be masked."""
        request = call.request
        fields["tenant"], fields["user"], fields["run_id"] = call.caller
        return self.blank(
            call.name if hasattr(call, "spec") else request.name,
            call.id,
            call_id=request.id and _short(request.id),
            turn_id=call.turn_id,
            parent=call.parent,
            sent=sent_digest(call) if request.key is not None else None,
            **fields,
        )

    def draft(self, call: CallState) -> Record:
        """A new record for a valid call, with its current arguments."""
        identity = call.identity = call.identity or identity_of(call)
        policy = call.spec.policy
        # With no store, people see the arguments only if the outcome is unknown. `finish` then adds them.
        is_shown = self.may_wait or policy.once or call.record is not None
        return self.bare_draft(
            call,
            arguments=shown_arguments(call) if is_shown else None,
            idempotent=policy.idempotent or None,
            runs_alone=not (call.run_id is None or policy.parallel_safe or policy.idempotent) or None,
            digest=identity.arguments,
            match=identity.match,
            likeness=identity.likeness,
            binding=binding_of(call) or None,
        )

    def alias_as_edited(self, call: CallState, record: Record) -> Record:
        """An alias for the edited arguments.

        The model is told them, so an unknown outcome must block them.
        """
        alias = self.blank(
            record.tool, digest("edited", record.id, record.revision)[:24], tenant=record.tenant
        )
        until = alias.created + alias.retention  # do not prune the alias while its record may be open
        return alias.moved("joined", "alias", repeat_of=record.id, match=match_of(call), pinned_until=until)

    async def link(self, call: CallState, name: str, update: Links, pins: bool = False) -> Record:
        """Write an alias by which the caller's replies find each other's calls.

        `update` takes its `links` so far. With `pins`, it is kept from pruning while a call may wait.
        """
        draft = self.blank("", digest("link", call.caller, name)[:24], tenant=call.caller.tenant)
        draft = draft.moved(
            "joined", "alias", links=update({}), pinned_until=draft.created + draft.ttl if pins else None
        )

        def linked(record: Record) -> Record:
            # Its retention starts again.
            return record.changed(links=update(dict(record.links)), log=draft.log)

        return await self.ledger.offload(call.runtime, self.ledger.add_or_update, draft, linked)

    # Calls that were never claimed

    async def record_answer(self, call: CallState, ending: Ending) -> None:
        """Record a call that was not claimed, because it was refused or is `idempotent`."""
        try:
            record = self._answered(call, ending)
            if call.is_keyed or not call.started:
                with suppress(StoreError):
                    if isinstance(ending, ToolResult) and not isinstance(_cause_of(ending), StoreError):
                        call.record = await self.ledger.offload(call.runtime, self.ledger.add, record, False)
                        if call.record is not None:
                            return
                        call.refused_record = await self.ledger.offload(
                            call.runtime, self.ledger.read, record.id
                        )
                record = record.changed(id=new_id())  # its key is in use, or must stay free for a retry
            self.ledger.add_later(record)
            if self.ledger.writer.is_behind and isinstance(ending, ToolResult):
                await self.ledger.offload(call.runtime, self.ledger.writer.flush)
        except Exception as error:
            log_failure(call, "Recording the call", error)

    def _answered(self, call: CallState, ending: Ending) -> Record:
        try:
            is_valid = hasattr(call, "sent") and call.invalid is None
            draft = call.draft or (self.draft(call) if is_valid else self.bare_draft(call))
        except Exception:  # the tenant rule raised, which is also why the call failed
            draft = self.blank(call.request.name, user=call.ctx.user if type(call.ctx.user) is str else None)
        if isinstance(ending, ToolResult):
            ending = ending.error or call.unguarded or ending
        fields = self.outcome_fields(call, ending) | {"match": None, "likeness": None}
        if call.started:
            return draft.moved("finished", "done", seconds=clock.now() - draft.created, **fields)
        return draft.moved("answered", "done", **fields)

    def note_if_unknown(self, call: CallState, error: BaseException) -> None:
        """With no store, a plain call gets a record only once its outcome turns out to be unknown."""
        if call.claim is None and not call.spec.policy.idempotent and _is_unknown(call, error):
            self.claim_in_memory(call)
            if call.claim is not None:
                self.finish(call, error)
                call.claim.flush()

    def claim_in_memory(self, call: CallState) -> None:
        if self.records_all:
            return
        try:
            claim = Claim(self.ledger, self.draft(call).moved("started", "running"))
            if claim.take(lambda _: False) is None:
                call.claim, call.record = claim, claim.record
                self.ledger.watched.add(call.name)
        except Exception as error:
            log_failure(call, "Recording the call", error)

    # Claimed calls

    def finish(self, call: CallState, ending: Ending) -> None:
        """Queue the move that ends a claim. The caller flushes it."""
        claim = call.claim
        assert claim is not None
        if not _is_unknown(call, ending):
            return claim.end(self._ended(call, ending, is_late=call.abandoned))
        self.watch(call)
        self.show_arguments(call, claim)
        if call.abandoned_thread is None:
            return claim.end(_unknown, is_unknown=True)
        claim.interrupt()
        call.abandoned_thread.when_set(lambda: self._finish_late(call, claim))

    def note_undelivered(self, call: CallState) -> None:
        """Keep a result whose caller was cancelled, so that the next equal call gets it and does not run."""
        claim = call.claim
        if claim is None or not (claim.has_ended and call.started) or call.spec.policy.idempotent:
            return

        def undelivered(record: Record) -> Record | None:
            return record.changed(was_unknown=True, match=claim.match) if record.status == "ok" else None

        self.watch(call)
        claim.end(undelivered, is_unknown=True)
        claim.flush_soon()

    def show_arguments(self, call: CallState, claim: Claim) -> None:
        if not claim.record.arguments:
            arguments = shown_arguments(call)
            claim.amend(lambda record: record.changed(arguments=arguments))

    def watch(self, call: CallState) -> None:
        if not self.records_all and not call.spec.policy.idempotent:
            self.ledger.watched.add(call.name)

    def _finish_late(self, call: CallState, claim: Claim) -> None:
        assert call.abandoned_thread is not None
        error = call.abandoned_thread.error
        ending = late_result(call) if error is None else tool_failure(call, error)
        call.effect = "succeeded" if error is None else "failed"
        is_known = ending is not None and not isinstance(ending, OutcomeUnknown)
        claim.end(self._ended(call, ending, is_late=True) if ending is not None and is_known else _unknown)
        claim.flush_soon()

    def _ended(self, call: CallState, ending: Ending, is_late: bool) -> Change:
        if isinstance(ending, ToolPaused) and call.started:
            return _paused(ending)
        claim = call.claim
        assert claim is not None
        seconds = clock.now() - claim.record.changed_at if call.started and not is_late else None
        fields = self.outcome_fields(call, ending, keep=is_late or claim.record.was_asked)
        may_be_back = call.is_keyed and not isinstance(ending, CallError | ToolResult)
        had_effect = call.effect == "succeeded" or isinstance(ending, ResultLost)

        def ended(record: Record) -> Record | None:
            is_refused = not call.started and not isinstance(ending, ToolResult)
            if is_refused and record.state in WAITING:  # a person has settled it meanwhile
                return None
            if is_refused and (may_be_back or self.stays_usable(record)):
                return _released(record)
            if record.state in CLOSED and (not call.started or record.log[-1][1] == "finished"):
                return None
            # A late outcome keeps `match`, so that a caller who was told "unknown" gets it on asking again.
            match, once = record.match if is_late else None, claim.once if had_effect else None
            late: dict[str, Any] = {"was_unknown": is_late or None, "match": match, "once": once}
            return record.moved("finished", "done", seconds=seconds, **late, **fields)

        return ended

    def stays_usable(self, record: Record) -> bool:
        """Whether the record can still be resumed after a refusal, such as by a budget."""
        return self.may_wait and (record.was_asked or record.checkpoint is not None)

    def outcome_fields(self, call: CallState, ending: Ending, keep: bool = False) -> dict[str, Any]:
        """The record's fields for an outcome. The result is stored only if someone can ask for it again."""
        keep = keep or call.is_keyed or call.joined or bool(hasattr(call, "spec") and call.spec.policy.once)
        fields = {"repeat_of": call.repeat_of, "stops_reply": call.not_approved or None}
        if isinstance(ending, ToolResult):
            return {**fields, "status": "ok", "outcome": pack_result(ending, call.spec) if keep else None}
        error = (
            ending if isinstance(ending, CallError) else CallError("The call was stopped before it ended.")
        )
        return {
            **fields,
            "status": error.status,
            "error": (error.own_class() if error is ending else type(ending)).__name__,
            "outcome": pack_error(error) if keep else None,
        }


def _is_unknown(call: CallState, ending: Ending) -> bool:
    """Whether it is unknown if the call took effect."""
    if call.effect == "unknown" and not call.spec.policy.idempotent:
        return call.started
    return isinstance(ending, BaseException) and leaves_unknown(call, ending)


def _unknown(record: Record) -> Record | None:
    if record.state == "unknown":
        return record.stopped()
    if record.state not in MOVES["interrupted"][0]:
        return None
    return record.moved("interrupted", "unknown", due=None, was_unknown=True)


def _released(record: Record) -> Record | None:
    if record.state not in MOVES["released"][0]:
        return None
    return record.moved("released", record.before, epoch=NEW_EPOCH)


def _paused(pause: ToolPaused) -> Change:
    checkpoint, waits_for = pause.checkpoint, pause.approval_id
    pause.checkpoint = ""  # callers must not see the checkpoint

    def paused(record: Record) -> Record | None:
        if record.state not in MOVES["paused"][0]:
            return None
        # Outlive the approval that it waits for, so that the tool can resume and handle its expiry.
        expires = clock.now() + 2 * record.ttl
        return record.moved(
            "paused", "paused", waits_for=waits_for, checkpoint=checkpoint, expires=expires, epoch=NEW_EPOCH
        )

    return paused


def _cause_of(result: ToolResult) -> BaseException | None:
    return result.error and result.error.__cause__


def _short(name: object) -> str:
    return str(name)[:LONGEST_NAME]


_last_time = 0.0


def _next_time() -> float:
    """A strictly increasing time, so that the history lists one process's calls in order."""
    global _last_time
    now = clock.now()
    _last_time = _last_time + 2e-6 if _last_time - 0.01 < now < _last_time + 2e-6 else now
    return _last_time
