"""An executor's tools as function tools of the OpenAI Agents SDK."""

import asyncio
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from decimal import Decimal
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from toolrail._core.executor import Executor
from toolrail._core.invocation import Invocation
from toolrail._core.steps.approval.record import Decision
from toolrail._core.steps.locking import holding
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError, InvalidArguments, StoreError
from toolrail._data.extras import needs_extra
from toolrail._data.media import Media
from toolrail._runtime.locks import EXCLUSIVE, SHARED
from toolrail._runtime.on_loop import ASYNC
from toolrail._tools.spec import ToolSpec
from toolrail.frameworks._bridge import Bridge, Ticket, answered, content_of, ticket_key
from toolrail.providers._media import data_url, family, file_name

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
_PAUSED = "paused"
"""The note that a call of the current turn has paused."""

_asking: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()


def as_tools(executor: Executor, *, context: Callable[[Run], ToolContext] | None = None) -> list[Tool]:
    """For `Agent(tools=...)`. A call that needs approval becomes one of the run's `interruptions`."""
    bridge = Bridge(executor, context)
    specs = bridge.specs()
    pauses = any(_asks(bridge, spec) for spec in specs)
    return [_Export(bridge, spec, pauses).tool() for spec in specs]


def _asks(bridge: Bridge, spec: ToolSpec) -> bool:
    """The SDK pauses only before a tool starts."""
    return bridge.may_pause(spec) and bool(spec.policy.require_approval)


class _Export:
    def __init__(self, bridge: Bridge, spec: ToolSpec, pauses: bool) -> None:
        """If any tool of the export `pauses`, this one may have to wait behind it."""
        self._bridge = bridge
        self._spec = spec
        self._pauses = pauses
        self._asks = _asks(bridge, spec)
        self._is_builtin = spec not in bridge.executor.registry
        self._waiting_note = f"waiting.{spec.name}"

    def tool(self) -> FunctionTool:
        watches_turns = self._pauses or self._bridge.executor.visible is not None
        return FunctionTool(
            name=self._spec.name,
            description=self._spec.description,
            params_json_schema=self._spec.json_schema(),
            on_invoke_tool=self._invoke,
            strict_json_schema=False,  # the SDK's rewrite makes optional arguments required
            is_enabled=self._is_enabled if watches_turns else True,
            needs_approval=self._needs_approval if self._pauses else False,
        )

    async def _is_enabled(self, run: Run, agent: AgentBase[Any]) -> bool:
        """The SDK asks this before each turn, and again before it runs the turn's calls."""
        ctx = self._context(run)
        if _read_note(run, _PAUSED):
            _write_note(run, _PAUSED, "")
        await self._note_denials(run, agent, ctx)
        visible = self._bridge.executor.visible
        return visible is None or self._is_builtin or bool(visible(self._spec, ctx))

    async def _note_denials(self, run: Run, agent: AgentBase[Any], ctx: ToolContext) -> None:
        """The SDK answers a rejected call itself, so the next listing is the first that a tool hears."""
        for call_id in self._waiting(run):
            name = self._name_in(agent)
            if run.is_tool_approved(name, call_id) is False:
                reason = run.get_rejection_message(name, call_id)
                await self._bridge.note_denial(ASYNC, _key(run, call_id), reason, ctx)
                others = [other for other in self._waiting(run) if other != call_id]
                _write_note(run, self._waiting_note, json.dumps(others))

    def _name_in(self, agent: AgentBase[Any]) -> str:
        """The application may have renamed the tool, or put it in a namespace."""
        ours = (t for t in agent.tools if isinstance(t, FunctionTool) and t.is_enabled == self._is_enabled)
        return next((tool.qualified_name for tool in ours), self._spec.name)

    def _waiting(self, run: Run) -> list[str]:
        call_ids: list[str] = json.loads(_read_note(run, self._waiting_note) or "[]")
        return call_ids

    async def _needs_approval(self, run: Run, arguments: dict[str, Any], call_id: str) -> bool:
        # The SDK asks about a turn's calls together. They queue here, so that each knows of those before it.
        async with _asking.setdefault(id(run), asyncio.Lock()):
            held = bool(_read_note(run, _PAUSED))
            if not (held or self._asks) or not await self._must_wait(run, arguments, call_id, held):
                return False
            _write_note(run, _PAUSED, call_id)
            if call_id not in (waiting := self._waiting(run)):
                _write_note(run, self._waiting_note, json.dumps([*waiting, call_id]))
            return True

    async def _must_wait(self, run: Run, arguments: dict[str, Any], call_id: str, held: bool) -> bool:
        call = Invocation(ToolCall(self._spec.name, arguments, call_id), self._context(run), ASYNC)
        try:
            ticket = await self._bridge.ticket(ASYNC, _key(run, call_id)) or await self._reserve(run, call)
            if not isinstance(ticket, Ticket):
                return False
            return held or (ticket.asks and (await self._bridge.approval(ASYNC, ticket)).status == "pending")
        except (ApprovalError, StoreError):
            return False  # the executor still stands before the tool, and tells the model what is wrong

    async def _reserve(self, run: Run, call: Invocation) -> Ticket | ToolResult:
        reserved = await self._bridge.reserve(call)
        if isinstance(reserved, Ticket):
            return await self._bridge.keep(ASYNC, _key(run, call.request.id), reserved)
        return reserved

    async def _invoke(self, run: CallContext[Any], arguments: str) -> Any:
        spec, ctx = self._spec, self._context(run)
        call = Invocation(ToolCall(spec.name, arguments, run.tool_call_id), ctx, ASYNC)
        call.spec = spec
        recorded = self._asks or (self._pauses and run.tool_call_id in self._waiting(run))
        proceed = partial(self._answer, run) if recorded else self._bridge.executor._execute
        # The SDK starts a turn's calls together. They queue here, before any wait can change their order.
        demand = SHARED if spec.policy.parallel_safe else EXCLUSIVE
        result = await answered(call, holding(("openai-agents", _run_id(run)), demand, False, proceed, call))
        text, media = content_of(result)
        return [ToolOutputText(text=text), *map(_attachment, media)] if media else text

    async def _answer(self, run: CallContext[Any], call: Invocation) -> ToolResult:
        approved = run.is_tool_approved(run.qualified_tool_name, run.tool_call_id) is True
        ticket = await self._bridge.ticket(ASYNC, _key(run, run.tool_call_id))
        if ticket is None:
            if run.tool_call_id in self._waiting(run):
                raise ApprovalError("Its approval is not in the store.")
            # The SDK skips `needs_approval` after `always_approve`, and when it cannot read the arguments.
            reserved = await self._reserve(run, call)
            if not isinstance(reserved, Ticket):
                return reserved
            ticket = reserved
        else:
            _check_same_reading(call)
        return await self._bridge.conclude(call, ticket, Decision(True) if approved else None)

    def _context(self, run: Run) -> ToolContext:
        given = run.context
        if isinstance(given, dict) and given.keys() == _CONTEXT_FIELDS:
            given = ToolContext(**given)  # a saved state gives a dataclass back as a dict
        return self._bridge.context(run, given, _run_id(run))


def _check_same_reading(call: Invocation) -> None:
    """The call was recorded from the SDK's reading of its text, which rounds and drops repeated keys."""
    text, parser = str(call.request.arguments), call.spec.parser
    exact, _ = parser.parse(text)
    numbers: list[str] = []
    with suppress(ValueError):  # what the SDK cannot read was recorded as text
        json.loads(text, parse_float=numbers.append)
        rounded = any(Decimal(number) != Decimal(repr(float(number))) for number in numbers)
        if rounded and parser.parse(json.loads(text))[0] != exact:
            raise InvalidArguments(f"{call.name} was not run: a number is too long. Send it as a string.")


def _key(run: Run, call_id: str | None) -> str:
    """The SDK sees to it that one id stands for one call within a run."""
    return ticket_key("openai-agents", _run_id(run), call_id)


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
