"""Each export beside the framework's own tool, through the framework's own loop with a scripted model."""

import asyncio
import json
import sys
from functools import partial
from itertools import product

from timing import Targets, best_times, show  # first: it keeps the frameworks off the network

# isort: split
import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from toolrail import Executor, Registry
from toolrail.frameworks import langchain, openai_agents
from toolrail.frameworks.pydantic_ai import as_toolset

MOST_TIME = 1.15
"""The framework's loop is most of both figures, so the target is to add nothing to it."""
GATED = "gated"
"""A tool that needs approval. It is never called, but the export must be ready for it to pause a reply."""


class Line(BaseModel):
    sku: str
    quantity: int


async def count(lines: list[Line], warehouse: str = "main") -> dict[str, int]:
    """Count the items of an order."""
    return {warehouse: sum(line.quantity for line in lines)}


def executor_of(names):
    registry = Registry()
    for name in names:
        # The frameworks overlap every call.
        registry.wrap(count, name=name, parallel_safe=True, require_approval=name == GATED)
    return Executor(registry)


def pydantic_ai_run(ours, names, calls, arguments):
    text = json.dumps(arguments)

    async def reply(messages, _):
        parts = [ToolCallPart(names[0], text, f"c{n}") for n in range(calls)]
        return ModelResponse(parts if len(messages) == 1 else [TextPart("done")])

    if ours:
        agent = pydantic_ai.Agent(FunctionModel(reply), toolsets=[as_toolset(executor_of(names))])
    else:
        agent = pydantic_ai.Agent(
            FunctionModel(reply), tools=[pydantic_ai.Tool(count, name=n) for n in names]
        )

    async def run():
        return (await agent.run("go")).all_messages()[2].parts[0].content

    return run


def openai_agents_run(ours, names, calls, arguments):
    if ours:
        tools = openai_agents.as_tools(executor_of(names))
    else:
        tools = [agents.function_tool(count, name_override=name) for name in names]
    turn = [function_call(names[0], arguments, call_id=f"c{n}") for n in range(calls)]

    async def run():
        agent = agents.Agent("bench", model=ScriptedModel([turn, [assistant_message("done")]]), tools=tools)
        return (await agents.Runner.run(agent, "go")).new_items[calls].output

    return run


def langgraph_run(ours, names, calls, arguments):
    if ours:
        tools = langchain.as_tools(executor_of(names))
    else:
        tools = [StructuredTool.from_function(coroutine=count, name=name) for name in names]
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools)).add_edge(START, "tools").compile()
    turn = [{"id": f"c{n}", "name": names[0], "args": arguments} for n in range(calls)]

    async def run():
        return (await graph.ainvoke({"messages": [AIMessage("", tool_calls=turn)]}))["messages"][1].content

    return run


FRAMEWORKS = {"pydantic-ai": pydantic_ai_run, "OpenAI Agents": openai_agents_run, "LangGraph": langgraph_run}
WORK = {  # tools, calls in the turn, lines in each call
    "1 call": (1, 1, 1),
    "50 calls": (1, 50, 1),
    "1,000 models in": (1, 1, 1000),
    "1 call, 1,000 tools": (1000, 1, 1),
}


def main() -> int:
    targets = Targets()
    for framework, make in FRAMEWORKS.items():
        for (work, (tools, calls, lines)), gated in product(WORK.items(), ([], [GATED])):
            names = [f"count_{n}" for n in range(tools)] + gated
            arguments = {"lines": [{"sku": f"A-{n}", "quantity": 2} for n in range(lines)]}
            runs = {who: make(who == "toolrail", names, calls, arguments) for who in ("toolrail", "own tool")}
            for run in runs.values():
                assert str(2 * lines) in str(asyncio.run(run()))
            times = best_times(runs, rounds=7)
            show(f"{framework}, {work}{', beside a gated tool' if gated else ''}", times)
            targets.at_most("time over the own tool's", times["toolrail"] / times["own tool"], MOST_TIME)
        names = [f"count_{n}" for n in range(100)]
        builds = {"toolrail": True, "own tool": False}
        times = best_times({who: partial(make, ours, names, 1, {}) for who, ours in builds.items()}, rounds=3)
        show(f"{framework}, define 100 tools", times)
        targets.at_least("speed-up", times["own tool"] / times["toolrail"], 2)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
