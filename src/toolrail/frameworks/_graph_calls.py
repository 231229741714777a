"""Answers the calls of a model's message, which LangGraph starts all at once, in the model's order.

A call runs only when it reaches its own tool, since middleware may change it or answer in its place. The
first call that has to wait for a person asks about the rest of the message too.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cachetools import LRUCache
from langchain_core.messages import AIMessage
from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime as Graph

from toolrail import Approval, CallDenied, Runtime, ToolCall, ToolResult, ToolSpec
from toolrail.extend import Canonical, Signal, digest, logger
from toolrail.frameworks._bridge import (
    Bridge,
    Context,
    answered,
    heed_ending,
    may_pause,
    overlaps,
    ticket_key,
)
from toolrail.frameworks._interrupts import MAX_OPEN, task_of

PATIENCE_SECONDS = 10.0
"""When a call gives up on an earlier one that never reaches toolrail. It is then refused, not run."""

_ENDING_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
"""Where each of LangChain's chat models says why a reply ended."""


@dataclass(eq=False)
class Place:
    """How far one call of a message has come, in one `invoke`."""

    overlaps: bool
    arrived: Signal = field(default_factory=Signal)
    left: Signal = field(default_factory=Signal)
    paused: bool = False
    not_approved: bool = False
    is_missing: bool = False


class Messages:
    """The places of one export's calls, in each message that is being answered."""

    def __init__(self, specs: Mapping[str, ToolSpec]) -> None:
        self.specs = specs
        self._places: LRUCache[tuple[Any, ...], dict[str, Place]] = LRUCache(MAX_OPEN)
        self._lock = threading.Lock()

    @cached_property
    def may_pause(self) -> bool:
        return any(map(may_pause, self.specs.values()))

    def read(self, graph: Graph[Any], state: Any) -> tuple[AIMessage | None, dict[str, Place]]:
        """The model's last message, and by id the places of our calls that nobody has answered."""
        messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
        answered_ids = set()
        for message in reversed(messages) if isinstance(messages, list) else ():
            if isinstance(message, AIMessage):
                break
            answered_ids.add(getattr(message, "tool_call_id", None))
        else:
            return None, {}
        if len(message.tool_calls) < 2 or (info := graph.execution_info) is None:
            return message, {}
        key = (graph.control, info.checkpoint_id, message.id or info.task_id)
        with self._lock:
            if key not in self._places:
                self._places[key] = {
                    id: Place(overlaps(self.specs[call["name"]]))
                    for call in message.tool_calls
                    if (id := call["id"]) and id not in answered_ids and call["name"] in self.specs
                }
            return message, self._places[key]


class GraphCall:
    """A call that runs at most once however often its node does, and interrupts the graph for approval."""

    def __init__(
        self,
        bridge: Bridge,
        messages: Messages,
        graph: Graph[Any],
        state: Any,
        ctx: Context,
        runtime: Runtime,
    ) -> None:
        assert graph.execution_info is not None
        self._bridge, self._front, self._ctx, self._runtime = bridge, bridge.front, ctx, runtime
        self._tools = messages.specs
        self._task = task_of(graph.execution_info, graph.control or object())
        self._message, self._places = messages.read(graph, state)
        # With none of these, nothing would ask for a result again, and it would only fill the memory.
        has_thread, has_store = self._task.info.thread_id is not None, bridge.executor.store is not None
        self._is_keyed = has_thread or has_store or bridge.guards_may_ask or messages.may_pause
        self._scope = (self._message and self._message.id) or self._task.info.task_id

    async def answer(self, request: ToolCall) -> ToolResult:
        self._heed_ending(request)
        place = self._places.get(request.id or "") or Place(overlaps=False)
        place.arrived.set()
        place.paused = False
        try:
            return await answered(request, self._answer(request, place))
        except GraphInterrupt:
            place.paused = True
            raise
        finally:
            place.left.set()

    async def _answer(self, request: ToolCall, place: Place) -> ToolResult:
        place.not_approved = True  # unless the executor is reached, and says otherwise
        occurrence = 1
        if self._is_keyed:
            occurrence = self._task.occurrence(key := self._key(request))
            request.key = f"{key}/{occurrence}"
        earlier = self._before(place)
        ahead = {id: other for id, other in earlier.items() if not (other.overlaps and place.overlaps)}
        try:
            await self._wait_for(ahead, request)
            await self._record_answers()
            await self._skip_failed_attempts(request)
            result = await self._run(request, occurrence, place, ahead)
            if result.status == "pending" and len(ahead) < len(earlier):
                # A guard held it. A neighbour may be asking too, or recording the answers.
                await self._wait_for(earlier, request)
                result = await self._run(request, occurrence, place, earlier)
        except GraphInterrupt:
            place.not_approved = False
            raise
        if question := await self._bridge.question(self._runtime, self._ctx, result):
            questions = {each.id: each for each in (question, *await self._later_questions(request))}
            raise self._task.ask(request.name, list(questions.values()))
        return result

    async def _run(
        self, request: ToolCall, occurrence: int, place: Place, ahead: dict[str, Place]
    ) -> ToolResult:
        stopped = any(other.not_approved for other in ahead.values())
        call = self._front.prepare(request, self._ctx, self._runtime, stopped=stopped)
        if old := await self._ticketed(request, occurrence):
            await self._front.take_up(call, old.id)
        result = await self._front.run(call)
        place.not_approved = call.not_approved
        return result

    async def _record_answers(self) -> None:
        if self._task.info.thread_id is None:
            return
        for approval_id, version, decision in await self._task.answers(self._runtime, self._tools):
            if decision is None:  # this still refuses a caller who is not the one that was asked
                await self._bridge.approval(self._runtime, self._ctx, approval_id)
            else:
                await self._bridge.decide(self._runtime, self._ctx, approval_id, version, decision)

    async def _later_questions(self, asking: ToolCall) -> list[Approval]:
        """Record the rest of the message without running it, and give what has to be decided there."""
        questions, ids = [], list(self._places)
        stopped = any(place.not_approved for place in self._places.values() if place.left.is_set)
        for id in ids[ids.index(asking.id) + 1 :] if asking.id in ids else ():
            request = self._as_written(id)
            if await self._ticketed(request, 1) is None:
                call = self._front.prepare(request, self._ctx, self._runtime, held=True, stopped=stopped)
                if question := await self._bridge.question(
                    self._runtime, self._ctx, await self._front.run(call)
                ):
                    questions.append(question)
        return questions

    async def _skip_failed_attempts(self, request: ToolCall) -> None:
        """A node's `RetryPolicy` is for the calls that failed. One that a person approved was to run once."""
        for _ in range(1, self._task.info.node_attempt):
            found = await self._bridge.find(self._runtime, self._ctx, str(request.key))
            if found is None or (found.version and self._bridge.executor.approver is None):
                return
            if (await self._front.record(self._runtime, found.id)).status != "error":
                return
            request.key = f"{request.key}/retry"

    # Order

    def _before(self, place: Place) -> dict[str, Place]:
        earlier: dict[str, Place] = {}
        for id, other in self._places.items():
            if other is place:
                return earlier
            earlier[id] = other
        return {}

    async def _wait_for(self, earlier: dict[str, Place], request: ToolCall) -> None:
        """Wait until the earlier calls have ended. If one has paused, so does this."""
        for id, place in earlier.items():
            if not place.arrived.is_set and self._task.info.thread_id is not None:
                await self._look_up(id, place)
            if not place.arrived.is_set and not place.is_missing:
                place.is_missing = not await self._runtime.wait(place.arrived, PATIENCE_SECONDS)
            if not place.arrived.is_set:
                logger.warning(
                    "Call %s did not reach toolrail. List as_middleware before other middleware.", id
                )
                raise CallDenied(
                    f"{request.name} was not run: an earlier call of this reply was not made. Send it again."
                )
            if not place.left.is_set:
                await self._runtime.wait(place.left)
            if place.paused:
                raise self._task.pause()

    async def _look_up(self, id: str, place: Place) -> None:
        """A call that has a task of its own, and ended before the graph paused, does not come again."""
        if await self._task.has_ended_elsewhere(self._runtime, id):
            request = self._as_written(id)
            found = await self._bridge.find(self._runtime, self._ctx, str(request.key))
            found = found or await self._ticketed(request, 1)
            if not place.arrived.is_set:
                place.not_approved = found is not None and found.status in ("denied", "expired")
                place.arrived.set()
                place.left.set()

    # Keys

    def _key(self, request: ToolCall) -> str:
        # Without a thread nothing is resumed, so an equal message in another `invoke` is a new one.
        thread = str(self._task.info.thread_id or self._task.info.checkpoint_id)
        arguments = Canonical(request.arguments, sort_keys=True).text
        return digest("langgraph", thread, self._scope, request.id, request.name, arguments)

    def _as_written(self, call_id: str) -> ToolCall:
        assert self._message is not None
        call = next(call for call in self._message.tool_calls if call["id"] == call_id)
        request = ToolCall(call["name"], call["args"], call_id)
        request.key = f"{self._key(request)}/1"
        self._heed_ending(request)
        return request

    async def _ticketed(self, request: ToolCall, occurrence: int) -> Approval | None:
        if self._bridge.executor.store is None or (thread := self._task.info.thread_id) is None:
            return None
        call = ticket_key(thread, self._scope, request.id, request.name, request.arguments)
        return await self._bridge.find_ticketed(self._runtime, self._ctx, "langgraph", call, occurrence)

    def _heed_ending(self, request: ToolCall) -> None:
        message = self._message
        if message is None or not (
            reasons := list(filter(None, map(message.response_metadata.get, _ENDING_KEYS)))
        ):
            return
        if request.id in (ids := [call["id"] for call in message.tool_calls]):
            for reason in reasons:
                heed_ending(request, _said_once(reason), is_last=request.id == ids[-1])


def _said_once(reason: Any) -> Any:
    """LangChain joins a reason that came in several chunks, as in "lengthlength"."""
    return reason[: (reason + reason).find(reason, 1)] if type(reason) is str else reason
