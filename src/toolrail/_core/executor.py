"""The executor: the public API for running calls, from async and sync code."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast

from toolrail._core.caller import as_name
from toolrail._core.chains import Chains
from toolrail._core.events import Events
from toolrail._core.pipeline import Pipeline
from toolrail._core.settings import Settings, ToolSearch
from toolrail._core.shared import SharedState
from toolrail._core.state import CallState
from toolrail._core.storage import on_store, poll_pauses
from toolrail._data.approvers import Decision
from toolrail._data.calls import ToolCall, ToolResult, Turn
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError, StoreError
from toolrail._data.records import (
    Approval,
    ApprovalStatus,
    CallRecord,
    Filters,
    RecordStatus,
)
from toolrail._runtime import clock
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.on_loop import ASYNC
from toolrail._runtime.runtime import Runtime
from toolrail._tools.spec import ToolSpec

if TYPE_CHECKING:
    # A plain call needs none of these, so each is loaded where it is first used.
    from toolrail._core.ledger.outbox import Outbox
    from toolrail._core.ledger.record import Record
    from toolrail._core.ledger.review import Review
    from toolrail._core.turns.answering import Turns
    from toolrail._core.turns.batch import Batches
    from toolrail._core.turns.catalog import Catalog
    from toolrail._core.turns.paging import Pager
    from toolrail.providers import Provider, ProviderName
    from toolrail.stores import Store

T = TypeVar("T")
Arguments = Mapping[str, Any] | str


class Executor(Settings):
    """Runs a registry's tools through one set of policies. Safe to share between threads and event loops.

    Each async method has a `_sync` twin, which also works inside a running event loop.
    """

    _origin: "Executor | None" = None
    """The executor that this one is copied from. Set only during construction."""
    _waits_in_memory = False
    _shares_ledger = False
    """Whether `replace` has given it the records of another registry, as a shared store would."""

    def __post_init__(self) -> None:
        origin, self._origin = self._origin, None
        super().__post_init__()
        if self.store is not None:
            from toolrail.stores import open_store

            object.__setattr__(self, "store", open_store(self.store))
        if origin is not None and origin.store is self.store:
            self._shared: SharedState = origin._shared
        else:
            self._shared = SharedState(cast("Store | None", self.store))
        self._may_wait = self.store is not None or self._waits_in_memory
        self._own_tenant = self.tenant if isinstance(self.tenant, str) else None
        self._outbox = self._outbox_from(origin) if self.notify else None
        self._events = Events(self.on_event, self._outbox.wake if self._outbox else None)
        self._chains = Chains(self, self._shared, self._events, self._may_wait)
        builtins = self._catalog.builtins if self.search or self.paging else {}
        self._pipeline = Pipeline(self, self._chains, self._shared, self._events, builtins, self._pager)
        self._execute = self._pipeline.execute

    @property
    def needs_tenant(self) -> bool:
        return super().needs_tenant or (self._shares_ledger and self.tenant is None)

    @cached_property
    def _pager(self) -> "Pager | None":
        if not self.paging:
            return None
        from toolrail._core.turns.paging import Pager

        return Pager(self._shared.store, self.tenant, self.max_result_chars)

    @cached_property
    def _catalog(self) -> "Catalog":
        from toolrail._core.turns.catalog import Catalog

        search = ToolSearch() if self.search is True else self.search or None
        extra = [self._pager.spec] if self._pager else []
        return Catalog(self.registry, self.visible, search, extra, self.text_calls)

    @cached_property
    def _batches(self) -> "Batches":
        from toolrail._core.turns.batch import Batches

        return Batches(self._pipeline, self.concurrency, self._may_wait)

    @cached_property
    def _turns(self) -> "Turns":
        from toolrail._core.turns.answering import Turns
        from toolrail._core.turns.keys import ReplyKeys
        from toolrail._core.turns.paused import PausedTurns

        paused = PausedTurns(self, self._shared.ledger, self._pipeline)
        keys = ReplyKeys(self._chains.recorder, self.tenant, self._batches.may_repeat)
        return Turns(self._catalog, self._batches, keys, paused, self._may_wait)

    @cached_property
    def _review(self) -> "Review":
        from toolrail._core.gate.edits import check_edits
        from toolrail._core.ledger.review import Review

        def check(record: "Record", edits: Mapping[str, Any]) -> "Record":
            return check_edits(self._known_spec(record.tool), record, edits)

        return Review(self._shared.ledger, self._own_tenant, check, self._events.approval)

    def _outbox_from(self, origin: "Executor | None") -> "Outbox":
        from toolrail._core.ledger.outbox import Outbox

        shared = origin._outbox if origin else None
        if shared is not None and shared.serves(self._shared.ledger, self._own_tenant, self.notify_list):
            return shared
        return Outbox(self._shared.ledger, self._own_tenant, self.notify_list)

    def __repr__(self) -> str:
        return f"<Executor of {len(self.registry)} tools>"

    def replace(self, **settings: Any) -> Self:
        """Return a copy with some settings changed. It shares this executor's records and budget counts."""
        is_other_registry = settings.get("registry", self.registry) is not self.registry
        return self._derived(settings, shares_ledger=is_other_registry)

    @cached_property
    def pausable(self) -> Self:
        """This executor if it has a store. Otherwise a copy that keeps pending approvals in memory."""
        return self if self._may_wait else self._derived({}, waits_in_memory=True)

    def _derived(
        self, settings: Mapping[str, Any], waits_in_memory: bool = False, shares_ledger: bool = False
    ) -> Self:
        twin = object.__new__(type(self))
        twin._origin = self
        twin._waits_in_memory = self._waits_in_memory or waits_in_memory
        twin._shares_ledger = self._shares_ledger or shares_ledger
        current = {field.name: getattr(self, field.name) for field in dataclasses.fields(Settings)}
        Settings.__init__(twin, **{**current, **settings})
        return twin

    def specs(self, ctx: ToolContext[Any] | None = None) -> list[ToolSpec]:
        """The tools that this caller may call."""
        ctx, visible = ctx or ToolContext(), self.visible
        shown = [spec for spec in self.registry if visible is None or visible(spec, ctx)]
        return shown + list(self._pipeline.builtins.values())

    def tools(
        self,
        provider: "ProviderName | Provider",
        ctx: ToolContext[Any] | None = None,
        strict: bool | None = None,
    ) -> list[Any]:
        """The tool list for a provider's request."""
        return self._catalog.tools(provider, ctx, strict)

    # Calls

    async def run(self, name: str, args: Arguments = "", ctx: ToolContext[Any] | None = None) -> Any:
        """Return the tool's value, or raise a `CallError`."""
        return (await self._execute(CallState(ToolCall(name, args), ctx, ASYNC, renders=False))).unwrap()

    def run_sync(self, name: str, args: Arguments = "", ctx: ToolContext[Any] | None = None) -> Any:
        call = CallState(ToolCall(name, args), ctx, BLOCKING, renders=False)
        return run_blocking(self._execute(call)).unwrap()

    async def call(self, call: ToolCall, ctx: ToolContext[Any] | None = None) -> ToolResult:
        """Run one call. Errors are returned in the result, not raised."""
        return await self._execute(CallState(call, ctx, ASYNC))

    def call_sync(self, call: ToolCall, ctx: ToolContext[Any] | None = None) -> ToolResult:
        return run_blocking(self._execute(CallState(call, ctx, BLOCKING)))

    async def call_many(
        self, calls: Iterable[ToolCall], ctx: ToolContext[Any] | None = None
    ) -> list[ToolResult]:
        """Run several calls in order. Consecutive `parallel_safe` calls run concurrently."""
        return await self._batches.run([CallState(call, ctx, ASYNC) for call in calls])

    def call_many_sync(
        self, calls: Iterable[ToolCall], ctx: ToolContext[Any] | None = None
    ) -> list[ToolResult]:
        return run_blocking(self._batches.run([CallState(call, ctx, BLOCKING) for call in calls]))

    # Turns

    async def answer(
        self,
        provider: "ProviderName | Provider",
        reply: Any,
        ctx: ToolContext[Any] | None = None,
        *,
        strict: bool | None = None,
    ) -> Turn:
        """Run the calls in a model's reply, given as an SDK object or a dict.

        Pass `strict` if the request's tool list was made by another executor with `tools(strict=)`.
        """
        return await self._turns.answer(ASYNC, provider, reply, ctx, strict)

    def answer_sync(
        self,
        provider: "ProviderName | Provider",
        reply: Any,
        ctx: ToolContext[Any] | None = None,
        *,
        strict: bool | None = None,
    ) -> Turn:
        return run_blocking(self._turns.answer(BLOCKING, provider, reply, ctx, strict))

    async def answer_stream(
        self,
        provider: "ProviderName | Provider",
        stream: Any,
        ctx: ToolContext[Any] | None = None,
        *,
        early: bool = False,
        on_chunk: Callable[[Any], Any] | None = None,
        strict: bool | None = None,
    ) -> Turn:
        """Like `answer`, for a stream. With `early`, parallel-safe idempotent calls start as they arrive."""
        return await self._turns.answer_stream(ASYNC, provider, stream, ctx, early, on_chunk, strict)

    def answer_stream_sync(
        self,
        provider: "ProviderName | Provider",
        stream: Any,
        ctx: ToolContext[Any] | None = None,
        *,
        early: bool = False,
        on_chunk: Callable[[Any], Any] | None = None,
        strict: bool | None = None,
    ) -> Turn:
        return run_blocking(
            self._turns.answer_stream(BLOCKING, provider, stream, ctx, early, on_chunk, strict)
        )

    # Resuming

    async def resume(self, id: str, ctx: ToolContext[Any] | None = None) -> ToolResult:
        """Run an approved call, or return its stored result if it has already run."""
        return await self._resume(ASYNC, id, ctx)

    def resume_sync(self, id: str, ctx: ToolContext[Any] | None = None) -> ToolResult:
        return run_blocking(self._resume(BLOCKING, id, ctx))

    async def _resume(self, runtime: Runtime, id: str, ctx: ToolContext[Any] | None) -> ToolResult:
        call = await self._loaded(runtime, id, ctx)
        call.is_out_of_turn = True
        return await self._execute(call)

    async def _loaded(self, runtime: Runtime, id: str, ctx: ToolContext[Any] | None) -> CallState:
        """Load a recorded call. For a call made by a paused program, load the program instead."""
        from toolrail._core.gate import resuming

        call = CallState(ToolCall("resume"), ctx, runtime)
        call.tenant = self.tenant
        await resuming.load(call, self._shared.ledger, id)
        if call.record and call.record.parent and self._pipeline.spec_named(call.record.tool) is None:
            return await self._loaded(runtime, call.record.parent, ctx)
        return call

    async def resume_turn(self, turn: Turn | str, ctx: ToolContext[Any] | None = None) -> Turn:
        """Finish a paused turn. Append the returned messages in place of the paused turn's."""
        return await self._turns.resume(ASYNC, _id_of(turn), ctx)

    def resume_turn_sync(self, turn: Turn | str, ctx: ToolContext[Any] | None = None) -> Turn:
        return run_blocking(self._turns.resume(BLOCKING, _id_of(turn), ctx))

    async def wait_for_decision(self, id: str, timeout: float | None = None) -> Approval:
        """Wait until any process decides a call. On timeout, returns the approval, still pending."""
        return await self._wait_for_decision(ASYNC, id, timeout)

    def wait_for_decision_sync(self, id: str, timeout: float | None = None) -> Approval:
        return run_blocking(self._wait_for_decision(BLOCKING, id, timeout))

    async def _wait_for_decision(self, runtime: Runtime, id: str, timeout: float | None) -> Approval:
        deadline, pauses = clock.monotonic() + (float("inf") if timeout is None else timeout), poll_pauses()
        while True:
            left = deadline - clock.monotonic()
            try:
                approval = await on_store(runtime, self._shared.store, self.approval_sync, id)
                if approval.status != "pending" or left <= 0:
                    return approval
            except StoreError:  # a wait of hours should outlast a restart of the store
                if left <= 0:
                    raise
            await runtime.sleep(min(next(pauses), left))

    # Approvals and the history

    async def history(
        self, *, status: RecordStatus | None = None, **filters: Unpack[Filters]
    ) -> list[CallRecord]:
        """List recorded calls, newest first. `limit` defaults to 100."""
        return await self._on_store(lambda: self.history_sync(status=status, **filters))

    def history_sync(
        self, *, status: RecordStatus | None = None, **filters: Unpack[Filters]
    ) -> list[CallRecord]:
        if self.store is None:
            raise ApprovalError("The history is kept in a store, and this executor has none. Pass store=.")
        return self._review.history(status, filters)

    async def record(self, id: str) -> CallRecord:
        """Return the record of one call."""
        return await self._on_store(self.record_sync, id)

    def record_sync(self, id: str) -> CallRecord:
        return self._review.call_record(id)

    async def approvals(
        self, status: ApprovalStatus | None = "pending", **filters: Unpack[Filters]
    ) -> list[Approval]:
        """List the approvals with a status, oldest first. None means any status."""
        return await self._on_store(lambda: self.approvals_sync(status, **filters))

    def approvals_sync(
        self, status: ApprovalStatus | None = "pending", **filters: Unpack[Filters]
    ) -> list[Approval]:
        return self._review.approvals(status, filters)

    async def approval(self, id: str) -> Approval:
        """Return one approval."""
        return await self._on_store(self.approval_sync, id)

    def approval_sync(self, id: str) -> Approval:
        return self._review.approval(id)

    async def approve(
        self,
        id: str | Approval,
        arguments: Mapping[str, Any] | None = None,
        by: str | None = None,
        roles: str | Iterable[str] = (),
        version: int | None = None,
    ) -> Approval:
        """Approve a pending call, optionally overriding some `arguments`. It runs when it is resumed.

        Pass the `Approval` that the person saw, or its `version`. If the call has changed since, this raises.
        """
        return await self._on_store(self.approve_sync, id, arguments, by, roles, version)

    def approve_sync(
        self,
        id: str | Approval,
        arguments: Mapping[str, Any] | None = None,
        by: str | None = None,
        roles: str | Iterable[str] = (),
        version: int | None = None,
    ) -> Approval:
        if isinstance(id, Approval):
            return self.approve_sync(id.id, arguments, by, roles, id.version if version is None else version)
        return self._review.decide(id, Decision(True, None, arguments, as_name(by, "by="), roles), version)

    async def deny(
        self, id: str, reason: str | None = None, by: str | None = None, version: int | None = None
    ) -> Approval:
        """Refuse a call that has not run yet. The model reads `reason`."""
        return await self._on_store(self.deny_sync, id, reason, by, version)

    def deny_sync(
        self, id: str, reason: str | None = None, by: str | None = None, version: int | None = None
    ) -> Approval:
        return self._review.decide(id, Decision(False, reason, None, as_name(by, "by=")), version)

    async def settle(
        self, id: str, *, ran: bool, output: Any = None, by: str | None = None, attempt: int | None = None
    ) -> Approval:
        """Say whether an "unknown" call took effect. If it did not, it can be resumed or made again.

        Pass the `Approval.attempt` that the person checked. If the call has been running since, this raises.
        """
        return await self._on_store(
            lambda: self.settle_sync(id, ran=ran, output=output, by=by, attempt=attempt)
        )

    def settle_sync(
        self, id: str, *, ran: bool, output: Any = None, by: str | None = None, attempt: int | None = None
    ) -> Approval:
        return self._review.settle(id, ran, output, as_name(by, "by="), attempt)

    async def assign(self, id: str, tenant: str, by: str | None = None) -> Approval:
        """Set the tenant of an approval that was migrated from store format 1 and cannot be verified."""
        return await self._on_store(self.assign_sync, id, tenant, by)

    def assign_sync(self, id: str, tenant: str, by: str | None = None) -> Approval:
        return self._review.assign(id, as_name(tenant, "The tenant"), as_name(by, "by="))

    async def prune(self, older_than: float) -> int:
        """Delete the records of ended calls older than `older_than` seconds. Returns how many went."""
        return await self._on_store(self.prune_sync, older_than)

    def prune_sync(self, older_than: float) -> int:
        return self._review.prune(older_than)

    # The off switch

    async def disable(self, name: str, by: str | None = None) -> None:
        """Stop a tool on every replica within a second. With a string `tenant`, only for that tenant."""
        await self._on_store(self.disable_sync, name, by)

    def disable_sync(self, name: str, by: str | None = None) -> None:
        self._switch(name, True, by)

    async def enable(self, name: str, by: str | None = None) -> None:
        """Undo `disable`."""
        await self._on_store(self.enable_sync, name, by)

    def enable_sync(self, name: str, by: str | None = None) -> None:
        self._switch(name, False, by)

    async def disabled(self) -> list[tuple[str | None, str]]:
        """List the disabled tools as (tenant, name). A tenant of None means all tenants."""
        return await self._on_store(self.disabled_sync)

    def disabled_sync(self) -> list[tuple[str | None, str]]:
        own = self._own_tenant
        return sorted(
            (off for off in self._shared.switches.read() if own is None or off[0] in (None, own)), key=str
        )

    def _switch(self, name: str, off: bool, by: str | None) -> None:
        if off and len(self.registry) and self._known_spec(name) is None:
            self.registry.get(name)  # raises, since a misspelt name would disable nothing
        if not off and self._own_tenant is not None and (None, name) in self._shared.switches.read():
            raise ApprovalError(f"{name} is switched off for every tenant. Enable it without naming one.")
        self._shared.switches.set(
            self._chains.recorder.blank(name, tenant=self._own_tenant), off, as_name(by, "by=")
        )

    def _known_spec(self, name: str) -> ToolSpec | None:
        return self._pipeline.spec_named(name)

    async def _on_store(self, method: Callable[..., T], *args: Any) -> T:
        return await on_store(ASYNC, self._shared.store, method, *args)


def _id_of(turn: Turn | str) -> str:
    turn_id = turn.id if isinstance(turn, Turn) else turn
    if turn_id is None:
        raise ApprovalError("This turn is not paused, so there is nothing to resume.")
    return turn_id
