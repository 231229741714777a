"""Runs one program to its end, its deadline or a pause.

The program runs in its own task or thread while the caller waits with a timeout, so the deadline and Ctrl-C
work whatever the program or a tool is doing.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any

from toolrail import (
    ApprovalPending,
    CallError,
    Executor,
    OutcomeUnknown,
    Runtime,
    ToolContext,
    ToolError,
    ToolResult,
    ToolSpec,
    ToolTimeout,
)
from toolrail._runtime.django import open_transactions
from toolrail._runtime.inbox import Inbox, this_thread
from toolrail._tools.tool_names import suggest
from toolrail.extend import Front, Outcome
from toolrail.sandbox._calls import ProgramCalls
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._monty import MontyInterpreter, pool
from toolrail.sandbox._names import functions_of, may_see
from toolrail.sandbox._result import SandboxResult
from toolrail.sandbox._rewriting import script_of, traceback_of
from toolrail.sandbox._rewriting.awaits import DEFERRED
from toolrail.sandbox._state import ProgramState, Queued
from toolrail.sandbox._steps import (
    FUTURE,
    Answer,
    Blocked,
    Calling,
    Failed,
    Finished,
    Interpreter,
    Printed,
    Sleeping,
    Step,
    raising,
)

APPROVER_TICK_SECONDS = 0.02
CANCEL_GRACE_SECONDS = 1.0


class Program:
    """One run of a program. With a `record_id` it can pause, and `state` then holds all that a resume needs.

    `help` returns the text that the program's `help()` prints.
    """

    def __init__(
        self,
        code: str,
        executor: Executor,
        ctx: ToolContext | None,
        limits: SandboxLimits,
        runtime: Runtime,
        state: ProgramState | None = None,
        record_id: str | None = None,
        help: Callable[[], str] | None = None,
    ) -> None:
        self.state = state or ProgramState(Printed(limits.output))
        self._code = code
        self._executor = executor
        self._ctx = ctx
        self._limits = limits
        self._runtime = runtime
        self._record_id = record_id
        self._help = help
        self._functions = functions_of(executor)
        self.calls = ProgramCalls(Front(executor), ctx, runtime, self.state, record_id)
        self._interpreter = _interpreter(limits, self.state.printed)
        self._deadline = time.monotonic() + limits.timeout - self.state.seconds

    async def run(self, variables: Mapping[str, Any]) -> SandboxResult:
        if not self._runtime.blocks:
            return await self._supervise(variables)
        own_inbox = this_thread.inbox
        self.calls.callers_inbox = this_thread.inbox = own_inbox or Inbox()
        self.calls.in_transaction = bool(open_transactions())
        try:
            return await self._supervise(variables)
        finally:
            this_thread.inbox = own_inbox

    async def _supervise(self, variables: Mapping[str, Any]) -> SandboxResult:
        driving = self._runtime.spawn(self._drive, variables)
        try:
            in_time = await self._watch(driving)
        finally:
            await self._stop(driving)
        self.state.seconds = self._limits.timeout - (self._deadline - time.monotonic())
        result = SandboxResult(stdout=str(self.state.printed), calls=self.calls.results(driving.is_set))
        try:
            if not in_time:
                raise self._out_of_time(result.calls)
            result.output = driving.result()
        except CallError as error:
            result.error = error.with_traceback(None)
        return result

    async def _watch(self, driving: Outcome) -> bool:
        """Wait, and return whether the program ended in time. Time spent on approvals does not count."""
        tick = None if self._executor.approver is None else APPROVER_TICK_SECONDS
        while (left := self._deadline - (began := time.monotonic())) > 0:
            if await self._runtime.wait(driving, min(left, tick or left)):
                return True
            if tick and self.calls.waits_for_approver():
                self._deadline += time.monotonic() - began
        return driving.is_set

    async def _stop(self, driving: Outcome) -> None:
        self.calls.stopped.set()
        self._interpreter.abort()
        if not driving.is_set:
            driving.cancel()
            if not self._runtime.blocks:  # a thread cannot be cancelled, so there is no point in waiting
                await self._runtime.wait(driving, CANCEL_GRACE_SECONDS)

    def _out_of_time(self, calls: list[ToolResult]) -> CallError:
        notice = f"The program was stopped at its deadline of {self._limits.timeout:g} s."
        return OutcomeUnknown(notice) if any(c.status == "unknown" for c in calls) else ToolTimeout(notice)

    async def _drive(self, variables: Mapping[str, Any]) -> Any:
        """Run the program and return its value, or raise its error."""
        offload, blocks = self._runtime.offload, self._runtime.blocks
        step = await offload(self._begin, variables)
        while True:
            if type(step) is Failed:
                raise self._error_of(step)
            if type(step) is Sleeping:
                answer = await self._sleep(step)
            elif pending := await self.calls.run_queued():
                raise await self._pause(step, pending)
            elif type(step) is Calling:
                answer = self.state.answers.pop(step.id)
            elif type(step) is Blocked:
                answer = await self._collect(step)
            elif type(step) is Finished:
                return step.output
            step = self._resume(answer) if blocks else await offload(self._resume, answer)

    def _begin(self, variables: Mapping[str, Any]) -> Step:
        """Return the first step or, on a resume, the step that paused. That step's call is already queued."""
        position = self.state.position
        if position is None:
            script = script_of(self._code, variables, lambda name: self._tool(name) is not None)
            return (
                script if isinstance(script, Failed) else self._queue_calls(self._interpreter.start(script))
            )
        return position if isinstance(position, Finished) else self._interpreter.restore(position)

    def _resume(self, answer: Answer) -> Step:
        return self._queue_calls(self._interpreter.resume(answer))

    def _queue_calls(self, step: Step) -> Step:
        """Queue each call and answer it with a future, until the program needs a result."""
        while type(step) is Calling:
            name = step.name.removeprefix(DEFERRED)
            spec = self._tool(name)
            if spec is None:
                step = self._interpreter.resume(self._not_a_tool(name))
                continue
            if failure := self._count(step):
                return failure
            request = self._functions.request(spec, step.args, step.kwargs)
            if self._record_id is not None:  # so that a resume after a crash repeats no call
                request.key = f"{self._record_id}/{self.state.call_count}"
            self.state.queue.append(Queued(step.id, request))
            if name == step.name and not step.wants_future:
                break
            step = self._interpreter.resume(FUTURE)
        return step

    def _count(self, call: Calling) -> Failed | None:
        state, limits = self.state, self._limits
        state.call_count += 1
        state.argument_size += call.size
        if state.call_count > limits.calls:
            return Failed(f"The program was stopped at its limit of {limits.calls:,} tool calls.")
        if state.argument_size > limits.memory:  # the host keeps a copy for each call
            megabytes = limits.memory / (1 << 20)
            return Failed(f"The program was stopped: its calls' arguments add up to over {megabytes:g} MB.")
        return None

    async def _collect(self, step: Blocked) -> Answer:
        """Answer the futures that are ready. If none is, wait for the earliest `asyncio.sleep`."""
        answers, alarms = self.state.answers, self.state.alarms
        sleepers = sorted(alarms.keys() & step.ids, key=alarms.__getitem__)
        idle = answers.keys().isdisjoint(step.ids)
        if sleepers and (idle or alarms[sleepers[0]] <= time.time()):
            await self._sleep_for(alarms.pop(sleepers[0]) - time.time())
            answers[sleepers[0]] = {"return_value": None}
        return {id: answers.pop(id) for id in step.ids if id in answers}

    async def _sleep(self, step: Sleeping) -> Answer:
        if step.wants_future:
            self.state.alarms[step.id] = time.time() + step.seconds
            return FUTURE
        await self._sleep_for(step.seconds)
        return {"return_value": None}

    async def _sleep_for(self, seconds: float) -> None:
        if time.monotonic() + seconds > self._deadline:
            raise ToolTimeout(f"The program would sleep past its deadline of {self._limits.timeout:g} s.")
        if seconds > 0:
            await self._runtime.wait(self.calls.stopped, seconds)

    async def _pause(self, step: Step, pending: ToolResult) -> CallError:
        if self._record_id is not None:
            suspend = self._interpreter.suspend
            position = step if isinstance(step, Finished) else await self._runtime.offload(suspend)
            if isinstance(position, Failed):
                return ToolError(f"The program could not be paused for approval. {position.message}")
            self.state.position = position
        return ApprovalPending(pending.text, pending.approval_id)

    def _tool(self, name: str) -> ToolSpec | None:
        """Return None for a tool that the caller may not see, as for one that does not exist."""
        spec = self._functions.specs.get(name)
        return spec if spec is not None and may_see(self._executor, spec, self._ctx) else None

    def _not_a_tool(self, name: str) -> Answer:
        if name == "help" and self._help is not None:
            self.state.printed.write("stdout", self._help() + "\n")
            return {"return_value": None}
        near = suggest(name, [known for known in self._functions.specs if self._tool(known)])
        hint = f". Did you mean {' or '.join(near)}?" if near else ""
        return raising("NameError", f"name {name!r} is not defined{hint}")

    def _error_of(self, failure: Failed) -> CallError:
        return (ToolTimeout if failure.out_of_time else ToolError)(traceback_of(failure, self._code))


def _interpreter(limits: SandboxLimits, printed: Printed) -> Interpreter:
    if pool.inherited:
        from toolrail.sandbox._relay import RelayedInterpreter  # loads the pool of Python workers

        return RelayedInterpreter(limits, printed)
    return MontyInterpreter(limits, printed)
