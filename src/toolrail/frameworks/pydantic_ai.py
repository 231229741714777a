"""An executor's tools as a pydantic-ai toolset."""

import copy
import marshal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from toolrail._core.executor import Executor
from toolrail._core.invocation import Invocation
from toolrail._core.steps.approval.record import Decision
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import CallDenied
from toolrail._data.extras import needs_extra
from toolrail._runtime.on_loop import ASYNC
from toolrail._tools.spec import ToolSpec
from toolrail.frameworks._bridge import (
    Bridge,
    Ticket,
    answered,
    content_of,
    heed_ending,
    pause_of,
    ticket_key,
)

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolDefinition, ToolFailed
    from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["as_toolset"]

_QUESTIONS = "toolrail_questions"
"""In a response's metadata: how many further questions each of its calls has asked."""


def as_toolset(
    executor: Executor,
    *,
    context: Callable[[RunContext[Any]], ToolContext] | None = None,
    id: str | None = None,
) -> AbstractToolset[Any]:
    """For `Agent(toolsets=[...])`. A call that needs approval ends the run with `DeferredToolRequests`."""
    return _Toolset(Bridge(executor, context), id)


class _Written(dict[str, Any]):
    """Arguments as the framework's hooks expect them, with the text that they were read from."""

    def __init__(self, text: str) -> None:
        super().__init__(_parsed(text))
        self.text = text
        self._as_read = self._snapshot()

    def is_unchanged(self) -> bool:
        try:
            return self._snapshot() == self._as_read
        except ValueError:  # a hook put in something that is not plain data
            return False

    def _snapshot(self) -> bytes:
        """Quicker than reading the text again. Later versions of the format depend on reference counts."""
        return marshal.dumps(dict(self), 2)


def _parsed(arguments: str | Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(arguments, str):
        return dict(arguments or {})
    try:
        parsed = from_json(arguments or "{}")
    except (ValueError, TypeError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"INVALID_JSON": arguments}


def _as_written(arguments: dict[str, Any]) -> str | dict[str, Any]:
    """The model's own text, which keeps long decimals and repeated keys, unless a hook changed something."""
    if isinstance(arguments, _Written) and arguments.is_unchanged():
        return arguments.text
    return arguments


class _PassThrough:
    """Stands where the framework would validate."""

    def validate_json(self, input: Any, **_: Any) -> _Written:
        return _Written(input)

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input


class _Toolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge, id: str | None) -> None:
        self._bridge = bridge
        self._id = id
        self._validator = _PassThrough()
        self._schemas: dict[str, tuple[tuple[ToolSpec, int], dict[str, Any]]] = {}
        self._paused: dict[bool, str | None] = {}
        """The step's first paused call, among its new calls (False) and among those with answers (True)."""

    @property
    def id(self) -> str | None:
        return self._id

    async def for_run_step(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        step = copy.copy(self)
        step._paused = {}
        return step

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        caller = self._context(ctx)
        # The framework answers a denied call itself, so this is the first that a toolset hears of it.
        for denied in _latest_denials(ctx):
            await self._bridge.note_denial(ASYNC, _key(ctx, denied.tool_call_id), str(denied.content), caller)
        return {spec.name: self._tool(spec) for spec in self._bridge.specs(caller)}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        request = ToolCall(name, _as_written(tool_args), ctx.tool_call_id)
        if reply := next(
            (m for m in reversed(ctx.messages) if isinstance(m, ModelResponse) and m.parts), None
        ):
            last = reply.parts[-1]
            is_last = isinstance(last, ToolCallPart) and last.tool_call_id == request.id
            heed_ending(request, reply.finish_reason, is_last)
        call = Invocation(request, self._context(ctx), ASYNC)
        result = await self._answer_in_order(call, ctx)
        if result.status != "ok":
            raise ToolFailed(result.text)  # unlike ModelRetry, a few of these do not end the run
        text, media = content_of(result)
        return [text, *(BinaryContent(m.data, media_type=m.mime_type) for m in media)] if media else text

    async def _answer_in_order(self, call: Invocation, ctx: RunContext[Any]) -> ToolResult:
        """The framework goes on past a paused call, so the calls behind one have to pause too."""
        executor, is_answered = self._bridge.executor, ctx.tool_call_approved
        self._paused = {among: id for among, id in self._paused.items() if id != ctx.tool_call_id}
        held, spec = is_answered in self._paused, executor.registry.specs.get(call.request.name)
        if not (held or is_answered or (spec is not None and self._bridge.may_pause(spec))):
            return await executor._execute(call)
        try:
            return await answered(call, self._answer_or_pause(call, ctx, held))
        except ApprovalRequired:
            self._paused.setdefault(is_answered, ctx.tool_call_id)
            raise

    async def _answer_or_pause(self, call: Invocation, ctx: RunContext[Any], held: bool) -> ToolResult:
        bridge, call_id = self._bridge, ctx.tool_call_id
        ticket = await bridge.ticket(ASYNC, _key(ctx, call_id, call.request))
        if ticket is None or (ctx.tool_call_approved and not held):
            outcome = await self._advance(call, ticket, held)
            new = outcome if isinstance(outcome, Ticket) else pause_of(outcome)
            if new is None or (ticket is not None and not _count_question(ctx, call_id)):
                assert isinstance(outcome, ToolResult)
                return outcome
            ticket = await bridge.keep(ASYNC, _key(ctx, call_id, call.request), new)
        approval = await bridge.approval(ASYNC, ticket)
        shown = {"tool": approval.tool, "arguments": approval.arguments, "preview": approval.preview}
        raise ApprovalRequired({"approval_id": ticket.approval_id if ticket.asks else None, **shown})

    async def _advance(self, call: Invocation, ticket: Ticket | None, held: bool) -> Ticket | ToolResult:
        if ticket is not None:
            return await self._bridge.conclude(call, ticket, await self._decision(call, ticket))
        return await (self._bridge.reserve(call) if held else self._bridge.executor._execute(call))

    async def _decision(self, call: Invocation, ticket: Ticket) -> Decision:
        """Arguments that differ from those on record come from `ToolApproved(override_args=...)`."""
        record = await self._bridge.record(ASYNC, ticket)
        arguments = _parsed(call.request.arguments)
        if arguments == _parsed(record.request["arguments"]):
            return Decision(True)
        if record.waits_for:
            raise CallDenied(f"{record.tool} has started, so its arguments cannot be changed.")
        if not ticket.asks:
            raise CallDenied(f"{record.tool} was not run: only a call that needs approval can be changed.")
        return self._bridge.replacing(record, arguments)

    def _context(self, ctx: RunContext[Any]) -> ToolContext:
        # `run_id` changes at every resume. The conversation's id comes back with the message history.
        return self._bridge.context(ctx, ctx.deps, ctx.conversation_id, ctx.user_id)

    def _tool(self, spec: ToolSpec) -> ToolsetTool[Any]:
        known = self._schemas.get(spec.name)
        if known is None or known[0] != (spec, spec.revision):
            known = self._schemas[spec.name] = ((spec, spec.revision), spec.json_schema())
        definition = ToolDefinition(
            name=spec.name,
            description=spec.description or None,
            parameters_json_schema=known[1],
            sequential=not spec.policy.parallel_safe,
        )
        return ToolsetTool(toolset=self, tool_def=definition, max_retries=1, args_validator=self._validator)


def _find_calls(ctx: RunContext[Any], call_id: str | None) -> list[tuple[int, ToolCallPart]]:
    """The calls of that id with their places in the history. Some servers give every call the same id."""
    return [
        (index, part)
        for index, message in enumerate(ctx.messages)
        for part in message.parts
        if isinstance(part, ToolCallPart) and part.tool_call_id == call_id
    ]


def _key(ctx: RunContext[Any], call_id: str | None, request: ToolCall | None = None) -> str:
    found, questions = _find_calls(ctx, call_id), 0
    if found:
        index, part = found[-1]
        request = ToolCall(part.tool_name, part.args or {})
        questions = (ctx.messages[index].metadata or {}).get(_QUESTIONS, {}).get(call_id, 0)
    asked = request and (request.name, _parsed(request.arguments))
    return ticket_key("pydantic-ai", ctx.conversation_id, call_id, len(found), questions, asked)


def _count_question(ctx: RunContext[Any], call_id: str | None) -> bool:
    """Mark the history, so that an answer that comes with an older copy cannot reach the new question."""
    found = _find_calls(ctx, call_id)
    if found:
        index = found[-1][0]
        metadata = ctx.messages[index].metadata or {}
        counts = metadata.get(_QUESTIONS, {})
        marked = metadata | {_QUESTIONS: counts | {call_id: counts.get(call_id, 0) + 1}}
        ctx.messages[index] = replace(ctx.messages[index], metadata=marked)  # the caller may hold the old one
    return bool(found)


def _latest_denials(ctx: RunContext[Any]) -> Iterator[ToolReturnPart]:
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            return
        for part in message.parts:
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                yield part
