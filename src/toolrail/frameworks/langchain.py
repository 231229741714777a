"""An executor's tools as LangChain tools, for agents and LangGraph's `ToolNode`."""

import secrets
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from toolrail import (
    Executor,
    Media,
    Runtime,
    ToolCall,
    ToolContext,
    ToolDefinitionError,
    ToolResult,
    ToolSpec,
)
from toolrail.extend import ASYNC, BLOCKING, base64_of, family, file_name, needs_extra, run_blocking
from toolrail.frameworks._bridge import Bridge, content_of

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import BaseTool
    from langgraph.prebuilt import ToolRuntime
    from langgraph.runtime import RunControl, get_runtime
    from langgraph.runtime import Runtime as Graph

    from toolrail.frameworks._graph_calls import GraphCall, OpenMessages
    from toolrail.frameworks._interrupts import MAX_OPEN

__all__ = ["as_middleware", "as_tools"]

ToContext = Callable[[Graph[Any]], ToolContext]


def as_tools(
    executor: Executor, *, context: ToContext | None = None, shown_to: ToolContext | None = None
) -> list[BaseTool]:
    """The tools that `shown_to` may see. In a graph, a call that needs approval is an interrupt."""
    export = _ExportedTools(Bridge(executor, context))
    try:
        specs = export.bridge.specs(shown_to or ToolContext())
    except Exception as error:
        raise ToolDefinitionError(
            f"The executor's `visible` rule raised {error!r}. Pass shown_to=, or use as_middleware."
        ) from error
    return [export.tool(spec) for spec in specs]


def as_middleware(executor: Executor, *, context: ToContext | None = None) -> AgentMiddleware[Any, Any]:
    """For `create_agent(middleware=[...])`: adds every tool, and shows each caller only their own."""
    return _Middleware(_ExportedTools(Bridge(executor, context)))


class _ExportedTools:
    """Answers the calls of one export's tools."""

    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self._specs: dict[str, ToolSpec] = {}
        self._messages = OpenMessages(self._specs)

    def tool(self, spec: ToolSpec) -> BaseTool:
        self._specs[spec.name] = spec
        answer = partial(self._answer, spec.name)
        return _Tool(
            name=spec.name, description=spec.description, args_schema=spec.json_schema(), answer=answer
        )

    def context(self, graph: Graph[Any]) -> ToolContext:
        user = graph.server_info.user.identity if graph.server_info and graph.server_info.user else None
        return self.bridge.context(graph, graph.context, _run_id(graph), user)

    async def _answer(self, name: str, runtime: Runtime, given: "_ToolInput") -> ToolResult:
        graph, front = _current_graph(), self.bridge.front
        request, ctx = ToolCall(name, given.arguments, given.call_id), self.context(graph)
        if graph.execution_info is None:  # outside a graph there is nothing to pause or replay
            return await front.run(front.prepare(request, ctx, runtime))
        return await GraphCall(self.bridge, self._messages, graph, given.state, ctx, runtime).answer(request)

    def tracking(self, request: ToolCallRequest) -> AbstractContextManager[None]:
        """Let the later calls continue, even if other middleware answers this call before its tool does."""
        _, calls = self._messages.read(_current_graph(), request.state)
        progress = calls.get(request.tool_call["id"] or "")
        return nullcontext() if progress is None else progress.running()


class _ToolInput(NamedTuple):
    arguments: Any
    call_id: str | None
    state: Any


_request: ContextVar[_ToolInput] = ContextVar("toolrail_langchain_request")


@contextmanager
def _passing_input(tool_input: Any, call_id: str | None) -> Iterator[dict[str, Any]]:
    """Pass the input in a context variable, since as keywords its names could clash with LangChain's.

    Yields the input for LangChain's callbacks.
    """
    state = None
    if isinstance(tool_input, dict) and isinstance(tool_input.get("toolrail_node"), ToolRuntime):
        tool_input = dict(tool_input)
        state = tool_input.pop("toolrail_node").state
    token = _request.set(_ToolInput(tool_input, call_id, state))
    try:
        yield tool_input if isinstance(tool_input, dict) else {"input": tool_input}
    finally:
        _request.reset(token)


def _injected_parameters(toolrail_node: ToolRuntime[Any, Any]) -> None: ...


class _Tool(BaseTool):
    answer: Callable[[Runtime, _ToolInput], Awaitable[ToolResult]]

    @property
    def func(self) -> Callable[..., Any]:
        """`ToolNode` reads this signature to learn what to inject."""
        return _injected_parameters

    def run(self, tool_input: Any, *args: Any, **options: Any) -> Any:
        with _passing_input(tool_input, options.get("tool_call_id")) as shown:
            return super().run(shown, *args, **options)

    async def arun(self, tool_input: Any, *args: Any, **options: Any) -> Any:
        with _passing_input(tool_input, options.get("tool_call_id")) as shown:
            return await super().arun(shown, *args, **options)

    def _run(self, /, **_: Any) -> Any:
        return run_blocking(self._reply(BLOCKING))

    async def _arun(self, /, **_: Any) -> Any:
        return await self._reply(ASYNC)

    async def _reply(self, runtime: Runtime) -> Any:
        request = _request.get()
        result, call_id = await self.answer(runtime, request), request.call_id
        text, media = content_of(result)
        content: Any = [{"type": "text", "text": text}, *map(_block, media)] if media else text
        if call_id is None:
            return content
        status = "success" if result.status == "ok" else "error"
        return ToolMessage(content, tool_call_id=call_id, name=self.name, status=status)


class _Middleware(AgentMiddleware[Any, Any]):
    def __init__(self, export: _ExportedTools) -> None:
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

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._export.tracking(request):
            return handler(request)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]) -> Any:
        with self._export.tracking(request):
            return await handler(request)

    def _narrowed(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        bridge = self._export.bridge
        if bridge.executor.visible is None:
            return request
        ctx = self._export.context(request.runtime)
        hidden = {tool.name for tool in self.tools} - {spec.name for spec in bridge.specs(ctx)}
        return request.override(tools=[t for t in request.tools if getattr(t, "name", None) not in hidden])


@cached(LRUCache(MAX_OPEN), lock=threading.Lock())
def _id_of(invocation: RunControl) -> str:
    return secrets.token_hex(12)


def _run_id(graph: Graph[Any]) -> str | None:
    """Without a thread, a run is one `invoke`. LangGraph makes a `RunControl` for each."""
    if graph.execution_info and graph.execution_info.thread_id is not None:
        return str(graph.execution_info.thread_id)
    return _id_of(graph.control) if graph.control else None


def _current_graph() -> Graph[Any]:
    try:
        return get_runtime() or Graph()
    except (RuntimeError, KeyError):  # there is no graph
        return Graph()


def _block(media: Media) -> dict[str, Any]:
    block = {"base64": base64_of(media), "mime_type": media.mime_type}
    if family(media) == "image":
        return {"type": "image", **block}
    return {"type": "file", **block, "extras": {"filename": file_name(media)}}
