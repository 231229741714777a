"""Approvals as LangGraph interrupts, in the shape that LangChain's own review middleware uses."""

import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any, NoReturn

from cachetools import LRUCache
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.runtime import ExecutionInfo
from langgraph.types import interrupt

from toolrail._core.failures import logger
from toolrail._core.invocation import Invocation
from toolrail._core.steps.approval.record import Approval, Decision
from toolrail._core.steps.approval.terminal import describe
from toolrail._core.steps.storage import unpack_error
from toolrail._data.calls import ToolResult
from toolrail._data.errors import ToolDefinitionError
from toolrail.frameworks._bridge import Bridge, Ticket, pause_of, ticket_key

MAX_RUNNING_TASKS = 4096


class Task:
    """One run of one node.

    LangGraph hands a node's answers to whoever asks first. Calls that share a node read them from here,
    each at the position where it asked, so that none can take another's.
    """

    def __init__(self, info: ExecutionInfo) -> None:
        self.info = info
        self._answers: list[Any] = []
        self._raised: GraphInterrupt | None = None
        self._seen: Counter[str] = Counter()
        self._lock = threading.Lock()

    def occurrence(self, key: str) -> int:
        """How many times this has been asked about the key."""
        with self._lock:
            self._seen[key] += 1
            return self._seen[key]

    def answer_to(self, asked: Ticket, question: dict[str, Any]) -> Any:
        """Pauses if there is none yet."""
        with self._lock:
            while len(self._answers) <= asked.position:
                self._read(question)
            return self._answers[asked.position]

    def ask(self, ticket: Ticket, question: dict[str, Any]) -> Ticket | None:
        """Put a new question, and note on the ticket where. None if another is already open."""
        with self._lock:
            if self._raised is not None:
                return None
            try:
                while True:  # the answers that there are were given before anyone saw this question
                    self._read(question)
            except GraphInterrupt as raised:
                return ticket._replace(position=len(self._answers), question_id=raised.args[0][0].id)

    def pause(self) -> NoReturn:
        """End the node here. It runs again when the graph is resumed."""
        raise GraphInterrupt(self._raised.args[0] if self._raised else ())

    def _read(self, question: dict[str, Any]) -> None:
        if self._raised is not None:
            self.pause()
        try:
            self._answers.append(interrupt(question))
        except GraphInterrupt as raised:
            self._raised = GraphInterrupt(raised.args[0])  # a copy, which keeps no frames alive
            raise


_tasks: LRUCache[int, Task] = LRUCache(MAX_RUNNING_TASKS)
_tasks_lock = threading.Lock()


def task_of(info: ExecutionInfo) -> Task:
    """LangGraph makes a new `info` each time that it runs a node. A task holds its own, so ids are unique."""
    with _tasks_lock:
        return _tasks.get(id(info)) or _tasks.setdefault(id(info), Task(info))


class RecordedCall:
    """A call that runs at most once however often its node does, and interrupts the graph for approval."""

    def __init__(self, bridge: Bridge, call: Invocation, info: ExecutionInfo, message_id: str | None) -> None:
        self._bridge = bridge
        self._call = call
        self._task = task_of(info)
        request = call.request
        key = ticket_key(
            info.thread_id, message_id or info.task_id, request.id, request.name, request.arguments
        )
        self._key = ticket_key("langgraph", key, self._task.occurrence(key))

    async def answer(self, held: bool) -> ToolResult:
        """A call is `held` while an earlier one is paused. It may ask its question, but does not run."""
        bridge, call = self._bridge, self._call
        kept = await bridge.ticket(call.runtime, self._key)
        for _ in range(1, self._task.info.node_attempt):  # a node's retry policy is for the calls that failed
            if kept is None or not await self._has_failed(kept):
                break
            self._key = ticket_key(self._key, "retry")
            kept = await bridge.ticket(call.runtime, self._key)
        if kept is not None and kept.asks:
            return await self._take_answer(kept, held)
        ticket = kept or await bridge.reserve(call)
        if not isinstance(ticket, Ticket):
            return ticket
        if ticket.asks:
            await self._ask(ticket, None)
        kept = kept or await bridge.keep(call.runtime, self._key, ticket)
        if held:
            self._task.pause()
        return await self._conclude(kept, None)

    async def _has_failed(self, kept: Ticket) -> bool:
        """False for a call that a person approved through the graph, which was to run once."""
        stored = None if kept.asks else (await self._bridge.record(self._call.runtime, kept)).result
        return stored is not None and "error" in stored and unpack_error(stored).status == "error"

    async def _take_answer(self, asked: Ticket, held: bool) -> ToolResult:
        approval = await self._bridge.approval(self._call.runtime, asked)
        answer = self._task.answer_to(asked, question_of(asked.approval_id, approval))
        if held:
            self._task.pause()
        if is_meant_for(asked):
            return await self._conclude(asked, decision_of(answer, approval, self._bridge))
        if approval.status == "pending":
            logger.warning("A node with several questions needs Command(resume={interrupt.id: answer}).")
            await self._ask(asked, asked)
        return await self._conclude(asked, None)

    async def _conclude(self, kept: Ticket, decision: Decision | None) -> ToolResult:
        result = await self._bridge.conclude(self._call, kept, decision)
        if ticket := pause_of(result):  # the tool paused partway, or its arguments are no longer as approved
            await self._ask(ticket, kept)
        return result

    async def _ask(self, ticket: Ticket, kept: Ticket | None) -> NoReturn:
        runtime = self._call.runtime
        approval = await self._bridge.approval(runtime, ticket)
        if asked := self._task.ask(ticket, question_of(ticket.approval_id, approval)):
            await self._bridge.keep(runtime, self._key, asked, kept)
        self._task.pause()


def is_meant_for(asked: Ticket) -> bool:
    """Whether the answer at a ticket's position was really given to its question.

    LangGraph gives a node's last answer to the node's next question too, when a resume is repeated or
    carries no answer. So each answer after the first has to come under its interrupt's id.
    """
    if asked.position == 0:
        return True
    try:  # nothing public says how an answer came
        from langgraph._internal._constants import CONFIG_KEY_RESUME_MAP
    except ImportError as error:
        raise ToolDefinitionError(
            "This version of LangGraph does not show which of a node's questions an answer is for, so the "
            "call was not run. Upgrade toolrail, or give each call a node of its own, as create_agent does."
        ) from error
    return asked.question_id in (get_config()["configurable"].get(CONFIG_KEY_RESUME_MAP) or ())


def question_of(approval_id: str, approval: Approval) -> dict[str, Any]:
    action = {"name": approval.tool, "args": approval.arguments, "description": describe(approval)}
    review = {"action_name": approval.tool, "allowed_decisions": ["approve", "edit", "reject"]}
    own = {"approval_id": approval_id, "preview": approval.preview}
    return {"action_requests": [action], "review_configs": [review], **own}


def decision_of(answer: Any, approval: Approval, bridge: Bridge) -> Decision:
    match answer:
        case bool():
            return Decision(answer)
        case {"decisions": [only]}:
            return decision_of(only, approval, bridge)
        case {"type": "approve"}:
            return Decision(True)
        case {"type": "reject"}:
            return Decision(False, str(answer.get("message") or "") or None)
        case {"type": "edit", "edited_action": {"name": approval.tool, "args": Mapping() as arguments}}:
            return bridge.replacing(approval, arguments)
    logger.warning("The answer %.200r to approval %s is not a decision, so it denies.", answer, approval.id)
    return Decision(False, "the answer could not be read")
