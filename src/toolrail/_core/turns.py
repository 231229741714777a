"""A model's reply in, the messages to append out."""

from collections.abc import Callable
from typing import Any

from toolrail._core.batch import Batches
from toolrail._core.catalog import Catalog
from toolrail._core.failures import logger
from toolrail._core.invocation import Invocation
from toolrail._core.resuming import Resumer, mark_repeats
from toolrail._core.streaming import collect
from toolrail._data.calls import ToolCall, ToolResult, Turn
from toolrail._data.context import ToolContext
from toolrail._data.errors import StoreError
from toolrail._runtime.jobs import Outcome
from toolrail._runtime.runtime import Runtime
from toolrail.providers import Provider, Reply, get_provider

Begun = dict[Invocation, Outcome]


class Turns:
    def __init__(self, catalog: Catalog, batches: Batches, resumer: Resumer | None) -> None:
        self._catalog = catalog
        self._batches = batches
        self._resumer = resumer

    async def answer(
        self,
        runtime: Runtime,
        provider: str | Provider,
        raw: Any,
        ctx: ToolContext | None,
        strict: bool | None = None,
    ) -> Turn:
        reply = self._catalog.read(provider, raw, strict)
        return await self._run(provider, reply, [Invocation(call, ctx, runtime) for call in reply.calls], {})

    async def answer_stream(
        self,
        runtime: Runtime,
        provider: str | Provider,
        stream: Any,
        ctx: ToolContext | None,
        early: bool,
        on_chunk: Callable[[Any], Any] | None,
        strict: bool | None = None,
    ) -> Turn:
        begun: Begun = {}

        def begin(index: int, announced: ToolCall) -> None:
            if index == len(begun):  # it may not overtake an earlier call that has to wait
                call = Invocation(self._catalog.restore(provider, announced, strict), ctx, runtime)
                if outcome := self._batches.begin_early(call, begun.values()):
                    begun[call] = outcome

        try:
            collected = await collect(provider, stream, runtime, on_chunk, begin if early else None)
            reply = self._catalog.read(provider, collected, strict)
            calls = [Invocation(call, ctx, runtime) for call in reply.calls]
            for index, call in enumerate(begun):
                if index < len(calls) and call.request == calls[index].request:
                    calls[index] = call
            return await self._run(provider, reply, calls, begun)
        finally:
            await runtime.abandon(begun.values())

    async def resume(self, runtime: Runtime, resumer: Resumer, turn_id: str, ctx: ToolContext | None) -> Turn:
        provider, reply, calls = await resumer.load_turn(runtime, turn_id, ctx)
        results = await self._batches.run(calls, holds=True)
        paused = any(result.status == "pending" for result in results)
        return self._turn(provider, reply, results, turn_id if paused else None)

    async def _run(
        self, provider: str | Provider, reply: Reply, calls: list[Invocation], begun: Begun
    ) -> Turn:
        results = await self._batches.run(calls, self._resumer is not None, begun)
        turn_id = None
        if self._resumer is not None and any(result.status == "pending" for result in results):
            try:
                name = get_provider(provider).name
                turn_id = await calls[0].runtime.offload(self._resumer.save_turn, name, reply, calls, results)
            except StoreError:  # calls have run, so their results must still reach the caller
                logger.exception("A paused turn was not stored. Resume its approvals one by one.")
        return self._turn(provider, reply, results, turn_id)

    def _turn(
        self, provider: str | Provider, reply: Reply, results: list[ToolResult], id: str | None
    ) -> Turn:
        if self._resumer is not None:
            mark_repeats(results)
        return reply.turn(results, self._catalog.messages(provider, reply, results), id)
