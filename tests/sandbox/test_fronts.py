"""Code mode behind MCP and the agent frameworks."""

import json

import pytest
from mcp import Client
from mcp.types import ElicitResult

from tests.frameworks.harnesses import HARNESSES, Call, OpenAIAgents
from tests.sandbox.bank import bank, log
from toolrail import ToolContext
from toolrail.mcp import ToolServer
from toolrail.mcp._server.sdk import sdk_server

TWO_REFUNDS = "look_up(1)\nrefund(1)\nlook_up(2)\nrefund(2)"
BOTH_REFUNDED = ["look_up 1", "refund 1", "look_up 2", "refund 2"]


def only_for_ann(spec, ctx):
    return ctx.user == "ann" or spec.name != "refund"


@pytest.mark.parametrize("framework", HARNESSES)
def test_a_framework_runs_a_program_as_its_user(framework, tmp_path):
    script = [[Call("c1", "run_python", {"code": "help()\nlook_up(3)['total']"})]]
    agent = framework(bank(tmp_path, visible=only_for_ann), script)
    for user in "ann", "bob":
        answer = json.loads(agent.run(ToolContext(user=user)).answers["c1"])
        assert (list(agent.shown), answer["result"]) == (["run_python"], 30)
        assert ("def refund" in answer["printed"]) == (user == "ann")


@pytest.mark.parametrize("framework", [one for one in HARNESSES if one is not OpenAIAgents])
@pytest.mark.parametrize("count", [1, 2])
def test_a_framework_pauses_for_each_approval(framework, count, tmp_path):
    script = [[Call("c1", "run_python", {"code": "\n".join(TWO_REFUNDS.splitlines()[: 2 * count])})]]
    run = framework(bank(tmp_path), script).run()
    for _ in range(count):
        assert len(run.waiting) == 1
        run = framework(bank(tmp_path), script).resume(run, True)
    assert json.loads(run.answers["c1"]) == {"result": f"refunded {count}"}
    assert log(tmp_path) == BOTH_REFUNDED[: 2 * count]


async def test_an_mcp_client_is_asked_about_each_call(tmp_path):
    asked = []

    async def approve(_context, question):
        asked.append(question.message)
        return ElicitResult(action="accept", content={"approve": True})

    server = ToolServer(bank(tmp_path), client_approves=True)
    async with Client(sdk_server(server._service), elicitation_callback=approve) as client:
        result = await client.call_tool("run_python", {"code": TWO_REFUNDS})
    assert (result.content[0].text, log(tmp_path)) == ('{"result":"refunded 2"}', BOTH_REFUNDED)
    assert ["refund" in message for message in asked] == [True, True]


async def test_an_mcp_server_shows_each_user_their_own_stubs(tmp_path):
    caller = ToolContext()
    server = ToolServer(bank(tmp_path, visible=only_for_ann), context=lambda _: caller)
    for user in "ann", "bob", "ann":
        caller = ToolContext(user=user)
        async with Client(sdk_server(server._service)) as client:
            listed = await client.list_tools()
        assert ("def refund" in listed.tools[0].description) == (user == "ann")
