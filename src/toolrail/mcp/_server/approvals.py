"""What becomes of a call that needs approval: the client's user is asked, or it waits, or it is denied."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from mcp import MCPError
from mcp.types import INVALID_PARAMS, ElicitResult

from toolrail import Approval, ApprovalError, Decision, Registry, ToolContext, ToolResult, ToolSpec
from toolrail.extend import ASYNC, Canonical, Front, describe, digest, logger
from toolrail.mcp._server.callers import collecting
from toolrail.mcp._server.exchange import Exchange

ClientApproves = bool | Callable[[Approval, ToolContext], bool | Awaitable[bool]]
InputRequired = dict[str, Any]

RESUME_TOOL = "resume_call"
ANONYMOUS = "MCP client"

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


class Shown(NamedTuple):
    """What a person was asked about. An answer counts only while the record is still like this."""

    id: str
    status: str
    version: str

    def to_state(self, exchange: Exchange) -> str:
        """The checksum needs no key: all that a state says is checked against the ledger and the caller."""
        return ".".join([*self, digest(self, exchange.name, exchange.caller.user, _sorted(exchange))])

    @classmethod
    def from_state(cls, exchange: Exchange) -> "Shown":
        *fields, _ = str(exchange.state).rsplit(".", 3)
        if len(fields) != 3 or cls(*fields).to_state(exchange) != exchange.state:
            raise invalid_state()
        return cls(*fields)


def invalid_state() -> MCPError:
    message = "The requestState was not made by this server, or belongs to another call or caller."
    return MCPError(INVALID_PARAMS, message, {"reason": "invalid_request_state"})


class Approvals:
    def __init__(self, front: Front, client_approves: ClientApproves) -> None:
        self._front = front
        self._executor = front.executor
        self._client_approves = client_approves
        self._others_decide = front.executor.store is not None
        """Without a store, nobody but the client ever can."""

    async def pursue(
        self, result: ToolResult, exchange: Exchange, ctx: ToolContext, is_new: bool = False
    ) -> ToolResult | InputRequired:
        """Take a result as far as this request can. `is_new` is false once a question has been answered."""
        while approval := await self._to_decide(result, is_new):
            is_new = False
            if not exchange.shows_forms or not await self._may_approve(approval, ctx):
                return await self._leave(approval, ctx, "there is nobody to ask")
            shown, question = await self._shown(approval), _wording(approval)
            if exchange.elicit is None:
                form = {"mode": "form", "message": question, "requestedSchema": _FORM}
                return {
                    "resultType": "input_required",
                    "inputRequests": {_QUESTION: {"method": "elicitation/create", "params": form}},
                    "requestState": shown.to_state(exchange),
                }
            answer = await exchange.elicit(question, _FORM)
            if answer.action == "cancel":
                return await self._leave(approval, ctx, "the question was not answered")
            result = await self._decide(shown, answer, ctx)
        return self._with_directions(result)

    async def take_answer(self, exchange: Exchange, ctx: ToolContext) -> ToolResult | InputRequired:
        """Go on with a call that the client repeats with the state that it was given."""
        shown, answer = Shown.from_state(exchange), (exchange.responses or {}).get(_QUESTION)
        try:
            ctx = collecting(ctx, (await self._executor.approval(shown.id)).run_id)
            approval = await self._front.approval(ASYNC, shown.id, ctx)
        except ApprovalError:
            raise invalid_state() from None
        if not isinstance(answer, ElicitResult) or not await self._may_approve(approval, ctx):
            result = await self._executor.resume(shown.id, ctx)
        elif answer.action == "cancel":
            return await self._leave(approval, ctx, "the question was not answered")
        else:
            result = await self._decide(shown, answer, ctx)
        return await self.pursue(result, exchange, ctx)

    async def _to_decide(self, result: ToolResult, is_new: bool) -> Approval | None:
        # Without a store no operator can settle an unknown call, and it would block its equals for good.
        is_stuck = result.status == "unknown" and is_new and not self._others_decide
        if not result.approval_id or not (result.status == "pending" or is_stuck):
            return None
        approval = await self._executor.approval(result.approval_id)
        return approval if approval.status == result.status and not (is_stuck and approval.parent) else None

    async def _shown(self, approval: Approval) -> Shown:
        version = approval.version
        if approval.status == "unknown":  # each attempt leaves it unknown anew, with the same arguments
            version = len((await self._executor.record(approval.id)).log)
        return Shown(approval.id, approval.status, str(version))

    async def _may_approve(self, approval: Approval, ctx: ToolContext) -> bool:
        """The person at the client is the call's own user, and has no roles."""
        if approval.status == "unknown" and self._others_decide:
            return False
        if people := approval.approvers:
            has_voted = approval.status == "pending" and approval.user in approval.approved_by
            if not people.allow_self or people.roles or approval.user is None or has_voted:
                return False
        rule = self._client_approves
        try:
            return (await ASYNC.call(rule, approval, ctx) if callable(rule) else rule) is True
        except Exception:
            logger.exception("client_approves= failed for %s, so the client is not asked", approval.tool)
            return False

    async def _decide(self, shown: Shown, answer: ElicitResult, ctx: ToolContext) -> ToolResult:
        is_yes = answer.action == "accept" and (answer.content or {}).get("approve") is True
        with suppress(ApprovalError):  # someone else decided first, and resuming tells how
            approval = await self._executor.approval(shown.id)
            by = ANONYMOUS if approval.user is None else approval.user
            if await self._shown(approval) != shown:
                pass
            elif approval.status == "pending":
                await self._front.decide(ASYNC, shown.id, ctx, Decision(is_yes, by=by), approval.version)
            elif is_yes:
                await self._executor.settle(shown.id, ran=False, by=by)
        return await self._executor.resume(shown.id, ctx)

    async def _leave(self, approval: Approval, ctx: ToolContext, reason: str) -> ToolResult:
        """The client gives no decision."""
        if not self._others_decide:
            with suppress(ApprovalError):
                await self._executor.deny(approval.id, reason)
        return self._with_directions(await self._executor.resume(approval.id, ctx))

    def _with_directions(self, result: ToolResult) -> ToolResult:
        if result.status != "pending" or not result.approval_id or not self._others_decide:
            return result
        directions = f'Once it is decided, call {RESUME_TOOL} with approval_id "{result.approval_id}".'
        return replace(result, text=f"{result.text} {directions}")


def _sorted(exchange: Exchange) -> str:
    return Canonical(exchange.arguments, sort_keys=True).text


def _wording(approval: Approval) -> str:
    return f"{_MAY_HAVE_RUN}\n{describe(approval)}" if approval.status == "unknown" else describe(approval)
