"""An executor's tools as function tools of the OpenAI Agents SDK."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import fields
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from toolrail import (
    Approval,
    ApprovalError,
    CallDenied,
    Decision,
    Executor,
    InvalidArguments,
    Media,
    StoreError,
    ToolCall,
    ToolContext,
    ToolResult,
    ToolSpec,
)
from toolrail.extend import (
    ASYNC,
    Unreadable,
    data_url,
    digest,
    family,
    file_name,
    find_rounded,
    logger,
    needs_extra,
    read_json,
)
from toolrail.frameworks._bridge import Bridge, answered, content_of, has_not_run, not_on_record, overlaps

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        AgentBase,
        FunctionTool,
        RunContextWrapper,
        Tool,
        ToolApprovalItem,
        ToolOutputFileContent,
        ToolOutputImage,
        ToolOutputText,
    )
    from agents.tool_context import ToolContext as CallContext

__all__ = ["as_tools"]

Run = RunContextWrapper[Any]

_NOBODY: Agent[Any] = Agent(name="toolrail")
_CONTEXT_FIELDS = {field.name for field in fields(ToolContext)}


def as_tools(executor: Executor, *, context: Callable[[Run], ToolContext] | None = None) -> list[Tool]:
    """For `Agent(tools=...)`. A call that needs approval becomes one of the run's `interruptions`."""
    bridge = Bridge(executor, context)
    specs = bridge.specs()
    asks = any(spec.policy.may_ask for spec in specs)
    return [_Export(bridge, spec, asks).tool() for spec in specs]


class _Waiting(NamedTuple):
    """A call that was listed among the run's interruptions."""

    version: int
    """Of its record then. 0 if it only waits for its turn."""
    follows: list[str]
    """The ids of the calls before it in its message that wait too."""


class _Export:
    def __init__(self, bridge: Bridge, spec: ToolSpec, asks: bool) -> None:
        """If any tool of the export `asks`, this one may have to wait behind it."""
        self._bridge, self._front, self._spec = bridge, bridge.front, spec
        self._pauses = asks and bridge.executor.approver is None
        self._follows_turns = asks or bridge.guards_may_ask
        self._may_ask = spec.policy.may_ask or bridge.guards_may_ask
        self._is_builtin = spec not in bridge.executor.registry

    def tool(self) -> FunctionTool:
        is_watched = self._follows_turns or self._bridge.executor.visible is not None
        return FunctionTool(
            name=self._spec.name,
            description=self._spec.description,
            params_json_schema=self._spec.json_schema(),
            on_invoke_tool=self._invoke,
            strict_json_schema=False,  # the SDK's rewrite makes optional arguments required
            is_enabled=self._is_enabled if is_watched else True,
            needs_approval=self._needs_approval if self._pauses else False,
        )

    async def _is_enabled(self, run: Run, agent: AgentBase[Any]) -> bool:
        """The SDK asks this before each turn, and again before it runs the turn's calls."""
        ctx = self._context(run)
        for note in "paused", "stopped":
            if _read_note(run, note):
                _write_note(run, note, "")
        # The SDK answers a rejected call itself, so this is the first that a tool hears of it.
        for call_id in self._waiting(run):
            if run.is_tool_approved(name := self._name_in(agent), call_id) is False:
                await self._note_denial(run, ctx, call_id, run.get_rejection_message(name, call_id))
        visible = self._bridge.executor.visible
        return visible is None or self._is_builtin or bool(visible(self._spec, ctx))

    async def _note_denial(self, run: Run, ctx: ToolContext, call_id: str, reason: str | None) -> None:
        try:
            if found := await self._find(run, ctx, call_id):
                await self._bridge.note_denial(ASYNC, ctx, found.id, Decision(False, reason))
        except (ApprovalError, CallDenied):
            pass  # it is someone else's
        except StoreError:
            logger.exception("A denial was not recorded. Its approval stays open until it expires.")
        _write_note(run, f"rejected.{call_id}", "yes")
        self._set_waiting(run, {id: each for id, each in self._waiting(run).items() if id != call_id})

    def _name_in(self, agent: AgentBase[Any]) -> str:
        """The application may have renamed the tool, or put it in a namespace."""
        ours = (t for t in agent.tools if isinstance(t, FunctionTool) and t.is_enabled == self._is_enabled)
        return next((tool.qualified_name for tool in ours), self._spec.name)

    async def _needs_approval(self, run: Run, arguments: dict[str, Any], call_id: str) -> bool:
        """Record the call without running it, if it may have to wait. The SDK can pause only here."""
        async with _in_order(f"asking {_run_id(run)}", overlaps=False):
            paused: list[str] = json.loads(_read_note(run, "paused") or "[]")
            if not (paused or self._may_ask):
                return False
            ctx = self._context(run)
            request = ToolCall(self._spec.name, arguments, call_id, key=_key(run, call_id))
            try:
                result = await self._front.run(self._front.prepare(request, ctx, ASYNC, held=True))
                question = await self._bridge.question(ASYNC, ctx, result)
            except (ApprovalError, StoreError):
                return False  # the executor still stands before the tool, and tells the model what is wrong
            if question is None and not (paused and result.status == "pending"):
                return False
            waiting = _Waiting(question.version if question else 0, paused)
            self._set_waiting(run, self._waiting(run) | {call_id: waiting})
            _write_note(run, "paused", json.dumps([*paused, call_id]))
            return True

    async def _invoke(self, run: CallContext[Any], arguments: str) -> Any:
        request = ToolCall(self._spec.name, arguments, run.tool_call_id)
        # Otherwise nothing asks for the result again, and a key would only fill the memory.
        if self._follows_turns or self._bridge.executor.store is not None:
            request.key = _key(run, run.tool_call_id)
        ctx, waiting = self._context(run), self._waiting(run).get(run.tool_call_id)
        async with _in_order(_run_id(run), overlaps(self._spec) and waiting is None):
            result = await answered(request, self._answer(run, ctx, request, waiting))
        text, media = content_of(result)
        return [ToolOutputText(text=text), *map(_attachment, media)] if media else text

    async def _answer(
        self, run: CallContext[Any], ctx: ToolContext, request: ToolCall, waiting: _Waiting | None
    ) -> ToolResult:
        stopped = self._follows_turns and bool(_read_note(run, "stopped"))
        found = await self._find(run, ctx, run.tool_call_id) if self._pauses else None
        if found is None and waiting is not None:
            raise not_on_record()
        for call_id in waiting.follows if waiting else ():
            is_rejected = bool(_read_note(run, f"rejected.{call_id}"))
            stopped = stopped or is_rejected or has_not_run(await self._find(run, ctx, call_id))
        is_approved = self._pauses and run.is_tool_approved(run.qualified_tool_name, run.tool_call_id) is True
        if found is not None:
            request.arguments = self._as_the_sdk_read(str(request.arguments))
        elif is_approved:  # after `always_approve`, or arguments that it cannot read, the SDK does not ask us
            await self._front.run(self._front.prepare(request, ctx, ASYNC, held=True))
            found = await self._find(run, ctx, run.tool_call_id)
        if is_approved and found and found.version and (version := waiting.version if waiting else 1):
            await self._bridge.decide(ASYNC, ctx, found.id, version, Decision(True))
        call = self._front.prepare(request, ctx, ASYNC, stopped=stopped)
        if found is not None:
            await self._bridge.take_up(ASYNC, ctx, call, found)
        result = await self._front.run(call)
        if call.not_approved:
            _write_note(run, "stopped", "yes")
        return result

    def _as_the_sdk_read(self, text: str) -> str | dict[str, Any]:
        """The call was recorded from the SDK's reading of its text, which rounds and drops repeated keys."""
        try:
            arguments = json.loads(text)
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):  # what the SDK cannot read was recorded as text
            return text
        parser = self._spec.parser
        if not _is_read_exactly(text) and parser.parse(text)[0] != parser.parse(arguments)[0]:
            raise InvalidArguments(
                f"{self._spec.name} was not run: a number is too long. Send it as a string."
            )
        return arguments

    async def _find(self, run: Run, ctx: ToolContext, call_id: str) -> Approval | None:
        if found := await self._bridge.find(ASYNC, ctx, _key(run, call_id)):
            return found
        if call_id not in self._waiting(run):
            return None
        return await self._bridge.find_ticketed(ASYNC, ctx, "openai-agents", _run_id(run), call_id)

    def _waiting(self, run: Run) -> dict[str, _Waiting]:
        listed = json.loads((self._pauses and _read_note(run, f"waiting.{self._spec.name}")) or "{}")
        if isinstance(listed, list):  # an older version kept only the ids
            return dict.fromkeys(listed, _Waiting(1, []))
        return {call_id: _Waiting(*each) for call_id, each in listed.items()}

    def _set_waiting(self, run: Run, waiting: dict[str, _Waiting]) -> None:
        _write_note(run, f"waiting.{self._spec.name}", json.dumps(waiting))

    def _context(self, run: Run) -> ToolContext:
        given = run.context
        if isinstance(given, dict) and given.keys() | {"trusted"} == _CONTEXT_FIELDS:
            given = ToolContext(**given)  # a saved state gives a dataclass back as a dict
        return self._bridge.context(run, given, _run_id(run))


class _Queue(dict[asyncio.Event, bool]):
    """For each call that has not ended: the event of its end, and whether it may overlap."""


_queues: WeakValueDictionary[tuple[int, str], _Queue] = WeakValueDictionary()


@asynccontextmanager
async def _in_order(name: str, overlaps: bool) -> AsyncIterator[None]:
    """The SDK starts a turn's calls together. They queue here, before any wait can change their order."""
    queue = _queues.setdefault((id(asyncio.get_running_loop()), name), _Queue())
    earlier = [end for end, other in queue.items() if not (other and overlaps)]
    queue[ended := asyncio.Event()] = overlaps
    try:
        for end in earlier:
            await end.wait()
        yield
    finally:
        del queue[ended]
        ended.set()


def _is_read_exactly(text: str) -> bool:
    """Whether `json.loads` reads the text as toolrail does, which keeps all of a number's digits."""
    try:
        read_json(text)
    except Unreadable:
        return False
    return find_rounded(text) is None


def _key(run: Run, call_id: str) -> str:
    """The SDK sees to it that one id stands for one call within a run."""
    return digest("openai-agents", _run_id(run), call_id)


def _run_id(run: Run) -> str:
    return _read_note(run, "run") or _write_note(run, "run", secrets.token_hex(12))


# A run has no id, and its saved state has no place for a tool's own data. It does keep the message of a
# rejection, so a note is written as the rejection of a tool that does not exist.
def _write_note(run: Run, name: str, text: str) -> str:
    item = ToolApprovalItem(agent=_NOBODY, raw_item={"type": "toolrail_note"}, tool_name=f"toolrail:{name}")
    run.reject_tool(item, always_reject=True, rejection_message=text)
    return text


def _read_note(run: Run, name: str) -> str | None:
    return run.get_rejection_message(f"toolrail:{name}", "note")


def _attachment(media: Media) -> ToolOutputImage | ToolOutputFileContent:
    if family(media) == "image":
        return ToolOutputImage(image_url=data_url(media))
    return ToolOutputFileContent(file_data=data_url(media), filename=file_name(media))
