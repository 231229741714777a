"""The calls of one turn: in the model's order, with neighbours that are parallel-safe overlapping."""

from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from types import MappingProxyType
from typing import Any

from toolrail._core.pipeline import Pipeline
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._runtime.django import open_transactions
from toolrail._runtime.jobs import Outcome


class Batches:
    def __init__(
        self, pipeline: Pipeline, concurrency: int, may_wait: bool, execute: Handler | None = None
    ) -> None:
        """`execute` stands in for the pipeline's own, for a front that watches each call."""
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
        results: list[ToolResult] = []
        held = stopped = False
        for group in self.groups(calls, in_reply):
            for call in group if held or stopped else ():
                if call not in begun:
                    call.held, call.stopped = held, stopped
            if len(group) == 1 and not begun:
                answered = [await self._execute(group[0])]
            else:
                answered = await self._together(group, begun)
            if in_reply:
                held = held or (self._may_wait and any(result.status == "pending" for result in answered))
                stopped = stopped or any(call.not_approved for call in group)
            results += answered
        return results

    def groups(self, calls: Iterable[CallState], in_reply: bool = False) -> Iterator[list[CallState]]:
        """The calls in order, with those that may overlap together."""
        for overlaps, members in groupby(calls, self._overlaps):
            neighbours = list(members)
            if not overlaps:
                yield from ([call] for call in neighbours)
            else:
                yield from self._split_at_approvals(neighbours) if in_reply else [neighbours]

    def _split_at_approvals(self, calls: list[CallState]) -> Iterator[list[CallState]]:
        """A call that a denial would stop cannot start beside one that may be denied."""
        group: list[CallState] = []
        may_be_denied = False
        for call in calls:
            spec = self._pipeline.spec_named(call.request.name)
            assert spec is not None
            if may_be_denied and not spec.policy.idempotent:
                yield group
                group, may_be_denied = [], False
            group.append(call)
            may_be_denied = may_be_denied or spec.policy.may_ask
        yield group

    def begin_early(self, call: CallState, begun: Iterable[Outcome]) -> Outcome | None:
        """Start a call before its reply has ended, if no harm is done should the reply then be cut off."""
        spec = self._pipeline.spec_named(call.request.name)
        if spec is None or not (self._overlaps(call) and spec.policy.idempotent) or spec.policy.may_ask:
            return None
        if sum(not outcome.is_set for outcome in begun) >= self._concurrency:
            return None
        return call.runtime.spawn(self._execute, call)

    def _overlaps(self, call: CallState) -> bool:
        spec = self._pipeline.spec_named(call.request.name)
        if spec is None or not spec.policy.parallel_safe:
            return False
        # A sync caller's calls overlap on threads, and an inline tool has asked to stay off those. They
        # are outside the caller's Django transaction too.
        return not (call.runtime.blocks and (spec.policy.isolation == "inline" or open_transactions()))

    async def _together(self, group: list[CallState], begun: Mapping[CallState, Outcome]) -> list[ToolResult]:
        runtime, queue = group[0].runtime, deque(group)
        results: dict[CallState, ToolResult] = {}

        async def lane() -> None:
            while True:
                try:
                    call = queue.popleft()
                except IndexError:
                    return
                if call in begun:
                    [results[call]] = await runtime.join([begun[call]])
                else:
                    results[call] = await self._execute(call)

        try:
            if len(group) == 1:
                await lane()
            else:
                await runtime.join([runtime.spawn(lane) for _ in range(min(self._concurrency, len(group)))])
        finally:
            queue.clear()  # after Ctrl-C, the threads that are left start nothing new
        return [results[call] for call in group]
