"""A program's tool calls: made in its order through the executor, and recorded on the host."""

from collections.abc import Iterator
from copy import copy

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError, CallDenied, InvalidArguments, ToolTimeout
from toolrail._definition.spec import ToolSpec
from toolrail._executor.batch import Batches
from toolrail._executor.executor import Executor
from toolrail._policies.attempt import outcome_unknown
from toolrail._policies.fingerprint import Fingerprint
from toolrail._policies.invocation import Invocation
from toolrail._policies.storage import on_store
from toolrail._runtime.blocking import run_blocking
from toolrail._runtime.inbox import Inbox
from toolrail._runtime.jobs import Job, Signal
from toolrail._runtime.runtime import Runtime
from toolrail.sandbox._state import ProgramState, Queued
from toolrail.sandbox._steps import Answer, raising
from toolrail.sandbox._values import plain_output

# The sandbox has only the built-in exception classes.
_EXCEPTIONS = {CallDenied: "PermissionError", InvalidArguments: "ValueError", ToolTimeout: "TimeoutError"}


class Stopped(Exception):
    """The program's caller has stopped waiting, so no further call may begin."""


class Calls:
    def __init__(
        self, executor: Executor, ctx: ToolContext | None, runtime: Runtime, state: ProgramState
    ) -> None:
        self._executor = executor
        self._ctx = ctx
        self._runtime = runtime
        self._state = state
        self._spec_named = executor._pipeline.spec_named
        self._specs = executor.registry.specs
        self._made: dict[Invocation, ToolResult | None] = {}
        self.stopped = Signal()
        self.callers_inbox: Inbox | None = None
        """Where to send the tools that must run on a sync caller's own thread."""

    async def run_queued(self) -> ToolResult | None:
        """Run the queue as far as the first call that waits for approval, and give that call's result."""
        queue = self._state.queue
        if len(queue) == 1 and queue[0].approval_id is None:
            entry = queue.pop()
            return self._settle(
                entry, await self._execute(Invocation(entry.request, self._ctx, self._runtime))
            )
        groups = list(self._groups(queue))
        queue.clear()
        for index, group in enumerate(groups):
            settled = map(self._settle, group, await self._together(group))
            if pending := [result for result in settled if result]:
                queue += [entry for later in groups[index + 1 :] for entry in later]
                return pending[0]
        return None

    def results(self, all_ended: bool = True) -> list[ToolResult]:
        """Unless `all_ended`, a call that has not begun may yet do so."""
        return [result or _cut_short(call, all_ended) for call, result in list(self._made.items())]

    def waits_for_approver(self) -> bool:
        return any(
            result is None
            and not call.started
            and hasattr(call, "spec")
            and call.spec.policy.require_approval
            for call, result in list(self._made.items())
        )

    def _groups(self, queue: list[Queued]) -> Iterator[list[Queued]]:
        """Split the queue into runs of calls that may overlap."""
        group: list[Queued] = []
        asking: set[str | None] = set()
        overlapping = False
        for entry in queue:
            spec = self._spec_named(entry.request.name)
            overlaps = spec is not None and spec.policy.parallel_safe
            # Equal calls that overlapped would share an approval and run once, yet the program means both.
            key = (
                _likeness(spec, entry.request) if spec and overlaps and spec.policy.require_approval else None
            )
            if group and not (overlapping and overlaps and (key is None or key not in asking)):
                yield group
                group, asking = [], set()
            group.append(entry)
            asking.add(key)
            overlapping = overlaps
        if group:
            yield group

    def _fresh(self, request: ToolCall) -> Invocation:
        return Invocation(request, self._ctx, self._runtime)

    async def _together(self, group: list[Queued]) -> list[ToolResult]:
        recording = copy(self._executor._pipeline)
        recording.execute = self._execute
        batches = Batches(recording, self._executor.concurrency)
        results = await batches.run([await self._invocation(entry) for entry in group])
        for index, entry in enumerate(group):
            # An approver's edit that does not fit sends the call back to them, so the program must wait on.
            if entry.approval_id is not None and isinstance(results[index].error, InvalidArguments):
                self._made = {call: made for call, made in self._made.items() if made is not results[index]}
                results[index] = await self._execute(await self._invocation(entry))
        return results

    async def _invocation(self, entry: Queued) -> Invocation:
        resumer, book = self._executor._resumer, self._executor._book
        if entry.approval_id is None or resumer is None or book is None:
            return self._fresh(entry.request)
        runtime = self._runtime
        try:
            return await on_store(
                runtime, book.store, resumer._recorded, runtime, entry.approval_id, self._ctx
            )
        except ApprovalError:
            gone = CallDenied(f"The approval of {entry.request.name} is no longer in the store.")
            return self._fresh(ToolCall(entry.request.name, refusal=gone))

    async def _execute(self, call: Invocation) -> ToolResult:
        self._made[call] = None  # before the check, so that whoever stops the program is sure to see it
        if self.stopped.is_set:
            raise Stopped
        spec = self._specs.get(call.request.name)
        if self.callers_inbox is not None and spec is not None and spec.policy.isolation == "inline":
            result = await self._on_callers_thread(call, self.callers_inbox)
        else:
            result = await self._executor._execute(call)
        self._made[call] = result
        return result

    async def _on_callers_thread(self, call: Invocation, inbox: Inbox) -> ToolResult:
        job = Job(lambda: run_blocking(self._executor._execute(call)))
        self.stopped.when_set(lambda: job.cancel() and job.set())  # type: ignore[func-returns-value]
        inbox.put(job)
        await self._runtime.wait(job)
        result: ToolResult | None = job.result()
        if result is None:
            raise Stopped
        return result

    def _settle(self, entry: Queued, result: ToolResult) -> ToolResult | None:
        """Keep the answer for the program. A call that has to wait goes back in the queue, and is given."""
        if result.error is None:
            answer: Answer = {"return_value": plain_output(result, self._executor.max_result_chars)}
        elif result.status != "pending":
            known = (name for cls, name in _EXCEPTIONS.items() if isinstance(result.error, cls))
            answer = raising(next(known, "RuntimeError"), result.text)
        else:
            entry.approval_id = result.approval_id
            self._state.queue.append(entry)
            return result
        self._state.answers[entry.id] = answer
        return None


def _likeness(spec: ToolSpec, request: ToolCall) -> str | None:
    try:
        arguments, _ = spec.parser.parse(request.arguments, request.positional)
    except InvalidArguments:
        return None
    return Fingerprint(spec.name, {**spec.defaults, **arguments}).digest


def _cut_short(call: Invocation, all_ended: bool) -> ToolResult:
    if hasattr(call, "spec") and (call.started or not all_ended):
        error = outcome_unknown(call, "was under way when the program was stopped")
        return ToolResult.of_error(call.request, error)
    return ToolResult.of_error(call.request, ToolTimeout(f"{call.request.name} was not run: time ran out."))
