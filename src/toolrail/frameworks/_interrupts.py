"""Approvals as LangGraph interrupts, in the shape that LangChain's own review middleware uses.

`interrupt()` hands out a node's answers by position, so one call could take another's, and it does not say
which question an answer is for. These interrupts have ids of their own instead, and an answer is matched with
the interrupt in the checkpoint, which names each approval and the version that was shown.
"""

import threading
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from cachetools import LRUCache, cached
from langchain_core.messages import ToolMessage
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphInterrupt
from langgraph.runtime import ExecutionInfo
from langgraph.runtime import Runtime as Graph
from langgraph.types import Interrupt

from toolrail import Approval, Decision, Runtime, ToolDefinitionError
from toolrail.extend import describe, digest, logger
from toolrail.frameworks._bridge import details_of, person_in

MAX_OPEN = 16_384
"""How many of a graph's runs, steps, tasks or messages are tracked at once."""
_NO_TASK = str(UUID(int=0))
"""The task under which LangGraph saves an answer that names no interrupt."""


class InterruptAnswer(NamedTuple):
    approval_id: str
    version: int
    decision: Decision | None


@cached(LRUCache(MAX_OPEN), lock=threading.Lock())
def _bare_answers(invocation: object) -> dict[str, Any]:
    """A bare answer is a `Command(resume=...)` with no interrupt id. This maps checkpoints to used ones."""
    return {}


class NodeRun:
    """One run of one node."""

    def __init__(self, info: ExecutionInfo, invocation: object) -> None:
        self.info = info
        self._invocation = invocation
        self._raised: Interrupt | None = None
        self._ended: set[str] | None = None
        self._seen: Counter[str] = Counter()
        self._lock = threading.Lock()

    def count(self, key: str) -> int:
        """Count a call, and return how many calls with this key the node has made."""
        with self._lock:
            self._seen[key] += 1
            return self._seen[key]

    def ask(self, tool: str, approvals: Sequence[Approval]) -> GraphInterrupt:
        """Return the interrupt to raise for a call of `tool`. A node keeps only its first interrupt."""
        actions = [
            {"name": each.tool, "args": each.arguments, "description": describe(each), **details_of(each)}
            for each in approvals
        ]
        choices = ["approve", "edit", "reject"]
        question = {
            "action_requests": actions,
            "review_configs": [
                {"action_name": each.tool, "allowed_decisions": choices} for each in approvals
            ],
            "approval_id": approvals[0].id,
            "preview": approvals[0].preview,
            "asked_by": tool,
            # LangGraph keeps an answer that names no interrupt, and would offer it again for this question.
            "needs_id": self._bare_answer() is not None or bool(_resume_state().scratchpad.resume),
        }
        id = digest(self.info.task_id, [(each.id, each.version) for each in approvals])
        with self._lock:
            self._raised = self._raised or Interrupt(question, id)
        return self.pause()

    def pause(self) -> GraphInterrupt:
        """Return an interrupt that asks nothing new, but makes the node run again on resume."""
        return GraphInterrupt([self._raised] if self._raised else ())

    async def answers(self, runtime: Runtime, tools: Container[str]) -> list[InterruptAnswer]:
        """On resume, return the approvals that any of `tools` asked for in this node, with the decisions."""
        state = _resume_state()
        if not state.by_id and self._bare_answer() is None:
            return []
        asked = await self._open_interrupt(runtime)
        question = asked.value if asked and isinstance(asked.value, dict) else {}
        if asked is None or "approval_id" not in question or "review_configs" not in question:
            return []
        if "asked_by" in question and question["asked_by"] not in tools:
            return []
        if (answer := state.by_id.get(asked.id)) is None and not state.by_id:
            answer = _bare_answers(self._invocation)[self.info.checkpoint_id] = self._bare_answer()
            state.scratchpad.get_null_resume(True)  # or the node's next `interrupt()` would get it too
            await self._erase_bare_answer(runtime)
            if question.get("needs_id", bool(state.scratchpad.resume)):
                logger.warning("This question needs its answer as Command(resume={interrupt.id: answer}).")
                answer = None
        actions = question["action_requests"]
        given = [] if answer is None else _decisions_in(answer, len(actions))
        return [
            InterruptAnswer(
                action.get("approval_id", question["approval_id"]),
                action.get("version", 1),
                _decision_of(given[index], action["name"]) if index < len(given) else None,
            )
            for index, action in enumerate(actions)
        ]

    async def has_ended_elsewhere(self, runtime: Runtime, call_id: str) -> bool:
        """Whether another task of this step has answered the call. It does not run again after a pause."""
        if self._ended is None:
            written = [value for task, _, value in await self._writes(runtime) if task != self.info.task_id]
            messages = [item for value in written for item in (value if isinstance(value, list) else [value])]
            self._ended = {each.tool_call_id for each in messages if isinstance(each, ToolMessage)}
        return call_id in self._ended

    async def _erase_bare_answer(self, runtime: Runtime) -> None:
        """The root checkpoint keeps the answer while a subgraph runs, so `invoke(None)` would reuse it."""
        state = _resume_state()
        if "|" in self.info.checkpoint_ns and state.checkpointer is not None:
            root = {"thread_id": self.info.thread_id, "checkpoint_ns": "", "checkpoint_id": state.root_id}
            put = state.checkpointer.put_writes if runtime.blocks else state.checkpointer.aput_writes
            await runtime.call(put, {"configurable": root}, [("__resume__", None)], _NO_TASK)

    def _bare_answer(self) -> Any:
        if taken := _bare_answers(self._invocation):
            return taken.get(self.info.checkpoint_id)
        return _resume_state().scratchpad.get_null_resume(False)

    async def _open_interrupt(self, runtime: Runtime) -> Interrupt | None:
        writes = await self._writes(runtime)
        own = (
            value
            for task, channel, value in writes
            if (task, channel) == (self.info.task_id, "__interrupt__")
        )
        return next((interrupts[0] for interrupts in own if interrupts), None)

    async def _writes(self, runtime: Runtime) -> list[tuple[str, str, Any]]:
        """The pending writes of this step's tasks."""
        info, checkpointer = self.info, _resume_state().checkpointer
        if checkpointer is None:
            return []
        place = {"thread_id": info.thread_id, "checkpoint_id": info.checkpoint_id}
        config = {"configurable": place | {"checkpoint_ns": info.checkpoint_ns.rpartition("|")[0]}}
        saved = checkpointer.get_tuple(config) if runtime.blocks else await checkpointer.aget_tuple(config)
        return (saved and saved.pending_writes) or []


@cached(LRUCache(MAX_OPEN), key=lambda graph: id(graph.execution_info), lock=threading.Lock())
def node_run_of(graph: Graph[Any]) -> NodeRun:
    """LangGraph makes a new `execution_info` for each run of a node. The cache keeps its id from reuse."""
    assert graph.execution_info is not None
    return NodeRun(graph.execution_info, graph.control or object())


class _ResumeState(NamedTuple):
    by_id: Mapping[str, Any]
    scratchpad: Any
    checkpointer: Any
    root_id: str | None


def _resume_state() -> _ResumeState:
    try:  # no public API says which question an answer is for
        from langgraph._internal._constants import CONFIG_KEY_RESUME_MAP, CONFIG_KEY_SCRATCHPAD
    except ImportError as error:
        raise ToolDefinitionError(
            "This version of LangGraph does not show which question an answer is for, so the call was not "
            "run. Upgrade toolrail."
        ) from error
    config = get_config()["configurable"]
    by_id = config.get(CONFIG_KEY_RESUME_MAP) or {}
    root_id = config.get("checkpoint_map", {}).get("")
    return _ResumeState(by_id, config[CONFIG_KEY_SCRATCHPAD], config.get(CONFIG_KEY_CHECKPOINTER), root_id)


def _decisions_in(answer: Any, most: int) -> Sequence[Any]:
    """A list has a decision for each action. A single decision answers only the first action."""
    listed = answer.get("decisions") if isinstance(answer, Mapping) else answer
    return listed if isinstance(listed, list) and 0 < len(listed) <= most else [answer]


def _decision_of(answer: Any, tool: str) -> Decision:
    match answer:
        case bool():
            return Decision(answer)
        case {"type": "approve"}:
            return Decision(True, **person_in(answer))
        case {"type": "reject"}:
            return Decision(False, str(answer.get("message") or "") or None, **person_in(answer))
        case {"type": "edit", "edited_action": {"name": name, "args": Mapping() as arguments}} if (
            name == tool
        ):
            return Decision(True, arguments=arguments, **person_in(answer))
    logger.warning("The answer %.200r about %s is not a decision, so it denies.", answer, tool)
    return Decision(False, "the answer could not be read")
