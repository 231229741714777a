"""Supplies the parameters that come from the context, and not from the model."""

from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult


async def inject(call: CallState) -> None:
    runtime, ctx = call.runtime, call.tools_context()
    call.injected = {name: await runtime.call(supply, ctx) for name, supply in call.spec.inject.items()}


def injecting(proceed: Handler) -> Handler:
    async def step(call: CallState) -> ToolResult:
        if call.invalid is None or call.is_keyed:  # a replay is checked against the injected values
            await inject(call)
        return await proceed(call)

    return step
