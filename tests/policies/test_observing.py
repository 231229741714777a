import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from toolrail import ToolCall, ToolContext


@pytest.fixture
def tools(registry):
    @registry.tool(require_approval=True, fixed={"key": "hidden-key"}, timeout=30)
    def export(password: str, key: str, ctx: ToolContext):
        """Export the data."""
        ctx.progress(1, 2, "half")
        if password == "wrong-secret":
            raise PermissionError(password)
        return "result-secret"

    return registry


def test_events_follow_a_call_and_hold_no_values(driven, tools):
    events = []
    executor = driven(tools, approver=lambda approval: True, on_event=events.append)
    executor.call(ToolCall("export", {"password": "right-secret"}, "c1"), ToolContext("run", "ann"))
    assert [(event.type, event.status or event.message) for event in events] == [
        ("start", None),
        ("approval", "pending"),
        ("approval", "approved"),
        ("progress", "half"),
        ("end", "ok"),
    ]
    assert {(e.tool, e.call_id, e.run_id, e.user) for e in events} == {("export", "c1", "run", "ann")}
    assert events[-1].seconds > 0
    assert "secret" not in repr(events)
    assert "hidden" not in repr(events)


def test_a_refused_call_ends_too_and_a_failing_hook_harms_nothing(driven, tools):
    events = []
    result = driven(tools, on_event=lambda event: events.append(event) or 1 / 0).ask("missing")
    assert (events[-1].type, events[-1].error_type, result.status) == ("end", "UnknownTool", "error")


def test_spans_follow_the_genai_convention(driven, tools):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    executor = driven(tools, approver=lambda approval: True, tracing=provider)
    with provider.get_tracer("app").start_as_current_span("request") as parent:
        executor.call(ToolCall("export", {"password": "right-secret"}, "c1"), ToolContext("run"))
        executor.ask("export", password="wrong-secret")
    good, bad, _ = exporter.get_finished_spans()
    assert (good.name, good.kind, good.parent) == ("execute_tool export", SpanKind.INTERNAL, parent.context)
    assert dict(good.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "export",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "Export the data.",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.conversation.id": "run",
        "toolrail.status": "ok",
    }
    assert (bad.status.status_code, bad.attributes["error.type"]) == (StatusCode.ERROR, "ToolCrashed")
    assert "gen_ai.tool.call.id" not in bad.attributes
    assert "secret" not in good.to_json() + bad.to_json()
