"""Whole conversations through each official SDK, against a loopback server."""

import anthropic
import openai
import pytest

from tests.providers.dialects import DIALECTS, calls
from tests.providers.loopback import Loopback
from tests.providers.sdks import asker, check_types, sent_messages, sent_tools
from tests.providers.shop import shop
from toolrail import Executor, run_turns, run_turns_sync

ASKED = calls(("track", {"parcel_id": 7}), ("track", {"parcel_id": -1}), ("report", {}))


def script(dialect, stream):
    play = dialect.stream if stream else dialect.reply
    return [play(ASKED, "On it, one moment."), play(text="It is in Utrecht.")]


def check_conversation(dialect, server, outcome, executor):
    assert (outcome.stop, outcome.text) == ("done", "It is in Utrecht.")
    assert [result.status for result in outcome.turns[0].results] == ["ok", "error", "ok"]
    tools = executor.tools(dialect.name)
    check_types(dialect.name, outcome.messages, tools)

    request = server.requests[1]
    sent, echo = (
        sent_messages(dialect.name, request),
        dialect.echo(dialect.reply(ASKED, "On it, one moment.")),
    )
    assert sent[1 : 1 + len(echo)] == echo
    answers = dialect.answers(sent)
    assert [text for _, text in answers[:2]] == ["parcel 7 is in Utrecht", "No such parcel."]
    assert [id for id, _ in answers] in ([call.id for call in ASKED], [None] * 3)
    assert dialect.shown(sent_tools(dialect.name, request)) == dialect.shown(tools), (
        "the SDK dropped something"
    )


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_sync_sdk(dialect, stream):
    executor = Executor(shop())
    with Loopback(dialect.name, script(dialect, stream)) as server:
        ask = asker(dialect.name, server.url, stream)
        outcome = run_turns_sync(executor, dialect.name, ask, [dialect.user("Where is 7?")])
    check_conversation(dialect, server, outcome, executor)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_async_sdk(dialect, stream):
    executor = Executor(shop())
    with Loopback(dialect.name, script(dialect, stream)) as server:
        ask = asker(dialect.name, server.url, stream, use_async=True)
        outcome = await run_turns(executor, dialect.name, ask, [dialect.user("Where is 7?")])
    check_conversation(dialect, server, outcome, executor)


def test_the_type_check_notices_a_stray_key(dialect):
    tools = Executor(shop()).tools(dialect.name)
    with pytest.raises(Exception, match="stray"):
        check_types(dialect.name, [{**dialect.user("Hello"), "stray": 1}], tools)


@pytest.mark.parametrize("provider", [name for name in DIALECTS if name != "bedrock"])
def test_a_reply_dumped_with_all_its_nulls_is_answered_alike(provider):
    dialect, executor = DIALECTS[provider], Executor(shop())
    with Loopback(provider, [dialect.reply(ASKED, "On it."), dialect.reply(text="Done.")]) as server:
        ask = asker(provider, server.url)
        tools, messages = executor.tools(provider), [dialect.user("Hello")]
        turn = executor.answer_sync(provider, ask(messages, tools).model_dump())
        ask(messages + turn.messages, tools)
    assert [result.status for result in turn.results] == ["ok", "error", "ok"]
    assert len(dialect.answers(sent_messages(provider, server.requests[1]))) == 3


def helper_stream(provider, url, tools):
    messages = [{"role": "user", "content": "Hello"}]
    if provider == "anthropic":
        client = anthropic.Anthropic(base_url=url, api_key="k")
        return client.messages.stream(model="m", max_tokens=9, messages=messages, tools=tools)
    client = openai.OpenAI(base_url=url, api_key="k")
    if provider == "openai-chat":
        return client.chat.completions.stream(model="m", messages=messages, tools=tools)
    return client.responses.stream(model="m", input=messages, tools=tools)


@pytest.mark.parametrize(
    ("provider", "final"),
    [
        ("openai-chat", "get_final_completion"),
        ("openai-responses", "get_final_response"),
        ("anthropic", "get_final_message"),
    ],
)
def test_the_sdks_stream_helpers_and_their_final_replies(provider, final):
    dialect, executor = DIALECTS[provider], Executor(shop())
    tools = executor.tools(provider)
    with (
        Loopback(provider, [dialect.stream(ASKED, "On it.")]) as server,
        helper_stream(provider, server.url, tools) as stream,
    ):
        turns = [executor.answer_stream_sync(provider, stream)]
        turns.append(executor.answer_sync(provider, getattr(stream, final)()))
    for turn in turns:
        assert [result.status for result in turn.results] == ["ok", "error", "ok"]
        assert "parsed" not in repr(turn.messages)
        check_types(provider, turn.messages, tools)
