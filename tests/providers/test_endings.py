"""How a reply ended, and what else a turn hands on from it."""

import json

import pytest
from google.genai.types import FinishReason

from tests.providers.dialects import DIALECTS, calls
from tests.providers.loopback import Loopback
from tests.providers.sdks import asker, check_types
from tests.providers.shop import shop, track
from toolrail import Executor, run_turns_sync
from toolrail.providers import Reply, classify_finish, get_provider

CHAT, RESPONSES = DIALECTS["openai-chat"], DIALECTS["openai-responses"]
TRACK = calls(("track", {"parcel_id": 7}))
EXECUTOR = Executor(shop(track))

# For each API: what to add to a reply, and the id, usage and reason that its turn must have.
COUNTS = {"input_tokens": 5, "output_tokens": 2}
CHAT_COUNTS = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
BEDROCK_COUNTS = {"inputTokens": 5, "outputTokens": 2, "totalTokens": 7}
OLLAMA_COUNTS = {"prompt_eval_count": 5, "eval_count": 2}
TIME = "2030-01-01T00:00:00.000000001Z"
DETAILS = {
    "openai-chat": ("usage", "c1", CHAT_COUNTS, "tool_calls"),
    "openai-responses": ("usage", "r1", COUNTS, "completed"),
    "anthropic": ("usage", "m1", COUNTS, "tool_use"),
    "gemini": ("usageMetadata", "g1", {"promptTokenCount": 5}, "STOP"),
    "gemini-interactions": ("usage", "i1", {"total_input_tokens": 5}, "requires_action"),
    "bedrock": ("usage", "request-1", BEDROCK_COUNTS, "tool_use"),
    "ollama": (None, TIME, OLLAMA_COUNTS, "stop"),
}


def with_details(dialect, streamed):
    key, id, usage, _ = DETAILS[dialect.name]
    added = {key: usage} if key else {**usage, "created_at": id}
    added |= {"responseId": id} if dialect.name == "gemini" else {}
    if not streamed:
        return dialect.reply(TRACK) | added
    stream = dialect.stream(TRACK)
    if dialect.name == "anthropic":
        stream[0]["message"]["usage"] = {"input_tokens": 5, "output_tokens": 1}
        stream[-2]["usage"] = {"output_tokens": 2}
    elif dialect.name == "openai-chat":
        stream.append({**stream[-1], "choices": [], **added})
    elif dialect.name == "bedrock":
        stream.append({"metadata": added})
    else:
        last = stream[-1]
        (last.get("response") or last.get("interaction") or last).update(added)
    return stream


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_a_turn_has_the_replys_id_usage_and_reason(dialect, streamed):
    with Loopback(dialect.name, [with_details(dialect, streamed)]) as server:
        ask = asker(dialect.name, server.url, streamed)
        [turn] = run_turns_sync(EXECUTOR, dialect.name, ask, [dialect.user("Go.")], max_steps=1).turns
    _, id, usage, reason = DETAILS[dialect.name]
    assert (turn.response_id, turn.stop_reason) == (id, reason)
    assert usage.items() <= turn.usage.items()  # an SDK may add counts of its own


def test_a_reply_stored_before_it_had_details_still_loads():
    reply = get_provider("anthropic").read(DIALECTS["anthropic"].reply(TRACK))
    stored = json.loads(json.dumps(reply.to_json()))
    assert Reply.from_json(stored) == reply
    old_keys = ("format", "echo", "blobs", "calls", "text", "stop", "model", "written_names", "strict")
    old = Reply.from_json({key: stored[key] for key in old_keys})
    assert (old.echo, old.calls, old.id, old.next_request) == (reply.echo, reply.calls, None, {})


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_the_loop_hands_the_container_to_an_ask_that_takes_it(streamed):
    claude, container = DIALECTS["anthropic"], {"id": "container_1", "expires_at": "2030-01-01T00:00:00Z"}
    first = claude.stream(TRACK) if streamed else claude.reply(TRACK)
    (first[-2]["delta"] if streamed else first)["container"] = container
    script = [first, claude.reply(TRACK), claude.reply(text="Done.")]
    replies, given = iter(script * 2), []

    def ask(messages, tools, **parameters):
        given.append(parameters)
        return next(replies)

    outcome = run_turns_sync(EXECUTOR, "anthropic", ask, [])
    assert given == [{}, outcome.turns[0].next_request, {"container": "container_1"}]
    assert run_turns_sync(EXECUTOR, "anthropic", lambda messages, tools: next(replies), []).stop == "done"


def test_a_refusal_is_no_empty_success():
    whole = CHAT.reply()
    whole["choices"][0]["message"]["refusal"] = "I cannot."
    stream = [CHAT.chunk({"refusal": "I can"}), CHAT.chunk({"refusal": "not."}, "stop")]
    response = RESPONSES.reply(text="-")
    response["output"][1]["content"] = [{"type": "refusal", "refusal": "I cannot."}]
    for dialect, reply in (CHAT, whole), (CHAT, stream), (RESPONSES, response):
        outcome = run_turns_sync(EXECUTOR, dialect.name, lambda m, t, reply=reply: reply, [])
        assert (outcome.stop, outcome.text, outcome.turns[0].stop_reason) == ("cut", "I cannot.", "refusal")
        assert "refusal" in outcome.reason
        check_types(dialect.name, outcome.messages, [])


def ended_by(dialect, reason, asked=()):
    """A reply with that finish reason."""
    reply = dialect.reply(asked)
    holder = (reply.get("choices") or reply.get("candidates") or [reply])[0]
    keys = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "status")
    holder[next(key for key in keys if key in holder)] = reason
    return reply


def test_an_unknown_reason_is_no_success_and_only_whole_json_text_runs(dialect):
    turn = EXECUTOR.answer_sync(dialect.name, ended_by(dialect, "out_of_coffee"))
    assert (turn.stop, turn.stop_reason) == ("cut", "out_of_coffee")
    [result] = EXECUTOR.answer_sync(dialect.name, ended_by(dialect, "out_of_coffee", TRACK)).results
    assert result.status == ("ok" if dialect.text_arguments else "error")


def test_a_gateways_native_reason_counts_when_it_reports_a_failure():
    reply = CHAT.reply(TRACK)
    for native, status in ("SAFETY", "error"), ("STOP", "ok"), ("vendor_word", "ok"):
        reply["choices"][0]["native_finish_reason"] = native
        assert EXECUTOR.answer_sync(CHAT.name, reply).results[0].status == status


@pytest.mark.parametrize(
    ("provider", "reason"),
    [("gemini", "MALFORMED_FUNCTION_CALL"), ("bedrock", "malformed_tool_use"), ("openai-chat", "tool_calls")],
)
def test_the_loop_asks_again_for_a_call_that_the_server_could_not_read(provider, reason):
    dialect = DIALECTS[provider]
    replies = iter([ended_by(dialect, reason), dialect.reply(TRACK), dialect.reply(text="Utrecht.")])
    outcome = run_turns_sync(EXECUTOR, provider, lambda m, t: next(replies), [dialect.user("Go.")])
    assert [turn.stop for turn in outcome.turns] == ["malformed", "done", "done"]
    assert [message["role"] == "user" for message in outcome.messages[:4]] == [True, False, True, False]
    check_types(provider, outcome.messages, EXECUTOR.tools(provider))

    stuck = run_turns_sync(EXECUTOR, provider, lambda m, t: ended_by(dialect, reason), [])
    assert (stuck.stop, len(stuck.turns)) == ("stuck", 3) and reason in stuck.reason


def test_each_of_geminis_reasons_is_known():
    assert "unknown" not in map(classify_finish, FinishReason)
    assert [classify_finish(each) for each in (FinishReason.SAFETY, "max_tokens", None)] == [
        "discarded",
        "cut",
        "done",
    ]


SHELL = {"type": "shell_call", "id": "s", "call_id": "s1", "action": {"commands": ["ls"]}}


@pytest.mark.parametrize("asked", [(), TRACK], ids=["alone", "beside a call"])
@pytest.mark.parametrize(
    "item",
    [
        SHELL,
        {"type": "custom_tool_call", "call_id": "c1", "name": "sql", "input": "SELECT 1"},
        {"type": "computer_call", "id": "c", "call_id": "c1", "pending_safety_checks": []},
        {"type": "mcp_approval_request", "id": "m", "name": "pay", "server_label": "a", "arguments": "{}"},
    ],
    ids=lambda item: item["type"],
)
def test_the_loop_stops_at_a_request_that_only_the_application_can_answer(item, asked):
    reply = RESPONSES.reply(asked)
    reply["output"].append(item)
    outcome = run_turns_sync(EXECUTOR, RESPONSES.name, lambda m, t: reply, [])
    assert (outcome.stop, [turn.unanswered for turn in outcome.turns]) == ("unanswered", [[item]])
    assert len(RESPONSES.answers(outcome.messages)) == len(asked)


def test_calls_that_the_server_answered_wait_for_nobody():
    reply = RESPONSES.reply(text="Done.")
    reply["output"] += [
        {"type": "web_search_call", "id": "w"},
        SHELL,
        {"type": "shell_call_output", "call_id": "s1", "output": []},
    ]
    assert EXECUTOR.answer_sync(RESPONSES.name, reply).stop == "done"
