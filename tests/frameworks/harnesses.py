"""Each framework's real agent loop around a scripted model, behind one small interface.

A script is a list of turns, each a list of `Call`s. The model picks its turn from the history, so a
conversation can be resumed by a new agent. What is `saved` is all that a resume gets from the first run.
"""

import asyncio
import json
import uuid
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from toolrail.frameworks import langchain, openai_agents
from toolrail.frameworks.pydantic_ai import as_toolset


class Call(NamedTuple):
    id: str
    name: str
    arguments: dict | str

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Run:
    answers: dict[str, Any]
    """What the model is told, by call id."""
    waiting: list[tuple[str, dict]]
    """The name and arguments of each call that a person is asked about."""
    saved: Any = field(repr=False)


class Signed(NamedTuple):
    decision: Any
    by: str
    roles: Any = ()


def signed(given):
    return (
        ({"by": given.by, "roles": given.roles}, given.decision) if isinstance(given, Signed) else ({}, given)
    )


class Harness:
    """A decision is True, a reason to deny, or new arguments. It may be `Signed`."""

    def __init__(self, executor, script, **options):
        self.script = script
        self.shown = {}
        self.build(executor, options)

    def turn(self, number):
        return self.script[number] if number < len(self.script) else []


class PydanticAI(Harness):
    def build(self, executor, options):
        self.agent = pydantic_ai.Agent(
            FunctionModel(self.reply),
            toolsets=[as_toolset(executor, **options)],
            output_type=[str, pydantic_ai.DeferredToolRequests],
        )

    def reply(self, messages, info):
        self.shown = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
        calls = self.turn(sum(isinstance(message, ModelResponse) for message in messages))
        return ModelResponse([ToolCallPart(c.name, c.text, c.id) for c in calls] or [TextPart("done")])

    def run(self, given=None):
        return self.outcome(self.agent.run("go", deps=given))

    def resume(self, run, *decisions, given=None):
        history, ids = run.saved
        given_for = dict(zip(ids, map(signed, decisions), strict=True))
        results = pydantic_ai.DeferredToolResults(
            approvals={id: self.decision(decision) for id, (_, decision) in given_for.items()},
            metadata={id: person for id, (person, _) in given_for.items()},
            answered_by={id: person["by"] for id, (person, _) in given_for.items() if person},
        )
        return self.outcome(
            self.agent.run(
                message_history=pydantic_ai.ModelMessagesTypeAdapter.validate_json(history),
                deferred_tool_results=results,
                deps=given,
            )
        )

    @staticmethod
    def decision(given):
        if isinstance(given, dict):
            return pydantic_ai.ToolApproved(override_args=given)
        return given is True or pydantic_ai.ToolDenied(given)

    def outcome(self, running):
        result = asyncio.run(running)
        parts = [part for message in result.all_messages() for part in message.parts]
        answers = {part.tool_call_id: part.content for part in parts if isinstance(part, ToolReturnPart)}
        asked = getattr(result.output, "approvals", [])
        waiting = [(part.tool_name, part.args_as_dict()) for part in asked]
        return Run(answers, waiting, (result.all_messages_json(), [part.tool_call_id for part in asked]))


class OpenAIAgents(Harness):
    def build(self, executor, options):
        model = ScriptedModel([ModelStep.respond(self.reply)] * 50)
        self.agent = agents.Agent(name="desk", model=model, tools=openai_agents.as_tools(executor, **options))

    def reply(self, request):
        self.shown = {tool.name: tool.params_json_schema for tool in request.tools}
        made = {item.get("call_id") for item in request.input}
        calls = next((turn for turn in self.script if turn[0].id not in made), [])
        return [function_call(c.name, c.text, call_id=c.id) for c in calls] or [assistant_message("done")]

    def run(self, given=None):
        return self.outcome(asyncio.run(agents.Runner.run(self.agent, "go", context=given)))

    def resume(self, run, *decisions, given=None, always=False):
        async def resume():
            state = await agents.RunState.from_string(self.agent, run.saved, context_override=given)
            for item, decision in zip(state.get_interruptions(), decisions, strict=True):
                if decision is True:
                    state.approve(item, always_approve=always)
                elif decision is not None:
                    state.reject(item, rejection_message=decision)
            return await agents.Runner.run(self.agent, state)

        return self.outcome(asyncio.run(resume()))

    def outcome(self, result):
        items = result.to_input_list()
        answers = {i["call_id"]: i["output"] for i in items if i.get("type") == "function_call_output"}
        waiting = [(item.name, json.loads(item.arguments or "{}")) for item in result.interruptions]
        saved = waiting and json.dumps(result.to_state().to_json(context_serializer=lambda _: {}))
        return Run(answers, waiting, saved)


class ChatModel(BaseChatModel):
    harness: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        functions = [convert_to_openai_tool(tool)["function"] for tool in tools]
        self.harness.shown = {function["name"]: function["parameters"] for function in functions}
        return self

    def _generate(self, messages, *_, **__):
        calls = self.harness.turn(sum(isinstance(message, AIMessage) for message in messages))
        tool_calls = [{"id": c.id, "name": c.name, "args": json.loads(c.text or "{}")} for c in calls]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("done", tool_calls=tool_calls))])


class LangChain(Harness):
    """`create_agent`, which runs each call as a task of its own."""

    saver = InMemorySaver()

    def build(self, executor, options):
        middleware = [langchain.as_middleware(executor, **options)]
        self.graph = create_agent(ChatModel(harness=self), middleware=middleware, checkpointer=self.saver)

    def invoke(self, *args, **kwargs):
        return self.graph.invoke(*args, **kwargs)

    def run(self, given=None):
        return self.outcome({"messages": ["go"]}, {"configurable": {"thread_id": uuid.uuid4().hex}}, given)

    def resume(self, run, *decisions, given=None):
        config, ids = run.saved
        answers = {id: {"decisions": []} for id in ids}
        for id, (name, _), decision in zip(ids, run.waiting, decisions, strict=True):
            person, decision = signed(decision)
            answers[id]["decisions"].append(self.decision(name, decision) | person)
        return self.outcome(Command(resume=answers), config, given)

    @staticmethod
    def decision(name, given):
        if isinstance(given, dict):
            return {"type": "edit", "edited_action": {"name": name, "args": given}}
        return {"type": "approve"} if given is True else {"type": "reject", "message": given}

    def outcome(self, input, config, given=None):
        state = self.invoke(input, config, context=given)
        answers = {m.tool_call_id: m.content for m in state["messages"] if isinstance(m, ToolMessage)}
        asked = state.get("__interrupt__", [])
        waiting = [(a["name"], a["args"]) for each in asked for a in each.value["action_requests"]]
        latest = self.graph.get_state({"configurable": {"thread_id": config["configurable"]["thread_id"]}})
        return Run(
            answers,
            waiting,
            (latest.config, [each.id for each in asked for _ in each.value["action_requests"]]),
        )


class LangGraph(LangChain):
    """A graph made by hand, in which one `ToolNode` runs all the calls of a turn."""

    def build(self, executor, options):
        tools = langchain.as_tools(executor, **options)
        model = ChatModel(harness=self).bind_tools(tools)
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
        graph.add_node("tools", ToolNode(langchain.as_middleware(executor, **options).tools))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition)
        self.graph = graph.add_edge("tools", "model").compile(checkpointer=self.saver)


class AsyncLangChain(LangChain):
    def invoke(self, *args, **kwargs):
        return asyncio.run(self.graph.ainvoke(*args, **kwargs))


class AsyncLangGraph(LangGraph, AsyncLangChain):
    pass


GRAPHS = [LangChain, AsyncLangChain, LangGraph, AsyncLangGraph]
HARNESSES = [PydanticAI, OpenAIAgents, *GRAPHS]
