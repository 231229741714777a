"""A provider written outside the package."""

import pytest

from tests.providers.shop import shop, track
from toolrail import Executor, ReplyError, ToolCall, ToolDefinitionError
from toolrail.providers import Provider, Reply, SchemaRules, get_provider, register_provider


class Acme(Provider):
    name = "acme"
    rules = SchemaRules(keywords=frozenset({"type"}))
    tool_names = r"[a-z]{1,8}"
    parameter_names = r"[a-z]+|[a-z]+_id"

    def tools(self, declarations):
        return [tool.entry("schema") for tool in declarations]

    def read(self, reply):
        return Reply([reply], [ToolCall(*action) for action in reply["actions"]])

    def messages(self, reply, results):
        return [*reply.echo, *({"for": id, "text": result.text} for id, _, result in reply.answers(results))]


def test_it_works_as_an_object_and_by_name():
    register_provider(Acme())
    executor = Executor(shop(track))
    for id, provider in [("a", Acme()), ("b", "acme")]:
        [tool] = executor.tools(provider)
        assert tool["schema"]["properties"]["verbose"] == {
            "type": "boolean",
            "description": "(default: false)",
        }
        turn = executor.answer_sync(provider, {"actions": [["track", {"parcel_id": 7}, id]]})
        assert turn.messages[1] == {"for": id, "text": "parcel 7 is in Utrecht"}


def test_what_it_cannot_do_is_a_clear_error():
    executor = Executor(shop())
    with pytest.raises(ToolDefinitionError, match="'file_under': acme needs a name like"):
        executor.tools(Acme())
    with pytest.raises(ReplyError, match="it has no 'actions'"):
        executor.answer_sync(Acme(), {})
    with pytest.raises(ToolDefinitionError, match="cannot read streams"):
        executor.answer_stream_sync(Acme(), [{}])


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(ToolDefinitionError, match="built in"):
        register_provider(get_provider("openai-chat").variant("anthropic"))


def test_a_variant_changes_only_its_settings():
    lenient = get_provider("openai-chat").variant("lenient", strict_rules=None)
    executor = Executor(shop(track))
    assert "strict" not in executor.tools(lenient)[0]["function"]
    assert executor.tools("openai-chat")[0]["function"]["strict"]
    with pytest.raises(ToolDefinitionError, match="no setting 'strict'"):
        lenient.variant("other", strict=False)
