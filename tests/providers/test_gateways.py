"""Reasoning that OpenRouter, LiteLLM and Mistral stream in fragments."""

import pytest
from mistralai.client import Mistral

from tests.providers.dialects import DIALECTS, calls
from tests.providers.loopback import Loopback
from tests.providers.shop import shop, track
from toolrail import Executor, run_turns_sync

CHAT = DIALECTS["openai-chat"]


def echoed(key, fragments):
    stream = [*(CHAT.chunk({key: [fragment]}) for fragment in fragments), *CHAT.stream(text="Hi.")]
    return Executor(shop(track)).answer_stream_sync(CHAT.name, stream).messages[0][key]


@pytest.mark.parametrize("numbers", [(0, 1), (0, 0), (None, None)], ids=["numbered", "all 0", "no index"])
def test_each_signed_block_is_echoed_whole(numbers):
    def block(place, **fields):
        index = {} if numbers[place] is None else {"index": numbers[place]}
        return {"type": "reasoning.text", "format": "anthropic-claude-v1", **index, **fields}

    fragments = [block(0, text="Let ", signature=""), block(0, text="me."), block(0, signature="one")]
    fragments += [block(1, text="So "), block(1, text="So ", signature="two"), block(1, signature="two")]
    assert echoed("reasoning_details", fragments) == [
        block(0, text="Let me.", signature="one"),
        block(1, text="So ", signature="two"),
    ]


def test_interleaved_blocks_are_joined_by_index_and_encrypted_ones_stay_apart():
    summaries = [{"type": "reasoning.summary", "index": i, "summary": s} for s in "ab" for i in (0, 1)]
    encrypted = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "xy"]
    assert echoed("reasoning_details", summaries + encrypted) == [
        *({"type": "reasoning.summary", "index": index, "summary": "ab"} for index in (0, 1)),
        *encrypted,
    ]


def test_mistrals_sdk_streams_thinking_as_lists_and_then_the_answer_as_text():
    def thinking(text):
        return [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]

    thought = [CHAT.chunk({"content": thinking(text)}) for text in ("Let ", "me.")]
    asked = CHAT.reply(calls(("track", {"parcel_id": 7})))["choices"][0]["message"]
    script = [[*thought, CHAT.chunk(asked, "tool_calls")], thought + CHAT.stream(text="It is in Utrecht.")]
    with Loopback(CHAT.name, script) as server, Mistral(api_key="k", server_url=server.url) as client:
        outcome = run_turns_sync(
            Executor(shop(track)),
            CHAT.name,
            lambda messages, tools: client.chat.stream(model="m", messages=messages, tools=tools),
            [CHAT.user("Where is 7?")],
        )
    assert (outcome.stop, outcome.text) == ("done", "It is in Utrecht.")
    _, echo, answer = server.requests[1]["messages"]
    assert (echo["content"], answer["content"]) == (thinking("Let me."), "parcel 7 is in Utrecht")
    assert outcome.messages[-1]["content"] == [*thinking("Let me."), {"type": "text", "text": outcome.text}]
