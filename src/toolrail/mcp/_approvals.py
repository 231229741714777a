"""What becomes of a call that needs approval: the client's user is asked, or it waits, or it is denied."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mcp.types import ElicitResult

from toolrail._core.executor import Executor
from toolrail._core.failures import logger
from toolrail._core.steps.approval.record import Approval
from toolrail._core.steps.approval.terminal import describe
from toolrail._core.steps.fingerprint import Fingerprint
from toolrail._core.steps.storage import on_store
from toolrail._data.calls import ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError, ToolPaused
from toolrail._runtime.on_loop import ASYNC
from toolrail._tools.registry import Registry
from toolrail._tools.spec import ToolSpec
from toolrail.mcp._exchange import Exchange
from toolrail.mcp._state import Asked, RequestStates
from toolrail.stores import open_store

ClientApproves = bool | Callable[[Approval, ToolContext], bool | Awaitable[bool]]
InputRequired = dict[str, Any]

RESUME_TOOL = "resume_call"

_QUESTION = "approval"
# Some clients accept a form without fields by themselves, so consent is a field that starts as no.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call", "default": False}},
    "required": ["approve"],
}
_MAY_HAVE_RUN = "This call was started earlier and may already have taken effect. Check that first."


def resume_spec() -> ToolSpec:
    """The tool that collects a decided call. It is only shown and parsed: `Executor.resume` does its work."""

    def resume_call(approval_id: str) -> None:
        """Get the result of a call that was waiting for a person's approval.

        If it was approved, it runs now, and never more than once. This cannot approve it.

        Args:
            approval_id: The id that the waiting call gave.
        """

    return Registry().wrap(resume_call, name=RESUME_TOOL, idempotent=True)


def may_wait(spec: ToolSpec) -> bool:
    return bool(spec.policy.require_approval) or ToolPaused in spec.errors


class Approvals:
    def __init__(self, executor: Executor, client_approves: ClientApproves, has_own_store: bool) -> None:
        """Without a store of the developer's, nobody but the client can ever decide."""
        assert executor.store is not None
        self._executor = executor
        self._states = RequestStates(open_store(executor.store))
        self._client_approves = client_approves
        self._can_wait = has_own_store

    async def pursue(
        self, result: ToolResult, exchange: Exchange, ctx: ToolContext, is_new: bool = False
    ) -> ToolResult | InputRequired:
        """Take a result as far as this request can. `is_new` is false once a question has been answered."""
        while approval := await self._to_decide(result, is_new):
            assert result.approval_id is not None
            asked, is_new = Asked(result.approval_id, approval.id, approval.runs), False
            if not exchange.shows_forms or not await self._may_approve(approval, ctx):
                return await self._leave(asked, ctx, "there is nobody to ask")
            if exchange.elicit is None:
                return await self._question(asked, approval, exchange, ctx)
            answer = await exchange.elicit(_wording(approval), _FORM)
            if answer.action == "cancel":
                return await self._leave(asked, ctx, "the question was not answered")
            result = await self._decide(asked, answer, ctx)
        return self._with_directions(result)

    async def take_answer(self, exchange: Exchange, ctx: ToolContext) -> ToolResult | InputRequired:
        """Go on with a call that the client repeats with the state that it was given."""
        states, binding = self._states, self._binding(exchange, ctx)
        asked = await on_store(ASYNC, states.store, states.redeem, exchange.state, binding)
        answer = (exchange.responses or {}).get(_QUESTION)
        approval = await self._executor.approval(asked.decide_id)
        if not isinstance(answer, ElicitResult) or not await self._may_approve(approval, ctx):
            result = await self._executor.resume(asked.resume_id, ctx)
        elif answer.action == "cancel":
            return await self._leave(asked, ctx, "the question was not answered")
        else:
            result = await self._decide(asked, answer, ctx)
        return await self.pursue(result, exchange, ctx)

    async def _to_decide(self, result: ToolResult, is_new: bool) -> Approval | None:
        # Without a store no operator can settle an unknown call, and it would block its equals for good.
        is_stuck = result.status == "unknown" and is_new and not self._can_wait
        if not result.approval_id or not (result.status == "pending" or is_stuck):
            return None
        approval = await self._executor.approval(result.approval_id)
        if is_stuck and approval.tool != result.call.name:  # it belongs to a call that the tool made
            return None
        return approval if approval.status == result.status else None

    async def _may_approve(self, approval: Approval, ctx: ToolContext) -> bool:
        rule = self._client_approves
        try:
            return (await ASYNC.call(rule, approval, ctx) if callable(rule) else rule) is True
        except Exception:
            logger.exception("client_approves= failed for %s, so the client is not asked", approval.tool)
            return False

    async def _question(
        self, asked: Asked, approval: Approval, exchange: Exchange, ctx: ToolContext
    ) -> InputRequired:
        states = self._states
        form = {"mode": "form", "message": _wording(approval), "requestedSchema": _FORM}
        state = await on_store(ASYNC, states.store, states.seal, asked, self._binding(exchange, ctx))
        return {
            "resultType": "input_required",
            "inputRequests": {_QUESTION: {"method": "elicitation/create", "params": form}},
            "requestState": state,
        }

    async def _decide(self, asked: Asked, answer: ElicitResult, ctx: ToolContext) -> ToolResult:
        by = "MCP client" if ctx.user is None else f"MCP client of {ctx.user}"
        is_yes = answer.action == "accept" and (answer.content or {}).get("approve") is True
        with suppress(ApprovalError):  # someone else decided first, and resuming tells how
            approval = await self._executor.approval(asked.decide_id)
            if approval.runs != asked.runs:
                pass  # it is no longer what the person was shown
            elif not is_yes:
                await self._executor.deny(approval.id, by=by)
            elif approval.status == "unknown":
                await self._executor.settle(approval.id, ran=False)
            else:
                await self._executor.approve(approval.id, by=by)
        return await self._executor.resume(asked.resume_id, ctx)

    async def _leave(self, asked: Asked, ctx: ToolContext, reason: str) -> ToolResult:
        """The client gives no decision."""
        if not self._can_wait:
            with suppress(ApprovalError):
                await self._executor.deny(asked.decide_id, reason)
        return self._with_directions(await self._executor.resume(asked.resume_id, ctx))

    def _with_directions(self, result: ToolResult) -> ToolResult:
        if result.status != "pending" or not result.approval_id or not self._can_wait:
            return result
        directions = f'Once it is decided, call {RESUME_TOOL} with approval_id "{result.approval_id}".'
        return replace(result, text=f"{result.text} {directions}")

    def _binding(self, exchange: Exchange, ctx: ToolContext) -> str:
        tenant = self._executor.tenant and self._executor.tenant(ctx)
        return Fingerprint(exchange.name, exchange.arguments, exchange.caller.user, ctx.user, tenant).digest


def _wording(approval: Approval) -> str:
    return f"{_MAY_HAVE_RUN}\n{describe(approval)}" if approval.status == "unknown" else describe(approval)
