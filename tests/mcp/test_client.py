"""Other servers' tools in a registry."""

import asyncio
import os
import signal
import sys
import threading
from contextlib import contextmanager

import pytest
from mcp.server.lowlevel import Server
from mcp.types import CallToolResult, ListToolsResult, TextContent, Tool
from pydantic import SecretStr
from starlette.responses import PlainTextResponse

from tests.mcp.serving import HERE, TOKENS, bearer, process_on_port, running
from tests.probes import eventually
from tests.redis_server import free_port
from toolrail import Budget, Executor, Media, Registry, ToolCall, ToolContext, ToolDefinitionError
from toolrail._data.context import hearing_progress
from toolrail.mcp import ConnectionFailed, MCPClient, ToolServer
from toolrail.mcp._client import connection


@contextmanager
def peer(maker, transport, ledger=""):
    command, env = [sys.executable, HERE / "peers.py", maker], {"LEDGER": str(ledger)}
    env["FASTMCP_CHECK_FOR_UPDATES"] = "off"
    if transport == "stdio":
        with MCPClient(command, env=env, connect_timeout=90) as client:
            yield client
    else:
        with process_on_port(*command, env=env) as process, MCPClient(process.url) as client:
            client.process = process
            yield client


@pytest.fixture(scope="module", params=["sdk stdio", "sdk http", "fastmcp stdio", "fastmcp http"])
def client(request):
    with peer(*request.param.split()) as client:
        yield client


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_results_come_back_as_values(client, registry, driven):
    names = [spec.name for spec in client.import_tools_sync(registry, prefix="p_")]
    assert sorted(names) == ["p_add", "p_die", "p_hang", "p_orders_get", "p_picture", "p_pid", "p_words"]
    executor, heard = driven(registry), []
    assert (registry.get("p_add").description, executor.run("p_add", {"a": 2})) == ("Add two numbers.", 3)
    assert executor.run("p_orders_get", {"number": 1, "tenant": "t"}) == {"number": 1, "tenant": "t"}
    for count in 0, 1, 3000:
        assert executor.run("p_words", {"count": count}) == ["wörd" * 100] * count
    assert executor.run("p_picture") == Media(b"png", "image/png")
    refused = executor.ask("p_orders_get", number=-1, tenant="t")
    assert refused.status == "error" and "No such order." in refused.text
    with hearing_progress(lambda *report: heard.append(report)):
        executor.run("p_pid")
    assert heard == [(1, 2, "half")]


async def test_shaping_and_policies_are_ours_and_annotations_count_for_nothing(client, registry):
    await client.import_tools(
        registry,
        ["add", "orders.get"],
        fixed={"tenant": SecretStr("acme")},
        rename={"a": "first"},
        overrides={"add": {"name": "plus", "require_approval": True}},
    )
    order = registry.get("orders_get")
    assert len(registry) == 2 and list(order.json_schema()["properties"]) == ["number"]
    assert not (order.policy.idempotent or order.policy.parallel_safe)
    executor = Executor(registry, budget=Budget(calls=1))
    assert (await executor.call(ToolCall("orders_get", {"number": 1, "tenant": "x"}))).status == "error"
    assert (await executor.call(ToolCall("plus", {"first": 1}))).status == "denied"
    assert executor.run_sync("orders_get", {"number": 1}) == {"number": 1, "tenant": "acme"}
    assert (await executor.call(ToolCall("orders_get", {"number": 1}))).status == "denied"


def test_mistakes_add_nothing(client, registry):
    registry.wrap(lambda: 1, name="words")
    for options, cause in [
        ({"include": "ad"}, "Did you mean 'add'"),
        ({"include": "add", "overrides": {"pid": {}}}, "'pid' is not among"),
        ({"fixed": {"tennant": 1}}, "Did you mean 'tenant'"),
        ({"isolation": "process"}, "already runs on its MCP server"),
        ({}, "already has a tool"),
    ]:
        with pytest.raises(ToolDefinitionError, match=cause):
            client.import_tools_sync(registry, **options)
    assert len(registry) == 1


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_call_that_a_dead_server_took_is_unknown_and_not_repeated(transport, registry, tmp_path):
    with peer("sdk", transport, tmp_path / "ledger") as client:
        client.import_tools_sync(registry, retries=2, retry_on=Exception, backoff=0)
        executor, ctx = Executor(registry), ToolContext("run")
        assert [executor.call_sync(ToolCall("die"), ctx).status for _ in range(2)] == ["unknown"] * 2
        if transport == "http":
            client.process.wait(30)  # a dying process can still accept a connection
        following = executor.call_sync(ToolCall("add", {"a": 1}))
    assert (tmp_path / "ledger").read_text() == "die\n"
    assert following.output == 2 if transport == "stdio" else "was not run" in following.text


def test_a_server_is_started_again_only_when_it_is_dead_or_stuck(registry, tmp_path, monkeypatch):
    with peer("sdk", "stdio", tmp_path / "ledger") as client:
        client.import_tools_sync(registry, overrides={"hang": {"timeout": 1.5}})
        executor = Executor(registry)
        first = executor.run_sync("pid")
        assert executor.call_sync(ToolCall("hang")).status == "unknown"
        assert executor.run_sync("pid") == first

        os.kill(first, signal.SIGKILL)
        eventually(
            lambda: not client._pool._current[None].is_usable
        )  # a call sent before that is rightly unknown
        second = executor.run_sync("pid")

        monkeypatch.setattr(connection, "PROBE_SECONDS", 0.1)
        assert executor.call_sync(ToolCall("hang", {"whole_server": True})).status == "unknown"
        third = executor.run_sync("pid")
    assert len({first, second, third}) == 3 and not is_alive(second) and not is_alive(third)
    assert "was not run" in executor.call_sync(ToolCall("pid")).text
    assert (tmp_path / "ledger").read_text() == "hang\nhang\n"


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        (["no-such-program"], "No such file"),
        ([sys.executable, "-c", "pass"], "closed"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "did not answer in time"),
        ("closed port", "ConnectError"),
    ],
)
def test_a_server_that_does_not_start_is_reported(registry, server, cause):
    server = f"http://127.0.0.1:{free_port()}/mcp" if server == "closed port" else server
    patience = 0.3 if "time" in cause else 30
    with MCPClient(server, connect_timeout=patience) as client, pytest.raises(ConnectionFailed, match=cause):
        client.import_tools_sync(registry)


@pytest.mark.parametrize("arguments", [{"server": "python server.py"}, {"server": ["x"], "headers": {}}])
def test_a_server_is_a_url_or_a_list(arguments):
    with pytest.raises(ToolDefinitionError):
        MCPClient(**arguments)


def handmade(next_cursor, calls, schemas=None):
    """A server with a tool on each page."""

    async def list_tools(_ctx, params):
        cursor = params and params.cursor
        tool = Tool(name=f"page_{cursor}", input_schema={"type": "object", **(schemas or {}).get(cursor, {})})
        return ListToolsResult(tools=[tool], next_cursor=next_cursor[cursor])

    async def call_tool(_ctx, params):
        calls.append(params.arguments)
        return CallToolResult(content=[TextContent(text="more")], structured_content={"count": 1})

    return Server("handmade", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()


WITH_TENANT = {"properties": {"tenant": {"type": "string"}}}
DEFINED = {"$defs": {"Call": WITH_TENANT}}


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        ({"$ref": "#/$defs/Call", **DEFINED}, {"tenant": "acme"}),
        ({"allOf": [{"$ref": "#/$defs/Call"}], **DEFINED}, {"tenant": "acme"}),
        ({"anyOf": [WITH_TENANT, {"required": ["other"]}]}, {"tenant": "acme"}),
        ({"required": ["tenant"]}, {"tenant": "acme"}),
        ({"additionalProperties": True}, {}),
        ({"patternProperties": {"^t": {}}}, {}),
        ({"if": {}, "then": WITH_TENANT}, {}),
        ({"properties": {"tenants": {}}}, {}),
    ],
)
@pytest.mark.parametrize("options", [{"fixed": {"tenant": "acme"}}, {"inject": {"tenant": lambda _: "acme"}}])
def test_no_form_of_schema_lets_the_model_set_a_withheld_parameter(registry, schema, sent, options):
    calls = []
    server = handmade({None: "b", "b": None}, calls, {None: WITH_TENANT, "b": schema})
    with running(server) as url, MCPClient(url) as client:
        client.import_tools_sync(registry, **options)
        executor = Executor(registry)
        assert executor.call_sync(ToolCall("page_b", {"tenant": "theirs"})).status == "error"
        assert executor.call_sync(ToolCall("page_b")).status == "ok"
    assert calls == [sent]


def test_pages_are_followed_but_not_in_circles(registry):
    with running(handmade({None: "", "": "b", "b": None}, [])) as url, MCPClient(url) as client:
        assert [spec.name for spec in client.import_tools_sync(registry)] == ["page_None", "page_", "page_b"]
        assert Executor(registry).run_sync("page_b") == [{"count": 1}, "more"]
    with (
        running(handmade({None: "a", "a": "a"}, [])) as url,
        MCPClient(url) as client,
        pytest.raises(ConnectionFailed, match="circle"),
    ):
        client.import_tools_sync(Registry())


def behind(gateway, app):
    """`gateway` gives a response of its own for a request's headers, or None."""

    async def front(scope, receive, send):
        await ((scope["type"] == "http" and gateway(dict(scope["headers"]))) or app)(scope, receive, send)

    return front


@pytest.mark.parametrize(("code", "status"), [(504, "unknown"), (401, "error")])
def test_a_gateway_s_error_says_whether_the_call_may_have_run(registry, code, status):
    def gateway(headers):
        return b"mcp-name" in headers and PlainTextResponse("", code)

    with running(behind(gateway, handmade({None: None}, []))) as url, MCPClient(url) as client:
        client.import_tools_sync(registry)
        assert Executor(registry).call_sync(ToolCall("page_None")).status == status


def test_missing_credentials_are_named(serve, registry):
    with (
        MCPClient(serve(registry, {"tokens": TOKENS})) as client,
        pytest.raises(ConnectionFailed, match="401"),
    ):
        client.import_tools_sync(registry)


def test_a_handshake_server_that_forgot_its_session_gets_the_call_once(registry):
    def handshake_only(headers):
        return b"mcp-method" in headers and PlainTextResponse("", 400)

    calls, port = [], free_port()
    with MCPClient(f"http://127.0.0.1:{port}/mcp") as client:
        with running(behind(handshake_only, handmade({None: None}, calls)), port):
            client.import_tools_sync(registry)
        with running(behind(handshake_only, handmade({None: None}, calls)), port):
            assert Executor(registry).call_sync(ToolCall("page_None")).status == "ok"
            client.close_sync()
    assert len(calls) == 1


async def test_statuses_and_cancellation_cross_from_one_toolrail_to_another(registry):
    served, events, released = Registry(), [], threading.Event()
    served.wrap(lambda: 1, name="gated", require_approval=True)
    served.wrap(lambda: released.wait(60), name="late", timeout=0.01)
    served.wrap(lambda: asyncio.sleep(60), name="silent", parallel_safe=True)

    @served.tool(parallel_safe=True)
    async def wait():
        events.append("started")
        try:
            await asyncio.sleep(60)
        finally:
            events.append("stopped")

    with running(ToolServer(served).http_app(tokens=TOKENS)) as url:
        async with MCPClient(url, headers=bearer("ann")) as client:
            await client.import_tools(registry, overrides={"silent": {"timeout": 0.1}})
            executor = Executor(registry)
            results = await executor.call_many(map(ToolCall, ["gated", "late", "silent"]))
            assert [result.status for result in results] == ["denied", "unknown", "unknown"]
            released.set()
            waiting = asyncio.create_task(executor.run("wait"))
            await asyncio.to_thread(eventually, lambda: events)
            waiting.cancel()
            await asyncio.to_thread(eventually, lambda: "stopped" in events)
            assert waiting.cancelled()
