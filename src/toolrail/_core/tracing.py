"""An OpenTelemetry span for each call, by the GenAI semantic conventions."""

from typing import Any

from toolrail._core.events import error_type
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._data.extras import needs_extra

with needs_extra("otel"):
    from opentelemetry import trace


def tracing(provider: Any, execute: Handler) -> Handler:
    """`provider` is a `TracerProvider`, or True for the global one."""
    tracer = trace.get_tracer("toolrail", tracer_provider=None if provider is True else provider)

    async def step(call: CallState) -> ToolResult:
        name = call.request.name
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.request.id,
            "gen_ai.conversation.id": call.run_id,
        }
        with tracer.start_as_current_span(
            f"execute_tool {name}",
            kind=trace.SpanKind.INTERNAL,
            attributes={key: str(value) for key, value in attributes.items() if value is not None},
            record_exception=False,  # an exception's text may hold a secret
            set_status_on_exception=False,
        ) as span:
            result = await execute(call)
            span.set_attribute("toolrail.status", result.status)
            if hasattr(call, "spec"):
                span.set_attribute("gen_ai.tool.description", call.spec.description)
            if result.status != "pending" and (kind := error_type(result)):
                span.set_attribute("error.type", kind)
                span.set_status(trace.StatusCode.ERROR)
            return result

    return step
