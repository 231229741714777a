"""An executor's tools as a pydantic-ai toolset."""

import copy
import marshal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from pydantic_core import from_json

from toolrail import Approval, CallDenied, Decision, Executor, ToolCall, ToolContext, ToolResult, ToolSpec
from toolrail.extend import ASYNC, Canonical, PreparedCall, digest, needs_extra, to_plain
from toolrail.frameworks._bridge import (
    NOT_ON_RECORD,
    Bridge,
    Calls,
    content_of,
    details_of,
    errors_as_result,
    has_not_run,
    may_pause,
    overlaps,
    person_in,
    refuse_if_cut_off,
)

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolDefinition, ToolFailed
    from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["as_toolset"]

_ASKED = "toolrail_asked"
"""The key in a response's metadata that holds each waiting call's approval id and version."""


def as_toolset(
    executor: Executor,
    *,
    context: Callable[[RunContext[Any]], ToolContext] | None = None,
    id: str | None = None,
) -> AbstractToolset[Any]:
    """For `Agent(toolsets=[...])`. A call that needs approval ends the run with `DeferredToolRequests`."""
    return _Toolset(Bridge(executor, context), id)


class _ParsedArguments(dict[str, Any]):
    """Arguments as a dict, for the framework's hooks, together with the model's original text."""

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
        """Quicker than parsing the text again. Marshal versions above 2 depend on reference counts."""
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
    if isinstance(arguments, _ParsedArguments) and arguments.is_unchanged():
        return arguments.text
    return arguments


class _PassThrough:
    """Replaces the framework's validator, since the executor validates."""

    def validate_json(self, input: Any, **_: Any) -> _ParsedArguments:
        return _ParsedArguments(input)

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input


@dataclass
class _Batch:
    """The calls that the framework runs together: a response's new calls, or its approved ones."""

    seen: set[str | None] = field(default_factory=set)
    paused: set[str | None] = field(default_factory=set)
    stopped: bool = False
    may_pause: bool | None = None


class _Toolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge, id: str | None) -> None:
        self._bridge = bridge
        self._id = id
        self._validator = _PassThrough()
        self._schemas: dict[str, tuple[tuple[ToolSpec, int], dict[str, Any]]] = {}
        self._batches = {False: _Batch(), True: _Batch()}

    @property
    def id(self) -> str | None:
        return self._id

    async def for_run_step(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        step = copy.copy(self)
        step._batches = {False: _Batch(), True: _Batch()}
        return step

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        caller = self._context(ctx)
        # The framework answers a denied call itself, and this is the next time that it calls the toolset.
        for denied in _latest_denials(ctx):
            await _Response(self._bridge, ctx, caller).record_denial(denied)
        return {spec.name: self._tool(spec) for spec in self._bridge.specs(caller)}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        request = ToolCall(name, _as_written(tool_args), ctx.tool_call_id)
        response = _Response(self._bridge, ctx, self._context(ctx))
        result = await errors_as_result(
            request, response.answer(request, self._batches[ctx.tool_call_approved])
        )
        if result.status != "ok":
            raise ToolFailed(result.text)  # unlike ModelRetry, a few of these do not end the run
        text, media = content_of(result)
        return [text, *(BinaryContent(m.data, media_type=m.mime_type) for m in media)] if media else text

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
            sequential=not overlaps(spec),
        )
        return ToolsetTool(toolset=self, tool_def=definition, max_retries=1, args_validator=self._validator)


class _Response:
    """Answers the calls of the model's last response."""

    def __init__(self, bridge: Bridge, run: RunContext[Any], ctx: ToolContext) -> None:
        self._bridge, self._front, self._run = bridge, bridge.front, run
        self._calls = Calls(bridge.front, ctx, ASYNC)
        self._index, self._response = -1, ModelResponse([])
        for index in reversed(range(len(run.messages))):
            if isinstance(message := run.messages[index], ModelResponse) and message.parts:
                self._index, self._response = index, message
                break

    @cached_property
    def _parts(self) -> dict[str | None, ToolCallPart]:
        return {part.tool_call_id: part for part in self._response.parts if isinstance(part, ToolCallPart)}

    async def answer(self, request: ToolCall, batch: _Batch) -> ToolResult:
        """The framework continues past a call that pauses, so the later calls have to pause too."""
        batch.seen.add(request.id)
        batch.paused.discard(request.id)
        if batch.may_pause is None:
            batch.may_pause = self._run.tool_call_approved or self._may_pause()
        is_keyed = batch.may_pause or self._bridge.executor.store is not None  # others are never replayed
        if is_keyed and (part := self._parts.get(request.id)):  # a call that code made has no part
            is_new = self._response.run_id == self._run.run_id and not self._run.tool_call_approved
            request.key = await self._key(part, is_new) if batch.may_pause else self._exact_key(part)
        if (reason := self._response.finish_reason) and (last := self._response.parts[-1]):
            is_last = isinstance(last, ToolCallPart) and last.tool_call_id == request.id
            refuse_if_cut_off(request, reason, is_last)
        found = await self._take_answer(request, batch) if self._run.tool_call_approved else None
        held, stopped = bool(batch.paused), batch.stopped
        call = await self._calls.prepare(request, found, as_recorded=True, held=held, stopped=stopped)
        result = await self._front.run(call)
        batch.stopped = batch.stopped or call.not_approved
        if result.status != "pending" or call.record_id is None:
            return result
        batch.paused.add(request.id)
        record = await self._calls.approval(result.approval_id or call.record_id)
        self._save_asked(request.id, record)
        details = details_of(record) | {"approval_id": result.approval_id}
        raise ApprovalRequired({"tool": record.tool, "arguments": record.arguments, **details})

    async def record_denial(self, denied: ToolReturnPart) -> None:
        denial = Decision(False, str(denied.content), by=denied.answered_by)
        asked = self._asked(denied.tool_call_id)
        await self._calls.record_denial(self._find(denied.tool_call_id), denial, asked[0] if asked else None)

    async def _take_answer(self, request: ToolCall, batch: _Batch) -> Approval | None:
        """Record the approval, and return the call's record. None if another toolset asked the question."""
        found, asked = await self._find(request.id), self._asked(request.id)
        if found is None and asked is not None:
            raise CallDenied(NOT_ON_RECORD)
        for earlier in takewhile(lambda id: id != request.id, self._parts):
            # The framework passes on only the calls that were approved.
            if earlier not in batch.seen and has_not_run(await self._find(earlier)):
                batch.stopped = True
        if found is not None and found.status in ("pending", "approved"):
            await self._approve(found, request, asked)
        return found

    async def _approve(self, found: Approval, request: ToolCall, asked: tuple[str, int] | None) -> None:
        """Arguments that differ from the recorded ones come from `ToolApproved(override_args=...)`."""
        recorded = await self._calls.prepare(replace(request, key=None), found, as_recorded=True, held=True)
        if recorded.request.refusal is not None:
            raise recorded.request.refusal
        approval_id, version = asked or (await self._first_question(found, recorded), 1)
        arguments = _parsed(request.arguments)
        is_edited = to_plain(arguments, is_result=False) != _parsed(recorded.request.arguments)
        if is_edited and approval_id != found.id:
            raise CallDenied(f"{found.tool} has started, so its arguments cannot be changed.")
        if is_edited and not found.version:
            raise CallDenied(f"{found.tool} was not run: only a call that needs approval can be changed.")
        if version and (found.version or approval_id != found.id):
            person = person_in(self._run.tool_call_metadata)
            decision = Decision(True, arguments=arguments if is_edited else None, **person)
            await self._calls.decide(approval_id, version, decision)

    async def _first_question(self, found: Approval, held: PreparedCall) -> str:
        """If a UI has dropped the history's metadata, an answer counts only for the call's first question."""
        log = (await self._front.record(ASYNC, found.id)).log
        if found.version or sum(entry.action == "paused" for entry in log) != 1:
            return found.id
        return (await self._front.run(held)).approval_id or found.id  # the call that a program waits for

    def _may_pause(self) -> bool:
        if self._bridge.executor.approver is not None:
            return False
        specs = (self._front.spec_named(part.tool_name) for part in self._parts.values())
        # An unknown name may be one of our tools, renamed by a wrapper.
        return self._bridge.guards_may_ask or any(spec is None or may_pause(spec) for spec in specs)

    # Which question an answer is for

    def _asked(self, call_id: str | None) -> tuple[str, int] | None:
        """The approval's id and version, from the answer's metadata or else the response's."""
        given = self._run.tool_call_metadata if call_id == self._run.tool_call_id else None
        if isinstance(given, Mapping) and given.get("approval_id") and "version" in given:
            return given["approval_id"], given["version"]
        asked = (self._response.metadata or {}).get(_ASKED, {}).get(call_id)
        return asked and (asked[0], asked[1])

    def _save_asked(self, call_id: str | None, record: Approval) -> None:
        """This keeps an answer that comes with an older copy of the history from a newer question."""
        if self._index >= 0:
            response = self._run.messages[self._index]
            metadata = response.metadata or {}
            asked = metadata.get(_ASKED, {}) | {call_id: [record.id, record.version]}
            # A copy, as the application may hold the old message.
            self._run.messages[self._index] = replace(response, metadata=metadata | {_ASKED: asked})

    # Keys

    async def _find(self, call_id: str | None) -> Approval | None:
        if (part := self._parts.get(call_id)) is None:
            return None
        if found := await self._calls.find(await self._key(part)):
            return found
        questions = (self._response.metadata or {}).get("toolrail_questions", {}).get(call_id, 0)
        call = (self._uses_of(part), questions, (part.tool_name, _parsed(part.args)))
        return await self._calls.find_format_1("pydantic-ai", self._run.conversation_id, call_id, *call)

    async def _key(self, part: ToolCallPart, is_new: bool = False) -> str:
        """A key without the timestamp, which a UI loses when it rebuilds a history.

        In a trimmed history with repeated call ids, an older call may have that key already. A response that
        `is_new`, because this run's model just wrote it, then gets the exact key.
        """
        arguments = Canonical(_parsed(part.args), sort_keys=True).text
        call = (part.tool_call_id, self._uses_of(part), part.tool_name, arguments)
        key, exact = digest("pydantic-ai", self._run.conversation_id, *call), self._exact_key(part)
        if (found := await self._calls.find(key)) is None:
            return key
        is_taken = is_new and found.created < self._response.timestamp.timestamp()
        return exact if is_taken or await self._calls.find(exact) else key

    def _exact_key(self, part: ToolCallPart) -> str:
        made = self._response.timestamp.isoformat()
        return digest("pydantic-ai", self._run.conversation_id, part.tool_call_id, made, part.tool_name)

    def _uses_of(self, part: ToolCallPart) -> int:
        """How many calls in the history have this id. Some servers give every call the same id."""
        parts = (other for message in self._run.messages for other in message.parts)
        return sum(isinstance(p, ToolCallPart) and p.tool_call_id == part.tool_call_id for p in parts)


def _latest_denials(ctx: RunContext[Any]) -> Iterator[ToolReturnPart]:
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            return
        for part in message.parts:
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                yield part
