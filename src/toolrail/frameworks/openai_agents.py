"""An executor's tools as function tools of the OpenAI Agents SDK."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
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
    ToolDefinitionError,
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
    needs_extra,
    read_json,
)
from toolrail.frameworks._bridge import (
    NOT_ON_RECORD,
    Bridge,
    Calls,
    content_of,
    errors_as_result,
    has_not_run,
    may_pause,
    overlaps,
)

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
_SAVED_CONTEXT = ToolContext().model_dump().keys()
_SAVED_CONTEXT_0_1 = {"run_id", "user", "state"}


def as_tools(executor: Executor, *, context: Callable[[Run], ToolContext] | None = None) -> list[Tool]:
    """For `Agent(tools=...)`. A call that needs approval becomes one of the run's `interruptions`."""
    bridge = Bridge(executor, context)
    specs = bridge.specs()
    pauses = executor.approver is None and any(spec.policy.may_ask for spec in specs)
    stops = bridge.guards_may_ask or any(map(may_pause, specs))
    return [_ExportedTool(bridge, spec, pauses, stops).tool() for spec in specs]


class _Waiting(NamedTuple):
    """A call that was listed among the run's interruptions."""

    version: int
    """The version of its approval at that time. 0 if it only waits for an earlier call."""
    follows: list[str]
    """The ids of the reply's earlier calls that wait too."""


class _ExportedTool:
    def __init__(self, bridge: Bridge, spec: ToolSpec, pauses: bool, stops: bool) -> None:
        """The flags say whether any exported tool can pause the run, or stop a reply's later calls."""
        self._bridge, self._front, self._spec = bridge, bridge.front, spec
        self._pauses, self._stops = pauses, stops
        self._may_ask = spec.policy.may_ask or bridge.guards_may_ask
        self._visible = bridge.executor.visible if spec in bridge.executor.registry else None

    def tool(self) -> FunctionTool:
        return FunctionTool(
            name=self._spec.name,
            description=self._spec.description,
            params_json_schema=self._spec.json_schema(),
            on_invoke_tool=self._invoke,
            strict_json_schema=False,  # the SDK's rewrite makes optional arguments required
            is_enabled=self._is_enabled if self._stops or self._visible else True,
            needs_approval=self._needs_approval if self._pauses else False,
        )

    async def _is_enabled(self, run: Run, agent: AgentBase[Any]) -> bool:
        """The SDK calls this before each turn and before the turn's calls, so the turn is reset here."""
        _run_id(run)  # the id must be in the saved state, and the SDK may pause without calling any tool
        if _read_note(run, "stopped"):
            _write_note(run, "stopped", "")
        if paused := _read_note(run, "paused"):
            _write_note(run, "paused", "")
        if paused is not None:  # the run has paused at least once
            await self._record_denials(run, agent)
        return self._visible is None or bool(self._visible(self._spec, self._context(run)))

    async def _record_denials(self, run: Run, agent: AgentBase[Any]) -> None:
        """The SDK answers a rejected call itself, without invoking the tool."""
        for call_id in self._waiting(run):
            # The application may have renamed the tool, or put it in a namespace.
            ours = (
                t for t in agent.tools if isinstance(t, FunctionTool) and t.is_enabled == self._is_enabled
            )
            name = next((tool.qualified_name for tool in ours), self._spec.name)
            if run.is_tool_approved(name, call_id) is False:
                calls, denial = self._calls(run), Decision(False, run.get_rejection_message(name, call_id))
                await calls.record_denial(self._find(run, calls, call_id), denial)
                _write_note(run, f"rejected.{call_id}", "yes")
                self._set_waiting(run, {id: each for id, each in self._waiting(run).items() if id != call_id})

    async def _needs_approval(self, run: Run, arguments: dict[str, Any], call_id: str) -> bool:
        """Record the call without running it, if it may have to wait. The SDK can pause only here."""
        async with _in_order(f"asking {_run_id(run)}", overlaps=False):
            paused: list[str] = json.loads(_read_note(run, "paused") or "[]")
            if not (paused or self._may_ask):
                return False
            calls = self._calls(run)
            try:
                result = await calls.hold(
                    ToolCall(self._spec.name, arguments, call_id, key=_key(run, call_id))
                )
                question = await calls.question(result)
            except (ApprovalError, StoreError):
                return False  # the executor checks the call again, and tells the model what is wrong
            if question is None and not (paused and result.status == "pending"):
                return False
            waiting = _Waiting(question.version if question else 0, paused)
            self._set_waiting(run, self._waiting(run) | {call_id: waiting})
            _write_note(run, "paused", json.dumps([*paused, call_id]))
            return True

    async def _invoke(self, run: CallContext[Any], arguments: str) -> Any:
        request = ToolCall(self._spec.name, arguments, run.tool_call_id)
        calls, waiting = self._calls(run), self._waiting(run).get(run.tool_call_id)
        async with _in_order(_run_id(run), overlaps(self._spec) and waiting is None):
            result = await errors_as_result(request, self._answer(run, calls, request, waiting))
        text, media = content_of(result)
        return [ToolOutputText(text=text), *map(_attachment, media)] if media else text

    async def _answer(
        self, run: CallContext[Any], calls: Calls, request: ToolCall, waiting: _Waiting | None
    ) -> ToolResult:
        is_approved = run.is_tool_approved(run.qualified_tool_name, run.tool_call_id) is True
        may_be_recorded = self._pauses and (
            is_approved or self._may_ask or _read_note(run, "paused") is not None
        )
        # Other calls are never replayed, so a key would only use memory.
        if is_approved or may_be_recorded or self._bridge.executor.store is not None:
            request.key = _key(run, run.tool_call_id)
        stopped = self._stops and bool(_read_note(run, "stopped"))
        for call_id in waiting.follows if waiting else ():
            is_rejected = bool(_read_note(run, f"rejected.{call_id}"))
            stopped = stopped or is_rejected or has_not_run(await self._find(run, calls, call_id))
        found = (
            await self._take_answer(run, calls, request, waiting, is_approved) if may_be_recorded else None
        )
        call = await calls.prepare(request, found, stopped=stopped)
        result = await self._front.run(call)
        # The SDK cannot pause now, so the calls after a pending one cannot wait for it.
        if self._stops and (call.not_approved or result.status == "pending"):
            _write_note(run, "stopped", "yes")
        return result

    async def _take_answer(
        self,
        run: CallContext[Any],
        calls: Calls,
        request: ToolCall,
        waiting: _Waiting | None,
        is_approved: bool,
    ) -> Approval | None:
        """Record the SDK's approval, if there is one, and return the call's record."""
        if found := await self._find(run, calls, run.tool_call_id):
            request.arguments = self._as_the_sdk_read(str(request.arguments))
        elif waiting is not None:
            raise CallDenied(NOT_ON_RECORD)
        elif is_approved:  # the SDK skips `needs_approval` after `always_approve`, and for invalid JSON
            await calls.hold(request)
            found = await self._find(run, calls, run.tool_call_id)
        if is_approved and found and found.version and (version := waiting.version if waiting else 1):
            await calls.decide(found.id, version, Decision(True))
        return found

    def _as_the_sdk_read(self, text: str) -> str | dict[str, Any]:
        """The call was recorded as the SDK parsed it, with rounded numbers and without repeated keys."""
        try:
            arguments = json.loads(text)
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):  # arguments that the SDK cannot parse were recorded as text
            return text
        parser = self._spec.parser
        if not _is_read_exactly(text) and parser.parse(text)[0] != parser.parse(arguments)[0]:
            raise InvalidArguments(
                f"{self._spec.name} was not run: a number is too long. Send it as a string."
            )
        return arguments

    async def _find(self, run: Run, calls: Calls, call_id: str) -> Approval | None:
        found = await calls.find(_key(run, call_id))
        if found is None and call_id in self._waiting(run):
            return await calls.find_format_1("openai-agents", _run_id(run), call_id)
        return found

    def _waiting(self, run: Run) -> dict[str, _Waiting]:
        listed = json.loads((self._pauses and _read_note(run, f"waiting.{self._spec.name}")) or "{}")
        if isinstance(listed, list):  # release 0.1.0 kept only the ids
            return dict.fromkeys(listed, _Waiting(1, []))
        return {call_id: _Waiting(*each) for call_id, each in listed.items()}

    def _set_waiting(self, run: Run, waiting: dict[str, _Waiting]) -> None:
        _write_note(run, f"waiting.{self._spec.name}", json.dumps(waiting))

    def _calls(self, run: Run) -> Calls:
        return Calls(self._front, self._context(run), ASYNC)

    def _context(self, run: Run) -> ToolContext:
        given = _restored(run.context) if self._bridge.to_context is None else None
        return self._bridge.context(run, given, _run_id(run))


def _restored(given: Any) -> Any:
    """The SDK saves a `ToolContext` by its `model_dump`, and loads it as a dict."""
    if not isinstance(given, dict) or given.keys() not in (_SAVED_CONTEXT, _SAVED_CONTEXT_0_1):
        return given
    fields = dict(given)
    if fields.pop("state_omitted", False):
        raise ToolDefinitionError(
            "A saved RunState does not hold ctx.state, which may have secrets, so the call was not run. "
            "Load it with RunState.from_string(..., context_override=ctx)."
        )
    return ToolContext(**fields)


class _Queue(dict[asyncio.Event, bool]):
    """For each unfinished call: an event that is set when it ends, and whether it may overlap others."""


_queues: WeakValueDictionary[tuple[int, str], _Queue] = WeakValueDictionary()


@asynccontextmanager
async def _in_order(name: str, overlaps: bool) -> AsyncIterator[None]:
    """The SDK starts a turn's calls together. They queue here, before an await can reorder them."""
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
    """The SDK ensures that call ids are unique within a run."""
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
