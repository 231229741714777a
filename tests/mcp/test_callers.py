"""Identity, runs and the context hook."""

import asyncio
from types import SimpleNamespace
from uuid import uuid4

import pytest
from mcp import Client
from mcp.server.auth.provider import AccessToken
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.mcp.serving import MODERN, TOKENS, call, connected, post, text_of
from toolrail import Budget, CallDenied, Executor, OutcomeUnknown, ToolCall, ToolContext
from toolrail.mcp import ToolServer
from toolrail.mcp._server.sdk import sdk_server


@pytest.fixture
def whoami(registry):
    @registry.tool
    def whoami(ctx: ToolContext):
        return {"user": ctx.user, "state": ctx.state}


@pytest.mark.parametrize("user", [None, "ann"])
async def test_a_new_session_brings_no_new_budget(serve, registry, whoami, era, user):
    url = serve(Executor(registry, budget=Budget(calls=2)), user and {"tokens": TOKENS})
    refused = []
    for _ in range(3):
        async with connected(url, era, user) as client:
            refused.append((await client.call_tool("whoami")).is_error)
    assert refused == [False, False, True]
    if user:
        assert call(url, "whoami", user="bob")["result"]["structuredContent"]["user"] == "bob"


@pytest.mark.parametrize("user", [None, "ann"])
async def test_a_new_session_does_not_repeat_a_call_whose_outcome_is_unknown(serve, registry, era, user):
    paid = []

    @registry.tool
    def pay(cents: int):
        paid.append(cents)
        raise OutcomeUnknown("The bank did not answer.")

    url = serve(registry, user and {"tokens": TOKENS})
    for cents in (5, 5, 6):
        async with connected(url, era, user) as client:
            assert (await client.call_tool("pay", {"cents": cents})).meta["toolrail/status"] == "unknown"
    assert paid == [5, 6]


@pytest.mark.parametrize("users", [(None, None), ("ann", "bob")])
async def test_unrelated_callers_never_wait_for_each_other(serve, registry, era, users):
    both_running = asyncio.Barrier(2)
    registry.wrap(lambda: both_running.wait(), name="meet", timeout=20)
    url = serve(registry, users[0] and {"tokens": TOKENS})
    async with connected(url, era, users[0]) as one, connected(url, era, users[1]) as other:
        results = await asyncio.gather(one.call_tool("meet"), other.call_tool("meet"))
    assert sorted(map(text_of, results)) == ["0", "1"]


async def test_one_user_s_calls_run_alone_unless_parallel_safe(serve, registry, era):
    running = []

    @registry.tool
    async def alone() -> int:
        running.append(1)
        await asyncio.sleep(0.03)
        at_once = len(running)
        running.pop()
        return at_once

    async with connected(serve(registry, {"tokens": TOKENS}), era, "ann") as client:
        results = await asyncio.gather(*(client.call_tool("alone") for _ in range(4)))
    assert list(map(text_of, results)) == ["1"] * 4


def test_users_of_one_application_are_told_apart_by_their_claims(serve, registry, whoami):
    class Verifier:
        async def verify_token(self, token):
            return AccessToken(token=token, client_id="app", scopes=[], claims={"sub": token[:3]})

    url = serve(registry, {"token_verifier": Verifier()})
    assert [call(url, "whoami", user=user)["result"]["structuredContent"]["user"] for user in TOKENS] == [
        *TOKENS
    ]


@pytest.mark.parametrize(
    ("options", "warns"), [({}, True), ({"window": 60}, False), ({"per": "user"}, False)]
)
def test_a_run_s_budget_that_never_refills_is_pointed_out(registry, caplog, options, warns):
    ToolServer(Executor(registry, budget=Budget(calls=2, **options))).http_app()
    assert ("never refills" in caplog.text) == warns


def test_each_user_has_their_own_view(serve, registry, whoami):
    url = serve(Executor(registry, visible=lambda spec, ctx: ctx.user == "ann"), {"tokens": TOKENS})
    ann, bob = (post(url, "tools/list", {}, user).json()["result"] for user in TOKENS)
    assert (len(ann["tools"]), bob["tools"], ann["cacheScope"]) == (1, [], "private")
    assert call(url, "whoami", user="bob")["error"]["code"] == -32602


async def test_the_hook_builds_the_context_and_identity_fills_the_gaps(serve, registry, whoami, era):
    shared = ToolContext(state={"region": "eu"})

    async def context(caller):
        assert caller.token.token == TOKENS[caller.user] and caller.request.url.path == "/mcp"
        return shared

    url = serve(registry, {"tokens": TOKENS}, context=context)
    for user in TOKENS:
        async with connected(url, era, user) as client:
            assert (await client.call_tool("whoami")).structured_content == {
                "user": user,
                "state": shared.state,
            }


def test_users_of_one_name_in_two_tenants_have_separate_runs(serve, registry, whoami):
    executor = Executor(registry, budget=Budget(calls=1), tenant=lambda ctx: ctx.state["tenant"])
    url = serve(
        executor, {"tokens": TOKENS}, context=lambda c: ToolContext(user="admin", state={"tenant": c.user})
    )
    assert [call(url, "whoami", user=u)["result"]["isError"] for u in ("ann", "bob", "ann")] == [
        False,
        False,
        True,
    ]


def test_a_hook_that_fails_serves_nothing(serve, registry, whoami):
    def context(caller):
        raise CallDenied("Your plan has ended.") if caller.user == "ann" else KeyError("hunter2")

    url = serve(registry, {"tokens": TOKENS}, context=context)
    assert call(url, "whoami", user="ann")["error"]["message"] == "Your plan has ended."
    for crashed in call(url, "whoami", user="bob"), post(url, "tools/list", {}, "bob").json():
        assert crashed["error"]["code"] == -32603 and "hunter2" not in str(crashed)


class Organisations:
    """One application's tokens, each for another organisation."""

    async def verify_token(self, token):
        return AccessToken(token=token, client_id="app", scopes=[], claims={"org": token[:3]})


def test_a_named_tenant_separates_callers_that_share_a_client_id(serve, registry):
    registry.wrap(lambda: 1, name="one")
    url = serve(
        Executor(registry, budget=Budget(calls=1, window=3600), tenant=lambda ctx: ctx.state["org"]),
        {"token_verifier": Organisations()},
        context=lambda caller: ToolContext(state={"org": caller.token.claims["org"]}),
    )
    assert [call(url, "one", user=u)["result"]["isError"] for u in ("ann", "bob", "ann")] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("entry", [str, lambda org: SimpleNamespace(org=org)], ids=["data", "a new object"])
def test_with_no_tenant_named_an_approval_is_not_collected_with_another_state(
    serve, registry, sqlite_url, entry
):
    @registry.tool(require_approval=True)
    def read(ctx: ToolContext) -> str:
        return "secret"

    executor = Executor(registry, store=sqlite_url)
    url = serve(
        executor,
        {"token_verifier": Organisations()},
        context=lambda caller: ToolContext(
            state={"org": (org := caller.token.claims["org"]), "more": entry(org)}
        ),
    )
    waiting = {"approval_id": call(url, "read", user="ann")["result"]["_meta"]["toolrail/approvalId"]}
    executor.approve_sync(waiting["approval_id"])
    assert call(url, "resume_call", waiting, "bob")["result"]["isError"]
    assert call(url, "read", user="bob")["result"]["isError"]
    assert text_of(call(url, "resume_call", waiting, "ann")) == "secret"


@pytest.fixture(params=["a user", "anonymous", "stdio"])
def connect_with_varying_state(request, serve):
    """The server's hook puts a new request id and a new object into each request's state."""

    def context(_caller):
        return ToolContext(state={"request": uuid4().hex, "db": object()})

    def connect(executor):
        if request.param == "stdio":
            return Client(sdk_server(ToolServer(executor, context=context)._service))
        user = "ann" if request.param == "a user" else None
        return connected(serve(executor, user and {"tokens": TOKENS}, context=context), MODERN, user)

    return connect


async def test_a_state_that_varies_brings_no_new_budget(connect_with_varying_state, registry):
    registry.wrap(lambda: 1, name="one")
    async with connect_with_varying_state(Executor(registry, budget=Budget(calls=2))) as client:
        assert [(await client.call_tool("one")).is_error for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize("once", [True, False], ids=["once", "unknown"])
async def test_a_state_that_varies_repeats_no_call(connect_with_varying_state, registry, once):
    paid = []

    @registry.tool(once=once)
    def pay(cents: int, ctx: ToolContext):
        paid.append(cents)
        if not once:
            raise OutcomeUnknown("The bank did not answer.")

    async with connect_with_varying_state(Executor(registry)) as client:
        for cents in (5, 5, 6):
            await client.call_tool("pay", {"cents": cents})
    assert paid == [5, 6]


def test_what_the_hook_vouches_for_is_trusted(serve, registry):
    registry.wrap(lambda to: "sent", name="mail", destinations="to")
    url = serve(
        registry, context=lambda caller: ToolContext(user="ann", trusted=["Write to bob@example.com"])
    )
    assert text_of(call(url, "mail", {"to": "bob@example.com"})) == "sent"
    assert call(url, "mail", {"to": "eve@example.com"})["result"]["_meta"]["toolrail/status"] == "denied"


async def test_a_call_left_by_an_earlier_process_can_be_collected(registry, sqlite_url):
    registry.wrap(lambda: "paid", name="pay", require_approval=True)
    executor = Executor(registry, store=sqlite_url)
    async with Client(sdk_server(ToolServer(executor)._service)) as client:
        ours = (await client.call_tool("pay")).meta["toolrail/approvalId"]
    theirs = (await executor.call(ToolCall("pay"), ToolContext("a chat elsewhere"))).approval_id
    async with Client(sdk_server(ToolServer(executor)._service)) as client:
        for approval_id, is_paid in (ours, True), (theirs, False):
            await executor.approve(approval_id)
            assert (
                text_of(await client.call_tool("resume_call", {"approval_id": approval_id})) == "paid"
            ) == is_paid


async def test_a_call_has_one_span_in_the_client_s_trace_and_no_user_s_name(serve, registry, whoami, era):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for direct in True, False:
        url = serve(Executor(registry, tracing=provider), {"tokens": TOKENS}, direct=direct)
        async with connected(url, era, "ann") as client:
            await client.call_tool("whoami", meta={"traceparent": f"00-{7:032x}-{9:016x}-01"})
    spans = exporter.get_finished_spans()
    assert [(s.name, s.context.trace_id, s.parent.span_id) for s in spans] == [
        ("execute_tool whoami", 7, 9)
    ] * 2
    assert "ann" not in str(dict(spans[0].attributes))
