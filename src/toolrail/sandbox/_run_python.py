"""The function behind the `run_python` tool, which pauses with its program and takes it up again."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from toolrail._core.executor import Executor
from toolrail._core.failures import logger
from toolrail._core.invocation import Invocation
from toolrail._core.steps.approval.pausing import asked_together
from toolrail._data.calls import ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalPending, CallError, StoreError, ToolError, ToolPaused
from toolrail._results import to_plain
from toolrail._runtime.blocking import run_blocking
from toolrail._runtime.runtime import Runtime
from toolrail.sandbox._checkpoint import Checkpoints
from toolrail.sandbox._description import shown_tools
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._program import Program
from toolrail.sandbox._report import history_of, report
from toolrail.sandbox._result import SandboxResult
from toolrail.sandbox._state import ProgramState
from toolrail.sandbox._stubs import write_stubs
from toolrail.stores import open_store


class _Start(NamedTuple):
    runtime: Runtime
    state: ProgramState | None


_start: ContextVar[_Start] = ContextVar("toolrail_program_start")


class RunPython:
    def __init__(self, executor: Executor, limits: SandboxLimits, signing_key: bytes | None) -> None:
        self._executor = executor
        self._limits = limits
        self._checkpoints = Checkpoints(open_store(executor.store), signing_key) if executor.store else None

    async def policy(self, call: Invocation, proceed: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        """Check a snapshot before the call counts as begun, so that a refusal does not use up the pause."""
        record, state = call.record, None
        if record is not None and record.waits_for is not None and self._checkpoints is not None:
            subject = _subject(call.arguments["code"], call.ctx, record.waits_for)
            state = await call.runtime.offload(self._checkpoints.open, record.checkpoint or "", subject)
        token = _start.set(_Start(call.runtime, state))
        try:
            return await proceed()
        finally:
            _start.reset(token)

    def function(self) -> Callable[..., Any]:
        """Not a bound method, since the calls of one object would run one at a time."""

        def run_python(code: Annotated[str, Field(description="The program.")], ctx: ToolContext) -> Any:
            start = _start.get(None)
            if start is None:
                raise RuntimeError("This tool runs only in the executor that code_mode() gave.")
            work = self._run(code, ctx, *start)
            return run_blocking(work) if start.runtime.blocks else work

        return run_python

    async def _run(
        self, code: str, ctx: ToolContext, runtime: Runtime, state: ProgramState | None
    ) -> dict[str, Any]:
        def stubs() -> str:
            return write_stubs(shown_tools(self._executor, ctx, everything=True))

        program = Program(code, self._executor, ctx, self._limits, runtime, state, durable=True, help=stubs)
        result = await program.run({})
        program.state.history += history_of(result.calls, program.calls.revised())
        if isinstance(result.error, ApprovalPending):
            result.error = await runtime.offload(self._pause, code, ctx, program.state, result)
            if isinstance(result.error, ToolPaused):
                raise result.error
        return report(result, program.state.history)

    def _pause(self, code: str, ctx: ToolContext, state: ProgramState, result: SandboxResult) -> CallError:
        """The pause, or why there can be none. Blocks."""
        book, waiting = self._executor._book, [entry for entry in state.queue if entry.approval_id]
        if book is None or self._checkpoints is None or not waiting:
            return ToolError(f"The program was stopped, and cannot be resumed. {result.error}")
        awaited, *others = (str(entry.approval_id) for entry in waiting)
        paused = ToolPaused(
            f"The program is paused until a person decides on its call of {waiting[0].request.name}. "
            "It will go on from there, so do not send it again.",
            awaited,
        )
        try:
            paused.checkpoint = self._checkpoints.seal(state, _subject(code, ctx, awaited))
            asked_together(book, awaited, others, self._executor.approval_ttl)
        except StoreError:
            logger.exception("A program could not be paused")
            return ToolError("The program was stopped: it needs an approval, and the store is unavailable.")
        return paused


def _subject(code: str, ctx: ToolContext, awaited: str) -> list[Any]:
    return [code, to_plain(ctx.user), awaited]
