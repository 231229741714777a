"""Runs the developer's own policies, and records what the tool really did beneath them."""

from collections.abc import Callable
from dataclasses import replace

from toolrail._core.failures import leaves_unknown
from toolrail._core.invocation import Invocation
from toolrail._core.policy_types import Policy
from toolrail._core.state import CallState, Handler
from toolrail._core.steps.attempt import respond
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, ToolrailError
from toolrail._runtime.blocking import StrayAwait
from toolrail._runtime.on_loop import is_running_in_event_loop


def applying(policy: Policy, proceed: Handler) -> Handler:
    name = getattr(policy, "__qualname__", type(policy).__qualname__)

    async def step(call: CallState) -> ToolResult:
        proceeded, text = False, ""
        passed: ToolResult | None = None
        failure: CallError | None = None

        async def proceed_once() -> ToolResult:
            nonlocal proceeded, text, passed, failure
            if proceeded:
                raise ToolrailError(f"Policy {name} called proceed() twice. To run again, use retries=.")
            proceeded = True
            try:
                passed = await proceed(call)
            except CallError as error:
                failure = error
                raise
            text = passed.text
            return passed

        try:
            answer = await policy(Invocation(call), proceed_once)
        except (StrayAwait, RuntimeError) as error:
            if isinstance(error, StrayAwait) or _wanted_a_loop(call, error):
                raise ToolrailError(
                    f"Policy {name} awaited something that needs an event loop, in a sync call. "
                    "Pass it through `await call.runtime.resolve(...)`."
                ) from error
            raise
        result = passed if answer is None else answer  # a policy that only observes may return None
        if result is None:
            raise failure or ToolrailError(f"Policy {name} gave no output and did not call proceed().")
        if not isinstance(result, ToolResult):
            return respond(call, answer)
        output = result.unwrap()
        if result.text and (result.text != text or call.has_own_text):
            call.has_own_text = True
            return replace(result, call=call.request)
        return replace(respond(call, output), reused=result.reused)  # it may have changed the output

    return step


def noting_effect(attempts: Handler, on_unknown: Callable[[CallState, BaseException], None]) -> Handler:
    """Note the tool's real outcome for its record. A policy changes only what the model reads."""

    async def step(call: CallState) -> ToolResult:
        call.effect = "unknown"  # stays so if a policy stops waiting
        try:
            result = await attempts(call)
        except BaseException as error:
            if leaves_unknown(call, error):
                on_unknown(call, error)
            else:
                call.effect = "failed"
            raise
        call.effect = "succeeded"
        return result

    return step


def _wanted_a_loop(call: CallState, error: Exception) -> bool:
    return call.runtime.blocks and not is_running_in_event_loop() and "event loop" in str(error)
