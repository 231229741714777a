"""A program's tool calls: made in its order through the executor, and recorded on the host."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from toolrail import (
    ApprovalError,
    CallDenied,
    InvalidArguments,
    OutcomeUnknown,
    Runtime,
    StoreError,
    ToolContext,
    ToolResult,
    ToolTimeout,
)
from toolrail._runtime.inbox import Inbox
from toolrail.extend import MAX_ITEMS, Front, Job, PreparedCall, Signal, Truncated, run_blocking
from toolrail.sandbox._state import ProgramState, Queued
from toolrail.sandbox._steps import Answer, raising
from toolrail.sandbox._values import plain_output

# The sandbox has only the built-in exception classes.
_EXCEPTIONS = {CallDenied: "PermissionError", InvalidArguments: "ValueError", ToolTimeout: "TimeoutError"}


class _Stopped(Exception):
    """The program's caller has stopped waiting, so no further call may begin."""


class ProgramCalls:
    def __init__(
        self,
        front: Front,
        ctx: ToolContext[Any] | None,
        runtime: Runtime,
        state: ProgramState,
        parent: str | None,
    ) -> None:
        """`parent` is the record id of a program that can pause. Each of its calls needs its own approval."""
        self._front = front
        self._ctx = ctx
        self._runtime = runtime
        self._state = state
        self._parent = parent
        self._made: dict[PreparedCall, ToolResult | None] = {}
        self.stopped = Signal()
        self.callers_inbox: Inbox | None = None
        """The job queue of a sync caller's thread, for the tools that must run there."""
        self.in_transaction = False
        """Whether that thread is in a Django transaction, so that every tool must run on it."""
        self._callers_thread = threading.Lock()

    async def run_queued(self) -> ToolResult | None:
        """Run the queued calls. Stop at the first that waits for approval, and return its result."""
        queue = self._state.queue
        if len(queue) == 1 and queue[0].approval_id is None:
            entry = queue.pop()
            return self._settle(entry, await self._execute(await self._prepare(entry)))
        entries = {await self._prepare(entry): entry for entry in queue}
        queue.clear()
        pending = None
        for group in self._front.groups(entries):
            if pending:
                queue += [entries[call] for call in group]
            else:
                pending = await self._run_together(group, entries)
        return pending

    def results(self, all_ended: bool = True) -> list[ToolResult]:
        """The results so far. Unless `all_ended`, a call that has not started may still start."""
        return [result or self._interrupted(call, all_ended) for call, result in list(self._made.items())]

    def revised(self) -> set[int]:
        """The ids of the results whose arguments a guard or an approver changed."""
        return {id(result) for call, result in list(self._made.items()) if call.was_revised}

    def any_not_approved(self) -> bool:
        return any(call.not_approved for call in list(self._made))

    def waits_for_approver(self) -> bool:
        return any(call.asking for call in list(self._made))

    def _interrupted(self, call: PreparedCall, all_ended: bool) -> ToolResult:
        name = call.request.name
        if all_ended and not call.started:
            return ToolResult.of_error(call.request, ToolTimeout(f"{name} was not run: time ran out."))
        self._front.abandon(call)
        spec = self._front.spec_named(name)
        advice = (
            "It is safe to call again."
            if spec and spec.policy.idempotent
            else "Do not repeat it: check first."
        )
        text = (
            f"{name} was under way when the program was stopped, so it is not known whether it took effect."
        )
        return ToolResult.of_error(call.request, OutcomeUnknown(f"{text} {advice}"))

    async def _run_together(
        self, group: Sequence[PreparedCall], entries: dict[PreparedCall, Queued]
    ) -> ToolResult | None:
        pending, approvals = None, set()
        for call, result in zip(group, await self._front.run_many(group, self._execute), strict=True):
            entry = entries[call]
            # Outside code mode, equal calls share an approval, but the program intends each one to run.
            is_repeat = result.approval_id in approvals and result.status != "pending"
            approvals |= {result.approval_id} - {None}
            if is_repeat or await self._is_sent_back(call, entry, result):
                del self._made[call]
                result = await self._execute(await self._prepare(entry))
            waiting = self._settle(entry, result)
            pending = pending or waiting
        return pending

    async def _is_sent_back(self, call: PreparedCall, entry: Queued, result: ToolResult) -> bool:
        """Whether an approver's edit was invalid. The call is then pending again, and the program waits."""
        if entry.approval_id is None or call.started or result.status not in ("error", "denied"):
            return False
        with suppress(ApprovalError, StoreError):
            approval = await self._front.approval(
                self._runtime, entry.approval_id, self._ctx or ToolContext()
            )
            return approval.status == "pending"
        return False

    async def _prepare(self, entry: Queued) -> PreparedCall:
        """A resume also uses the program's own request, since an approval holds only its JSON form."""
        call = self._front.prepare(
            entry.request, self._ctx, self._runtime, parent=self._parent, for_model=False
        )
        if entry.approval_id is not None:
            await self._front.take_up(call, entry.approval_id)
        return call

    async def _execute(self, call: PreparedCall) -> ToolResult:
        self._made[call] = None  # before the check, so that a thread which stops the program sees this call
        if self.stopped.is_set:
            raise _Stopped
        spec = self._front.spec_named(call.request.name)
        stays = self.in_transaction or (spec is not None and spec.policy.isolation == "inline")
        if self.callers_inbox is not None and stays:
            with self._callers_thread:
                result = await self._on_callers_thread(call, self.callers_inbox)
        else:
            result = await self._front.run(call)
        self._made[call] = result
        return result

    async def _on_callers_thread(self, call: PreparedCall, inbox: Inbox) -> ToolResult:
        job = Job(lambda: run_blocking(self._front.run(call)))
        self.stopped.when_set(lambda: job.cancel() and job.set())  # type: ignore[func-returns-value]
        inbox.put(job)
        await self._runtime.wait(job)
        result: ToolResult | None = job.result()
        if result is None:
            raise _Stopped
        return result

    def _settle(self, entry: Queued, result: ToolResult) -> ToolResult | None:
        """Store the answer for the program. A pending call goes back in the queue, and is returned."""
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
