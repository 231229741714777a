"""Runs the calls in a model's reply, and builds the messages to append."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from toolrail._core.digests import new_id
from toolrail._core.failures import logger
from toolrail._core.state import CallState, Handler
from toolrail._core.turns.batch import Batches
from toolrail._core.turns.catalog import Catalog
from toolrail._core.turns.keys import Position, ReplyKeys
from toolrail._core.turns.paused import PausedTurns
from toolrail._core.turns.streaming import collect
from toolrail._data.calls import ToolCall, ToolResult, Turn
from toolrail._data.context import ToolContext
from toolrail._data.errors import CallError, OutcomeUnknown, StoreError
from toolrail._runtime.jobs import Outcome
from toolrail._runtime.runtime import Runtime
from toolrail.providers import Provider, Reply, get_provider

Begun = dict[CallState, Outcome]

_SAME_REPLY = "This reply equals an earlier one, so the call was not run again. This is its stored result."
_NOT_STARTED = "The turn was interrupted before this call started, so it did not run."
_INTERRUPTED = "The turn was interrupted while this call was running. It may have taken effect."


class Progress:
    """Tracks a turn's calls, so that each can be answered if the turn is interrupted."""

    def __init__(self) -> None:
        self.reply: Reply | None = None
        self.calls: list[CallState] = []
        self.results: dict[CallState, ToolResult | None] = {}
        """None for a call that may have started, and has no result yet."""

    async def watch(self, execute: Handler, call: CallState) -> ToolResult:
        self.results[call] = None
        try:
            result = self.results[call] = await execute(call)
        except BaseException:
            if not call.started:
                del self.results[call]
            raise
        return result

    def result_of(self, call: CallState) -> ToolResult:
        if call not in self.results:
            return ToolResult.of_error(call.request, CallError(_NOT_STARTED))
        return self.results.get(call) or ToolResult.of_error(call.request, OutcomeUnknown(_INTERRUPTED))


class Turns:
    def __init__(
        self, catalog: Catalog, batches: Batches, keys: ReplyKeys, paused: PausedTurns, may_wait: bool
    ) -> None:
        self._catalog = catalog
        self._batches = batches
        self._keys = keys
        self._paused = paused
        self._may_wait = may_wait

    async def answer(
        self,
        runtime: Runtime,
        provider: str | Provider,
        raw: Any,
        ctx: ToolContext[Any] | None,
        strict: bool | None = None,
        position: Position | None = None,
        progress: Progress | None = None,
    ) -> Turn:
        written = self._catalog.read_as_written(provider, raw, ctx)
        return await self._run(runtime, provider, written, ctx, strict, position, {}, progress)

    async def answer_stream(
        self,
        runtime: Runtime,
        provider: str | Provider,
        stream: Any,
        ctx: ToolContext[Any] | None,
        early: bool,
        on_chunk: Callable[[Any], Any] | None,
        strict: bool | None = None,
        position: Position | None = None,
        progress: Progress | None = None,
    ) -> Turn:
        begun: Begun = {}

        def begin(index: int, announced: ToolCall) -> None:
            if index == len(begun):  # it may not overtake an earlier call that has to wait
                request = self._catalog.restore(provider, announced, strict)
                # The reply's key is not known yet. A random key still stores the result, in case the turn
                # pauses.
                call = CallState(replace(request, key=new_id() if self._may_wait else None), ctx, runtime)
                if outcome := self._watched(progress).begin_early(call, begun.values()):
                    begun[call] = outcome

        def keep_unfinished(collected: Reply) -> None:
            if progress and begun:
                progress.reply = self._catalog.read(provider, collected, strict)
                progress.calls = [CallState(request, ctx, runtime) for request in progress.reply.calls]
                for index, (early_call, call) in enumerate(zip(begun, progress.calls, strict=False)):
                    if early_call.request.id == call.request.id:
                        progress.calls[index] = early_call

        try:
            collected = await collect(
                provider, stream, runtime, on_chunk, begin if early else None, keep_unfinished
            )
            written = self._catalog.read_as_written(provider, collected, ctx)
            return await self._run(runtime, provider, written, ctx, strict, position, begun, progress)
        finally:
            await runtime.abandon(begun.values())

    def interrupted(self, provider: str | Provider, progress: Progress) -> list[Any]:
        """The messages of a turn that was cancelled or failed. There are none if no call had started."""
        if progress.reply is None or not progress.results:
            return []
        return self._catalog.messages(provider, progress.reply, list(map(progress.result_of, progress.calls)))

    async def resume(self, runtime: Runtime, turn_id: str, ctx: ToolContext[Any] | None) -> Turn:
        provider, reply, calls = await self._paused.load(runtime, turn_id, ctx)
        results = await self._batches.run(calls, in_reply=True)
        is_paused = any(result.status == "pending" for result in results)
        if not is_paused:
            await self._paused.ended(turn_id, calls)
        return self._turn(provider, reply, results, turn_id if is_paused else None)

    async def _run(
        self,
        runtime: Runtime,
        provider: str | Provider,
        written: Reply,
        ctx: ToolContext[Any] | None,
        strict: bool | None,
        position: Position | None,
        begun: Begun,
        progress: Progress | None,
    ) -> Turn:
        reply = self._catalog.restore_all(provider, written, strict)
        if not reply.calls:
            return self._turn(provider, reply, [], None)
        calls = [CallState(request, ctx, runtime) for request in reply.calls]
        turn_id, alias, content_name = await self._keys.assign(
            get_provider(provider), written, position, calls
        )
        for index, call in enumerate(begun):
            if index < len(calls) and call.request == calls[index].request:
                calls[index] = call
        if progress:
            progress.reply, progress.calls = reply, calls
        results = await self._watched(progress).run(calls, True, begun)
        for call, result in zip(calls, results, strict=True):
            if call.is_replay and (position or not written.id):
                result.text, result.notice = (
                    f"{_SAME_REPLY} {result.text}",
                    f"{_SAME_REPLY} {result.notice}".strip(),
                )
        if self._may_wait and any(result.status == "pending" for result in results):
            try:
                await self._paused.save(turn_id, get_provider(provider).name, reply, calls, alias)
                return self._turn(provider, reply, results, turn_id)
            except StoreError:  # calls have run, so their results must still reach the caller
                logger.exception("A paused turn was not stored. Answer its reply again to go on.")
        else:
            if any(call.record and call.record.was_asked for call in calls):
                await self._paused.ended(turn_id, calls)
            if content_name is not None:
                await self._keys.release_refused(content_name, calls)
        return self._turn(provider, reply, results, None)

    def _watched(self, progress: Progress | None) -> Batches:
        return self._batches if progress is None else self._batches.through(progress.watch)

    def _turn(
        self, provider: str | Provider, reply: Reply, results: list[ToolResult], id: str | None
    ) -> Turn:
        return reply.turn(results, self._catalog.messages(provider, reply, results), id)
