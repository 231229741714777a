"""A real conversation with a real model. It runs only when TOOLRAIL_LIVE_URL names a server.

TOOLRAIL_LIVE_URL=http://127.0.0.1:8080 pytest tests/providers/test_live.py
"""

import os

import anthropic
import openai
import pytest

from toolrail import Executor, Registry, run_turns_sync

URL = os.environ.get("TOOLRAIL_LIVE_URL", "").rstrip("/").removesuffix("/v1")
MODEL = os.environ.get("TOOLRAIL_LIVE_MODEL", "local")
KEY = os.environ.get("TOOLRAIL_LIVE_KEY", "none")

pytestmark = [pytest.mark.skipif(not URL, reason="TOOLRAIL_LIVE_URL is not set"), pytest.mark.timeout(900)]


def asker(provider, stream):
    common = {"model": MODEL, "stream": stream}
    if provider == "anthropic":
        claude = anthropic.Anthropic(base_url=URL, api_key=KEY)
        return lambda m, t: claude.messages.create(messages=m, tools=t, max_tokens=200, **common)
    client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
    if provider == "openai-chat":
        return lambda m, t: client.chat.completions.create(messages=m, tools=t, max_tokens=200, **common)
    return lambda m, t: client.responses.create(input=m, tools=t, max_output_tokens=200, **common)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic"])
def test_the_model_calls_a_tool_and_uses_its_result(provider, stream):
    registry, looked_up = Registry(), []

    @registry.tool
    def track_parcel(parcel_id: int) -> dict:
        """Find the city where a parcel is now."""
        looked_up.append(parcel_id)
        return {"city": "Utrecht"}

    question = {"role": "user", "content": "Where is parcel 4711?"}
    outcome = run_turns_sync(Executor(registry), provider, asker(provider, stream), [question], max_steps=4)
    assert set(looked_up) == {4711}
    assert outcome.stop == "done"
    assert "Utrecht" in outcome.text
