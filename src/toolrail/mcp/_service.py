"""Listing and calling tools, for every transport and revision."""

import asyncio
from typing import Any

from mcp import MCPError
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS

from toolrail._core.executor import Executor
from toolrail._core.failures import logger
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import InvalidArguments, ToolDefinitionError, UnknownTool
from toolrail._results import to_plain
from toolrail._schema.type_schemas import Schema
from toolrail.mcp._approvals import (
    RESUME_TOOL,
    Approvals,
    ClientApproves,
    InputRequired,
    may_wait,
    resume_spec,
)
from toolrail.mcp._callers import Caller, ContextHook, Contexts
from toolrail.mcp._exchange import Exchange
from toolrail.mcp._listing import Declaration, Declarations, page_of
from toolrail.mcp._progress import ProgressRelay
from toolrail.mcp._results import wire_result

CACHING = {"ttlMs": 0, "cacheScope": "private"}
"""A list can depend on the caller, and the registry can grow."""
CLEAN_UP_SECONDS = 5


class Service:
    """Its methods raise only `MCPError`."""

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
        has_own_store = executor.store is not None
        self.executor = executor = executor.pausable if client_approves else executor
        self._contexts = Contexts(context, executor.tenant)
        self._declarations = Declarations(executor.guard_list)
        self._redactors = [guard.redact for guard in executor.guard_list if guard.redact]
        self._page_size = page_size
        self._running: set[asyncio.Task[Any] | None] = set()
        self._client_approves = client_approves
        pends = executor.store is not None and executor.approver is None
        self._approvals = Approvals(executor, client_approves, has_own_store) if pends else None
        self._resume_spec = resume_spec() if pends and has_own_store else None
        if self._resume_spec is not None and RESUME_TOOL in executor.registry:
            raise ToolDefinitionError(
                f"Tool {RESUME_TOOL!r}: the server adds a tool of that name. Pass name=."
            )

    async def list_tools(
        self, caller: Caller, cursor: str | None
    ) -> tuple[list[Declaration], dict[str, Any]]:
        """A page of tools, and the field that leads to the next."""
        try:
            specs = self.executor.specs(await self._contexts.of(caller))
            if self._resume_spec is not None and any(map(may_wait, specs)):
                specs.append(self._resume_spec)
            page, following = page_of(specs, cursor, self._page_size)
            tools = [self._declarations.of(spec) for spec in page]
        except Exception as error:
            raise _for_client(error, "The tools could not be listed.") from None
        return tools, {} if following is None else {"nextCursor": following}

    async def call_tool(self, exchange: Exchange) -> dict[str, Any]:
        try:
            work = self._answer(exchange, await self._contexts.of(exchange.caller))
        except Exception as error:
            raise _for_client(error, "The call was not run.") from None
        self._running.add(task := asyncio.current_task())
        try:
            if exchange.report is not None:
                result = await ProgressRelay(exchange.report, self._redactors).during(work)
            else:
                result = await work
            if not isinstance(result, ToolResult):
                return result
            if isinstance(result.error, UnknownTool):
                raise MCPError(INVALID_PARAMS, to_plain(result.text))
            return wire_result(result, self._declaration(exchange.name), self.executor.max_result_chars)
        except Exception as error:
            raise _for_client(error, "The call may have run.") from None
        finally:
            self._running.discard(task)

    async def wind_up(self) -> None:
        """Give cancelled calls time to clean up. The end of the event loop would cut that short."""
        loop = asyncio.get_running_loop()
        if calls := [task for task in list(self._running) if task and task.get_loop() is loop]:
            await asyncio.wait(calls, timeout=CLEAN_UP_SECONDS)

    def may_ask_client(self, name: str) -> bool:
        spec = self.executor.registry.specs.get(name)
        return bool(self._client_approves) and (spec is None or may_wait(spec))

    def header_schema(self, name: str) -> Schema | None:
        tool = self._declaration(name)
        return None if tool is None else tool.header_schema

    def _declaration(self, name: str) -> Declaration | None:
        spec = self.executor._pipeline.spec_named(name)
        return None if spec is None else self._declarations.of(spec)

    async def _answer(self, exchange: Exchange, ctx: ToolContext) -> ToolResult | InputRequired:
        if exchange.state is not None:
            if self._approvals is None:
                raise MCPError(INVALID_PARAMS, "The requestState is not one that this server made.")
            return await self._approvals.take_answer(exchange, ctx)
        call = ToolCall(exchange.name, exchange.arguments)
        if call.name == RESUME_TOOL and self._resume_spec is not None:
            try:
                arguments, _ = self._resume_spec.parser.parse(call.arguments)
            except InvalidArguments as error:
                return ToolResult.of_error(call, error)
            result = await self.executor.resume(arguments["approval_id"], ctx)
        else:
            result = await self.executor.call(call, ctx)
        if result.status != "ok" and self._approvals is not None:
            return await self._approvals.pursue(result, exchange, ctx, is_new=True)
        return result


def _for_client(error: Exception, consequence: str) -> MCPError:
    """A crash's text stays with the host."""
    if isinstance(error, MCPError):
        return error
    logger.error("An MCP request failed", exc_info=error)
    return MCPError(INTERNAL_ERROR, f"The server had an internal error, which was logged. {consequence}")
