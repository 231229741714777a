"""A turn that waits for approval: the model's reply, and the ids of its calls' records."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from toolrail._core.digests import Canonical
from toolrail._core.failures import log_failure
from toolrail._core.gate import resuming
from toolrail._core.gate.format_1 import Unassigned
from toolrail._core.ledger.ledger import Ledger
from toolrail._core.ledger.record import Record
from toolrail._core.pipeline import Pipeline
from toolrail._core.settings import Settings
from toolrail._core.state import CallState
from toolrail._core.steps.injection import inject
from toolrail._core.storage import on_store
from toolrail._data.calls import ToolCall
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError, CallError, StoreError, ToolError
from toolrail._runtime import clock
from toolrail._runtime.runtime import Runtime
from toolrail.providers import Reply
from toolrail.stores import FORMAT_VERSION


class PausedTurns:
    def __init__(self, settings: Settings, ledger: Ledger, pipeline: Pipeline) -> None:
        self._settings = settings
        self._ledger = ledger
        self._store = ledger.store
        self._pipeline = pipeline

    async def save(
        self, turn_id: str, provider: str, reply: Reply, calls: list[CallState], alias: Record | None
    ) -> None:
        records = [call.record or call.refused_record for call in calls]
        ids = [record and (call.alias or record.id) for call, record in zip(calls, records, strict=True)]
        turn = {"format": FORMAT_VERSION, "provider": provider, "reply": reply.to_json(), "calls": ids}
        settings = self._settings
        # The reply holds raw arguments, so if one is a secret, keep it only while the calls can resume.
        ttl = settings.approval_ttl + (0 if _hold_secrets(calls) else settings.retention)

        def write() -> None:
            self._ledger.pin(filter(None, [alias, *records]), clock.now() + settings.approval_ttl)
            key = f"turn:{turn_id}"
            self._store.swap(key, self._store.get(key), json.dumps(turn), ttl)

        await on_store(calls[0].runtime, self._store, write)

    async def ended(self, turn_id: str, calls: list[CallState]) -> None:
        def drop() -> None:
            self._store.swap(f"turn:{turn_id}", self._store.get(f"turn:{turn_id}"), None)

        if _hold_secrets(calls):
            with suppress(StoreError):  # calls have run, so their results must still reach the caller
                await on_store(calls[0].runtime, self._store, drop)

    async def load(
        self, runtime: Runtime, turn_id: str, ctx: ToolContext[Any] | None
    ) -> tuple[str, Reply, list[CallState]]:
        """Return the provider, the reply, and its calls with their records attached."""
        text = await on_store(runtime, self._store, self._store.get, f"turn:{turn_id}")
        if text is None:
            raise ApprovalError(f"There is no paused turn {turn_id!r} in the store.")
        turn = json.loads(text)
        if turn.get("format") != FORMAT_VERSION:
            raise StoreError(f"The turn has format {turn.get('format')}. Upgrade toolrail to read it.")
        reply = Reply.from_json(turn["reply"])
        calls = []
        for request, record_id in zip(reply.calls, turn["calls"], strict=True):
            call = CallState(replace(request, refusal=None), ctx, runtime)
            call.tenant, call.turn_id = self._settings.tenant, turn_id
            if not await self._take_up(call, record_id, request):
                raise ApprovalError(
                    f"Turn {turn_id} was paused for another user, tenant, run or context. Nothing was run."
                )
            calls.append(call)
        if not any(call.record for call in calls):  # without a record, the caller cannot be checked
            raise ApprovalError(f"The calls of turn {turn_id} are no longer in the store.")
        return turn["provider"], reply, calls

    async def _take_up(self, call: CallState, record_id: str | None, request: ToolCall) -> bool:
        """Load a call and check its caller, before any call can change the context. False on a mismatch."""
        await resuming.load(call, self._ledger, record_id or "", request)
        if call.record is None:
            refusal = call.request.refusal
            if refusal is not None and isinstance(refusal.__cause__, StoreError):
                raise refusal.__cause__
            gone = ToolError(
                f"It cannot be told what became of this call of {request.name}: it has no record."
            )
            call.request = replace(request, refusal=gone)
            return type(refusal) is ToolError
        if spec := self._pipeline.spec_named(call.record.tool):
            call.spec, call.request = spec, replace(call.request, name=spec.name)
            try:
                await inject(call)
                resuming.check_resume(call, call.record)
            except Unassigned as error:
                raise ApprovalError(str(error)) from None
            except Exception as error:
                if not isinstance(error, CallError):
                    log_failure(call, "An injector", error)
                return False
            call.verified = True
        return True


def _hold_secrets(calls: list[CallState]) -> bool:
    """Whether any call has a secret. The schema is checked too, since an invalid call has no values."""
    known = [call for call in calls if hasattr(call, "sent")]
    return any(Canonical(call.sent).has_secret or call.spec.has_passwords for call in known)
