"""Conversations through the real LiteLLM, with each vendor's API on a loopback server."""

import os

import pytest

from tests.providers.dialects import DIALECTS, calls
from tests.providers.loopback import Loopback
from tests.providers.shop import shop, track
from toolrail import Executor, run_turns, run_turns_sync

# Without these, LiteLLM downloads its price list and its table of Anthropic's headers.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")
litellm = pytest.importorskip("litellm", reason="LiteLLM needs an environment of its own")
litellm.disable_hf_tokenizer_download = True
pytestmark = pytest.mark.filterwarnings("ignore:Items? .* on TypedDict")  # about LiteLLM's own types

ASKED = calls(("track", {"parcel_id": 7}), ("track", {"parcel_id": -1}))
QUESTION = {"role": "user", "content": "Where is 7?"}
AWS = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "aws_region_name": "us-east-1"}
ROUTES = {
    "openai-chat": {"model": "openai/gpt-4o"},
    "anthropic": {"model": "anthropic/claude-sonnet-4-5"},
    "gemini": {"model": "gemini/gemini-3-pro-preview"},
    "bedrock": {"model": "bedrock/converse/anthropic.claude-sonnet-4-5-20250929-v1:0", **AWS},
}
USAGE = {
    "gemini": {"usageMetadata": {"promptTokenCount": 1, "totalTokenCount": 2}},
    "bedrock": {"usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}},
}


def asker(vendor, server, stream, complete=litellm.completion):
    def ask(messages, tools, **parameters):
        route = {**ROUTES[vendor], "api_base": server.url, "api_key": "k", **parameters}
        return complete(messages=messages, tools=tools, stream=stream, **route)

    return ask


def script(vendor, stream):
    dialect, steps = DIALECTS[vendor], [(ASKED, "On it."), ((), "In Utrecht.")]
    return [
        dialect.stream(*step) if stream else dialect.reply(*step) | USAGE.get(vendor, {}) for step in steps
    ]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("vendor", ROUTES)
def test_the_vendor_gets_its_own_turn_back_with_the_signatures(vendor, stream):
    dialect = DIALECTS[vendor]
    with Loopback(vendor, script(vendor, stream)) as server:
        outcome = run_turns_sync(
            Executor(shop(track)), "openai-chat", asker(vendor, server, stream), [QUESTION]
        )
    assert (outcome.stop, outcome.text) == ("done", "In Utrecht.")
    assert [result.status for result in outcome.turns[0].results] == ["ok", "error"]
    request, [echo] = server.requests[1], dialect.echo(dialect.reply(ASKED, "On it."))
    if vendor == "gemini":
        signatures = [part.get("thoughtSignature") for part in request["contents"][1]["parts"]]
        assert signatures == [part.get("thoughtSignature") for part in echo["parts"]]
    else:
        assert request["messages"][1] == echo


@pytest.mark.parametrize("loop", [run_turns, run_turns_sync])
@pytest.mark.parametrize("complete", [litellm.completion, litellm.acompletion])
async def test_either_loop_reads_either_kind_of_stream(loop, complete):
    with Loopback("anthropic", script("anthropic", stream=True)) as server:
        outcome = loop(
            Executor(shop(track)), "openai-chat", asker("anthropic", server, True, complete), [QUESTION]
        )
        outcome = await outcome if loop is run_turns else outcome
    assert outcome.text == "In Utrecht."


async def test_answer_stream_reads_the_stream_of_its_own_kind():
    executor = Executor(shop(track))
    request = ([QUESTION], executor.tools("openai-chat"))
    with Loopback("anthropic", script("anthropic", stream=True)[:1] * 2) as server:
        blocking = executor.answer_stream_sync("openai-chat", asker("anthropic", server, True)(*request))
        stream = await asker("anthropic", server, True, litellm.acompletion)(*request)
        assert (await executor.answer_stream("openai-chat", stream)).messages == blocking.messages


def test_a_malformed_call_that_litellm_reports_as_a_stop_is_asked_for_again():
    malformed = [DIALECTS["gemini"].chunk([], "MALFORMED_FUNCTION_CALL")]
    with Loopback("gemini", [malformed, *script("gemini", stream=True)]) as server:
        outcome = run_turns_sync(
            Executor(shop(track)), "openai-chat", asker("gemini", server, True), [QUESTION]
        )
    assert [turn.stop for turn in outcome.turns] == ["malformed", "done", "done"]


def test_anthropics_container_goes_back():
    first, last = script("anthropic", stream=False)
    first["container"] = {"id": "container_1", "expires_at": "2030-01-01T00:00:00Z"}
    with Loopback("anthropic", [first, last]) as server:
        run_turns_sync(Executor(shop(track)), "openai-chat", asker("anthropic", server, False), [QUESTION])
    assert server.requests[1]["container"] == "container_1"


def test_signed_thinking_does_not_follow_a_changed_tool_list():
    with Loopback("anthropic", script("anthropic", stream=False)) as server:
        executor = Executor(shop(), visible=lambda spec, ctx: spec.name == "track" or bool(server.requests))
        run_turns_sync(executor, "openai-chat", asker("anthropic", server, False), [QUESTION])
    sent = server.requests[1]["messages"][1]["content"]
    assert [block["type"] for block in sent] == ["text", "tool_use", "tool_use"]
