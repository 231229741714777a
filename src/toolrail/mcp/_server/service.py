"""Lists and calls tools, for every transport and revision."""

from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from mcp import MCPError
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS
from opentelemetry.propagate import extract
from opentelemetry.trace import get_current_span, use_span

from toolrail import (
    ApprovalError,
    Executor,
    InvalidArguments,
    ToolCall,
    ToolContext,
    ToolDefinitionError,
    ToolResult,
    ToolSpec,
    UnknownTool,
)
from toolrail.extend import Front, ToolPaused, logger, to_plain
from toolrail.mcp._server.approvals import (
    RESUME_TOOL,
    Approvals,
    ClientApproves,
    InputRequired,
    invalid_state,
    resume_spec,
)
from toolrail.mcp._server.callers import Caller, ContextHook, Contexts, context_for_resume
from toolrail.mcp._server.calls import CallRequest, RunningCalls
from toolrail.mcp._server.listing import ListedTool, Listing, Schema, page_of
from toolrail.mcp._server.notifications import ListChanges, ProgressSender
from toolrail.mcp._server.results import wire_result

CACHING = {"ttlMs": 0, "cacheScope": "private"}
"""Clients must not cache the list of tools: it can depend on the caller, and the registry can grow."""


class Service:
    """`list_tools` and `call_tool` raise only `MCPError`."""

    def __init__(
        self,
        executor: Executor,
        name: str,
        instructions: str | None,
        client_approves: ClientApproves,
        context: ContextHook | None,
        page_size: int,
    ) -> None:
        self.name = name
        self.instructions = instructions
        self.executor = executor = executor.pausable if client_approves else executor
        self._front = front = Front(executor)
        self._contexts = Contexts(context, front)
        self._listing = Listing(executor.guard_list)
        self._redactors = [guard.redact for guard in executor.guard_list if guard.redact]
        self._page_size = page_size
        self.running = RunningCalls()
        self.changes = ListChanges(executor.registry)
        self.may_ask_client = bool(client_approves)
        pends = front.may_wait and executor.approver is None
        self._approvals = Approvals(front, client_approves) if pends else None
        self._resume_spec = resume_spec() if pends and executor.store is not None else None
        if self._resume_spec is not None and RESUME_TOOL in executor.registry:
            raise ToolDefinitionError(
                f"Tool {RESUME_TOOL!r}: the server adds a tool of that name. Pass name=."
            )

    async def list_tools(self, caller: Caller, cursor: str | None) -> tuple[list[ListedTool], dict[str, Any]]:
        """Return a page of tools, and the `nextCursor` field if there is another page."""
        try:
            specs = self.executor.specs(await self._contexts.of(caller))
            if self._resume_spec is not None and any(map(self._may_wait, specs)):
                specs.append(self._resume_spec)
            page, following = page_of(specs, cursor, self._page_size)
            tools = [self._listing.of(spec) for spec in page]
        except Exception as error:
            raise _for_client(error, "The tools could not be listed.") from None
        return tools, {} if following is None else {"nextCursor": following}

    async def call_tool(self, request: CallRequest) -> dict[str, Any]:
        try:
            ctx = await self._contexts.of(request.caller)
            disconnected = request.disconnected
            run = None if disconnected is None or ctx.run_id is None else self._front.caller(ctx)
        except Exception as error:
            raise _for_client(error, "The call was not run.") from None
        try:
            with self._in_clients_trace(request):
                work = self._answer(request, ctx)
                if request.report is not None:
                    work = ProgressSender(request.report, self._redactors).during(work)
                result = await self.running.track(work, run, disconnected)
            if not isinstance(result, ToolResult):
                return result
            if isinstance(result.error, UnknownTool):
                raise MCPError(INVALID_PARAMS, to_plain(result.text))
            tool = self._listed(request.name)
            return wire_result(result, tool, self.executor.max_result_chars, request.protocol_version)
        except Exception as error:
            raise _for_client(error, "The call may have run.") from None

    def _in_clients_trace(self, request: CallRequest) -> AbstractContextManager[object]:
        """Make the client's span the parent of the executor's span."""
        if not self.executor.tracing or not isinstance(request.meta.get("traceparent"), str):
            return nullcontext()
        carrier = {key: value for key, value in request.meta.items() if isinstance(value, str)}
        return use_span(
            get_current_span(extract(carrier)), record_exception=False, set_status_on_exception=False
        )

    def header_schema(self, name: str) -> Schema | None:
        tool = self._listed(name)
        return None if tool is None else tool.header_schema

    def _listed(self, name: str) -> ListedTool | None:
        spec = self._front.spec_named(name)
        return None if spec is None else self._listing.of(spec)

    def _may_wait(self, spec: ToolSpec) -> bool:
        is_guarded = any(guard.before and guard.selects(spec) for guard in self.executor.guard_list)
        return spec.policy.may_ask or is_guarded or ToolPaused in spec.errors

    async def _answer(self, request: CallRequest, ctx: ToolContext) -> ToolResult | InputRequired:
        if request.state is not None:
            if self._approvals is None:
                raise invalid_state()
            return await self._approvals.take_answer(request, ctx)
        call = ToolCall(request.name, request.arguments)
        if call.name == RESUME_TOOL and self._resume_spec is not None:
            try:
                arguments, _ = self._resume_spec.parser.parse(call.arguments)
            except InvalidArguments as error:
                return ToolResult.of_error(call, error)
            with suppress(ApprovalError):  # `resume` reports a bad id
                ctx = context_for_resume(ctx, (await self.executor.approval(arguments["approval_id"])).run_id)
            result = await self.executor.resume(arguments["approval_id"], ctx)
        else:
            result = await self.executor.call(call, ctx)
        if result.status != "ok" and self._approvals is not None:
            return await self._approvals.follow_up(result, request, ctx, is_new=True)
        return result


def _for_client(error: Exception, consequence: str) -> MCPError:
    """Log an unexpected error, and keep its text from the client."""
    if isinstance(error, MCPError):
        return error
    logger.error("An MCP request failed", exc_info=error)
    return MCPError(INTERNAL_ERROR, f"The server had an internal error, which was logged. {consequence}")
