"""Calls in a reply that are not for the executor to run."""

import random

import pytest

from tests.providers.dialects import DIALECTS, calls
from tests.providers.loopback import Loopback
from tests.providers.sdks import asker, check_types
from toolrail import Executor, Registry

TWO = calls(("refund", {"invoice": 1}), ("refund", {"invoice": 2}))
HANDOVER = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}


@pytest.fixture
def ran():
    return []


@pytest.fixture(params=["whole", "streamed", "early"])
def answer(request, ran):
    """Answers a reply that has come through the provider's own SDK."""
    registry = Registry()

    @registry.tool(parallel_safe=True, idempotent=True)
    def refund(invoice: int) -> str:
        ran.append(invoice)
        return "Refunded."

    def answer(provider, reply, chunks=None):
        executor, dialect, is_whole = Executor(registry), DIALECTS[provider], request.param == "whole"
        sent = reply if is_whole else list((chunks or dialect.chunks)(reply, random.Random(0)))
        with Loopback(provider, [sent]) as server:
            ask = asker(provider, server.url, not is_whole)  # it keeps the client open
            got = ask([dialect.user("Go.")], executor.tools(provider))
            if is_whole:
                return executor.answer_sync(provider, got)
            return executor.answer_stream_sync(provider, got, early=request.param == "early")

    answer.early = request.param == "early"
    return answer


def with_plain_blocks(chunks, key, kinds, start, stop):
    """A dialect's stream, for a reply with blocks that have no deltas."""

    def stream(reply, rng):
        blocks = reply[key]
        others = [block for block in blocks if block["type"] not in kinds]
        events = list(chunks({**reply, key: others}, rng))
        yield events[0]
        for index, block in enumerate(blocks):
            if block["type"] in kinds:
                yield from (start(index, block), stop(index))
            else:
                place = next(i for i, other in enumerate(others) if other is block)
                yield from ({**event, "index": index} for event in events if event.get("index") == place)
        yield from (event for event in events[1:] if "index" not in event)

    return stream


@pytest.mark.parametrize("namespace", ["crm", "tools"])
def test_a_call_in_a_namespace_does_not_run_our_tool_of_that_name(answer, ran, namespace):
    reply = DIALECTS["openai-responses"].reply(TWO)
    reply["output"][1]["namespace"] = namespace
    turn = answer("openai-responses", reply)
    assert ran == [2]
    assert [(r.call.name, r.status) for r in turn.results] == [
        (f"{namespace}.refund", "error"),
        ("refund", "ok"),
    ]
    assert turn.messages[:3] == reply["output"]
    assert [item["call_id"] for item in turn.messages[3:]] == ["call_0", "call_1"]
    check_types("openai-responses", turn.messages, [])


def test_a_deferred_tool_is_called_in_a_namespace_of_its_own_name(answer, ran):
    reply = DIALECTS["openai-responses"].reply(TWO[:1])
    reply["output"][1]["namespace"] = "refund"
    assert answer("openai-responses", reply).messages[1]["namespace"] == "refund"
    assert ran == [1]


def test_a_call_of_a_toolsets_member_does_not_run_our_tool_of_that_name(answer, ran):
    reply = DIALECTS["anthropic"].reply(TWO)
    reply["content"][1]["toolset_name"] = "browser"
    turn = answer("anthropic", reply)
    assert ran == [2]
    answers = [(block.get("toolset_name"), block.get("is_error")) for block in turn.messages[1]["content"]]
    assert answers == [("browser", True), (None, None)]
    check_types("anthropic", turn.messages, [])


def test_the_calls_of_a_model_that_gave_way_to_a_fallback_are_dropped(answer, ran):
    dialect = DIALECTS["anthropic"]
    reply = dialect.reply(TWO, "One moment.")
    thinking, text, declined, served = reply["content"]
    searched, unanswered = (
        {"type": "server_tool_use", "id": id, "name": "web_search", "input": {}} for id in "ab"
    )
    found = {"type": "web_search_tool_result", "tool_use_id": "a", "content": []}
    reply["content"] = [thinking, text, searched, found, unanswered, declined, HANDOVER, served]
    chunks = with_plain_blocks(
        dialect.chunks,
        "content",
        ("fallback", "server_tool_use", "web_search_tool_result"),
        lambda index, block: {"type": "content_block_start", "index": index, "content_block": block},
        lambda index: {"type": "content_block_stop", "index": index},
    )
    turn = answer("anthropic", reply, chunks)
    assert ran.count(2) == 1 and (answer.early or ran == [2])
    assert turn.messages[0]["content"] == [text, searched, found, HANDOVER, served]
    assert dialect.answers(turn.messages) == [("call_1", "Refunded.")]


def test_a_call_that_geminis_server_ran_loses_none_of_ours(answer, ran):
    dialect = DIALECTS["gemini-interactions"]
    reply = dialect.reply([TWO[0], ("crm:find", {"name": "Ann"}, "mcp_0"), TWO[1]])
    reply["steps"].insert(3, {"type": "function_result", "call_id": "mcp_0", "result": "Found."})
    chunks = with_plain_blocks(
        dialect.chunks,
        "steps",
        ("function_result",),
        lambda index, step: {"event_type": "step.start", "index": index, "step": step},
        lambda index: {"event_type": "step.stop", "index": index},
    )
    turn = answer("gemini-interactions", reply, chunks)
    assert sorted(ran) == [1, 2]
    assert turn.messages[:5] == reply["steps"]
    assert dialect.answers(turn.messages[5:]) == [("call_0", "Refunded."), ("call_1", "Refunded.")]


def test_what_a_server_tools_delta_repeats_is_not_doubled():
    step = {"type": "mcp_server_tool_call", "id": "m", "name": "find", "server_name": "crm", "arguments": {}}
    delta = {"type": step["type"], "name": "find", "server_name": "crm", "arguments": {"name": "Ann"}}
    stream = [
        {"event_type": "step.start", "index": 0, "step": step},
        {"event_type": "step.delta", "index": 0, "delta": delta},
        {"event_type": "interaction.completed", "interaction": {"status": "completed"}},
    ]
    assert Executor(Registry()).answer_stream_sync("gemini-interactions", stream).messages == [step | delta]


def test_a_fetched_interactions_earlier_calls_do_not_run_again(ran):
    registry = Registry()
    registry.wrap(lambda invoice: ran.append(invoice), name="refund")
    reply = DIALECTS["gemini-interactions"].reply(TWO)
    reply["steps"].insert(2, {"type": "function_result", "call_id": "call_0", "result": "Refunded."})
    turn = Executor(registry).answer_sync("gemini-interactions", reply)
    assert ran == [2] and turn.messages[0] == reply["steps"][3]
