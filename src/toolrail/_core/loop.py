"""The agent loop, for people who have no framework."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from toolrail._data.calls import ToolResult, Turn
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.on_loop import ASYNC
from toolrail._runtime.runtime import Runtime
from toolrail.providers import Provider, is_stream

if TYPE_CHECKING:
    from toolrail._core.executor import Executor

Ask = Callable[[list[Any], list[Any]], Any]
"""(messages, tools) -> the SDK's reply or stream, or an awaitable of one."""


class LoopOptions(TypedDict, total=False):
    max_steps: int
    """How many times the model may be asked. The default is 20."""
    strict: bool
    early: bool
    on_chunk: Callable[[Any], Any] | None
    on_turn: Callable[[Turn], Any] | None


@dataclass(slots=True)
class LoopResult:
    """Where a conversation has got to."""

    stop: Literal["done", "cut", "pending", "max_steps"]
    messages: list[Any]
    turns: list[Turn]

    @property
    def text(self) -> str:
        """What the model said last."""
        return self.turns[-1].text

    @property
    def pending(self) -> list[ToolResult]:
        return self.turns[-1].pending


async def run_turns(
    executor: "Executor",
    provider: str | Provider,
    ask: Ask,
    messages: list[Any],
    ctx: ToolContext | None = None,
    **options: Unpack[LoopOptions],
) -> LoopResult:
    """Ask the model and answer its calls, until it stops, an approval is pending or the steps run out.

    `messages` grows in place, so it holds every call that ran even if a later request raises.
    """
    return await _run(ASYNC, executor, provider, ask, messages, ctx, **options)


def run_turns_sync(
    executor: "Executor",
    provider: str | Provider,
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
    provider: str | Provider,
    ask: Ask,
    messages: list[Any],
    ctx: ToolContext | None,
    max_steps: int = 20,
    strict: bool = True,
    early: bool = False,
    on_chunk: Callable[[Any], Any] | None = None,
    on_turn: Callable[[Turn], Any] | None = None,
) -> LoopResult:
    if not isinstance(messages, list):
        raise ToolDefinitionError(f"run_turns takes a list of messages, not a {type(messages).__name__}.")
    if max_steps < 1:
        raise ToolDefinitionError(f"run_turns takes max_steps of 1 or more, not {max_steps}.")
    turns: list[Turn] = []
    for _ in range(max_steps):
        reply = await runtime.call_slow(ask, list(messages), executor.tools(provider, ctx, strict))
        if is_stream(reply):
            turn = await executor._turns.answer_stream(runtime, provider, reply, ctx, early, on_chunk, strict)
        else:
            turn = await executor._turns.answer(runtime, provider, reply, ctx, strict)
        turns.append(turn)
        if turn.id is None:  # a paused turn gets its messages when it is resumed
            messages += turn.messages
        if on_turn is not None:
            await runtime.call(on_turn, turn)
        if turn.id is not None or turn.pending:
            return LoopResult("pending", messages, turns)
        if not turn.results and turn.stop != "paused":
            return LoopResult(turn.stop, messages, turns)
    return LoopResult("max_steps", messages, turns)
