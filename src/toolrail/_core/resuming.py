"""Taking up calls and turns that stopped for approval, in any process."""

import secrets
from dataclasses import replace
from typing import Any

from toolrail._core.failures import log_failure, policy_failure
from toolrail._core.invocation import Invocation
from toolrail._core.pipeline import Pipeline
from toolrail._core.steps.approval.book import KEEP_SECONDS, ApprovalBook
from toolrail._core.steps.approval.drafts import Drafts, request_of
from toolrail._core.steps.approval.record import from_record, to_record
from toolrail._core.steps.policies import inject
from toolrail._core.steps.storage import on_store, pack_error, pack_result, unpack_error
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError, CallDenied, StoreError, ToolError
from toolrail._results import to_plain
from toolrail._runtime.runtime import Runtime
from toolrail.providers import Reply


class Resumer:
    def __init__(self, book: ApprovalBook, drafts: Drafts, pipeline: Pipeline) -> None:
        self._book = book
        self._drafts = drafts
        self._pipeline = pipeline

    async def resume(self, runtime: Runtime, approval_id: str, ctx: ToolContext | None) -> ToolResult:
        try:
            call = await on_store(runtime, self._book.store, self._recorded, runtime, approval_id, ctx)
        except (ApprovalError, StoreError) as error:
            call = Invocation(ToolCall("The call"), ctx, runtime)
            missing = ToolError(f"{error} Nothing was run.", approval_id)
            failure = policy_failure(call, error) if isinstance(error, StoreError) else missing
            return ToolResult.of_error(call.request, failure)
        return await self._pipeline.execute(call)

    def save_turn(
        self, provider: str, reply: Reply, calls: list[Invocation], results: list[ToolResult]
    ) -> str:
        """Store a paused turn, and give its id. Blocks."""
        turn_id = secrets.token_hex(12)
        entries = [self._entry(call, result) for call, result in zip(calls, results, strict=True)]
        turn = {"provider": provider, "reply": reply.to_json(), "calls": entries}
        text = to_record(turn | {"person": self._drafts.identity.person(calls[0].ctx)})
        self._book.store.swap(f"turn:{turn_id}", None, text, self._drafts.ttl + KEEP_SECONDS)
        return turn_id

    async def load_turn(
        self, runtime: Runtime, turn_id: str, ctx: ToolContext | None
    ) -> tuple[str, Reply, list[Invocation]]:
        """The provider, the reply, and calls that each replay a stored answer or go on from their record."""
        provider, reply, calls = await on_store(runtime, self._book.store, self._load, runtime, turn_id, ctx)
        for call in calls:  # before any of them runs
            if not await self._is_callers(call):
                raise _not_yours(turn_id)
            call.caller_checked = True
        return provider, reply, calls

    def _entry(self, call: Invocation, result: ToolResult) -> dict[str, Any]:
        if call.record is not None:
            return {"record": call.record.id}
        if result.status == "pending" and result.approval_id:
            return {"record": result.approval_id}
        unguarded = call.unguarded or result  # the guards will see it again on its way out
        if unguarded.error is not None:
            return pack_error(unguarded.error)
        finished = self._drafts.automatic(call, status="done", result=pack_result(unguarded))
        return {"record": self._book.add(finished).id}

    def _load(
        self, runtime: Runtime, turn_id: str, ctx: ToolContext | None
    ) -> tuple[str, Reply, list[Invocation]]:
        text = self._book.store.get(f"turn:{turn_id}")
        if text is None:
            raise ApprovalError(f"There is no paused turn {turn_id!r} in the store.")
        turn = from_record(text)
        if turn["person"] != self._drafts.identity.person(ctx or ToolContext()):
            raise _not_yours(turn_id)
        reply, calls = Reply.from_json(turn["reply"]), []
        for asked, entry in zip(reply.calls, turn["calls"], strict=True):
            if "record" not in entry:
                calls.append(Invocation(replace(asked, refusal=unpack_error(entry)), ctx, runtime))
                continue
            try:
                call = self._recorded(runtime, entry["record"], ctx)
            except ApprovalError as error:
                gone = ToolError(f"{error} It cannot be told what became of this call.")
                call = Invocation(replace(asked, refusal=gone), ctx, runtime)
            call.request.id = asked.id  # an approval may have been raised by an earlier, equal call
            calls.append(call)
        return turn["provider"], reply, calls

    def _recorded(self, runtime: Runtime, approval_id: str, ctx: ToolContext | None) -> Invocation:
        approval = self._book.get(approval_id)
        # A tool that paused again has handed over to a newer record.
        while approval.result and approval.result.get("error") == "ToolPaused":
            approval = self._book.get(approval.result["approval_id"])
        ctx = ToolContext(approval.run_id) if ctx is None else ctx
        call = Invocation(request_of(approval), ctx, runtime)
        call.record = approval
        if to_plain(ctx.user) != approval.user:
            refusal = CallDenied("The call was not run: its approval was made for another user.", approval_id)
            call.request = ToolCall(approval.tool, refusal=refusal)
        return call

    async def _is_callers(self, call: Invocation) -> bool:
        spec = self._pipeline.spec_named(call.request.name)
        if call.record is None or spec is None:
            return True  # it can only be refused
        call.spec = spec
        try:
            await inject(call)
            return self._drafts.is_callers(call, call.record)
        except Exception as error:
            log_failure(call, "An injector", error)
            return False


def mark_repeats(results: list[ToolResult]) -> None:
    """Equal calls share one approval and run once. The model must not take the second for a second run."""
    seen = set()
    for result in results:
        if result.status == "ok" and result.approval_id:
            if result.approval_id in seen:
                result.text = f"This repeats an earlier call of this turn, and ran only once. {result.text}"
            seen.add(result.approval_id)


def _not_yours(turn_id: str) -> ApprovalError:
    return ApprovalError(f"Turn {turn_id} was paused for another user, tenant or context. Nothing was run.")
