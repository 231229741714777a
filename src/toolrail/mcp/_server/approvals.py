"""Handles a call that needs approval: asks the client's user, leaves the call pending, or denies it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from mcp import MCPError
from mcp.types import INVALID_PARAMS, ElicitResult

from toolrail import Approval, ApprovalError, Decision, Registry, ToolContext, ToolResult, ToolSpec
from toolrail.extend import ASYNC, Canonical, Front, describe, digest, logger
from toolrail.mcp._server.callers import context_for_resume
from toolrail.mcp._server.calls import CallRequest

ClientApproves = bool | Callable[[Approval, ToolContext], bool | Awaitable[bool]]
InputRequired = dict[str, Any]

RESUME_TOOL = "resume_call"
ANONYMOUS = "MCP client"

_QUESTION = "approval"
# Some clients accept a form without fields by themselves, so consent is a field that defaults to false.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call", "default": False}},
    "required": ["approve"],
}
_MAY_HAVE_RUN = "This call was started earlier and may already have taken effect. Check that first."


def resume_spec() -> ToolSpec:
    """The tool that resumes a decided call. The spec is only listed and parsed; the service runs it."""

    def resume_call(approval_id: str) -> None:
        """Get the result of a call that was waiting for a person's approval.

        If it was approved, it runs now, and never more than once. This cannot approve it.

        Args:
            approval_id: The id that the waiting call gave.
        """

    return Registry().wrap(resume_call, name=RESUME_TOOL, idempotent=True)


class AskedVersion(NamedTuple):
    """The record as a person saw it. An answer counts only if the record has not changed since."""

    id: str
    status: str
    version: str

    @classmethod
    def of(cls, approval: Approval) -> "AskedVersion":
        version = approval.attempt if approval.status == "unknown" else approval.version
        return cls(approval.id, approval.status, str(version))

    def to_state(self, request: CallRequest) -> str:
        """The checksum needs no secret key, as every field is checked against the ledger and the caller."""
        arguments = Canonical(request.arguments, sort_keys=True).text
        return ".".join([*self, digest(self, request.name, request.caller.user, arguments)])

    @classmethod
    def from_state(cls, request: CallRequest) -> "AskedVersion":
        *fields, _ = str(request.state).rsplit(".", 3)
        if len(fields) != 3 or cls(*fields).to_state(request) != request.state:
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
        """Without a store, only the client can decide an approval or settle a call."""

    async def follow_up(
        self, result: ToolResult, request: CallRequest, ctx: ToolContext, is_new: bool = False
    ) -> ToolResult | InputRequired:
        """Ask the client about the result's approval, if any. `is_new` is false after the first answer."""
        while approval := await self._to_decide(result, is_new):
            is_new = False
            if not request.shows_forms or not await self._may_approve(approval, ctx):
                return await self._leave_undecided(approval, ctx, "there is nobody to ask")
            asked, question = AskedVersion.of(approval), _wording(approval)
            if request.elicit is None:
                form = {"mode": "form", "message": question, "requestedSchema": _FORM}
                return {
                    "resultType": "input_required",
                    "inputRequests": {_QUESTION: {"method": "elicitation/create", "params": form}},
                    "requestState": asked.to_state(request),
                }
            answer = await request.elicit(question, _FORM)
            if answer.action == "cancel":
                return await self._leave_undecided(approval, ctx, "the question was not answered")
            result = await self._decide(asked, answer, ctx)
        return self._with_directions(result)

    async def take_answer(self, request: CallRequest, ctx: ToolContext) -> ToolResult | InputRequired:
        """Continue a call that the client has repeated with its `requestState` and an answer."""
        asked, answer = AskedVersion.from_state(request), (request.responses or {}).get(_QUESTION)
        try:
            ctx = context_for_resume(ctx, (await self._executor.approval(asked.id)).run_id)
            approval = await self._front.approval(ASYNC, asked.id, ctx)
        except ApprovalError:
            raise invalid_state() from None
        if not isinstance(answer, ElicitResult) or not await self._may_approve(approval, ctx):
            result = await self._executor.resume(asked.id, ctx)
        elif answer.action == "cancel":
            return await self._leave_undecided(approval, ctx, "the question was not answered")
        else:
            result = await self._decide(asked, answer, ctx)
        return await self.follow_up(result, request, ctx)

    async def _to_decide(self, result: ToolResult, is_new: bool) -> Approval | None:
        # Without a store no operator can settle an unknown call, and it would block equal calls forever.
        is_stuck = result.status == "unknown" and is_new and not self._others_decide
        if not result.approval_id or not (result.status == "pending" or is_stuck):
            return None
        approval = await self._executor.approval(result.approval_id)
        return approval if approval.status == result.status and not (is_stuck and approval.parent) else None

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

    async def _decide(self, asked: AskedVersion, answer: ElicitResult, ctx: ToolContext) -> ToolResult:
        is_yes = answer.action == "accept" and (answer.content or {}).get("approve") is True
        with suppress(ApprovalError):  # someone else decided first, and `resume` reports how
            approval = await self._executor.approval(asked.id)
            by = ANONYMOUS if approval.user is None else approval.user
            is_current = AskedVersion.of(approval) == asked
            if is_current and approval.status == "pending":
                await self._front.decide(ASYNC, asked.id, ctx, Decision(is_yes, by=by), approval.version)
            elif is_current and is_yes:
                await self._executor.settle(asked.id, ran=False, by=by, attempt=approval.attempt)
        return await self._executor.resume(asked.id, ctx)

    async def _leave_undecided(self, approval: Approval, ctx: ToolContext, reason: str) -> ToolResult:
        """The call stays pending if someone else can decide it, and is denied otherwise."""
        if not self._others_decide:
            with suppress(ApprovalError):
                await self._executor.deny(approval.id, reason)
        return self._with_directions(await self._executor.resume(approval.id, ctx))

    def _with_directions(self, result: ToolResult) -> ToolResult:
        if result.status != "pending" or not result.approval_id or not self._others_decide:
            return result
        directions = f'Once it is decided, call {RESUME_TOOL} with approval_id "{result.approval_id}".'
        return replace(result, text=f"{result.text} {directions}")


def _wording(approval: Approval) -> str:
    return f"{_MAY_HAVE_RUN}\n{describe(approval)}" if approval.status == "unknown" else describe(approval)
