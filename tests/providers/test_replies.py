"""Replies that are cut off, malformed, another provider's, or from a server with quirks."""

import contextlib
import json
import random

import pytest

from tests.providers.dialects import DIALECTS, calls
from tests.providers.mutation import mutated
from tests.providers.sdks import check_types
from tests.providers.shop import shop
from toolrail import Executor, ReplyError
from toolrail.providers import Reply, get_provider

TWO = calls(("track", {"parcel_id": 1}), ("track", {"parcel_id": 2}))
CHAT = DIALECTS["openai-chat"]


@pytest.fixture(scope="module")
def executor():
    return Executor(shop())


def statuses(turn):
    return [result.status for result in turn.results]


def test_a_reply_without_calls_is_only_echoed(executor, dialect):
    reply = dialect.reply(text="Hello.")
    turn = executor.answer_sync(dialect.name, reply)
    assert (turn.results, turn.messages, turn.text, turn.stop) == ([], dialect.echo(reply), "Hello.", "done")


def test_every_call_is_answered_in_order(executor, dialect):
    asked = calls(("nope", {}), ("track", {"parcel_id": "x"}), ("track", {"parcel_id": 3}))
    turn = executor.answer_sync(dialect.name, dialect.reply(asked))
    assert statuses(turn) == ["error", "error", "ok"]
    assert [text for _, text in dialect.answers(turn.messages)] == [result.text for result in turn.results]


@pytest.mark.parametrize(
    ("provider", "flag"),
    [
        ("anthropic", '"is_error": true'),
        ("gemini", '"error": '),
        ("gemini-interactions", '"is_error": true'),
        ("bedrock", '"status": "error"'),
    ],
)
def test_failures_are_flagged_where_the_api_has_a_flag(executor, provider, flag):
    reply = DIALECTS[provider].reply(calls(("track", {"parcel_id": -1}), ("track", {"parcel_id": 1})))
    assert json.dumps(executor.answer_sync(provider, reply).messages).count(flag) == 1


def test_the_last_call_of_a_cut_reply_does_not_run_though_it_looks_whole(executor, dialect):
    turn = executor.answer_sync(dialect.name, dialect.reply(TWO, cut=True))
    assert (statuses(turn), turn.stop) == (["ok", "error"], "cut")
    assert "cut off" in dialect.answers(turn.messages)[1][1]


def test_calls_before_cut_off_text_still_run(executor):
    reply = DIALECTS["anthropic"].reply(TWO, cut=True)
    reply["content"].append({"type": "text", "text": "And th"})
    assert statuses(executor.answer_sync("anthropic", reply)) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("provider", "cut", "stopped"),
    [
        ("openai-chat", "length", "content_filter"),
        ("openai-responses", "max_output_tokens", "content_filter"),
        ("anthropic", "max_tokens", "schema_enforcement_failed"),
        ("anthropic", "max_tokens", "refusal"),
        ("gemini", "MAX_TOKENS", "MALFORMED_FUNCTION_CALL"),
        ("gemini", "MAX_TOKENS", "SAFETY"),
        ("bedrock", "max_tokens", "guardrail_intervened"),
    ],
)
def test_a_reply_that_the_api_rejected_runs_nothing(executor, provider, cut, stopped):
    reply = json.loads(json.dumps(DIALECTS[provider].reply(TWO, cut=True)).replace(cut, stopped))
    turn = executor.answer_sync(provider, reply)
    assert statuses(turn) == ["error", "error"]
    assert len(DIALECTS[provider].answers(turn.messages)) == 2


@pytest.mark.parametrize("reason", [None, "server_timeout"])
def test_an_anthropic_reply_that_its_model_did_not_finish_is_cut(executor, reason):
    reply = {**DIALECTS["anthropic"].reply(TWO), "stop_reason": reason}
    assert statuses(executor.answer_sync("anthropic", reply)) == ["ok", "error"]


def test_calls_that_the_server_ran_are_left_alone(executor):
    reply = DIALECTS["anthropic"].reply(TWO)
    reply["content"][1]["type"] = "server_tool_use"
    assert [result.call.id for result in executor.answer_sync("anthropic", reply).results] == ["call_1"]
    reply = DIALECTS["bedrock"].reply(TWO)
    reply["output"]["message"]["content"][1]["toolUse"]["type"] = "server_tool_use"
    assert [result.call.id for result in executor.answer_sync("bedrock", reply).results] == ["call_1"]


@pytest.mark.parametrize("asked", [TWO, ()], ids=["calls", "text"])
@pytest.mark.parametrize("other", DIALECTS)
def test_another_providers_reply_is_named(executor, dialect, other, asked):
    if other != dialect.name:
        with pytest.raises(ReplyError, match=f"from {dialect.name}: it looks like a reply from {other}\\."):
            executor.answer_sync(dialect.name, DIALECTS[other].reply(asked, "Hello."))


@pytest.mark.parametrize(
    ("junk", "cause"),
    [
        (None, "NoneType"),
        ({}, "another shape"),
        ('{"choices": []}', "it is text"),
        ({"error": {"message": "Overloaded"}}, "Overloaded"),
        (iter(()), "answer_stream"),
        (contextlib.nullcontext(), "not been entered"),
        ([{"role": "assistant"}], "this list"),
    ],
    ids=["none", "empty", "text", "error", "stream", "helper", "list"],
)
def test_what_is_no_reply_is_an_error(executor, dialect, junk, cause):
    with pytest.raises(ReplyError, match=cause):
        executor.answer_sync(dialect.name, junk)


@pytest.mark.parametrize(
    ("provider", "reply", "cause"),
    [
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, "blocked the prompt: SAFETY"),
        (
            "openai-responses",
            {"status": "failed", "output": [], "error": {"code": "server_error"}},
            "server_error",
        ),
        ("openai-responses", {"status": "queued", "output": []}, "not finished"),
        ("gemini-interactions", {"status": "in_progress", "steps": []}, "in_progress"),
        ("openai-chat", {"role": "assistant", "function_call": {"name": "track"}}, "legacy"),
    ],
)
def test_a_failed_request_is_an_error(executor, provider, reply, cause):
    with pytest.raises(ReplyError, match=cause):
        executor.answer_sync(provider, reply)


def test_fuzzed_replies_are_answered_or_refused_clearly(executor, dialect):
    for seed in range(400):
        try:
            turn = executor.answer_sync(dialect.name, mutated(dialect.reply(TWO, "Hi."), random.Random(seed)))
        except ReplyError:
            continue
        assert isinstance(turn.text, str)
        assert all(
            result.text in json.dumps(turn.messages) for result in turn.results if result.status == "ok"
        )


def quirky(*entries, reason="stop"):
    message = {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": list(entries)}
    return {"id": "c1", "choices": [{"message": message, "finish_reason": reason}]}


def test_a_compatible_servers_calls_are_run_and_echoed_in_a_valid_form(executor):
    reply = quirky(
        {"function": {"name": "track", "arguments": {"parcel_id": 1}}},
        {"id": "", "type": "function", "function": {"name": "track", "arguments": '{"parcel_id": 2}'}},
        {"id": "same", "type": "function", "function": {"name": "track", "arguments": '{"parcel_id": 3}'}},
        {"id": "same", "type": "function", "function": {"name": "report", "arguments": None}},
    )
    turn = executor.answer_sync("openai-chat", reply)
    ids = [entry["id"] for entry in turn.messages[0]["tool_calls"]]
    assert statuses(turn) == ["ok"] * 4
    assert len(set(ids)) == 4
    assert ids == [id for id, _ in CHAT.answers(turn.messages)]
    assert ids == [result.call.id for result in executor.answer_sync("openai-chat", reply).results]
    assert turn.messages[0].pop("reasoning_content") == "Hm."
    check_types("openai-chat", turn.messages, [])


def test_blank_arguments_run_only_in_a_finished_reply(executor):
    entry = {"id": "a", "type": "function", "function": {"name": "report", "arguments": ""}}
    assert statuses(executor.answer_sync("openai-chat", quirky(entry))) == ["ok"]
    assert statuses(executor.answer_sync("openai-chat", quirky(entry, reason=None))) == ["error"]
    assert statuses(executor.answer_sync("openai-chat", quirky(entry, reason="overloaded"))) == ["error"]


def test_what_an_api_would_refuse_back_is_not_echoed(executor):
    reply = CHAT.reply(text="Hi.")
    reply["choices"][0]["message"]["tool_calls"] = []
    assert executor.answer_sync("openai-chat", reply).messages == [{"role": "assistant", "content": "Hi."}]
    empty = {"content": [{"type": "text", "text": ""}], "stop_reason": "end_turn"}
    assert executor.answer_sync("anthropic", empty).messages == []
    only_reasoning = DIALECTS["openai-responses"].reply(cut=True)
    assert executor.answer_sync("openai-responses", only_reasoning).messages == []


def test_a_reply_survives_storage_with_its_bytes():
    raw = DIALECTS["bedrock"].reply(TWO, "Hi.", cut=True)
    raw["output"]["message"]["content"].insert(0, {"reasoningContent": {"redactedContent": b"\xff\x00"}})
    reply = get_provider("bedrock").read(raw)
    restored = Reply.from_json(json.loads(json.dumps(reply.to_json())))
    assert (restored.echo, restored.calls[0], restored.stop) == (reply.echo, reply.calls[0], "cut")
    assert str(restored.calls[1].refusal) == str(reply.calls[1].refusal)


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses"])
@pytest.mark.parametrize(
    ("written", "status", "echoed"),
    [
        ('{"parcel_id": ', "error", {"invalid_json": '{"parcel_id":'}),
        ("{'parcel_id': 2}", "ok", {"invalid_json": "{'parcel_id': 2}"}),
        ("", "error", {}),
        ('{"parcel_id": "x"}', "error", {"parcel_id": "x"}),
    ],
)
def test_arguments_are_echoed_as_json_that_a_server_can_parse(executor, provider, written, status, echoed):
    reply = DIALECTS[provider].reply(TWO)
    text = json.dumps(reply).replace(json.dumps('{"parcel_id": 2}'), json.dumps(written))
    turn = executor.answer_sync(provider, reply := json.loads(text))
    sent = [entry["function"] for entry in turn.messages[0].get("tool_calls", ())] or turn.messages[1:3]
    assert (statuses(turn), json.dumps(reply)) == (["ok", status], text)
    assert [json.loads(call["arguments"]) for call in sent] == [{"parcel_id": 1}, echoed]


def claude_reply(provider, reason, *kinds):
    use = {"name": "report", "input": {}}
    blocks = {
        "thinking": (
            {"type": "thinking", "thinking": "Hm", "signature": ""},
            {"reasoningContent": {"reasoningText": {"text": "Hm"}}},
        ),
        "text": ({"type": "text", "text": "Hi"}, {"text": "Hi"}),
        "blank": ({"type": "text", "text": "\n\n"}, {"text": "\n\n"}),
        "call": ({"type": "tool_use", "id": "a", **use}, {"toolUse": {"toolUseId": "a", **use}}),
        "server": (
            {"type": "server_tool_use", "id": "s", **use},
            {"toolUse": {"type": "server_tool_use", "toolUseId": "s", **use}},
        ),
    }
    message = {"role": "assistant", "content": [blocks[kind][provider == "bedrock"] for kind in kinds]}
    return (
        {"output": {"message": message}, "stopReason": reason}
        if provider == "bedrock"
        else {**message, "stop_reason": reason}
    )


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
@pytest.mark.parametrize(
    ("reason", "sent", "echoed", "answered"),
    [
        ("tool_use", "thinking blank call", "thinking call", ["ok"]),
        ("end_turn", "thinking blank", "", []),
        ("max_tokens", "thinking", "", []),
        ("max_tokens", "call thinking", "call", ["ok"]),
        ("max_tokens", "text thinking server", "text", []),
        ("stop_sequence", "text call", "text call", ["error"]),
        ("stop_sequence", "call text", "call text", ["ok"]),
    ],
)
def test_claude_gets_back_only_turns_that_it_accepts(executor, provider, reason, sent, echoed, answered):
    turn = executor.answer_sync(provider, claude_reply(provider, reason, *sent.split()))
    expected = DIALECTS[provider].echo(claude_reply(provider, reason, *echoed.split())) if echoed else []
    assert (turn.messages[:1], statuses(turn)) == (expected, answered)


def test_a_paused_turn_keeps_the_call_that_the_server_has_yet_to_run(executor):
    reply = claude_reply("anthropic", "pause_turn", "text", "server")
    assert executor.answer_sync("anthropic", reply).messages[0]["content"] == reply["content"]


def test_a_thought_that_was_cut_before_its_signature_is_not_echoed(executor):
    stream = DIALECTS["gemini-interactions"].stream(text="Hi.")
    assert executor.answer_stream_sync("gemini-interactions", stream[:3]).messages == []
