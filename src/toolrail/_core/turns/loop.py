"""The agent loop, for people who have no framework."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from toolrail._core.turns.answering import Progress
from toolrail._core.turns.keys import Position
from toolrail._core.turns.streaming import one_way
from toolrail._data.calls import ToolResult, Turn
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.on_loop import ASYNC
from toolrail._runtime.runtime import Runtime
from toolrail.providers import Provider, ProviderName, get_provider, is_stream
from toolrail.providers._reply import ENDED_EARLY
from toolrail.providers._signed_thinking import digest
from toolrail.providers._wire import canonical_arguments

if TYPE_CHECKING:
    from toolrail._core.executor import Executor

Ask = Callable[[list[Any], list[Any]], Any]
"""(messages, tools) -> the SDK's reply or stream, or an awaitable of one."""

LoopStop = Literal["done", "cut", "pending", "unanswered", "stuck", "max_steps"]


class LoopOptions(TypedDict, total=False):
    max_steps: int
    """How many times the model may be asked. The default is 20."""
    max_repeats: int | None
    """How many times the model may make the same failing call. The default is 3; None is no limit."""
    strict: bool | None
    early: bool
    on_chunk: Callable[[Any], Any] | None
    on_turn: Callable[[Turn], Any] | None


@dataclass(slots=True)
class LoopResult:
    """The state of a conversation when the loop stops."""

    stop: LoopStop
    messages: list[Any]
    turns: list[Turn]
    reason: str | None = None
    """Why the loop stopped, in a sentence for the developer. None when the model is done."""

    @property
    def text(self) -> str:
        """What the model said last."""
        return self.turns[-1].text

    @property
    def pending(self) -> list[ToolResult]:
        return self.turns[-1].pending


async def run_turns(
    executor: "Executor",
    provider: ProviderName | Provider,
    ask: Ask,
    messages: list[Any],
    ctx: ToolContext | None = None,
    **options: Unpack[LoopOptions],
) -> LoopResult:
    """Ask the model and answer its calls, until it is done or the loop cannot go on.

    `messages` grows in place, so it holds every call that ran even after an error or a cancellation.
    """
    return await _run(ASYNC, executor, provider, ask, messages, ctx, **options)


def run_turns_sync(
    executor: "Executor",
    provider: ProviderName | Provider,
    ask: Ask,
    messages: list[Any],
    ctx: ToolContext | None = None,
    **options: Unpack[LoopOptions],
) -> LoopResult:
    """`run_turns`, for sync code."""
    return run_blocking(_run(BLOCKING, executor, provider, ask, messages, ctx, **options))


async def _run(
    runtime: Runtime,
    executor: "Executor",
    provider: ProviderName | Provider,
    ask: Ask,
    messages: list[Any],
    ctx: ToolContext | None,
    max_steps: int = 20,
    max_repeats: int | None = 3,
    strict: bool | None = None,
    early: bool = False,
    on_chunk: Callable[[Any], Any] | None = None,
    on_turn: Callable[[Turn], Any] | None = None,
) -> LoopResult:
    if not isinstance(messages, list):
        raise ToolDefinitionError(f"run_turns takes a list of messages, not a {type(messages).__name__}.")
    if max_steps < 1:
        raise ToolDefinitionError(f"run_turns takes max_steps of 1 or more, not {max_steps}.")
    if max_repeats is not None and max_repeats < 1:
        raise ToolDefinitionError(f"run_turns takes max_repeats of 1 or more, or None, not {max_repeats}.")
    api, answers, thinking = get_provider(provider), executor._turns, executor._catalog.thinking
    strict = api.strict_by_default if strict is None else strict
    turns: list[Turn] = []
    failures = _Failures(max_repeats)
    carried: dict[str, Any] = {}
    for _ in range(max_steps):
        tools = executor.tools(provider, ctx, strict)
        signed_for = digest(tools)
        thinking.drop_stale(api, messages, signed_for)
        reply = await _ask(runtime, partial(ask, list(messages), tools, **_accepted(ask, carried)))
        progress = Progress()
        position = Position(len(messages), frozenset(turn.response_id for turn in turns))
        try:
            if is_stream(reply):
                turn = await answers.answer_stream(
                    runtime, provider, reply, ctx, early, on_chunk, strict, position, progress
                )
            else:
                turn = await answers.answer(runtime, provider, reply, ctx, strict, position, progress)
        except BaseException:
            messages += answers.interrupted(provider, progress)
            thinking.remember(api, messages[position.index_in_history :], signed_for)
            raise
        turns.append(turn)
        carried |= turn.next_request
        thinking.remember(api, turn.messages, signed_for)
        if turn.id is None:  # a paused turn gets its messages when it is resumed
            messages += turn.messages
        if on_turn is not None:
            await runtime.call(on_turn, turn)
        if ending := _ending(turn) or failures.add(turn):
            return LoopResult(ending[0], messages, turns, ending[1])
    return LoopResult("max_steps", messages, turns, f"The model was asked {max_steps} times and is not done.")


async def _ask(runtime: Runtime, ask: Callable[[], Any]) -> Any:
    reply = await runtime.offload(ask)
    if is_async := inspect.isawaitable(reply):
        reply = await runtime.resolve(reply)
    return one_way(reply, is_async)


def _accepted(ask: Ask, parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters of the next request that `ask` accepts, by name or through `**`."""
    if not parameters:
        return {}
    declared = inspect.signature(ask).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in declared.values())
    return {name: value for name, value in parameters.items() if takes_any or name in declared}


def _ending(turn: Turn) -> tuple[LoopStop, str | None] | None:
    """The reason to stop the loop after this turn, if any."""
    if turn.id is not None or turn.pending:
        return "pending", "A call waits for approval."
    if turn.unanswered:
        return "unanswered", "The reply holds requests that only the application can answer."
    if turn.results or turn.stop in ("paused", "malformed"):
        return None
    if turn.stop == "cut":
        return "cut", f"The reply was not finished: {turn.stop_reason or ENDED_EARLY}."
    return "done", None


class _Failures:
    """Counts each failing call. A new result starts the counts again, as it may have changed things."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._counts: Counter[object] = Counter()
        self._results: set[int] = set()

    def add(self, turn: Turn) -> tuple[LoopStop, str] | None:
        if self._limit is None:
            return None
        failed: dict[object, str] = {}
        if turn.stop == "malformed":
            cause = f"in its text: {turn.text:.300}" if turn.text else turn.stop_reason
            failed["malformed"] = f"wrote a malformed call ({cause})"
        for result in turn.results:
            call = (result.call.name, canonical_arguments(result.call.arguments))
            if result.status != "ok":
                failed[call] = f"made the same failing call of {call[0]!r:.80} ({result.text:.300})"
            elif (seen := hash((call, result.text))) not in self._results:
                self._results.add(seen)
                self._counts.clear()
        self._counts.update(failed.keys())
        for key, what in failed.items():
            if self._counts[key] >= self._limit:
                return "stuck", f"The model {what} {self._limit} times."
        return None
