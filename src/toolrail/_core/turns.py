"""A model's reply in, the messages to append out."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from toolrail._core.batch import Batches
from toolrail._core.catalog import Catalog
from toolrail._core.digests import Canonical, digest
from toolrail._core.failures import logger
from toolrail._core.paused_turns import PausedTurns
from toolrail._core.state import CallState, new_id
from toolrail._core.streaming import collect
from toolrail._data.calls import ToolCall, ToolResult, Turn
from toolrail._data.context import ToolContext
from toolrail._data.errors import StoreError
from toolrail._runtime.jobs import Outcome
from toolrail._runtime.runtime import Runtime
from toolrail.providers import Provider, Reply, get_provider, read_reply

Begun = dict[CallState, Outcome]

_SAME_REPLY = "This reply equals an earlier one, so the call was not run again. This is its stored result."


class Turns:
    """`position` is a reply's place in its conversation, where that is known. Equal replies then differ."""

    def __init__(self, catalog: Catalog, batches: Batches, paused: PausedTurns, may_wait: bool) -> None:
        self._catalog = catalog
        self._batches = batches
        self._paused = paused
        self._may_wait = may_wait

    async def answer(
        self,
        runtime: Runtime,
        provider: str | Provider,
        raw: Any,
        ctx: ToolContext[Any] | None,
        strict: bool | None = None,
        position: int | None = None,
    ) -> Turn:
        written = read_reply(self._catalog.provider(provider), raw)
        return await self._run(runtime, provider, written, ctx, strict, position, {})

    async def answer_stream(
        self,
        runtime: Runtime,
        provider: str | Provider,
        stream: Any,
        ctx: ToolContext[Any] | None,
        early: bool,
        on_chunk: Callable[[Any], Any] | None,
        strict: bool | None = None,
        position: int | None = None,
    ) -> Turn:
        begun: Begun = {}

        def begin(index: int, announced: ToolCall) -> None:
            if index == len(begun):  # it may not overtake an earlier call that has to wait
                request = self._catalog.restore(provider, announced, strict)
                # The reply's key is not known yet. This one keeps the result for a turn that pauses.
                call = CallState(replace(request, key=new_id() if self._may_wait else None), ctx, runtime)
                if outcome := self._batches.begin_early(call, begun.values()):
                    begun[call] = outcome

        try:
            written = await collect(provider, stream, runtime, on_chunk, begin if early else None)
            return await self._run(runtime, provider, written, ctx, strict, position, begun)
        finally:
            await runtime.abandon(begun.values())

    async def resume(self, runtime: Runtime, turn_id: str, ctx: ToolContext[Any] | None) -> Turn:
        provider, reply, calls = await self._paused.load(runtime, turn_id, ctx)
        results = await self._batches.run(calls, in_reply=True)
        is_paused = any(result.status == "pending" for result in results)
        with suppress(StoreError):  # calls have run, so their results must still reach the caller
            await self._paused.resumed(turn_id, calls, is_paused)
        return self._turn(provider, reply, results, turn_id if is_paused else None)

    async def _run(
        self,
        runtime: Runtime,
        provider: str | Provider,
        written: Reply,
        ctx: ToolContext[Any] | None,
        strict: bool | None,
        position: int | None,
        begun: Begun,
    ) -> Turn:
        reply = self._catalog.read(provider, written, strict)
        if not reply.calls:
            return self._turn(provider, reply, [], None)
        calls = [CallState(request, ctx, runtime) for request in reply.calls]
        has_ids = bool(written.id) or any(request.id for request in written.calls)
        # With no id and no run, an equal reply may well be another conversation's.
        key = (
            _key_of(written, calls[0].run_id, position)
            if has_ids or calls[0].run_id is not None
            else new_id()
        )
        turn_id = self._paused.id_of(key, calls[0])
        for index, call in enumerate(calls):
            call.request, call.turn_id = replace(call.request, key=f"{key}/{index}"), turn_id
        for index, call in enumerate(begun):
            if index < len(calls) and call.request == replace(calls[index].request, key=call.request.key):
                calls[index] = call
        results = await self._batches.run(calls, True, begun)
        for call, result in zip(calls, results, strict=True):
            if not has_ids and call.is_replay and result.reused:
                result.text, result.notice = (
                    f"{_SAME_REPLY} {result.text}",
                    f"{_SAME_REPLY} {result.notice}".strip(),
                )
        if self._may_wait and any(result.status == "pending" for result in results):
            try:
                await self._paused.save(turn_id, get_provider(provider).name, reply, calls)
                return self._turn(provider, reply, results, turn_id)
            except StoreError:  # calls have run, so their results must still reach the caller
                logger.exception("A paused turn was not stored. Answer its reply again to go on.")
        return self._turn(provider, reply, results, None)

    def _turn(
        self, provider: str | Provider, reply: Reply, results: list[ToolResult], id: str | None
    ) -> Turn:
        return reply.turn(results, self._catalog.messages(provider, reply, results), id)


def _key_of(reply: Reply, run_id: object, position: int | None) -> str:
    """The same for a reply however it arrives: streamed or whole, as an SDK's object or as a dict.

    The calls count as well as the id, which some servers reuse.
    """
    calls = [[call.name, call.id, _as_data(call.arguments)] for call in reply.calls]
    return digest(Canonical([reply.id, run_id, position, calls], sort_keys=True).text)


def _as_data(arguments: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    return arguments
