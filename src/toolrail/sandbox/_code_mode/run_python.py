"""The function behind the `run_python` tool, which pauses and resumes with its program."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from toolrail import (
    ApprovalPending,
    CallError,
    Executor,
    Invocation,
    StoreError,
    ToolContext,
    ToolError,
    ToolResult,
)
from toolrail.extend import (
    Front,
    ToolPaused,
    idempotency_key_of,
    logger,
    on_store,
    pause_of,
    run_blocking,
    stop_reply,
    to_plain,
)
from toolrail.sandbox._code_mode.checkpoint import Checkpoints
from toolrail.sandbox._code_mode.stubs import write_stubs
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._names import shown_tools
from toolrail.sandbox._program import Program
from toolrail.sandbox._result import history_of, report
from toolrail.sandbox._state import ProgramState

Code = Annotated[str, Field(description="The program.")]


class _Start(NamedTuple):
    call: Invocation
    state: ProgramState | None
    record_id: str | None
    """Set if the program can pause."""


_start: ContextVar[_Start] = ContextVar("toolrail_program_start")


class RunPython:
    def __init__(self, executor: Executor, limits: SandboxLimits, signing_key: bytes | None) -> None:
        self._executor = executor
        self._front = Front(executor)
        self._limits = limits
        self._checkpoints = Checkpoints(self._front.store, signing_key)

    async def policy(self, call: Invocation, proceed: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        """Check a snapshot before the call counts as begun, so that a refusal does not use up the pause."""
        state = None
        if pause := pause_of(call):
            subject = _subject(call.arguments["code"], call.ctx, pause.waits_for)
            state = await on_store(
                call.runtime, self._front.store, self._checkpoints.open, pause.checkpoint, subject
            )
        record_id = idempotency_key_of(call) if self._front.may_wait else None
        token = _start.set(_Start(call, state, record_id))
        try:
            return await proceed()
        finally:
            _start.reset(token)

    def function(self) -> Callable[..., Any]:
        """Return the function of the tool.

        A paused program holds its tools' results, so it must resume only where their own calls would. The
        function therefore takes the context if a tool reads it. `tools` is a digest of their fixed values.
        """

        def run_python(code: Code, tools: Any) -> Any:
            start = _start.get(None)
            if start is None:
                raise RuntimeError("This tool runs only in the executor that code_mode() returned.")
            work = self._run(code, start)
            return run_blocking(work) if start.call.runtime.blocks else work

        def run_python_in_context(code: Code, tools: Any, ctx: ToolContext) -> Any:
            return run_python(code, tools)

        specs = list(self._executor.registry)
        reads_context = not specs or any(spec.takes_context or spec.inject for spec in specs)
        return run_python_in_context if reads_context else run_python

    async def _run(self, code: str, start: _Start) -> dict[str, Any]:
        def stubs() -> str:
            return write_stubs(shown_tools(self._executor, ctx, everything=True))

        call, state, record_id = start
        ctx, runtime = call.ctx, call.runtime
        program = Program(code, self._executor, ctx, self._limits, runtime, state, record_id, stubs)
        result = await program.run({})
        program.state.history += history_of(result.calls, program.calls.revised())
        if program.calls.any_not_approved():
            stop_reply(call)
        if isinstance(result.error, ApprovalPending):
            result.error = await on_store(runtime, self._front.store, self._pause, code, ctx, program.state)
            if isinstance(result.error, ToolPaused):
                raise result.error
        return report(result, program.state.history)

    def _pause(self, code: str, ctx: ToolContext[Any], state: ProgramState) -> CallError:
        """Return `ToolPaused` with a checkpoint, or the error that prevents a pause. Blocks on the store."""
        awaited = next((entry for entry in state.queue if entry.approval_id), None)
        if awaited is None or awaited.approval_id is None:
            return ToolError("The program was stopped at a call that has to wait, and cannot be resumed.")
        paused = ToolPaused(
            f"The program is paused until a person decides on its call of {awaited.request.name}. "
            "It will go on from there, so do not send it again.",
            awaited.approval_id,
        )
        try:
            paused.checkpoint = self._checkpoints.seal(state, _subject(code, ctx, awaited.approval_id))
        except StoreError:
            logger.exception("A program could not be paused")
            return ToolError("The program was stopped: it needs an approval, and the store is unavailable.")
        return paused


def _subject(code: str, ctx: ToolContext[Any], awaited: str) -> list[Any]:
    return [code, to_plain(ctx.user), awaited]
