"""The model starts with a few tools and finds the rest."""

import json
from decimal import Decimal

import pytest

from tests.providers.dialects import DIALECTS, calls
from tests.providers.loopback import Loopback
from tests.providers.sdks import asker, check_types
from tests.providers.shop import give_back, refund, shop, track
from toolrail import Executor, ToolContext, ToolDefinitionError, ToolSearch, run_turns_sync

CHAT = DIALECTS["openai-chat"]
PAIR = ToolSearch(always=["track"], native=False)
FIND = ("search_tools", {"query": "refund money"})
CALL = ("call_tool", {"name": "refund", "arguments": {"amount": 5}})


def large(count=600, **refund_options):
    registry = shop(track)
    registry.wrap(refund, description="Give a customer their money back.", **refund_options)
    for index in range(count):
        registry.wrap_schema(
            f"filler_{index}", "Something else.", {"type": "object", "properties": {}}, give_back
        )
    return registry


def answer(executor, *pairs, ctx=None):
    return executor.answer_sync("openai-chat", CHAT.reply(calls(*pairs)), ctx).results


def test_the_pair_of_tools_through_each_sdk(dialect):
    executor = Executor(large(), search=PAIR)
    script = [dialect.reply(calls(FIND)), dialect.reply(calls(CALL)), dialect.reply(text="Done.")]
    with Loopback(dialect.name, script) as server:
        outcome = run_turns_sync(
            executor, dialect.name, asker(dialect.name, server.url), [dialect.user("Hi")]
        )
    tools = executor.tools(dialect.name)
    check_types(dialect.name, outcome.messages, tools)
    assert list(dialect.shown(tools)) == ["track", "search_tools", "call_tool"]
    assert len({json.dumps(sent.get("tools") or sent["toolConfig"]) for sent in server.requests}) == 1

    [found] = json.loads(dialect.answers(outcome.messages)[0][1])
    assert (found["name"], list(found["parameters"]["properties"])) == ("refund", ["amount", "reason"])
    [result] = outcome.turns[1].results
    assert (result.call.name, result.output["amount"]) == ("refund", Decimal(5))
    assert "refund" not in json.dumps(outcome.turns[1].messages[-1]), (
        "the answer goes by the name that was called"
    )


def test_anthropic_defers_tools_and_loads_them_by_reference():
    dialect, executor = DIALECTS["anthropic"], Executor(large(), search=ToolSearch(always="track"))
    tools = executor.tools("anthropic")
    assert [tool["name"] for tool in tools if not tool.get("defer_loading")] == ["search_tools", "track"]
    assert len(tools) == 603
    turn = executor.answer_sync("anthropic", dialect.reply(calls(FIND, ("search_tools", {"query": "zebra"}))))
    assert [content for _, content in dialect.answers(turn.messages)] == [
        [{"type": "tool_reference", "tool_name": "refund"}],
        "[]",
    ]
    check_types("anthropic", turn.messages, tools)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_responses_searches_on_the_client_and_declares_what_it_found(stream):
    dialect, executor = DIALECTS["openai-responses"], Executor(large(), search=True)
    item = {
        "type": "tool_search_call",
        "id": "ts_1",
        "call_id": "s1",
        "execution": "client",
        "status": "completed",
    }
    search = {**dialect.reply(), "output": [{**item, "arguments": FIND[1]}]}
    script = [
        search,
        dialect.reply(calls(("refund", {"amount": 5, "reason": None}))),
        dialect.reply(text="Done."),
    ]
    if stream:
        script = [[{"type": "response.completed", "response": reply}] for reply in script]
    with Loopback(dialect.name, script) as server:
        ask = asker(dialect.name, server.url, stream)
        outcome = run_turns_sync(executor, dialect.name, ask, [dialect.user("Hi")])
    [tool] = server.requests[0]["tools"]
    assert (tool["type"], tool["execution"]) == ("tool_search", "client")
    output = server.requests[1]["input"][-1]
    assert (output["type"], output["call_id"]) == ("tool_search_output", "s1")
    assert [(tool["name"], tool["strict"]) for tool in output["tools"]] == [("refund", True)]
    assert outcome.turns[1].results[0].output == {"amount": 5, "reason": "none"}
    check_types(dialect.name, outcome.messages, [tool])


def test_found_tools_are_still_loaded_when_a_paused_turn_is_resumed(tmp_path):
    def executor():
        return Executor(large(0, require_approval=True), search=True, store=f"sqlite:///{tmp_path}/tools.db")

    dialect = DIALECTS["anthropic"]
    paused = executor().answer_sync("anthropic", dialect.reply(calls(FIND, ("refund", {"amount": 5}))))
    executor().approve_sync(paused.pending[0].approval_id)
    turn = executor().resume_turn_sync(paused.id)
    assert dialect.answers(turn.messages)[0][1] == [{"type": "tool_reference", "tool_name": "refund"}]


def test_interactions_defers_up_to_its_limit_and_then_uses_the_pair():
    tools = Executor(large(10), search=ToolSearch(always=["track"])).tools("gemini-interactions")
    assert [tool.get("name", tool["type"]) for tool in tools if not tool.get("defer_loading")] == [
        "track",
        "tool_search",
    ]
    check_types("gemini-interactions", [], tools)
    tools = Executor(large(), search=True).tools("gemini-interactions")
    assert [tool["name"] for tool in tools] == ["search_tools", "call_tool"]


def test_a_user_neither_finds_nor_calls_what_they_may_not_see():
    executor = Executor(
        large(3), search=True, visible=lambda spec, ctx: spec.name != "refund" or ctx.user == "boss"
    )
    found, called = answer(executor, FIND, CALL, ctx=ToolContext(user="temp"))
    assert (found.output, called.status) == ([], "error")
    assert "refund" not in json.dumps(executor.tools("anthropic", ToolContext(user="temp")))
    found, called = answer(executor, FIND, CALL, ctx=ToolContext(user="boss"))
    assert (found.output[0]["name"], called.status) == ("refund", "ok")


def test_policies_see_the_real_tool():
    [result] = answer(Executor(large(0, require_approval=True), search=True), CALL)
    assert result.status == "denied"
    hidden = ("call_tool", {"name": "refund", "arguments": {"amount": 5, "reason": "mine"}})
    [result] = answer(Executor(large(0, fixed={"reason": "ours"}), search=True), hidden)
    assert result.status == "error"


@pytest.mark.parametrize(
    "arguments",
    [{}, {"name": 3}, {"name": "report", "amount": 5}, {"name": "call_tool", "arguments": CALL[1]}],
)
def test_a_malformed_call_tool_runs_nothing(arguments):
    [result] = answer(Executor(shop(), search=True), ("call_tool", arguments))
    assert result.status == "error"


def test_call_tool_takes_its_arguments_as_text_too():
    [result] = answer(
        Executor(shop(), search=True), ("call_tool", {"name": "refund", "arguments": '{"amount": 5}'})
    )
    assert result.status == "ok"


def test_call_tool_does_not_exist_without_search():
    [result] = answer(Executor(shop()), CALL)
    assert result.status == "error"


def test_limit_and_embed_reach_the_search():
    seen = []

    def embed(texts):
        seen.extend(texts)
        return [[1.0, len(text)] for text in texts]

    executor = Executor(large(9), search=ToolSearch(limit=2, embed=embed))
    [result] = answer(executor, ("search_tools", {"query": "something else"}))
    assert len(result.output) == 2
    assert "something else" in seen


def test_mistakes_in_the_settings_are_named():
    with pytest.raises(ToolDefinitionError, match=r"'trak'.*track"):
        Executor(shop(), search=ToolSearch(always=["trak"])).tools("openai-chat")
    with pytest.raises(ToolDefinitionError, match="limit"):
        ToolSearch(limit=0)
    with pytest.raises(ToolDefinitionError, match="names of tools"):
        ToolSearch(always=[track])
    with pytest.raises(ToolDefinitionError, match="'call_tool'"):
        Executor(shop(track, name="call_tool"), search=True)


def test_listing_the_pair_spoils_no_cache():
    registry = shop()
    before = registry.revision
    Executor(registry, search=PAIR).tools("openai-chat")
    assert registry.revision == before


def declared_by_search(executor, strict):
    item = {"type": "tool_search_call", "call_id": "s1", "execution": "client", "arguments": FIND[1]}
    reply = {"status": "completed", "output": [item]}
    outcome = run_turns_sync(executor, "openai-responses", lambda *_: reply, [], strict=strict, max_steps=1)
    return outcome.messages[-1]["tools"][0]


def test_found_tools_follow_their_own_conversation():
    executor = Executor(large(0), search=True)
    assert [declared_by_search(executor, strict)["strict"] for strict in (True, False, True)] == [
        True,
        False,
        True,
    ]
    declared_by_search(executor, True)["parameters"]["properties"].clear()
    assert "amount" in declared_by_search(executor, True)["parameters"]["properties"]
