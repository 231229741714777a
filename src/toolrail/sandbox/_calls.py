"""A program's tool calls: made in its order through the executor, and recorded on the host."""

from dataclasses import replace

from toolrail._core.batch import Batches
from toolrail._core.executor import Executor
from toolrail._core.failures import policy_failure
from toolrail._core.invocation import Invocation
from toolrail._core.steps.attempt import outcome_unknown
from toolrail._core.steps.storage import on_store
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError, CallDenied, InvalidArguments, StoreError, ToolTimeout
from toolrail._results import MAX_ITEMS, Truncated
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
        self._batches = Batches(executor._pipeline, executor.concurrency, self._execute)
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
            return self._settle(entry, await self._execute(self._fresh(entry.request)))
        entries = {await self._invocation(entry): entry for entry in queue}
        queue.clear()
        pending = None
        for group in self._batches.groups(entries):
            if pending:
                queue += [entries[call] for call in group]
            else:
                pending = await self._run_together({call: entries[call] for call in group})
        return pending

    def results(self, all_ended: bool = True) -> list[ToolResult]:
        """Unless `all_ended`, a call that has not begun may yet do so."""
        return [result or self._cut_short(call, all_ended) for call, result in list(self._made.items())]

    def revised(self) -> set[int]:
        """The ids of the results whose arguments a guard or an approver changed."""
        made = list(self._made.items())
        return {id(result) for call, result in made if call.revisions or (call.record and call.record.edits)}

    def waits_for_approver(self) -> bool:
        return any(call.asking for call in list(self._made))

    def _cut_short(self, call: Invocation, all_ended: bool) -> ToolResult:
        if hasattr(call, "spec") and (call.started or not all_ended):
            self._executor._pipeline.give_up(call)
            error = outcome_unknown(call, "was under way when the program was stopped")
            return ToolResult.of_error(call.request, error)
        late = ToolTimeout(f"{call.request.name} was not run: time ran out.")
        return ToolResult.of_error(call.request, late)

    async def _run_together(self, entries: dict[Invocation, Queued]) -> ToolResult | None:
        results = await self._batches.run(list(entries))
        pending, again, approvals = None, [], set()
        for (call, entry), result in zip(entries.items(), results, strict=True):
            if result.approval_id in approvals:
                entry.approval_id = None  # equal calls share an approval, yet the program means each of them
            elif not await self._is_sent_back(call, entry, result):
                if result.approval_id is not None:
                    approvals.add(result.approval_id)
                waiting = self._settle(entry, result)
                pending = pending or waiting
                continue
            del self._made[call]
            again.append(entry)
        for entry in again:
            if pending:
                self._state.queue.append(entry)
            else:
                pending = self._settle(entry, await self._execute(await self._invocation(entry)))
        return pending

    async def _is_sent_back(self, call: Invocation, entry: Queued, result: ToolResult) -> bool:
        """An approver's edit that is refused goes back to them, so the program must wait on."""
        if entry.approval_id is None or call.started or result.status not in ("error", "denied"):
            return False
        record = (await self._invocation(entry)).record
        return record is not None and record.status == "pending"

    def _fresh(self, request: ToolCall) -> Invocation:
        call = Invocation(request, self._ctx, self._runtime)
        call.clips = False
        return call

    async def _invocation(self, entry: Queued) -> Invocation:
        """The request is the program's own, since the approval holds only its JSON form."""
        call, book = self._fresh(entry.request), self._executor._book
        if entry.approval_id is None or book is None:
            return call
        try:
            call.record = await on_store(self._runtime, book.store, book.get, entry.approval_id)
        except (ApprovalError, StoreError) as error:
            gone = CallDenied(f"The approval of {entry.request.name} is no longer in the store.")
            refusal = policy_failure(call, error) if isinstance(error, StoreError) else gone
            call.request = replace(entry.request, refusal=refusal)
        return call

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
        if result.status == "pending":
            entry.approval_id = result.approval_id
            self._state.queue.append(entry)
            return result
        self._state.answers[entry.id] = _answer_of(result)
        return None


def _answer_of(result: ToolResult) -> Answer:
    if result.error is not None:
        known = (name for cls, name in _EXCEPTIONS.items() if isinstance(result.error, cls))
        return raising(next(known, "RuntimeError"), result.text)
    if isinstance(result.output, Truncated):  # a program would count or sum a part as if it were the whole
        notice = f"{result.call.name} ran, but gave more than {MAX_ITEMS:,} items. Ask for fewer at a time."
        return raising("RuntimeError", notice)
    return {"return_value": plain_output(result)}
