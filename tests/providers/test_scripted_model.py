"""The scripted model speaks each API's format."""

import pytest

from tests.providers.loopback import Loopback
from tests.providers.sdks import asker, check_types
from tests.providers.shop import shop
from tests.providers.test_own_provider import Acme
from toolrail import Executor, ToolCall, ToolDefinitionError, run_turns_sync
from toolrail.providers import get_provider
from toolrail.testing import ScriptedModel

TRACK = ToolCall("track", {"parcel_id": 7})
STEPS = [["One moment.", TRACK, ToolCall("track", '{"parcel_id": -1}')], ToolCall("report"), TRACK, "Done."]


@pytest.mark.parametrize("through_sdk", [False, True], ids=["as ask", "through the SDK"])
def test_it_plays_its_steps(dialect, through_sdk):
    executor, model = Executor(shop()), ScriptedModel(dialect.name, STEPS)
    with Loopback(dialect.name, model if through_sdk else ()) as server:
        ask = asker(dialect.name, server.url) if through_sdk else model
        outcome = run_turns_sync(executor, dialect.name, ask, [dialect.user("Go.")])
    assert [(turn.text, [result.status for result in turn.results]) for turn in outcome.turns] == [
        ("One moment.", ["ok", "error"]),
        ("", ["ok"]),
        ("", ["ok"]),
        ("Done.", []),
    ]
    check_types(dialect.name, outcome.messages, executor.tools(dialect.name))


def test_each_reply_has_a_fresh_id(dialect):
    executor = Executor(shop())
    turns = [executor.answer_sync(dialect.name, reply) for reply in ScriptedModel(dialect.name, [TRACK] * 3)]
    assert len({turn.response_id for turn in turns}) == 3


def test_it_keeps_its_requests_and_raises_its_exceptions():
    executor, variant = Executor(shop()), get_provider("anthropic").variant("scripted")
    model = ScriptedModel(variant, [TRACK, ConnectionError("Down.")])
    with pytest.raises(ConnectionError):
        run_turns_sync(executor, variant, model, [])
    assert [len(request.messages) for request in model.requests] == [0, 2]
    assert model.requests[0].tools == executor.tools(variant, strict=False)
    with pytest.raises(AssertionError, match="no step left for request 3"):
        model([], [])


@pytest.mark.parametrize(
    ("provider", "steps", "cause"),
    [(Acme(), [], "built-in"), ("ollama", "Hello.", "list of steps"), ("ollama", [{"a": 1}], "A step is")],
)
def test_a_bad_script_is_refused(provider, steps, cause):
    with pytest.raises(ToolDefinitionError, match=cause):
        ScriptedModel(provider, steps)
