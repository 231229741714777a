import asyncio

from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from toolrail import Executor, ToolCall


async def test_each_call_is_timed_and_made_up_names_label_nothing(registry, monkeypatch):
    provider, spans, reader = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([reader]).get_meter)  # the global one is set once
    started = asyncio.Event()
    registry.wrap(lambda: 1, name="one")

    @registry.tool
    async def wait():
        started.set()
        await asyncio.Future()

    executor = Executor(registry, tracing=provider)
    await executor.call_many(
        [ToolCall("one"), ToolCall("functions.one"), ToolCall("x" * 10_000, id="y" * 10_000)]
    )
    waiting = asyncio.create_task(executor.run("wait"))
    await started.wait()
    waiting.cancel()
    await asyncio.wait([waiting])

    finished = spans.get_finished_spans()
    assert [span.name.removeprefix("execute_tool") for span in finished] == [" one", " one", "", " wait"]
    assert max(len(value) for value in finished[2].attributes.values()) == 128
    [metric] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert (metric.name, metric.unit) == ("gen_ai.execute_tool.duration", "s")
    points = [
        (*map(p.attributes.get, ("gen_ai.tool.name", "error.type")), p.count) for p in metric.data.data_points
    ]
    assert points == [("one", None, 2), (None, "UnknownTool", 1), ("wait", "CancelledError", 1)]
