"""An executor's tools as LangChain tools, for agents and LangGraph's `ToolNode`."""

import secrets
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from toolrail._core.executor import Executor
from toolrail._core.invocation import Invocation
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._data.extras import needs_extra
from toolrail._data.media import Media
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.on_loop import ASYNC
from toolrail._runtime.runtime import Runtime
from toolrail._tools.spec import ToolSpec
from toolrail.frameworks._bridge import Bridge, answered, content_of, heed_ending
from toolrail.frameworks._turn_order import TurnOrder, wait_for
from toolrail.providers._media import base64_of, family, file_name

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.tools import BaseTool
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt import ToolRuntime
    from langgraph.runtime import ExecutionInfo, RunControl, get_runtime
    from langgraph.runtime import Runtime as Graph

    from toolrail.frameworks._interrupts import RecordedCall

__all__ = ["as_middleware", "as_tools"]

ToContext = Callable[[Graph[Any]], ToolContext]

MAX_OPEN_TURNS = 1024
MAX_OPEN_RUNS = 16_384

_ENDING_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
"""Where each of LangChain's chat models says why a reply ended."""


def as_tools(
    executor: Executor, *, context: ToContext | None = None, shown_to: ToolContext | None = None
) -> list[BaseTool]:
    """The tools that `shown_to` may see. In a graph, a call that needs approval is an interrupt."""
    export = _Export(Bridge(executor, context))
    try:
        specs = export.bridge.specs(shown_to or ToolContext())
    except Exception as error:
        raise ToolDefinitionError(
            f"The executor's `visible` rule raised {error!r}. Pass shown_to=, or use as_middleware."
        ) from error
    return [export.tool(spec) for spec in specs]


def as_middleware(executor: Executor, *, context: ToContext | None = None) -> AgentMiddleware[Any, Any]:
    """For `create_agent(middleware=[...])`: adds every tool, and shows each caller those open to them."""
    return _Views(_Export(Bridge(executor, context)))


class _Export:
    """Answers the calls of one export's tools."""

    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self._specs: dict[str, ToolSpec] = {}
        self._turns: LRUCache[tuple[Any, ...], tuple[TurnOrder, bool]] = LRUCache(MAX_OPEN_TURNS)
        self._lock = threading.Lock()

    def tool(self, spec: ToolSpec) -> BaseTool:
        self._specs[spec.name] = spec
        schema = spec.json_schema()
        return _Tool(
            name=spec.name, description=spec.description, args_schema=schema, answer=self._answerer(spec)
        )

    def _answerer(self, spec: ToolSpec) -> "_Answer":
        async def answer(runtime: Runtime, arguments: Any, call_id: str | None, state: Any) -> ToolResult:
            graph, messages = _current_graph(), _messages_in(state)
            call = Invocation(ToolCall(spec.name, arguments, call_id), self.context(graph), runtime)
            call.spec = spec
            return await answered(call, self._answer_in_order(call, graph, messages))

        return answer

    def context(self, graph: Graph[Any]) -> ToolContext:
        user = graph.server_info.user.identity if graph.server_info and graph.server_info.user else None
        return self.bridge.context(graph, graph.context, _run_id(graph), user)

    async def _answer_in_order(self, call: Invocation, graph: Graph[Any], messages: list[Any]) -> ToolResult:
        info, call_id = graph.execution_info, call.request.id
        if info is None:  # outside a graph there is nothing to pause
            return await self.bridge.executor._execute(call)
        message = next((m for m in reversed(messages) if isinstance(m, AIMessage)), None)
        message_id = message.id if message else None
        if message is not None and call_id in (ids := [asked["id"] for asked in message.tool_calls]):
            for reason in filter(None, map(message.response_metadata.get, _ENDING_KEYS)):
                heed_ending(call.request, reason, is_last=call_id == ids[-1])
        if message is None or not message_id or call_id is None:
            # Nothing tells what else its node calls, and so whether the node will run again.
            may_pause = info.thread_id is not None or self.bridge.may_pause(call.spec)
            return await self._answer(call, info, message_id, may_pause, held=False)
        if len(message.tool_calls) > 1:
            order, may_pause = self._turn(info.thread_id, message, messages)
            if call_id in order:
                place, earlier = order.arrive(call_id, graph.control)
                try:
                    held = await wait_for(call.runtime, earlier)
                    return await self._answer(call, info, message_id, may_pause, held)
                except GraphInterrupt:
                    place.paused = True
                    raise
                finally:
                    place.left.set()
        return await self._answer(call, info, message_id, self.bridge.may_pause(call.spec), held=False)

    def _turn(self, thread: str | None, message: AIMessage, messages: list[Any]) -> tuple[TurnOrder, bool]:
        """The order of a message's open calls, and whether one may pause, as any tool but ours may."""
        key = (thread, message.id)
        with self._lock:
            if key not in self._turns:
                calls = _open_calls(message, messages)
                specs = {id: self._specs[name] for id, name in calls if name in self._specs}
                pausing = {id for id, spec in specs.items() if self.bridge.may_pause(spec)}
                overlaps = {id: spec.policy.parallel_safe and id not in pausing for id, spec in specs.items()}
                others_may = thread is not None and len(specs) < len(calls)  # only a thread can be resumed
                self._turns[key] = TurnOrder(overlaps), bool(pausing) or others_may
            return self._turns[key]

    async def _answer(
        self, call: Invocation, info: ExecutionInfo, message_id: str | None, recorded: bool, held: bool
    ) -> ToolResult:
        """A node that pauses runs again from its start, so the calls that may share one are `recorded`."""
        if not recorded:
            return await self.bridge.executor._execute(call)
        return await RecordedCall(self.bridge, call, info, message_id).answer(held)


_Answer = Callable[[Runtime, Any, str | None, Any], Awaitable[ToolResult]]


class _Request(NamedTuple):
    arguments: Any
    call_id: str | None
    state: Any


_request: ContextVar[_Request] = ContextVar("toolrail_langchain_request")


@contextmanager
def _requesting(tool_input: Any, call_id: str | None) -> Iterator[dict[str, Any]]:
    """Carry a call past LangChain in one piece, where no name of its own can clash with one of LangChain's.

    Gives the input that LangChain's callbacks are to see.
    """
    state = None
    if isinstance(tool_input, dict) and isinstance(tool_input.get("toolrail_node"), ToolRuntime):
        tool_input = dict(tool_input)
        state = tool_input.pop("toolrail_node").state
    token = _request.set(_Request(tool_input, call_id, state))
    try:
        yield tool_input if isinstance(tool_input, dict) else {"input": tool_input}
    finally:
        _request.reset(token)


def _wants_node(toolrail_node: ToolRuntime[Any, Any]) -> None: ...


class _Tool(BaseTool):
    answer: _Answer

    @property
    def func(self) -> Callable[..., Any]:
        """`ToolNode` reads this signature to learn what to inject."""
        return _wants_node

    def run(self, tool_input: Any, *args: Any, **options: Any) -> Any:
        with _requesting(tool_input, options.get("tool_call_id")) as shown:
            return super().run(shown, *args, **options)

    async def arun(self, tool_input: Any, *args: Any, **options: Any) -> Any:
        with _requesting(tool_input, options.get("tool_call_id")) as shown:
            return await super().arun(shown, *args, **options)

    def _run(self, /, **_: Any) -> Any:
        return run_blocking(self._reply(BLOCKING))

    async def _arun(self, /, **_: Any) -> Any:
        return await self._reply(ASYNC)

    async def _reply(self, runtime: Runtime) -> Any:
        arguments, call_id, state = _request.get()
        result = await self.answer(runtime, arguments, call_id, state)
        text, media = content_of(result)
        content: Any = [{"type": "text", "text": text}, *map(_block, media)] if media else text
        if call_id is None:
            return content
        status = "success" if result.status == "ok" else "error"
        return ToolMessage(content, tool_call_id=call_id, name=self.name, status=status)


class _Views(AgentMiddleware[Any, Any]):
    def __init__(self, export: _Export) -> None:
        self._export = export
        self.tools = [export.tool(spec) for spec in export.bridge.specs()]

    @property
    def name(self) -> str:
        """An agent refuses two middlewares of one name, and it may have two executors."""
        return f"toolrail_{self.tools[0].name}" if self.tools else "toolrail"

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return handler(self._narrowed(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await handler(self._narrowed(request))

    def _narrowed(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        bridge = self._export.bridge
        if bridge.executor.visible is None:
            return request
        ctx = self._export.context(request.runtime)
        hidden = {tool.name for tool in self.tools} - {spec.name for spec in bridge.specs(ctx)}
        return request.override(tools=[t for t in request.tools if getattr(t, "name", None) not in hidden])


@cached(LRUCache(MAX_OPEN_RUNS), lock=threading.Lock())
def _id_of(invocation: RunControl) -> str:
    return secrets.token_hex(12)


def _run_id(graph: Graph[Any]) -> str | None:
    """Without a thread nothing is resumed, so a run is one `invoke`, for which LangGraph makes a control."""
    if graph.execution_info and graph.execution_info.thread_id is not None:
        return str(graph.execution_info.thread_id)
    return _id_of(graph.control) if graph.control else None


def _current_graph() -> Graph[Any]:
    try:
        return get_runtime() or Graph()
    except (RuntimeError, KeyError):  # there is no graph
        return Graph()


def _messages_in(state: Any) -> list[Any]:
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    return messages if isinstance(messages, list) else []


def _open_calls(message: AIMessage, messages: list[Any]) -> list[tuple[str, str]]:
    """The id and tool of each call that a middleware has not answered already."""
    answered_ids = set()
    for later in reversed(messages):
        if later is message:
            break
        answered_ids.add(getattr(later, "tool_call_id", None))
    return [(c["id"], c["name"]) for c in message.tool_calls if c["id"] and c["id"] not in answered_ids]


def _block(media: Media) -> dict[str, Any]:
    block = {"base64": base64_of(media), "mime_type": media.mime_type}
    if family(media) == "image":
        return {"type": "image", **block}
    return {"type": "file", **block, "extras": {"filename": file_name(media)}}
