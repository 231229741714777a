"""A call that is delivered twice runs once, and the echo holds only ids and names that the API takes back."""

import copy
import json
import random
import re

import pytest

from tests.providers.dialects import DIALECTS, Call
from tests.providers.sdks import check_types
from tests.providers.test_own_provider import Acme
from toolrail import Executor, Registry

CHAT = DIALECTS["openai-chat"]
EAST, WEST = {"pier": "East", "nights": 2}, {"pier": "West"}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def executor(ran):
    registry = Registry()

    @registry.tool(parallel_safe=True, idempotent=True)
    def book(pier: str = "none", nights: int = 1) -> str:
        ran.append(pier)
        return f"Booked {pier}."

    return Executor(registry)


@pytest.fixture(params=["whole", "streamed", "early"])
def answer(request, executor, dialect):
    def answer(asked):
        reply = dialect.reply(asked)
        if dialect.name == "ollama":
            for entry, call in zip(reply["message"]["tool_calls"], asked, strict=True):
                entry["id"] = call.id
        before = copy.deepcopy(reply)
        if request.param == "whole":
            turn = executor.answer_sync(dialect.name, reply)
        else:
            chunks = list(dialect.chunks(reply, random.Random(0)))
            turn = executor.answer_stream_sync(dialect.name, chunks, early=request.param == "early")
        assert reply == before
        if dialect.name != "ollama":  # its SDK has no field for ids
            check_types(dialect.name, turn.messages, executor.tools(dialect.name))
        return turn

    return answer


def test_a_call_that_is_delivered_twice_runs_and_is_echoed_once(answer, dialect, ran):
    reordered = dict(reversed(EAST.items()))
    turn = answer([Call("book", EAST, "a"), Call("book", reordered, "a"), Call("book", WEST, "b")])
    assert sorted(ran) == ["East", "West"]
    assert [text for _, text in dialect.answers(turn.messages)] == ["Booked East.", "Booked West."]
    assert json.dumps(turn.messages).count("nights") == 1


def test_equal_calls_with_their_own_ids_both_run(answer, ran):
    answer([Call("book", EAST, "a"), Call("book", EAST, "b")])
    assert ran == ["East", "East"]


def test_different_calls_with_one_id_both_run_under_their_own_ids(answer, ran):
    turn = answer([Call("book", EAST, "a"), Call("book", WEST, "a")])
    first, second = (result.call.id for result in turn.results)
    assert (sorted(ran), first) == (["East", "West"], "a")
    assert re.fullmatch("[A-Za-z0-9]{9}", second), "Mistral takes no other form"
    assert json.dumps(turn.messages).count(f'"{second}"') == 2, "once in the call, once in its answer"


@pytest.mark.parametrize("name", ["book now", "book<|channel|>commentary", "bük", "b" * 300])
def test_an_invented_name_is_echoed_in_a_form_that_the_api_takes_back(answer, name):
    turn = answer([Call(name, EAST, "a")])
    echoed = re.findall(r'"(?:tool_)?name": "([^"]*)"', json.dumps(turn.messages))
    assert len(set(echoed)) == 1 and re.fullmatch("[A-Za-z0-9_-]{1,64}", echoed[0])
    assert turn.results[0].call.name == name


def test_one_entry_listed_twice_runs_once(executor, ran):
    reply = CHAT.reply([Call("book", EAST, "a")])
    reply["choices"][0]["message"]["tool_calls"] *= 2
    turn = executor.answer_sync(CHAT.name, reply)
    assert (ran, len(turn.messages[0]["tool_calls"])) == (["East"], 1)


def test_a_provider_whose_echo_cannot_be_edited_answers_the_repeat_without_running_it(executor, ran):
    turn = executor.answer_sync(Acme(), {"actions": [["book", EAST, "a"]] * 2})
    assert (ran, [result.status for result in turn.results]) == (["East"], ["ok", "error"])


A = '{"pier": "East"}'
ONE_READING = {
    "twice": [A, A],
    "twice in pieces": [A[:5], A[5:], A[:9], A[9:]],
    "twice, respaced": [A, '{"pier":"East"}'],
    "pieces, then all": [A[:5], A[5:11], A],
    "all so far, each time": [A[:1], A[:5], A[:11], A],
    "placeholder first": ["{}", A[:5], A[5:]],
    "placeholder last": [A, "{}"],
}
NO_ONE_READING = {
    "two values": [A, '{"pier": "West"}'],
    "cut inside a nested object": ['{"pier": ', A],
    "a second that is cut": [A, '{"pier": "We'],
    "another start": ['{"nights": 2, ', A],
}


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("case", [*ONE_READING, *NO_ONE_READING])
@pytest.mark.parametrize("provider", ["openai-chat", "anthropic", "bedrock", "gemini-interactions"])
def test_streamed_arguments_run_when_they_have_one_reading(executor, ran, provider, case, early, monkeypatch):
    monkeypatch.setattr(
        "tests.providers.dialects.pieces",
        lambda text, _: (ONE_READING | NO_ONE_READING)[case] if text == A else [text] if text else [],
    )
    stream = DIALECTS[provider].stream([Call("book", json.loads(A), "a")])
    [result] = executor.answer_stream_sync(provider, stream, early=early).results
    if case in ONE_READING:
        assert (ran, result.status) == (["East"], "ok")
    else:
        assert result.status == "error" and (early or not ran)


@pytest.mark.parametrize("labels", [{"index": 0, "id": "a"}, {"index": 0}, {"id": "a"}, {}])
def test_a_chat_stream_that_sends_a_whole_call_again_runs_it_once(executor, ran, labels):
    chunk = CHAT.chunk({"tool_calls": [{**labels, "function": {"name": "book", "arguments": A}}]})
    turn = executor.answer_stream_sync(CHAT.name, [chunk, chunk, CHAT.chunk({}, "tool_calls")])
    assert (ran, len(turn.messages)) == (["East"], 2)


def test_a_placeholder_under_a_repeated_id_is_no_call(executor, ran):
    fragments = [{"index": 0, "id": "a", "function": {"name": "book", "arguments": a}} for a in ("{}", A)]
    stream = [*(CHAT.chunk({"tool_calls": [each]}) for each in fragments), CHAT.chunk({}, "tool_calls")]
    executor.answer_stream_sync(CHAT.name, stream)
    assert ran == ["East"]


@pytest.mark.parametrize("joined", [A + A, "{}" + A])
def test_a_repeat_that_a_gateway_joined_is_read(executor, ran, joined):
    reply = CHAT.reply([Call("book", {}, "a")])
    reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = joined
    turn = executor.answer_sync(CHAT.name, reply)
    assert (ran, turn.messages[0]["tool_calls"][0]["function"]["arguments"]) == (["East"], A)


def test_responses_arguments_that_come_only_in_deltas_are_read(executor, ran):
    stream = DIALECTS["openai-responses"].stream([Call("book", WEST, "a")])
    stream[-1]["response"]["output"][-1]["arguments"] = ""
    executor.answer_stream_sync("openai-responses", stream)
    assert ran == ["West"]
