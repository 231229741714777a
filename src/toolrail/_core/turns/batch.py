"""Runs several calls in order. Consecutive parallel-safe calls run concurrently."""

from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from types import MappingProxyType
from typing import Any

from toolrail._core.digests import digest
from toolrail._core.pipeline import Pipeline
from toolrail._core.state import CallState, Handler
from toolrail._core.turns.keys import request_digest
from toolrail._data.calls import ToolResult
from toolrail._data.errors import StoreError, ToolCrashed
from toolrail._runtime.django import open_transactions
from toolrail._runtime.jobs import Outcome, Signal
from toolrail._tools.spec import ToolSpec


class _PlaceCounter:
    """Sets `CallState.places` for the calls of one reply, as they run."""

    def __init__(self) -> None:
        self._turns: list[str] = []
        """The turn that first asked for each approval so far."""
        self._counts: Counter[str] = Counter()

    async def run(self, execute: Handler, call: CallState) -> ToolResult:
        if self._turns:
            request = request_digest(call.request)
            self._counts[request] += 1  # equal calls of one reply are separate calls
            others_first = sorted(self._turns, key=lambda turn: turn == call.turn_id)
            call.places = [digest(turn, request, self._counts[request]) for turn in others_first]
        result = await execute(call)
        record = call.record
        if record and record.was_asked and (turn := record.turn_id or record.id) not in self._turns:
            self._turns.append(turn)
        return result


class Batches:
    def __init__(
        self, pipeline: Pipeline, concurrency: int, may_wait: bool, execute: Handler | None = None
    ) -> None:
        """`execute` replaces the pipeline's, for a front that watches each call."""
        self._pipeline = pipeline
        self._execute = execute or pipeline.execute
        self._concurrency = concurrency
        self._may_wait = may_wait

    def through(self, watch: Callable[[Handler, CallState], Coroutine[Any, Any, ToolResult]]) -> "Batches":
        """The same batches, with each call made by `watch(execute, call)`."""
        return Batches(self._pipeline, self._concurrency, self._may_wait, partial(watch, self._execute))

    async def run(
        self,
        calls: Sequence[CallState],
        in_reply: bool = False,
        begun: Mapping[CallState, Outcome] = MappingProxyType({}),
    ) -> list[ToolResult]:
        """In a reply, a pending call holds those after it, and one that is not approved stops them."""
        if len(calls) == 1 and not begun:
            return [await self._execute(calls[0])]
        execute = (
            partial(_PlaceCounter().run, self._execute) if in_reply and self._may_wait else self._execute
        )
        results: list[ToolResult] = []
        blockers: dict[object, tuple[CallState, ToolResult]] = {}
        for group in self.groups(calls):
            for earlier, result in blockers.values():
                for call in group:
                    if call not in begun:
                        self._follow(call, earlier, result)
            if len(group) == 1 and not begun:
                answered = [await execute(group[0])]
            else:
                answered = await self._together(execute, group, begun, in_reply)
            for call, result in zip(group, answered, strict=True):
                if in_reply and (result.status == "pending" or call.not_approved):
                    blockers[result.status] = (call, result)
            results += answered
        return results

    def _follow(self, call: CallState, earlier: CallState, result: ToolResult | None) -> None:
        """Hold or stop a call because of an earlier one. `result` is None while that one is running."""
        error = result.error if result else None
        if result and result.status == "pending":
            call.held = self._may_wait
        if earlier.not_approved:
            call.stopped = True
            if error and isinstance(error.__cause__, StoreError) and not self.may_repeat(call):
                # The earlier call may still be approved, so refuse this one without closing its record.
                refusal = ToolCrashed(
                    f"{call.request.name} was not run because its state store is unavailable."
                )
                refusal.__cause__ = error.__cause__
                call.request = replace(call.request, refusal=refusal)

    def groups(self, calls: Iterable[CallState]) -> Iterator[list[CallState]]:
        """Split calls, in order, into groups that may run concurrently."""
        for overlaps, members in groupby(calls, self._overlaps):
            neighbours = list(members)
            yield from [neighbours] if overlaps else ([call] for call in neighbours)

    def begin_early(self, call: CallState, begun: Iterable[Outcome]) -> Outcome | None:
        """Start a call while its reply is still streaming, if it is safe to run for a cut-off reply."""
        if not (self._overlaps(call) and self.may_repeat(call)):
            return None
        if sum(not outcome.is_set for outcome in begun) >= self._concurrency:
            return None
        return call.runtime.spawn(self._execute, call)

    def may_repeat(self, call: CallState) -> bool:
        """Whether a call is idempotent and cannot need approval."""
        spec = self._pipeline.spec_named(call.request.name)
        return spec is not None and spec.policy.idempotent and not self._pipeline.may_ask(spec)

    def _spec_of(self, call: CallState) -> ToolSpec:
        spec = self._pipeline.spec_named(call.request.name)
        assert spec is not None, "only the calls of known tools overlap"
        return spec

    def _overlaps(self, call: CallState) -> bool:
        spec = self._pipeline.spec_named(call.request.name)
        if spec is None or not spec.policy.parallel_safe:
            return False
        # A sync caller's calls overlap by using threads, which an inline tool has opted out of, and which are
        # outside the caller's Django transaction.
        return not (call.runtime.blocks and (spec.policy.isolation == "inline" or open_transactions()))

    async def _together(
        self, execute: Handler, group: list[CallState], begun: Mapping[CallState, Outcome], in_reply: bool
    ) -> list[ToolResult]:
        runtime, queue = group[0].runtime, deque(group)
        results: dict[CallState, ToolResult] = {}
        for call in group[:-1] if in_reply else ():
            if call not in begun and self._pipeline.may_ask(self._spec_of(call)):
                call.cleared = Signal()
        has_askers = any(call.cleared for call in group)

        async def follow_askers(call: CallState) -> None:
            """Wait until no earlier call can be denied, since a denial would stop this one."""
            for earlier in group[: group.index(call)]:
                if earlier.cleared is not None:
                    if not earlier.cleared.is_set:
                        await runtime.wait(earlier.cleared)
                    self._follow(call, earlier, results.get(earlier))

        async def lane() -> None:
            while True:
                try:
                    call = queue.popleft()
                except IndexError:
                    return
                if call in begun:
                    [results[call]] = await runtime.join([begun[call]])
                    continue
                try:
                    if has_askers and not self._spec_of(call).policy.idempotent:
                        await follow_askers(call)
                    results[call] = await execute(call)
                except BaseException:
                    call.not_approved = not call.started
                    raise
                finally:
                    if call.cleared:
                        call.cleared.set()

        try:
            if len(group) == 1:
                await lane()
            else:
                await runtime.join([runtime.spawn(lane) for _ in range(min(self._concurrency, len(group)))])
        finally:
            queue.clear()  # after Ctrl-C, the remaining threads start no new calls
        return [results[call] for call in group]
