"""A real conversation with a real model. It runs only when TOOLRAIL_LIVE_URL names a server.

Ollama serves all four APIs. For another server, choose its APIs with `-k`.

TOOLRAIL_LIVE_URL=http://127.0.0.1:11434 TOOLRAIL_LIVE_MODEL=name pytest tests/providers/test_live.py
"""

import os

import anthropic
import ollama
import openai
import pytest

from toolrail import Executor, Registry, run_turns_sync
from toolrail.testing import ScriptedModel

URL = os.environ.get("TOOLRAIL_LIVE_URL", "").rstrip("/").removesuffix("/v1")
MODEL = os.environ.get("TOOLRAIL_LIVE_MODEL", "local")
KEY = os.environ.get("TOOLRAIL_LIVE_KEY", "none")
QUESTION = {"role": "user", "content": "Where is parcel 4711?"}

pytestmark = [pytest.mark.skipif(not URL, reason="TOOLRAIL_LIVE_URL is not set"), pytest.mark.timeout(900)]


def asker(provider, stream):
    common = {"model": MODEL, "stream": stream}
    if provider == "ollama":
        return lambda m, t: ollama.Client(host=URL).chat(
            messages=m, tools=t, options={"num_predict": 200}, **common
        )
    if provider == "anthropic":
        claude = anthropic.Anthropic(base_url=URL, api_key=KEY)
        return lambda m, t: claude.messages.create(messages=m, tools=t, max_tokens=200, **common)
    client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
    if provider == "openai-chat":
        return lambda m, t: client.chat.completions.create(messages=m, tools=t, max_tokens=200, **common)
    return lambda m, t: client.responses.create(input=m, tools=t, max_output_tokens=200, **common)


@pytest.fixture(params=["openai-chat", "openai-responses", "anthropic", "ollama"])
def provider(request):
    return request.param


@pytest.fixture
def looked_up():
    return []


@pytest.fixture
def registry(looked_up):
    registry = Registry()

    @registry.tool
    def track_parcel(parcel_id: int) -> dict:
        """Find the city where a parcel is now."""
        looked_up.append(parcel_id)
        return {"city": "Utrecht"}

    return registry


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_model_calls_a_tool_and_uses_its_result(provider, stream, registry, looked_up):
    outcome = run_turns_sync(Executor(registry), provider, asker(provider, stream), [QUESTION], max_steps=4)
    assert set(looked_up) == {4711}
    assert outcome.stop == "done"
    assert "Utrecht" in outcome.text
    assert all(turn.response_id and turn.stop_reason for turn in outcome.turns)
    assert outcome.turns[0].usage or (stream and provider == "openai-chat")  # there it has to be asked for


@pytest.mark.parametrize("text_calls", [False, True], ids=["asked again", "read"])
def test_the_model_goes_on_after_a_call_in_the_text(provider, text_calls, registry, looked_up):
    executor = Executor(registry, text_calls=text_calls)
    [reply] = ScriptedModel(provider, ['{"name": "track_parcel", "arguments": {"parcel_id": 4711}}'])
    messages = [QUESTION, *executor.answer_sync(provider, reply).messages]
    outcome = run_turns_sync(executor, provider, asker(provider, False), messages, max_steps=4)
    assert (looked_up, outcome.stop) == ([4711], "done")
    assert "Utrecht" in outcome.text
