"""The API for fronts: framework adapters, servers and sandboxes that turn requests into calls."""

from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, cast

from toolrail._core.caller import CallerId, caller_of
from toolrail._core.digests import new_id
from toolrail._core.executor import Executor
from toolrail._core.gate import resuming
from toolrail._core.invocation import Invocation
from toolrail._core.ledger.record import approval_of
from toolrail._core.state import CallState, key_id
from toolrail._core.storage import on_store
from toolrail._core.turns.batch import Batches
from toolrail._data.approvers import Decision
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError
from toolrail._data.records import Approval, CallRecord
from toolrail._runtime.runtime import Runtime
from toolrail._tools.registry import Registry
from toolrail._tools.spec import ToolSpec
from toolrail.stores import Store


class PreparedCall(Protocol):
    """A call made by `Front.prepare`. Run it once. Its properties can be read from any thread."""

    @property
    def request(self) -> ToolCall: ...
    @property
    def started(self) -> bool:
        """Whether the tool has begun."""

    @property
    def asking(self) -> bool:
        """Whether the executor's approver is being asked right now."""

    @property
    def was_revised(self) -> bool:
        """Whether a guard or an approver changed its arguments."""

    @property
    def not_approved(self) -> bool:
        """Whether it needed an approval and did not get it. The calls after it are then `stopped`."""

    @property
    def record_id(self) -> str | None: ...


class Pause(NamedTuple):
    """Where a tool that raised `ToolPaused` stopped."""

    checkpoint: str
    waits_for: str


class Front:
    """Runs calls and records decisions for a front, which needs to keep only idempotency keys.

    Each method waits through the `Runtime` that it is given, so one front serves sync and async callers.
    """

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.may_wait = executor._may_wait
        """Whether a call can be "pending". See `Executor.pausable`."""
        self.spec_named: Callable[[str], ToolSpec | None] = executor._pipeline.spec_named
        self.builtins = executor._pipeline.builtins
        """The executor's own tools, such as tool search, by name."""
        self._execute = executor._execute

    @property
    def store(self) -> Store:
        """The executor's store, or the memory that stands in for one."""
        return self.executor._shared.store

    def caller(self, ctx: ToolContext[Any]) -> CallerId:
        return caller_of(self.executor.tenant, ctx)

    def id_of(self, key: str, ctx: ToolContext[Any]) -> str:
        """The id of the record for this caller's idempotency key."""
        return key_id(self.caller(ctx), key)

    # Calls

    def call_for_value(
        self, request: ToolCall, ctx: ToolContext[Any] | None, runtime: Runtime, keeps_iterators: bool = True
    ) -> Coroutine[Any, Any, ToolResult]:
        """Run a call for its `output`.

        `text` may be empty, and `keeps_iterators` returns generators unread.
        """
        return self._execute(CallState(request, ctx, runtime, False, keeps_iterators))

    def prepare(
        self,
        request: ToolCall,
        ctx: ToolContext[Any] | None,
        runtime: Runtime,
        *,
        held: bool = False,
        stopped: bool = False,
        parent: str | None = None,
        for_model: bool = True,
    ) -> PreparedCall:
        """Make a call for `run`. Running it again with the same `request.key` continues from its record.

        A `held` call follows a pending one: it is recorded, and approval is requested if needed, but it does
        not run. A `stopped` call follows one that was not approved. `parent` is the idempotency key of the
        tool that makes this call and pauses for it. Unless `for_model`, the result's text is not truncated
        and has no notice.
        """
        if held and request.key is None:
            request = replace(request, key=new_id())
        call = CallState(request, ctx, runtime)
        call.tenant, call.parent, call.for_model = self.executor.tenant, parent, for_model
        call.held, call.stopped = held and self.may_wait, stopped
        return call

    async def take_up(self, call: PreparedCall, record_id: str, *, as_recorded: bool = False) -> None:
        """Make a prepared call resume a record. With `as_recorded`, it uses the record's request."""
        state = cast(CallState, call)
        await resuming.load(
            state, self.executor._shared.ledger, record_id, None if as_recorded else state.request
        )

    async def run(self, call: PreparedCall) -> ToolResult:
        """Return the call's result. Only cancellation is raised."""
        state = cast(CallState, call)
        result = await self._execute(state)
        if state.claim is not None and not state.claim.has_ended and state.abandoned_thread is None:
            self.executor._chains.recorder.finish(state, result.error or state.unguarded or result)
            await state.claim.flush_from(state.runtime)
        return result

    async def run_many(
        self,
        calls: Sequence[PreparedCall],
        run: Callable[[PreparedCall], Coroutine[Any, Any, ToolResult]] | None = None,
        in_reply: bool = False,
    ) -> list[ToolResult]:
        """Run calls in order, overlapping parallel-safe ones. `in_reply` sets `held` and `stopped`."""
        return await self._batches(run or self.run).run(cast(Sequence[CallState], calls), in_reply)

    def groups(self, calls: Iterable[PreparedCall]) -> Iterator[Sequence[PreparedCall]]:
        """Split calls, in order, into groups that may run concurrently."""
        return self._batches(self.run).groups(cast(Iterable[CallState], calls))

    def abandon(self, call: PreparedCall) -> None:
        """Record that a running call was answered as "unknown", which blocks equal calls until it ends."""
        state, recorder = cast(CallState, call), self.executor._chains.recorder
        state.abandoned = True
        if not hasattr(state, "sent") or state.spec.policy.idempotent:
            return
        if state.claim is None:
            recorder.claim_in_memory(state)
        if state.claim is not None:
            recorder.watch(state)
            recorder.show_arguments(state, state.claim)
            state.claim.interrupt()
            state.claim.flush_soon()

    # Decisions

    async def find(self, runtime: Runtime, key: str, ctx: ToolContext[Any]) -> Approval | None:
        """Look up this caller's idempotency key. The `version` is 0 if the call never needed approval."""
        ledger, record_id = self.executor._shared.ledger, self.id_of(key, ctx)
        try:
            return approval_of(await on_store(runtime, self.store, ledger.get, record_id))
        except ApprovalError:
            return None

    async def record(self, runtime: Runtime, record_id: str) -> CallRecord:
        return await on_store(runtime, self.store, self.executor.record_sync, record_id)

    async def approval(self, runtime: Runtime, approval_id: str, ctx: ToolContext[Any]) -> Approval:
        """Raises `ApprovalError` unless the call was made for this tenant, user and run."""
        approval = await on_store(runtime, self.store, self.executor.approval_sync, approval_id)
        if CallerId(approval.tenant, approval.user, approval.run_id) != self.caller(ctx):
            raise ApprovalError(f"Approval {approval_id} was made for another user, tenant or run.")
        return approval

    async def decide(
        self,
        runtime: Runtime,
        approval_id: str,
        ctx: ToolContext[Any],
        decision: Decision,
        version: int | None,
    ) -> Approval:
        """Record a decision that arrived in the caller's own conversation, for the `version` it showed.

        A denial counts for any version, since that person cannot be asked again.
        """
        await self.approval(runtime, approval_id, ctx)
        version = version if decision.approved else None
        return await on_store(
            runtime, self.store, self.executor._review.decide, approval_id, decision, version
        )

    def _batches(self, run: Callable[[Any], Coroutine[Any, Any, ToolResult]]) -> Batches:
        return Batches(self.executor._pipeline, self.executor.concurrency, self.may_wait, run)


class DerivedExecutor(Executor):
    """An executor with its own tools that shares another executor's ledger."""

    def __init__(self, origin: Executor, registry: Registry, **settings: Any) -> None:
        self._origin, self._waits_in_memory = origin, origin._waits_in_memory
        shared = ("store", "tenant", "approval_ttl", "retention", "notify")
        super().__init__(registry, **{name: getattr(origin, name) for name in shared}, **settings)
        self._base = origin

    @property
    def needs_tenant(self) -> bool:
        return False  # its tools only forward to the base executor's, which were checked

    def _known_spec(self, name: str) -> ToolSpec | None:
        return super()._known_spec(name) or self._base._known_spec(name)


def with_copied_tools(executor: Executor, registry: Registry) -> Executor:
    """Like `replace(registry=)`, for copies of the executor's own tools, which belong to the same tenant."""
    return executor._derived({"registry": registry})


def pause_of(call: Invocation) -> Pause | None:
    """For a policy: where the tool paused, if this call resumes a paused tool."""
    record = call._state.record
    return (
        Pause(record.checkpoint, record.waits_for or "") if record and record.checkpoint is not None else None
    )


def stop_reply(call: Invocation) -> None:
    """Stop the later calls of the reply, because a call that this tool made was not approved."""
    call._state.not_approved = True


def idempotency_key_of(call: Invocation) -> str:
    return call._state.id
