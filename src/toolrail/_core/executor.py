"""The executor: the public face of the pipeline, for async and sync callers."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self, TypeVar

from toolrail._core.batch import Batches
from toolrail._core.catalog import Catalog
from toolrail._core.chains import Chains
from toolrail._core.invocation import Invocation
from toolrail._core.paging import Pager
from toolrail._core.pipeline import Pipeline
from toolrail._core.resuming import Resumer
from toolrail._core.settings import Settings
from toolrail._core.steps.approval.book import ApprovalBook
from toolrail._core.steps.approval.record import Approval, ApprovalStatus, Decision
from toolrail._core.steps.identity import Identity
from toolrail._core.steps.storage import on_store
from toolrail._core.tool_search import ToolSearch
from toolrail._core.turns import Turns
from toolrail._data.calls import ToolCall, ToolResult, Turn
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.on_loop import ASYNC
from toolrail._runtime.runtime import Runtime
from toolrail._tools.spec import ToolSpec
from toolrail.providers import Provider
from toolrail.stores import MemoryStore, open_store

T = TypeVar("T")
Arguments = Mapping[str, Any] | str


class Executor(Settings):
    """Runs a registry's tools through one set of policies. Safe to share between threads and event loops.

    Each async method has a `_sync` twin, which also works inside a running event loop.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.store is not None:
            state = open_store(self.store)
            object.__setattr__(self, "store", state)
        else:
            state = self._memory or MemoryStore()
            object.__setattr__(self, "_memory", state)
        search = ToolSearch() if self.search is True else self.search or None
        pager = Pager(state, Identity(self.tenant), self.max_result_chars) if self.paging else None
        chains = Chains(self, state)
        self._book = chains.book
        self._catalog = Catalog(self.registry, self.visible, search, [pager.spec] if pager else ())
        self._pipeline = Pipeline(self, chains, self._catalog.builtins, pager)
        self._execute = self._pipeline.execute
        self._batches = Batches(self._pipeline, self.concurrency)
        self._resumer = Resumer(chains.book, chains.drafts, self._pipeline) if chains.book else None
        self._turns = Turns(self._catalog, self._batches, self._resumer)

    def __repr__(self) -> str:
        return f"<Executor of {len(self.registry)} tools>"

    def replace(self, **settings: Any) -> Self:
        """An executor with some settings changed, which shares this one's store and budget counts."""
        return dataclasses.replace(self, **settings)

    @cached_property
    def pausable(self) -> Self:
        """This executor, or if it has no store, a twin whose approvals wait in memory."""
        return self if self.store is not None else self.replace(store=self._memory)

    def specs(self, ctx: ToolContext | None = None) -> list[ToolSpec]:
        """The tools that this caller may call."""
        ctx, visible = ctx or ToolContext(), self.visible
        shown = [spec for spec in self.registry if visible is None or visible(spec, ctx)]
        return shown + list(self._catalog.builtins.values())

    def tools(
        self, provider: str | Provider, ctx: ToolContext | None = None, strict: bool = True
    ) -> list[Any]:
        """The tool list for a provider's request."""
        return self._catalog.tools(provider, ctx, strict)

    # Calls

    async def run(self, name: str, args: Arguments = "", ctx: ToolContext | None = None) -> Any:
        """Give the tool's value, or raise a `CallError`."""
        return (await self._execute(Invocation(ToolCall(name, args), ctx, ASYNC, renders=False))).unwrap()

    def run_sync(self, name: str, args: Arguments = "", ctx: ToolContext | None = None) -> Any:
        call = Invocation(ToolCall(name, args), ctx, BLOCKING, renders=False)
        return run_blocking(self._execute(call)).unwrap()

    async def call(self, call: ToolCall, ctx: ToolContext | None = None) -> ToolResult:
        """Answer one call. Whatever goes wrong is in the result."""
        return await self._execute(Invocation(call, ctx, ASYNC))

    def call_sync(self, call: ToolCall, ctx: ToolContext | None = None) -> ToolResult:
        return run_blocking(self._execute(Invocation(call, ctx, BLOCKING)))

    async def call_many(self, calls: Iterable[ToolCall], ctx: ToolContext | None = None) -> list[ToolResult]:
        """Answer several calls in order. Neighbours that are `parallel_safe` overlap."""
        return await self._batches.run([Invocation(call, ctx, ASYNC) for call in calls])

    def call_many_sync(self, calls: Iterable[ToolCall], ctx: ToolContext | None = None) -> list[ToolResult]:
        return run_blocking(self._batches.run([Invocation(call, ctx, BLOCKING) for call in calls]))

    # Turns

    async def answer(
        self,
        provider: str | Provider,
        reply: Any,
        ctx: ToolContext | None = None,
        *,
        strict: bool | None = None,
    ) -> Turn:
        """Run the calls in a model's reply, given as an SDK object or a dict.

        `strict` is what `tools` was given for the request, where this executor could not know.
        """
        return await self._turns.answer(ASYNC, provider, reply, ctx, strict)

    def answer_sync(
        self,
        provider: str | Provider,
        reply: Any,
        ctx: ToolContext | None = None,
        *,
        strict: bool | None = None,
    ) -> Turn:
        return run_blocking(self._turns.answer(BLOCKING, provider, reply, ctx, strict))

    async def answer_stream(
        self,
        provider: str | Provider,
        stream: Any,
        ctx: ToolContext | None = None,
        *,
        early: bool = False,
        on_chunk: Callable[[Any], Any] | None = None,
        strict: bool | None = None,
    ) -> Turn:
        """`answer` for a stream. With `early`, parallel-safe, idempotent calls start as they arrive."""
        return await self._turns.answer_stream(ASYNC, provider, stream, ctx, early, on_chunk, strict)

    def answer_stream_sync(
        self,
        provider: str | Provider,
        stream: Any,
        ctx: ToolContext | None = None,
        *,
        early: bool = False,
        on_chunk: Callable[[Any], Any] | None = None,
        strict: bool | None = None,
    ) -> Turn:
        return run_blocking(
            self._turns.answer_stream(BLOCKING, provider, stream, ctx, early, on_chunk, strict)
        )

    # Approvals

    async def approvals(self, status: ApprovalStatus | None = "pending") -> list[Approval]:
        """The approvals in one state, or with None in any, oldest first."""
        return await self._on_book(self.approvals_sync, status)

    def approvals_sync(self, status: ApprovalStatus | None = "pending") -> list[Approval]:
        return self._need(self._book).list(status)

    async def approval(self, id: str) -> Approval:
        """What there is to decide about an approval id."""
        return await self._on_book(self.approval_sync, id)

    def approval_sync(self, id: str) -> Approval:
        return self._need(self._book).to_decide(id)

    async def approve(
        self, id: str, arguments: Mapping[str, Any] | None = None, by: str | None = None
    ) -> Approval:
        """Let a pending call run when it is resumed, with `arguments` laid over its own."""
        return await self._on_book(self.approve_sync, id, arguments, by)

    def approve_sync(
        self, id: str, arguments: Mapping[str, Any] | None = None, by: str | None = None
    ) -> Approval:
        return self._need(self._book).decide(id, Decision(True, None, arguments, by))

    async def deny(self, id: str, reason: str | None = None, by: str | None = None) -> Approval:
        """Refuse a call that has not run yet. The model reads `reason`."""
        return await self._on_book(self.deny_sync, id, reason, by)

    def deny_sync(self, id: str, reason: str | None = None, by: str | None = None) -> Approval:
        return self._need(self._book).decide(id, Decision(False, reason, None, by))

    async def settle(self, id: str, *, ran: bool, output: Any = None) -> Approval:
        """Say whether an "unknown" call took effect. If it did not, it can be resumed."""
        return await self._on_book(lambda: self.settle_sync(id, ran=ran, output=output))

    def settle_sync(self, id: str, *, ran: bool, output: Any = None) -> Approval:
        return self._need(self._book).settle(id, ran, output)

    async def prune(self, older_than: float) -> int:
        """Delete closed approvals older than so many seconds, and whatever has expired. Gives the count."""
        return await self._on_book(self.prune_sync, older_than)

    def prune_sync(self, older_than: float) -> int:
        return self._need(self._book).prune(older_than)

    async def resume(self, id: str, ctx: ToolContext | None = None) -> ToolResult:
        """Run an approved call, or give its stored result if someone already has."""
        return await self._need(self._resumer).resume(ASYNC, id, ctx)

    def resume_sync(self, id: str, ctx: ToolContext | None = None) -> ToolResult:
        return run_blocking(self._need(self._resumer).resume(BLOCKING, id, ctx))

    async def resume_turn(self, turn: Turn | str, ctx: ToolContext | None = None) -> Turn:
        """Finish a paused turn, given it or its id. The new messages stand in place of the old."""
        return await self._resume_turn(ASYNC, turn, ctx)

    def resume_turn_sync(self, turn: Turn | str, ctx: ToolContext | None = None) -> Turn:
        return run_blocking(self._resume_turn(BLOCKING, turn, ctx))

    async def _resume_turn(self, runtime: Runtime, turn: Turn | str, ctx: ToolContext | None) -> Turn:
        turn_id = turn.id if isinstance(turn, Turn) else turn
        if turn_id is None:
            raise ApprovalError("This turn is not paused, so there is nothing to resume.")
        return await self._turns.resume(runtime, self._need(self._resumer), turn_id, ctx)

    async def _on_book(self, method: Callable[..., T], *args: Any) -> T:
        book: ApprovalBook = self._need(self._book)
        return await on_store(ASYNC, book.store, method, *args)

    @staticmethod
    def _need(part: T | None) -> T:
        if part is None:
            raise ApprovalError(
                "Approvals wait in a store, and this executor has none. Pass Executor(store=...)."
            )
        return part
