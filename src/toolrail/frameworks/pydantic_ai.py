"""An executor's tools as a pydantic-ai toolset."""

import copy
import marshal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from pydantic_core import from_json

from toolrail import (
    Approval,
    ApprovalError,
    CallDenied,
    Decision,
    Executor,
    StoreError,
    ToolCall,
    ToolContext,
    ToolResult,
    ToolSpec,
)
from toolrail.extend import ASYNC, Canonical, PreparedCall, digest, logger, needs_extra, to_plain
from toolrail.frameworks._bridge import (
    Bridge,
    answered,
    content_of,
    has_not_run,
    heed_ending,
    may_pause,
    not_on_record,
    overlaps,
    person_in,
    shown,
)

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolDefinition, ToolFailed
    from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["as_toolset"]

_ASKED = "toolrail_asked"
"""In a response's metadata: for each call that waits, the id and the version of the record that was shown."""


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


@dataclass
class _Batch:
    """The calls that the framework makes together: a response's new ones, or those that have answers."""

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
        # The framework answers a denied call itself, so this is the first that a toolset hears of it.
        for denied in _latest_denials(ctx):
            try:
                await _Response(self._bridge, ctx, caller).note_denial(denied)
            except (ApprovalError, CallDenied):
                continue  # it is someone else's
            except StoreError:
                logger.exception("A denial was not recorded. Its approval stays open until it expires.")
        return {spec.name: self._tool(spec) for spec in self._bridge.specs(caller)}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        request = ToolCall(name, _as_written(tool_args), ctx.tool_call_id)
        response = _Response(self._bridge, ctx, self._context(ctx))
        result = await answered(request, response.answer(request, self._batches[ctx.tool_call_approved]))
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
    """The model's last response, whose calls are being answered."""

    def __init__(self, bridge: Bridge, run: RunContext[Any], ctx: ToolContext) -> None:
        self._bridge, self._front, self._run, self._ctx = bridge, bridge.front, run, ctx
        self._index, self._response = -1, ModelResponse([])
        for index in reversed(range(len(run.messages))):
            if isinstance(message := run.messages[index], ModelResponse) and message.parts:
                self._index, self._response = index, message
                break

    @cached_property
    def _parts(self) -> dict[str, ToolCallPart]:
        return {part.tool_call_id: part for part in self._response.parts if isinstance(part, ToolCallPart)}

    async def answer(self, request: ToolCall, batch: _Batch) -> ToolResult:
        """The framework goes on past a call that pauses, so the calls behind it have to pause too."""
        batch.seen.add(request.id)
        batch.paused.discard(request.id)
        if batch.may_pause is None:
            batch.may_pause = self._run.tool_call_approved or self._may_pause()
        if batch.may_pause or self._bridge.executor.store is not None:  # or a key would only fill the memory
            request.key = self._key(request, batch.may_pause)
        if (reason := self._response.finish_reason) and (last := self._response.parts[-1]):
            heed_ending(request, reason, isinstance(last, ToolCallPart) and last.tool_call_id == request.id)
        if self._run.tool_call_approved:
            call, result = await self._resume(request, batch)
        else:
            call = self._prepare(request, batch)
            result = await self._front.run(call)
        batch.stopped = batch.stopped or call.not_approved
        if result.status != "pending" or call.record_id is None:
            return result
        batch.paused.add(request.id)
        record = await self._front.approval(ASYNC, result.approval_id or call.record_id, self._ctx)
        self._mark(request.id, record)
        details = shown(record) | {"approval_id": result.approval_id}
        raise ApprovalRequired({"tool": record.tool, "arguments": record.arguments, **details})

    async def note_denial(self, denied: ToolReturnPart) -> None:
        if found := await self._find(denied.tool_call_id):
            approval_id, _ = self._asked(denied.tool_call_id) or (found.id, 1)
            denial = Decision(False, str(denied.content), by=denied.answered_by)
            await self._bridge.note_denial(ASYNC, self._ctx, approval_id, denial)

    async def _resume(self, request: ToolCall, batch: _Batch) -> tuple[PreparedCall, ToolResult]:
        found, asked = await self._find(request.id), self._asked(request.id)
        if found is None and asked is not None:
            raise not_on_record()
        for earlier in takewhile(lambda id: id != request.id, self._parts):
            # Only the calls that were approved come back.
            if earlier not in batch.seen and has_not_run(await self._find(earlier)):
                batch.stopped = True
        call = self._prepare(request, batch)
        if found is not None:  # or else what was approved was another toolset's question
            if found.status in ("pending", "approved"):
                await self._decide(found, request, asked)
            await self._bridge.take_up(ASYNC, self._ctx, call, found, as_recorded=True)
        return call, await self._front.run(call)

    async def _decide(self, found: Approval, request: ToolCall, asked: tuple[str, int] | None) -> None:
        """Arguments that differ from those on record come from `ToolApproved(override_args=...)`."""
        recorded = self._front.prepare(request, self._ctx, ASYNC, held=True)
        await self._front.take_up(recorded, found.id, as_recorded=True)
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
            await self._bridge.decide(ASYNC, self._ctx, approval_id, version, decision)

    async def _first_question(self, found: Approval, held: PreparedCall) -> str:
        """A history that has lost its metadata, as through a UI, can answer only what was asked first."""
        log = (await self._front.record(ASYNC, found.id)).log
        if found.version or sum(entry.action == "paused" for entry in log) != 1:
            return found.id
        return (await self._front.run(held)).approval_id or found.id  # the call that a program waits for

    def _prepare(self, request: ToolCall, batch: _Batch) -> PreparedCall:
        return self._front.prepare(request, self._ctx, ASYNC, held=bool(batch.paused), stopped=batch.stopped)

    # What the history holds

    def _asked(self, call_id: str | None) -> tuple[str, int] | None:
        """The record that the answer is for. The application may hand the question's metadata back."""
        given = self._run.tool_call_metadata if call_id == self._run.tool_call_id else None
        if isinstance(given, Mapping) and given.get("approval_id") and "version" in given:
            return given["approval_id"], given["version"]
        asked = (self._response.metadata or {}).get(_ASKED, {}).get(call_id)
        return asked and (asked[0], asked[1])

    def _mark(self, call_id: str | None, record: Approval) -> None:
        """An answer that comes with an older copy of the history then cannot reach a newer question."""
        if self._index >= 0:
            response = self._run.messages[self._index]
            metadata = response.metadata or {}
            asked = metadata.get(_ASKED, {}) | {call_id: [record.id, record.version]}
            # The caller may hold the old message.
            self._run.messages[self._index] = replace(response, metadata=metadata | {_ASKED: asked})

    async def _find(self, call_id: str | None) -> Approval | None:
        if (part := self._parts.get(call_id or "")) is None:
            return None
        if found := await self._bridge.find(ASYNC, self._ctx, self._lasting_key(part)):
            return found
        questions = (self._response.metadata or {}).get("toolrail_questions", {}).get(call_id, 0)
        call = (self._uses_of(part), questions, (part.tool_name, _parsed(part.args)))
        identity = ("pydantic-ai", self._run.conversation_id, call_id, *call)
        return await self._bridge.find_ticketed(ASYNC, self._ctx, *identity)

    def _key(self, request: ToolCall, may_pause: bool) -> str | None:
        if (part := self._parts.get(request.id or "")) is None:  # another toolset's code made the call
            return None
        if may_pause:
            return self._lasting_key(part)
        made = self._response.timestamp.isoformat()
        return digest("pydantic-ai", self._run.conversation_id, part.tool_call_id, made, request.name)

    def _lasting_key(self, part: ToolCallPart) -> str:
        """Made of what a history keeps when a UI rebuilds it, which a timestamp is not."""
        arguments = Canonical(_parsed(part.args), sort_keys=True).text
        call = (part.tool_call_id, self._uses_of(part), part.tool_name, arguments)
        return digest("pydantic-ai", self._run.conversation_id, *call)

    def _uses_of(self, part: ToolCallPart) -> int:
        """Some servers give every call the same id."""
        parts = (other for message in self._run.messages for other in message.parts)
        return sum(isinstance(p, ToolCallPart) and p.tool_call_id == part.tool_call_id for p in parts)

    def _may_pause(self) -> bool:
        if self._bridge.executor.approver is not None:
            return False
        specs = (self._front.spec_named(part.tool_name) for part in self._parts.values())
        # A name that is not ours may be a wrapper's for one that is.
        return self._bridge.guards_may_ask or any(spec is None or may_pause(spec) for spec in specs)


def _latest_denials(ctx: RunContext[Any]) -> Iterator[ToolReturnPart]:
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            return
        for part in message.parts:
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                yield part
