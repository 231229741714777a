"""The calls of one turn: in the model's order, with neighbours that are parallel-safe overlapping."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from types import MappingProxyType

from toolrail._core.invocation import Handler, Invocation
from toolrail._core.pipeline import Pipeline
from toolrail._data.calls import ToolResult
from toolrail._runtime.jobs import Outcome


class Batches:
    def __init__(self, pipeline: Pipeline, concurrency: int, execute: Handler | None = None) -> None:
        """`execute` stands in for the pipeline's own, for a front that watches each call."""
        self._pipeline = pipeline
        self._execute = execute or pipeline.execute
        self._concurrency = concurrency

    async def run(
        self,
        calls: Sequence[Invocation],
        holds: bool = False,
        begun: Mapping[Invocation, Outcome] = MappingProxyType({}),
    ) -> list[ToolResult]:
        """With `holds`, whatever follows a pending call is recorded for later, so that the order is kept."""
        if len(calls) == 1 and not begun:
            return [await self._execute(calls[0])]
        results: list[ToolResult] = []
        waiting = False
        for group in self.groups(calls):
            if waiting:
                for call in group:
                    call.held = True
            if len(group) == 1 and not begun:
                answered = [await self._execute(group[0])]
            else:
                answered = await self._together(group, begun)
            waiting = waiting or (holds and any(result.status == "pending" for result in answered))
            results += answered
        return results

    def groups(self, calls: Iterable[Invocation]) -> Iterator[list[Invocation]]:
        """The calls in order, with those that may overlap together."""
        for overlaps, members in groupby(calls, self._overlaps):
            neighbours = list(members)
            yield from [neighbours] if overlaps else ([call] for call in neighbours)

    def begin_early(self, call: Invocation, begun: Iterable[Outcome]) -> Outcome | None:
        """Start a call before its reply has ended, if no harm is done should the reply then be cut off."""
        spec = self._pipeline.spec_named(call.request.name)
        if (
            spec is None
            or not (self._overlaps(call) and spec.policy.idempotent)
            or spec.policy.require_approval
        ):
            return None
        if sum(not outcome.is_set for outcome in begun) >= self._concurrency:
            return None
        return call.runtime.spawn(self._execute, call)

    def _overlaps(self, call: Invocation) -> bool:
        spec = self._pipeline.spec_named(call.request.name)
        if spec is None or not spec.policy.parallel_safe:
            return False
        # A sync caller's calls overlap on threads, and an inline tool has asked to stay off those.
        return not (call.runtime.blocks and spec.policy.isolation == "inline")

    async def _together(
        self, group: list[Invocation], begun: Mapping[Invocation, Outcome]
    ) -> list[ToolResult]:
        runtime, queue = group[0].runtime, deque(group)
        results: dict[Invocation, ToolResult] = {}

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
