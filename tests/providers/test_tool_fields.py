"""Strict mode's default, and settings for one tool."""

from enum import StrEnum

import pytest

from tests.providers.dialects import DIALECTS, calls
from tests.providers.sdks import check_types
from tests.providers.shop import refund, shop, track
from toolrail import Executor, ToolDefinitionError, run_turns_sync
from toolrail.providers import get_provider
from toolrail.testing import ScriptedModel


def strict_names(provider, tools):
    return [name for name, shown in DIALECTS[provider].shown(tools).items() if shown.strict]


def asked_with(provider, **options):
    model = ScriptedModel(provider, ["Hello."])
    run_turns_sync(Executor(shop(track, refund)), provider, model, [], **options)
    return model.requests[0].tools


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_strict_mode_is_opt_in_where_it_can_fail_a_request(provider):
    assert "strict" not in str(asked_with(provider))
    assert strict_names(provider, asked_with(provider, strict=True)) == ["track", "refund"]


def test_fields_for_one_tool_reach_only_that_tool():
    fields = {
        "cache_control": {"type": "ephemeral"},
        "input_examples": [{"parcel_id": 7}],
        "allowed_callers": ["direct"],
        "strict": True,
    }
    tools = asked_with(get_provider("anthropic").variant("mine", tool_fields={"track": fields}))
    assert fields.items() <= tools[0].items() and fields.keys().isdisjoint(tools[1])
    check_types("anthropic", [], tools)


class Lifetime(StrEnum):
    HOUR = "1h"


def test_a_field_may_hold_an_object_and_each_list_is_still_a_copy():
    fields = {"track": {"cache_control": {"type": "ephemeral", "ttl": Lifetime.HOUR}}}
    executor, provider = Executor(shop(track)), get_provider("anthropic").variant("mine", tool_fields=fields)
    executor.tools(provider)[0]["cache_control"].clear()
    assert executor.tools(provider)[0]["cache_control"]["ttl"] is Lifetime.HOUR


def test_bedrocks_cache_point_follows_its_tool():
    fields = {"track": {"cachePoint": {"type": "default"}}}
    tools = asked_with(get_provider("bedrock").variant("mine", tool_fields=fields))
    assert [list(tool) for tool in tools] == [["toolSpec"], ["cachePoint"], ["toolSpec"]]
    check_types("bedrock", [], tools)


@pytest.mark.parametrize("strict", [False, True])
def test_one_tools_mode_also_decides_how_its_nulls_are_read(strict):
    provider = get_provider("openai-chat").variant("mine", tool_fields={"track": {"strict": strict}})
    executor = Executor(shop(track, refund), repair=False)
    assert strict_names("openai-chat", executor.tools(provider, strict=not strict)) == [
        "track" if strict else "refund"
    ]
    reply = DIALECTS["openai-chat"].reply(calls(("track", {"parcel_id": 7, "verbose": None})))
    assert executor.answer_sync(provider, reply).results[0].status == ("ok" if strict else "error")


def test_a_misspelt_tool_is_an_error():
    with pytest.raises(ToolDefinitionError, match=r"names 'trak'.*track"):
        asked_with(get_provider("anthropic").variant("mine", tool_fields={"trak": {"strict": True}}))
    with pytest.raises(ToolDefinitionError, match="tool names to mappings"):
        get_provider("anthropic").variant("mine", tool_fields={"strict": True})
