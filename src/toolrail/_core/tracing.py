"""An OpenTelemetry span and a duration for each call, by the GenAI semantic conventions."""

import time
from typing import Any

from toolrail._core.events import error_type
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._data.extras import needs_extra

with needs_extra("otel"):
    from opentelemetry import metrics, trace

LONGEST_ATTRIBUTE = 128
"""Limits the attributes that the model wrote: the tool's name and the call's id."""

_OPERATION = "execute_tool"
_BUCKETS = [0.01 * 2**power for power in range(14)]


def tracing(provider: Any, execute: Handler) -> Handler:
    """`provider` is a `TracerProvider`, or True for the global one."""
    tracer = trace.get_tracer("toolrail", tracer_provider=None if provider is True else provider)
    durations = metrics.get_meter("toolrail").create_histogram(
        "gen_ai.execute_tool.duration",
        "s",
        "The duration of a tool call.",
        explicit_bucket_boundaries_advisory=_BUCKETS,
    )

    async def step(call: CallState) -> ToolResult:
        name, call_id = str(call.request.name)[:LONGEST_ATTRIBUTE], call.request.id
        attributes = {"gen_ai.operation.name": _OPERATION, "gen_ai.tool.name": name}
        if call_id is not None:
            attributes["gen_ai.tool.call.id"] = str(call_id)[:LONGEST_ATTRIBUTE]
        if call.run_id is not None:
            attributes["gen_ai.conversation.id"] = str(call.run_id)
        with tracer.start_as_current_span(
            f"{_OPERATION} {name}",
            kind=trace.SpanKind.INTERNAL,
            attributes=attributes,
            record_exception=False,  # an exception's text may hold a secret
            set_status_on_exception=False,
        ) as span:
            began, labels = time.perf_counter(), {"gen_ai.tool.type": "function"}
            try:
                result = await execute(call)
                labels["toolrail.status"] = result.status
                if result.status != "pending" and (kind := error_type(result)):
                    labels["error.type"] = kind
                return result
            except BaseException as error:
                labels["error.type"] = type(error).__name__
                raise
            finally:
                # Backends group by a span's name and a metric's labels, so a made-up name stays out of both.
                if spec := getattr(call, "spec", None):
                    labels["gen_ai.tool.name"] = spec.name
                    span.set_attribute("gen_ai.tool.description", spec.description)
                span.update_name(f"{_OPERATION} {spec.name}" if spec else _OPERATION)
                span.set_attributes(labels)
                if "error.type" in labels:
                    span.set_status(trace.StatusCode.ERROR)
                durations.record(time.perf_counter() - began, labels)

    return step
