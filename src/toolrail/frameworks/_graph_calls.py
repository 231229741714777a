"""Runs the calls of a model's message in order, although LangGraph starts them all at once.

A call runs only when it reaches its own tool, since middleware may change it or answer it first. The first
call that has to wait for a person also asks about the rest of the message.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from cachetools import LRUCache
from langchain_core.messages import AIMessage
from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime as Graph

from toolrail import Approval, CallDenied, Runtime, ToolCall, ToolContext, ToolResult, ToolSpec
from toolrail.extend import Canonical, Signal, digest, logger
from toolrail.frameworks._bridge import (
    Bridge,
    Calls,
    errors_as_result,
    format_1_key,
    may_pause,
    overlaps,
    refuse_if_cut_off,
)
from toolrail.frameworks._interrupts import MAX_OPEN, node_run_of

PATIENCE_SECONDS = 10.0
"""How long a call waits for an earlier one to reach toolrail. After that it is refused."""

_FINISH_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
"""Where each of LangChain's chat models says why a reply ended."""


@dataclass(eq=False)
class CallProgress:
    """How far one call of a message has come, in one `invoke`."""

    overlaps: bool
    started: Signal = field(default_factory=Signal)
    ended: Signal = field(default_factory=Signal)
    paused: bool = False
    not_approved: bool = False
    is_missing: bool = False

    @contextmanager
    def running(self) -> Iterator[None]:
        self.started.set()
        self.paused = False
        try:
            yield
        except GraphInterrupt:
            self.paused = True
            raise
        finally:
            self.ended.set()


class OpenMessages:
    """Tracks one export's calls in each message that is being answered."""

    def __init__(self, specs: Mapping[str, ToolSpec]) -> None:
        self.specs = specs
        self._progress: LRUCache[tuple[Any, ...], dict[str, CallProgress]] = LRUCache(MAX_OPEN)
        self._lock = threading.Lock()

    def read(self, graph: Graph[Any], state: Any) -> tuple[AIMessage | None, dict[str, CallProgress]]:
        """Return the model's last message, and the progress of its unanswered calls by id."""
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
            if key not in self._progress:
                self._progress[key] = {
                    id: CallProgress(overlaps(self.specs[call["name"]]))
                    for call in message.tool_calls
                    if (id := call["id"]) and id not in answered_ids and call["name"] in self.specs
                }
            return message, self._progress[key]


class GraphCall:
    """A call that runs at most once however often its node does, and interrupts the graph for approval."""

    def __init__(
        self,
        bridge: Bridge,
        messages: OpenMessages,
        graph: Graph[Any],
        state: Any,
        ctx: ToolContext,
        runtime: Runtime,
    ) -> None:
        self._front, self._runtime, self._tools = bridge.front, runtime, messages.specs
        self._calls = Calls(bridge.front, ctx, runtime)
        self._node = node_run_of(graph)
        self._thread = self._node.info.thread_id
        has_store = bridge.executor.store is not None
        self._keys_all = self._thread is not None or has_store or bridge.guards_may_ask
        self._message, self._progress = messages.read(graph, state)
        self._scope = (self._message and self._message.id) or self._node.info.task_id

    async def answer(self, request: ToolCall) -> ToolResult:
        self._refuse_if_cut_off(request)
        own = self._progress.get(request.id or "") or CallProgress(overlaps=False)
        with own.running():
            return await errors_as_result(request, self._answer(request, own))

    async def _answer(self, request: ToolCall, own: CallProgress) -> ToolResult:
        own.not_approved = True  # so that a failure before the executor stops the later calls
        occurrence = 1
        if self._needs_key(self._tools[request.name]):
            occurrence = self._node.count(key := self._key(request))
            request.key = f"{key}/{occurrence}"
        in_order = self._progress.items() if request.id in self._progress else ()
        earlier = dict(takewhile(lambda item: item[1] is not own, in_order))
        blocking = {id: other for id, other in earlier.items() if not (other.overlaps and own.overlaps)}
        try:
            await self._wait_for(blocking, request)
            await self._record_answers()
            await self._skip_failed_attempts(request)
            result = await self._run(request, occurrence, own, blocking)
            if result.status == "pending" and len(blocking) < len(earlier):
                # A guard held it. An overlapping call may be asking too, or recording the answers.
                await self._wait_for(earlier, request)
                result = await self._run(request, occurrence, own, earlier)
        except GraphInterrupt:
            own.not_approved = False
            raise
        if question := await self._calls.question(result):
            questions = {each.id: each for each in (question, *await self._later_questions(request))}
            raise self._node.ask(request.name, list(questions.values()))
        return result

    async def _run(
        self, request: ToolCall, occurrence: int, own: CallProgress, earlier: dict[str, CallProgress]
    ) -> ToolResult:
        stopped = any(other.not_approved for other in earlier.values())
        call = await self._calls.prepare(
            request, await self._find_format_1(request, occurrence), stopped=stopped
        )
        result = await self._front.run(call)
        own.not_approved = call.not_approved
        return result

    async def _record_answers(self) -> None:
        if self._thread is None:
            return
        for approval_id, version, decision in await self._node.answers(self._runtime, self._tools):
            if decision is None:  # this still refuses a caller other than the one that was asked
                await self._calls.approval(approval_id)
            else:
                await self._calls.decide(approval_id, version, decision)

    async def _later_questions(self, asking: ToolCall) -> list[Approval]:
        """Record the rest of the message without running it, and return the approvals that it needs."""
        questions, ids = [], list(self._progress)
        stopped = any(each.not_approved for each in self._progress.values() if each.ended.is_set)
        for id in ids[ids.index(asking.id) + 1 :] if asking.id in ids else ():
            request = self._as_written(id)
            if await self._find_format_1(request) is None:
                questions.append(await self._calls.question(await self._calls.hold(request, stopped)))
        return list(filter(None, questions))

    async def _skip_failed_attempts(self, request: ToolCall) -> None:
        """When a `RetryPolicy` reruns the node, give a failed call a new key, unless a person approved it."""
        for _ in range(1, self._node.info.node_attempt):
            found = await self._calls.find(request.key) if request.key else None
            if found is None or (found.version and self._front.executor.approver is None):
                return
            if (await self._front.record(self._runtime, found.id)).status != "error":
                return
            request.key = f"{request.key}/retry"

    async def _wait_for(self, earlier: dict[str, CallProgress], request: ToolCall) -> None:
        """Wait until the earlier calls have ended. If one has paused, this call pauses too."""
        for id, other in earlier.items():
            if not other.started.is_set and self._thread is not None:
                await self._load_if_ended(id, other)
            if not other.started.is_set and not other.is_missing:
                other.is_missing = not await self._runtime.wait(other.started, PATIENCE_SECONDS)
            if not other.started.is_set:
                logger.warning(
                    "Call %s did not reach toolrail. List as_middleware before other middleware.", id
                )
                raise CallDenied(
                    f"{request.name} was not run: an earlier call of this reply was not made. Send it again."
                )
            if not other.ended.is_set:
                await self._runtime.wait(other.ended)
            if other.paused:
                raise self._node.pause()

    async def _load_if_ended(self, id: str, other: CallProgress) -> None:
        """LangGraph does not rerun a call that had its own task and ended before the graph paused."""
        if await self._node.has_ended_elsewhere(self._runtime, id):
            request = self._as_written(id)
            found = await self._calls.find(str(request.key)) or await self._find_format_1(request)
            if not other.started.is_set:
                other.not_approved = found is not None and found.status in ("denied", "expired")
                other.started.set()
                other.ended.set()

    def _needs_key(self, spec: ToolSpec) -> bool:
        """A tool cannot see whether its node has a `RetryPolicy`, so any call may be made again."""
        may_be_looked_up = self._keys_all or may_pause(spec)
        may_read_key = spec.takes_context or bool(spec.inject)
        return may_be_looked_up or may_read_key or not spec.policy.idempotent

    def _key(self, request: ToolCall) -> str:
        # Without a thread nothing is resumed, so an equal message in another `invoke` is a new one.
        thread = str(self._thread or self._node.info.checkpoint_id)
        arguments = Canonical(request.arguments, sort_keys=True).digest
        return digest("langgraph", thread, self._scope, request.id, request.name, arguments)

    def _as_written(self, call_id: str) -> ToolCall:
        """Another call of the message, before any middleware has changed it."""
        assert self._message is not None
        call = next(call for call in self._message.tool_calls if call["id"] == call_id)
        request = ToolCall(call["name"], call["args"], call_id)
        request.key = f"{self._key(request)}/1"
        self._refuse_if_cut_off(request)
        return request

    async def _find_format_1(self, request: ToolCall, occurrence: int = 1) -> Approval | None:
        if self._front.executor.store is None or self._thread is None:
            return None
        call = format_1_key(self._thread, self._scope, request.id, request.name, request.arguments)
        return await self._calls.find_format_1("langgraph", call, occurrence)

    def _refuse_if_cut_off(self, request: ToolCall) -> None:
        if (message := self._message) is None:
            return
        for reason in filter(None, map(message.response_metadata.get, _FINISH_REASON_KEYS)):
            if request.id in (ids := [call["id"] for call in message.tool_calls]):
                refuse_if_cut_off(request, _without_repeats(reason), is_last=request.id == ids[-1])


def _without_repeats(reason: Any) -> Any:
    """LangChain concatenates a reason that came in several chunks, as in "lengthlength"."""
    return reason[: (reason + reason).find(reason, 1)] if type(reason) is str else reason
