"""Lists, results, progress and cancellation, through the official client in both eras."""

import asyncio
import base64
import datetime
import re
import threading
from dataclasses import dataclass
from typing import Literal

import pytest
from mcp import MCPError
from pydantic import BaseModel

from tests.mcp.serving import call, connected, text_of
from toolrail import Executor, Guard, Media, ToolContext, ToolDefinitionError, ToolError
from toolrail.mcp import ToolServer


class Node(BaseModel):
    name: str
    note: str | None = None
    children: list["Node"] = []


async def test_a_list_hides_what_is_hidden_and_reflects_the_policies(serve, registry, era):
    def pay(amount: int, key: str) -> str:
        """Pay."""
        return f"{amount} {key}"

    registry.wrap(pay, fixed={"key": "sk-1"}, idempotent=True)
    registry.wrap(pay, name="look", tags="read_only")
    registry.wrap(pay, name="gated", tags="read_only", require_approval=True)
    async with connected(serve(registry, name="bank", instructions="Be careful."), era) as client:
        paying, looking, gated = (await client.list_tools()).tools
        assert (client.server_info.name, client.instructions) == ("bank", "Be careful.")
        assert text_of(await client.call_tool("pay", {"amount": 5})) == "5 sk-1"
        assert (await client.call_tool("pay", {"amount": 5, "key": "mine"})).is_error
    assert (paying.description, list(paying.input_schema["properties"])) == ("Pay.", ["amount"])
    hints = [(t.annotations.read_only_hint, t.annotations.destructive_hint) for t in (paying, looking, gated)]
    assert hints == [(False, True), (True, False), (False, True)]
    assert (paying.annotations.idempotent_hint, gated.annotations.idempotent_hint) == (True, False)


async def test_pages_cover_every_tool_once_and_follow_the_registry(serve, registry, era):
    for number in range(7):
        registry.wrap(lambda: 1, name=f"tool_{number}")
    async with connected(serve(registry, page_size=3), era) as client:
        pages = [await client.list_tools()]
        registry.wrap(lambda: 1, name="tool_7")
        while pages[-1].next_cursor is not None:
            pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
        registry.get("tool_0").describe("Anew.")
        assert (await client.list_tools()).tools[0].description == "Anew."
        with pytest.raises(MCPError, match="cursor") as refusal:
            await client.list_tools(cursor="")
    assert refusal.value.code == -32602
    assert [len(page.tools) for page in pages] == [3, 3, 2]
    assert [tool.name for page in pages for tool in page.tools] == [f"tool_{number}" for number in range(8)]


async def test_structured_results_fit_their_output_schemas(serve, registry, era):
    leaf = {"name": "b", "note": None, "children": []}
    cases = [
        (int, 2**70, {"result": 2**70}),
        (int | None, None, {"result": None}),
        (Literal["a", "b"], "a", {"result": "a"}),
        (datetime.date, datetime.date(2020, 1, 2), {"result": "2020-01-02"}),
        (Node, Node(name="a", children=[Node(name="b")]), {"name": "a", "note": None, "children": [leaf]}),
        (list[Node], [Node(name="b")], {"result": [leaf]}),
        (dict[str, int], {"é": 1}, {"é": 1}),
        (str, '{"not": "data"}', None),
    ]
    for number, (annotation, value, _) in enumerate(cases):

        def give(value=value):
            return value

        give.__annotations__["return"] = annotation
        registry.wrap(give, name=f"give_{number}", hide="value")
    async with connected(serve(registry), era) as client:  # which checks each result against its schema
        tools = (await client.list_tools()).tools
        for tool, (_, _, structured) in zip(tools, cases, strict=True):
            result = await client.call_tool(tool.name)
            assert (result.is_error, result.structured_content) == (False, structured)
            assert (tool.output_schema is None) == (structured is None)


async def test_boolean_property_schemas_are_listed_as_objects(serve, registry, era):
    schema = {"type": "object", "properties": {"anything": True}}
    registry.wrap_schema("take", "", schema, lambda anything=1: {}, result_schema=schema)
    async with connected(serve(registry), era) as client:
        (tool,) = (await client.list_tools()).tools
    assert tool.input_schema["properties"] == tool.output_schema["properties"] == {"anything": {}}


def test_a_wrapped_schema_keeps_its_references_to_itself(serve, registry):
    nested = {"type": "array", "items": {"$ref": "#"}}
    registry.wrap_schema("nest", "", {}, lambda: [[[]]], result_schema=nested)
    assert call(serve(registry), "nest")["result"]["structuredContent"] == {"result": [[[]]]}


async def test_redaction_reaches_structured_content_and_progress(serve, registry, era):
    @registry.tool
    def card(ctx: ToolContext) -> dict[str, str]:
        ctx.progress(1, message="reading 4111111111111111")
        return {"card": "4111111111111111"}

    @registry.tool
    def number() -> dict[str, int]:
        return {"card": 4111111111111111}

    heard = []

    async def hear(done, total, message):
        heard.append(message)

    executor = Executor(registry, guards=Guard(redact=lambda text: re.sub(r"\d{16}", "[card]", text)))
    async with connected(serve(executor), era) as client:
        masked = await client.call_tool("card", progress_callback=hear)
        no_longer_json = await client.call_tool("number")
    assert (masked.structured_content, heard) == ({"card": "[card]"}, ["reading [card]"])
    assert (no_longer_json.is_error, no_longer_json.structured_content) == (False, None)
    assert "4111" not in masked.model_dump_json() + no_longer_json.model_dump_json()


async def test_the_size_limit_holds_for_structured_content(serve, registry, era):
    @registry.tool
    def typed() -> dict[str, str]:
        return {"text": "x" * 5000}

    registry.wrap(lambda: typed(), name="untyped")
    async with connected(serve(Executor(registry, max_result_chars=100)), era) as client:
        flagged, cut = await client.call_tool("typed"), await client.call_tool("untyped")
    for result in flagged, cut:
        assert result.structured_content is None
        assert len(result.model_dump_json()) < 700 and "are not shown" in text_of(result)
    assert not cut.is_error
    assert flagged.meta["toolrail/status"] == "ok" and "ran and succeeded" in text_of(flagged)


async def test_a_result_that_breaks_its_annotation_still_reaches_the_model(serve, registry, era):
    @registry.tool
    def count() -> int:
        return "many"

    async with connected(serve(registry), era) as client:
        result = await client.call_tool("count")
    assert "ran and succeeded" in text_of(result) and "many" in text_of(result)


async def test_images_sounds_and_files_are_attached(serve, registry, era):
    files = [
        Media(b"png", "image/png"),
        Media(b"wav", "audio/wav"),
        Media(b"pdf", "application/pdf", "a b.pdf"),
    ]
    registry.wrap(lambda: {"files": files}, name="files")
    async with connected(serve(registry), era) as client:
        text, image, sound, file = (await client.call_tool("files")).content
    assert "attachment 3" in text.text
    assert (image.type, sound.type, file.resource.uri) == ("image", "audio", "attachment://3/a%20b.pdf")
    assert [base64.b64decode(data) for data in (image.data, sound.data, file.resource.blob)] == [
        item.data for item in files
    ]


async def test_failures_are_results_and_a_crash_keeps_its_text(serve, registry, era):
    @registry.tool
    def lookup(number: int):
        raise ToolError("No such order.") if number else RuntimeError("password=hunter2")

    async with connected(serve(registry), era) as client:
        results = [
            await client.call_tool("lookup", given) for given in ({"number": 1}, {"number": 0}, {"numbr": 1})
        ]
        with pytest.raises(MCPError, match="Did you mean lookup") as unknown:
            await client.call_tool("lokup")
    told, crashed, misspelt = map(text_of, results)
    assert all(result.is_error for result in results) and unknown.value.code == -32602
    assert told == "No such order." and "hunter2" not in crashed and "number" in misspelt


async def test_progress_increases_and_arrives_while_the_tool_runs(serve, registry, era):
    heard, got_first = [], threading.Event()

    @registry.tool
    def work(ctx: ToolContext) -> bool:
        ctx.progress(1, 3, "one")
        was_heard = got_first.wait(20)
        for done in (1, 0, float("nan"), 3):
            ctx.progress(done, 3)
        return was_heard

    async def hear(*report):
        heard.append(report)
        got_first.set()

    async with connected(serve(registry), era) as client:
        for _ in range(2):  # a session's first request and its later ones take different paths
            heard.clear(), got_first.clear()
            result = await client.call_tool("work", progress_callback=hear)
            assert (text_of(result), heard) == ("true", [(1, 3, "one"), (3, 3, None)])


async def test_cancelling_stops_the_tool_and_lets_it_clean_up(serve, registry, era):
    started, cleaned = threading.Event(), threading.Event()

    @registry.tool(idempotent=True)  # or the second call would not run, as the first may have
    async def wait():
        started.set()
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.01)
            cleaned.set()

    async with connected(serve(registry), era) as client:
        for _ in range(2):
            started.clear(), cleaned.clear()
            waiting = asyncio.create_task(client.call_tool("wait"))
            assert await asyncio.to_thread(started.wait, 20)
            waiting.cancel()
            assert await asyncio.to_thread(cleaned.wait, 20)


@pytest.mark.parametrize(
    "options", [{"client_approves": "yes"}, {"context": ToolContext()}, {"page_size": 0}], ids=str
)
def test_bad_options_are_refused_at_once(registry, options):
    with pytest.raises(ToolDefinitionError, match=next(iter(options))):
        ToolServer(registry, **options)


@dataclass
class Scan:
    page: Media


PNG = Media(b"png", "image/png")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Media, PNG),
        (list[Media], [PNG]),
        (tuple[str, Media], ("a", PNG)),
        (Media | None, PNG),
        (Scan, Scan(PNG)),
    ],
)
def test_a_tool_that_is_declared_to_give_media_succeeds(serve, registry, annotation, value):
    @registry.tool
    def scan() -> annotation:
        return value

    result = call(serve(registry), "scan")["result"]
    assert not result["isError"] and result["content"][1]["type"] == "image"
