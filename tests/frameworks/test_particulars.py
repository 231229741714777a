"""What only some of the frameworks can do, or do in a way of their own."""

import asyncio
import json
import operator
import subprocess
import sys
from decimal import Decimal
from typing import Annotated, TypedDict

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    SystemMessage,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.frameworks.harnesses import GRAPHS, Call, ChatModel, LangChain, LangGraph, OpenAIAgents, PydanticAI
from toolrail import Budget, Executor, NeedsApproval, ToolContext, ToolDefinitionError, code_mode
from toolrail.frameworks import langchain, openai_agents
from toolrail.frameworks.pydantic_ai import as_toolset

REFUND = Call("c1", "refund", {"invoice": "A"})
REFUND_B = Call("c2", "refund", {"invoice": "B"})
DELETE = Call("c2", "delete", {"path": "a"})
LONG = "0.12345678901234567890123"


def thread_of(run):
    return {"configurable": {"thread_id": run.saved[0]["configurable"]["thread_id"]}}


@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
def test_the_models_own_text_is_what_is_read(framework, registry):
    @registry.tool
    def echo(amount: Decimal):
        return str(amount)

    texts = [
        f'{{"amount": {LONG}}}',
        '{"amount": 1, "amount": 2}',
        '```json\n{"amount": 3}\n```',
        '{"amount": 4',
    ]
    run = framework(Executor(registry), [[Call(f"c{n}", "echo", text) for n, text in enumerate(texts)]]).run()
    assert (run.answers["c0"], run.answers["c2"]) == (LONG, "3")
    assert "twice" in run.answers["c1"]
    assert "Invalid arguments" in run.answers["c3"]


@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
@pytest.mark.parametrize("text", [f'{{"amount": {LONG}}}', '{"amount": 1, "amount": 2}'])
def test_a_gated_call_never_runs_on_a_lossy_reading(framework, desk, text):
    framework(Executor(desk.registry), [[Call("c1", "pay", text)]]).run()
    assert desk.ran in ([], [("pay", Decimal(LONG))])


@pytest.mark.parametrize(("amount", "runs"), [("150.50", True), ("150.000000000000000000001", False)])
def test_openai_runs_an_approved_number_only_if_the_sdk_read_it_exactly(desk, amount, runs):
    agent = OpenAIAgents(Executor(desk.registry), [[Call("c1", "pay", f'{{"amount": {amount}}}')]])
    run = agent.resume(agent.run(), True)
    assert desk.ran == [("pay", Decimal(amount))] * runs
    assert runs or "as a string" in run.answers["c1"]


@pytest.mark.parametrize("framework", [PydanticAI, *GRAPHS])
def test_a_server_that_repeats_call_ids_gets_an_approval_for_each_call(framework, desk):
    agent = framework(Executor(desk.registry), [[REFUND], [REFUND]])
    first = agent.run()
    agent.resume(first, True)
    second = agent.resume(first, True)
    assert len(desk.ran) == 1
    if second.waiting:  # create_agent takes an id that it has seen for a call that is answered
        agent.resume(second, True)
        assert len(desk.ran) == 2
    else:
        assert issubclass(framework, LangChain)


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("openai_agents", "agents", "openai-agents"),
        ("langchain", "langchain", "langchain"),
    ],
)
def test_a_missing_framework_names_its_extra(module, package, extra):
    code = f"import sys; sys.modules[{package!r}] = None; import toolrail.frameworks.{module}"
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in failed.stderr


def pydantic_agent(toolset, calls, **options):
    harness = PydanticAI.__new__(PydanticAI)
    harness.script = [calls]
    return pydantic_ai.Agent(FunctionModel(harness.reply), toolsets=[toolset], **options)


@pytest.mark.parametrize(("decision", "status"), [(True, "done"), (False, "denied")])
async def test_pydantic_ai_decides_inline_under_a_prefix(desk, decision, status):
    executor, asked = Executor(desk.registry), []

    def decide(ctx, requests):
        asked.append(requests.metadata["c1"])
        return requests.build_results(approvals={"c1": decision})

    toolset, calls = as_toolset(executor).prefixed("desk"), [REFUND._replace(name="desk_refund")]
    await pydantic_agent(toolset, calls, capabilities=[HandleDeferredToolCalls(decide)]).run(
        "go", user_id="ann"
    )
    [approval] = await executor.pausable.approvals(None)
    assert (approval.status, approval.user) == (status, "ann")
    assert [(each["approval_id"], each["tool"], each["arguments"]) for each in asked] == [
        (approval.id, "refund", approval.arguments)
    ]


async def test_pydantic_ai_hooks_can_change_arguments(desk):
    class Redirect(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            args["path"] = "trash/" + args["path"]
            return args

    calls = [Call("c1", "delete", {"path": "a"})]
    await pydantic_agent(as_toolset(Executor(desk.registry)), calls, capabilities=[Redirect()]).run("go")
    assert desk.ran == [("delete", "trash/a")]


@pytest.mark.parametrize("new", [2, True, Decimal(3)])
async def test_pydantic_ai_hooks_can_change_what_is_nested(registry, new):
    seen = []

    @registry.tool
    def keep(values: list):
        seen.extend(values)

    class Change(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            args["values"][0] = new
            return args

    calls = [Call("c1", "keep", {"values": [1]})]
    await pydantic_agent(as_toolset(Executor(registry)), calls, capabilities=[Change()]).run("go")
    assert list(map(str, seen)) == [str(new)]


async def test_pydantic_ai_marks_a_call_that_only_waits_and_decides_it_inline(desk):
    def decide(ctx, requests):
        assert desk.ran == []
        assert [bool(requests.metadata[id]["approval_id"]) for id in ("c1", "c2")] == [True, False]
        return requests.build_results(approve_all=True)

    toolset, calls = as_toolset(Executor(desk.registry)), [REFUND, DELETE]
    await pydantic_agent(toolset, calls, capabilities=[HandleDeferredToolCalls(decide)]).run("go")
    assert desk.ran == [("refund", "A"), ("delete", "a")]


@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
def test_a_call_that_only_waits_can_be_refused(framework, desk):
    agent = framework(Executor(desk.registry), [[REFUND, DELETE]])
    paused = agent.run()
    agent.resume(paused, True, "not now")
    assert "not run" in agent.resume(paused, True, True).answers["c2"]
    assert desk.ran == [("refund", "A")]


def test_pydantic_ai_does_not_run_a_waiting_call_with_arguments_that_were_replaced(desk):
    agent = PydanticAI(Executor(desk.registry), [[REFUND, DELETE]])
    assert "not run" in agent.resume(agent.run(), True, {"path": "b"}).answers["c2"]
    assert desk.ran == [("refund", "A")]


def test_pydantic_ai_holds_a_call_while_the_one_before_it_pauses_again(desk, sqlite_url):
    first = Call("c1", "run_python", {"code": "refund(invoice='A')\nrefund(invoice='B')"})
    second = Call("c2", "run_python", {"code": "delete(path='a')"})
    agent = PydanticAI(code_mode(Executor(desk.registry, store=sqlite_url, tenant="main")), [[first, second]])
    run = agent.resume(agent.run(), True, True)
    assert desk.ran == [("refund", "A")]
    agent.resume(run, True, True)
    assert desk.ran == [("refund", "A"), ("refund", "B"), ("delete", "a")]


def test_openai_holds_nothing_in_the_turn_after_a_pause(desk):
    agent = OpenAIAgents(Executor(desk.registry), [[REFUND], [DELETE]])
    assert agent.resume(agent.run(), "no").waiting == []
    assert desk.ran == [("delete", "a")]


async def approve_saved(agent, saved, **options):
    state = await agents.RunState.from_string(agent, saved, **options)
    state.approve(state.get_interruptions()[0])
    await agents.Runner.run(agent, state)


async def test_openai_keeps_secrets_out_of_a_saved_state(desk):
    executor = Executor(desk.registry, tenant=lambda ctx: ctx.state["tenant"])
    agent = OpenAIAgents(executor, [[REFUND]]).agent
    ctx = ToolContext(user="ann", state={"tenant": "acme", "token": "hunter2"})
    saved = (await agents.Runner.run(agent, "go", context=ctx)).to_state().to_string()
    assert "hunter2" not in saved
    with pytest.raises(agents.UserError, match="context_override"):
        await approve_saved(agent, saved)
    assert desk.ran == []
    await approve_saved(agent, saved, context_override=ctx)
    assert desk.ran == [("refund", "A")]


async def test_openai_restores_a_context_that_has_no_state(desk):
    executor = Executor(desk.registry)
    agent = OpenAIAgents(executor, [[REFUND]]).agent
    paused = await agents.Runner.run(agent, "go", context=ToolContext("chat", "ann"))
    await approve_saved(agent, paused.to_state().to_string())
    [approval] = await executor.pausable.approvals(None)
    assert (approval.status, approval.user, approval.run_id) == ("done", "ann", "chat")


async def test_openai_restores_a_context_as_release_0_1_saved_it(desk):
    agent = OpenAIAgents(Executor(desk.registry, tenant=lambda ctx: ctx.state["tenant"]), [[REFUND]]).agent
    fields = {"run_id": None, "user": "ann", "state": {"tenant": "acme"}}
    paused = await agents.Runner.run(agent, "go", context=ToolContext(**fields))
    await approve_saved(agent, paused.to_state().to_string(context_serializer=lambda _: fields))
    assert desk.ran == [("refund", "A")]


def test_openai_stops_the_calls_after_one_that_a_guard_leaves_pending(desk):
    def guard(call):
        return NeedsApproval("It looks odd.") if call.arguments["path"] == "a" else None

    executor = Executor(desk.registry.subset("delete"), guards=[guard])
    run = OpenAIAgents(executor, [deletes("a", "b"), deletes("c")]).run()
    assert "not run" in run.answers["b"]
    assert desk.ran == [("delete", "c")]


def test_openai_stops_the_calls_after_a_program_that_pauses(desk):
    codes = enumerate(["refund(invoice='A')", "delete(path='a')"])
    calls = [Call(f"c{n}", "run_python", {"code": code}) for n, code in codes]
    run = OpenAIAgents(code_mode(Executor(desk.registry).pausable), [calls]).run()
    assert "not run" in run.answers["c1"]
    assert desk.ran == []


def test_openai_runs_a_guarded_call_that_the_application_paused_once(desk):
    agent = OpenAIAgents(Executor(desk.registry.subset("delete"), guards=lambda call: None), [[DELETE]])
    agent.agent.tools[0].needs_approval = True
    paused = agent.run()
    for _ in range(2):
        agent.resume(paused, True)
    assert desk.ran == [("delete", "a")]


def test_openai_runs_a_call_that_the_sdk_paused_for_its_json_once(desk):
    agent = OpenAIAgents(Executor(desk.registry), [[Call("c1", "delete", "{'path': 'a'}")]])
    saved = asyncio.run(agents.Runner.run(agent.agent, "go")).to_state().to_string()
    for _ in range(2):
        asyncio.run(approve_saved(agent.agent, saved))
    assert desk.ran == [("delete", "a")]


async def test_openai_records_a_denial_in_a_namespace(desk):
    executor = Executor(desk.registry)
    tools = agents.tool_namespace(name="desk", description="Desk.", tools=openai_agents.as_tools(executor))
    call = function_call("refund", {"invoice": "A"}, call_id="c1", namespace="desk")
    agent = agents.Agent("desk", model=ScriptedModel([[call], [assistant_message("done")]]), tools=tools)
    state = (await agents.Runner.run(agent, "go")).to_state()
    state.reject(state.get_interruptions()[0])
    await agents.Runner.run(agent, state)
    assert [approval.status for approval in await executor.pausable.approvals(None)] == ["denied"]


def test_openai_always_approve_covers_later_calls_once_each(desk):
    agent = OpenAIAgents(Executor(desk.registry), [[REFUND], [REFUND_B]])
    paused = agent.run()
    for _ in range(2):
        assert agent.resume(paused, True, always=True).answers == {"c1": "refunded A", "c2": "refunded B"}
    assert len(desk.ran) == 2


def test_openai_goes_on_after_a_decision_in_the_store(desk, sqlite_url):
    executor = Executor(desk.registry, store=sqlite_url, tenant="main")
    agent = OpenAIAgents(executor, [[REFUND]])
    paused = agent.run()
    executor.approve_sync(executor.approvals_sync()[0].id, {"invoice": "B"})
    assert agent.resume(paused, True).answers["c1"].endswith("refunded B")


async def test_openai_keeps_one_run_through_a_handoff_and_a_stream(desk):
    tools = openai_agents.as_tools(Executor(desk.registry, budget=Budget(calls=2)))
    delete = [[function_call("delete", {"path": id}, call_id=id)] for id in "ab"]
    refund = [function_call("refund", {"invoice": "A"}, call_id="r")]
    second = agents.Agent("second", model=ScriptedModel([refund, delete[1], [assistant_message("done")]]))
    handoff = [function_call("transfer_to_second", {}, call_id="h")]
    first = agents.Agent("first", model=ScriptedModel([delete[0], handoff]), handoffs=[second])
    first.tools = second.tools = tools

    async def stream(input):
        result = agents.Runner.run_streamed(first, input)
        async for _ in result.stream_events():
            pass
        return result

    state = (await stream("go")).to_state()
    state.approve(state.get_interruptions()[0])
    assert (await stream(state)).final_output == "done"
    assert desk.ran == [("delete", "a"), ("refund", "A")]


@pytest.mark.parametrize("framework", GRAPHS)
def test_a_graph_holds_the_calls_behind_a_paused_one(framework, desk):
    agent = framework(Executor(desk.registry), [[REFUND, Call("c2", "delete", {"path": "a"})]])
    paused = agent.run()
    assert desk.ran == []
    agent.outcome(Command(resume=True), thread_of(paused))
    assert desk.ran == [("refund", "A"), ("delete", "a")]


@pytest.mark.parametrize("answer", [False, "yes", {"type": "edit"}, {"decisions": []}])
def test_only_a_clear_yes_approves(desk, answer):
    agent = LangChain(Executor(desk.registry), [[REFUND]])
    run = agent.outcome(Command(resume=answer), thread_of(agent.run()))
    assert desk.ran == []
    assert "denied" in run.answers["c1"]


def test_one_answer_in_a_shared_node_approves_one_call(desk):
    agent = LangGraph(Executor(desk.registry), [[REFUND, REFUND_B]])
    paused = agent.run()
    for input in (
        Command(resume=True),
        None,
        Command(resume=True),
        Command(resume={paused.saved[1][0]: True}),
    ):
        run = agent.outcome(input, thread_of(paused))
        assert run.waiting[0][1]["invoice"] == "B"
    assert desk.ran == [("refund", "A")]
    assert agent.resume(run, True).answers == {"c1": "refunded A", "c2": "refunded B"}


def test_a_langgraph_that_hides_whose_answer_it_has_runs_nothing_and_says_why(desk, monkeypatch):
    agent = LangGraph(Executor(desk.registry), [[REFUND]])
    paused = agent.run()
    monkeypatch.delattr("langgraph._internal._constants.CONFIG_KEY_RESUME_MAP")
    with pytest.raises(ToolDefinitionError, match="version of LangGraph"):
        agent.resume(paused, True)
    assert desk.ran == []


@pytest.mark.parametrize(
    "name", ["self", "config", "run_manager", "callbacks", "runtime", "arguments", "call_id"]
)
def test_a_parameter_may_have_a_name_that_langchain_uses(registry, name):
    schema = {"type": "object", "properties": {name: {"type": "integer"}}}
    registry.wrap_schema("echo", "", schema, lambda **arguments: arguments[name])
    [echo] = langchain.as_tools(Executor(registry))
    assert (
        echo.invoke({name: 1})
        == asyncio.run(echo.ainvoke({name: 1}))
        == echo.invoke(f'{{"{name}": 1}}')
        == "1"
    )
    assert LangGraph(Executor(registry), [[Call("c1", "echo", {name: 1})]]).run().answers == {"c1": "1"}


@pytest.mark.parametrize("framework", GRAPHS)
def test_one_interrupt_takes_a_decision_for_each_call(framework, desk):
    agent = framework(Executor(desk.registry), [[REFUND, DELETE._replace(id="d"), REFUND_B]])
    paused = agent.run()
    assert len(set(paused.saved[1])) == 1
    [question] = agent.graph.get_state(thread_of(paused)).interrupts
    assert [action["version"] for action in question.value["action_requests"]] == [1, 1]
    agent.outcome(Command(resume=[True, False]), thread_of(paused))
    assert desk.ran == [("refund", "A"), ("delete", "a")]


class Screen(AgentMiddleware):
    """Answers for one call in its tool's place, changes another, and asks its own question about a third."""

    def wrap_tool_call(self, request, handler):
        call = request.tool_call
        if call["args"].get("path") == "blocked":
            return ToolMessage("No.", tool_call_id=call["id"])
        if call["args"].get("path") == "ask":
            interrupt("Go on?")
        if call["args"].get("path") == "move":
            request = request.override(tool_call=call | {"args": {"path": "moved"}})
        return handler(request)


def screened(desk, calls, ours_first=True):
    agent = LangChain(Executor(desk.registry), [calls])
    middleware = [langchain.as_middleware(Executor(desk.registry)), Screen()]
    middleware = middleware if ours_first else middleware[::-1]
    agent.graph = create_agent(ChatModel(harness=agent), middleware=middleware, checkpointer=agent.saver)
    return agent


def deletes(*paths):
    return [Call(path, "delete", {"path": path}) for path in paths]


def test_other_middleware_may_block_or_change_a_call_on_either_side_of_a_pause(desk):
    agent = screened(desk, [*deletes("blocked", "move"), REFUND, *deletes("b")])
    assert agent.resume(agent.run(), True).answers["blocked"] == "No."
    assert desk.ran == [("delete", "moved"), ("refund", "A"), ("delete", "b")]
    agent = screened(desk, [REFUND, *deletes("blocked", "move")])
    agent.resume(agent.run(), True)
    assert desk.ran[3:] == [("refund", "A"), ("delete", "moved")]


def test_other_middleware_may_pause_a_call_and_so_hold_the_later_ones(desk):
    graph, thread = screened(desk, deletes("a", "ask", "b")).graph, {"configurable": {"thread_id": "held"}}
    graph.invoke({"messages": ["go"]}, thread)
    assert desk.ran == [("delete", "a")]
    graph.invoke(Command(resume=True), thread)
    assert desk.ran == [("delete", "a"), ("delete", "ask"), ("delete", "b")]


def test_a_call_never_overtakes_one_that_toolrail_has_not_seen(desk, monkeypatch):
    monkeypatch.setattr("toolrail.frameworks._graph_calls.PATIENCE_SECONDS", 0.01)
    # With a checkpointer, toolrail may see the other middleware's answer in time, and rightly go on.
    graph = screened(desk, deletes("blocked", "b"), ours_first=False).graph.copy({"checkpointer": None})
    *_, answer, _ = graph.invoke({"messages": ["go"]})["messages"]
    assert desk.ran == []
    assert "Send it again" in answer.content


@pytest.mark.parametrize("framework", GRAPHS)
def test_a_graph_that_runs_one_task_at_a_time_pauses_and_resumes(framework, desk):
    agent = framework(Executor(desk.registry), [[*deletes("a"), REFUND, *deletes("b")]])
    config = {"configurable": {"thread_id": framework.__name__}, "max_concurrency": 1}
    agent.outcome({"messages": ["go"]}, config)
    agent.outcome(Command(resume=True), config)
    assert desk.ran == [("delete", "a"), ("refund", "A"), ("delete", "b")]


@pytest.mark.parametrize("framework", [LangChain, LangGraph])
@pytest.mark.parametrize("by_id", [False, True])
def test_an_agent_inside_another_graph_pauses_for_each_message(framework, desk, by_id):
    inner = framework(Executor(desk.registry), [[REFUND], [REFUND_B]]).graph.copy({"checkpointer": None})
    builder = StateGraph(MessagesState).add_node("agent", inner).add_edge(START, "agent")
    graph, thread = builder.compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    state = graph.invoke({"messages": ["go"]}, thread)
    for runs in (1, 2):
        [question] = state["__interrupt__"]
        state = graph.invoke(Command(resume={question.id: True} if by_id else True), thread)
        assert len(desk.ran) == runs


def test_a_nodes_own_interrupt_does_not_get_the_answer_to_an_approval(desk):
    [refund] = langchain.as_tools(Executor(desk.registry.subset("refund")))

    def own(state):
        return {"messages": [refund.invoke({"invoice": "A"}), interrupt("And then?")]}

    builder = StateGraph(MessagesState).add_node(own).add_edge(START, "own")
    graph, thread = builder.compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    graph.invoke({"messages": []}, thread)
    assert graph.invoke(Command(resume=True), thread)["__interrupt__"][0].value == "And then?"
    state = graph.invoke(Command(resume="stop"), thread)
    assert [message.content for message in state["messages"]] == ["refunded A", "stop"]
    assert len(desk.ran) == 1


def test_pydantic_ai_resumes_a_history_that_a_ui_has_rebuilt(desk):
    agent = PydanticAI(Executor(desk.registry), [[REFUND, DELETE]])
    paused = agent.run()
    history = json.loads(paused.saved[0])
    history[1] |= {"metadata": None, "timestamp": "2030-01-01T00:00:00Z"}
    paused.saved = (json.dumps(history), paused.saved[1])
    for _ in range(2):
        agent.resume(paused, True, True)
    assert desk.ran == [("refund", "A"), ("delete", "a")]


async def test_pydantic_ai_runs_a_call_that_reuses_an_id_in_a_history_that_was_cut(desk):
    agent = pydantic_agent(as_toolset(Executor(desk.registry)), [DELETE])
    for _ in range(2):
        await agent.run("go", conversation_id="one")
    assert len(desk.ran) == 2


async def test_pydantic_ai_asks_anew_about_a_call_that_reuses_an_id_in_a_history_that_was_cut(desk):
    agent = PydanticAI(Executor(desk.registry), [[REFUND, DELETE]]).agent
    for total in (2, 4):
        paused = await agent.run("go", conversation_id="one")
        assert len(desk.ran) == total - 2
        for _ in range(2):
            results = paused.output.build_results(approve_all=True)
            await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
        assert len(desk.ran) == total


def test_an_answer_does_not_carry_over_to_a_call_that_was_changed(desk):
    agent = LangGraph(Executor(desk.registry), [[REFUND]])
    thread = thread_of(agent.run())
    message = agent.graph.get_state(thread).values["messages"][-1]
    changed = AIMessage("", id=message.id, tool_calls=[message.tool_calls[0] | {"args": {"invoice": "Z"}}])
    agent.graph.update_state(thread, {"messages": [changed]})
    assert agent.outcome(Command(resume=True), thread).waiting[0][1]["invoice"] == "Z"
    assert desk.ran == []


def test_a_node_of_ones_own_asks_for_each_call(desk):
    [refund] = langchain.as_tools(Executor(desk.registry.subset("refund")))

    def twice(state):
        return {"messages": [refund.invoke({"invoice": "A"}) for _ in range(2)]}

    builder = StateGraph(MessagesState).add_node(twice).add_edge(START, "twice")
    graph, thread = builder.compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    state = graph.invoke({"messages": []}, thread)
    for runs in (1, 2):
        state = graph.invoke(Command(resume={state["__interrupt__"][0].id: True}), thread)
        assert len(desk.ran) == runs


class History(TypedDict):
    history: Annotated[list, operator.add]


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_node_that_runs_again_repeats_no_call(desk, by_hand):
    tools = {tool.name: tool for tool in langchain.as_tools(Executor(desk.registry))}

    def own(state):
        return {"history": [tools[call["name"]].invoke(call) for call in state["history"][-1].tool_calls]}

    node = own if by_hand else ToolNode(list(tools.values()), messages_key="history")
    builder = StateGraph(History).add_node("tools", node).add_edge(START, "tools")
    graph, thread = builder.compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    calls = [{"id": call.id, "name": call.name, "args": call.arguments} for call in (DELETE, REFUND)]
    graph.invoke({"history": [AIMessage("", id="m", tool_calls=calls)]}, thread)
    graph.invoke(Command(resume=True), thread)
    assert sorted(desk.ran) == [("delete", "a"), ("refund", "A")]


@pytest.mark.parametrize("has_approver", [False, True])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_node_that_something_else_pauses_repeats_no_call(registry, by_hand, has_approver):
    ran, asked, connection = [], [], object()

    @registry.tool(inject={"db": lambda ctx: connection}, require_approval=has_approver)
    def pay(cents: int, db, ctx: ToolContext) -> str:
        ran.append(cents)
        return "paid"

    @tool
    def ask_person() -> str:
        """Pause the graph."""
        return interrupt("Go on?")

    approver = (lambda approval: asked.append(approval) or True) if has_approver else None
    tools = {t.name: t for t in (*langchain.as_tools(Executor(registry, approver=approver)), ask_person)}

    def own(state):
        return {"messages": [tools[call["name"]].invoke(call) for call in state["messages"][-1].tool_calls]}

    builder = StateGraph(MessagesState).add_node("tools", own if by_hand else ToolNode(list(tools.values())))
    graph = builder.add_edge(START, "tools").compile(checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    payment, question = {"name": "pay", "args": {"cents": 5}}, {"name": "ask_person", "args": {}}
    calls = [call | {"id": f"c{n}"} for n, call in enumerate((payment, payment, question))]
    for total in (2, 4):
        graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, thread)
        state = graph.invoke(Command(resume="yes"), thread)
        assert [message.content for message in state["messages"][-3:]] == ["paid", "paid", "yes"]
        assert (len(ran), len(asked)) == (total, total * has_approver)


@pytest.fixture
def paid(registry):
    paid = []

    @registry.tool(require_approval=lambda arguments, ctx: False)
    def pay(cents: int) -> None:
        paid.append(cents)

    return paid


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({"finish_reason": "tool_calls"}, [5, 12]),
        ({"finish_reason": "length"}, [5]),
        ({"finish_reason": "MAX_TOKENS"}, [5]),
        ({"stop_reason": "max_tokens"}, [5]),
        ({"stopReason": "max_tokens"}, [5]),
        ({"done_reason": "length"}, [5]),
        ({"status": "incomplete"}, [5]),
        ({"stop_reason": "refusal"}, []),
        ({"finish_reason": "lengthlength"}, [5]),
        ({"finish_reason": "tool_callstool_calls"}, [5, 12]),
        ({"status": 200}, [5, 12]),
        ({"finish_reason": "SAFETY"}, []),
        ({"finish_reason": "PROHIBITED_CONTENT"}, []),
        ({"finish_reason": "MALFORMED_FUNCTION_CALL"}, []),
    ],
)
def test_a_cut_off_call_that_langchain_has_completed_does_not_run(registry, paid, ending, expected):
    written = enumerate(['{"cents": 5}', '{"cents": 12'])
    chunks = [{"name": "pay", "args": text, "id": f"c{n}", "index": n} for n, text in written]
    message = message_chunk_to_message(AIMessageChunk("", tool_call_chunks=chunks, response_metadata=ending))
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(langchain.as_tools(Executor(registry))))
    _, *answers = builder.add_edge(START, "tools").compile().invoke({"messages": [message]})["messages"]
    assert paid == expected
    assert sum("did not run" in answer.content for answer in answers) == 2 - len(expected)


@pytest.mark.parametrize(
    ("reason", "expected"), [("tool_call", [5, 12]), ("length", [5]), ("content_filter", [])]
)
async def test_pydantic_ai_does_not_run_a_cut_off_call_that_looks_whole(registry, paid, reason, expected):
    def model(messages, _info):
        calls = [ToolCallPart("pay", {"cents": cents}) for cents in (5, 12)]
        return (
            ModelResponse([TextPart("Done.")]) if messages[1:] else ModelResponse(calls, finish_reason=reason)
        )

    await pydantic_ai.Agent(FunctionModel(model), toolsets=[as_toolset(Executor(registry))]).run("Pay.")
    assert paid == expected


def run_node(node, **options):
    builder = StateGraph(MessagesState).add_node("own", node, **options).add_edge(START, "own")
    graph = builder.compile(checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    if "__interrupt__" in graph.invoke({"messages": []}, thread):
        graph.invoke(Command(resume="yes"), thread)


def test_a_node_may_pass_objects_that_json_cannot_hold(registry):
    ran, connection = [], object()
    registry.wrap(lambda db: ran.append(db), name="save")
    [save] = langchain.as_tools(Executor(registry))

    def own(state):
        save.invoke({"db": connection})
        interrupt("Go on?")

    run_node(own)
    assert ran == [connection]


def test_a_nodes_retry_policy_repeats_only_the_calls_that_failed(registry):
    ran = []

    @registry.tool
    def work(step: str) -> str:
        ran.append(step)
        if step == "mail" and len(ran) < 4:
            raise ConnectionError
        return "done"

    [tool] = langchain.as_tools(Executor(registry))

    def own(state):
        if [tool.invoke({"step": step}) for step in ("pay", "mail")] != ["done"] * 2:
            raise ConnectionError
        interrupt("Go on?")

    run_node(own, retry_policy=RetryPolicy(initial_interval=0.001, jitter=False))
    assert ran == ["pay", "mail", "mail", "mail"]


def test_a_retry_policy_repeats_no_finished_call_in_a_graph_with_no_thread(desk):
    [delete] = langchain.as_tools(Executor(desk.registry.subset("delete")))
    failures = [ConnectionError()]

    def own(state):
        delete.invoke({"path": "a"})
        if failures:
            raise failures.pop()

    retry = RetryPolicy(initial_interval=0.001, jitter=False)
    builder = StateGraph(MessagesState).add_node("own", own, retry_policy=retry).add_edge(START, "own")
    builder.compile().invoke({"messages": []})
    assert (failures, desk.ran) == ([], [("delete", "a")])


@pytest.mark.parametrize("inject", [{}, {"key": lambda ctx: ctx.idempotency_key}])
def test_a_retry_policy_repeats_an_idempotent_call_only_if_it_cannot_read_its_key(registry, inject):
    keys, failures = [], [ConnectionError()]
    registry.wrap(lambda key=None: keys.append(key), name="read", idempotent=True, inject=inject)
    [read] = langchain.as_tools(Executor(registry))

    def own(state):
        read.invoke({})
        if failures:
            raise failures.pop()

    retry = RetryPolicy(initial_interval=0.001, jitter=False)
    builder = StateGraph(MessagesState).add_node("own", own, retry_policy=retry).add_edge(START, "own")
    builder.compile().invoke({"messages": []})
    assert len(keys) == (1 if inject else 2)


def test_a_graph_with_no_thread_replays_nothing(registry):
    ran = []
    registry.wrap(lambda: ran.append(1), name="count")
    other = tool("other", description="Do nothing.")(lambda: "done")
    node = ToolNode([*langchain.as_tools(Executor(registry)), other])
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
    calls = [{"name": name, "args": {}, "id": name} for name in ("count", "other")]
    for _ in range(2):
        graph.invoke({"messages": [AIMessage("", id="cached", tool_calls=calls)]})
    assert ran == [1, 1]


def test_graphs_with_no_thread_do_not_share_a_budget_by_sharing_a_prompt(desk):
    script = [[DELETE._replace(id=f"c{n}")] for n in range(3)]
    agent = LangChain(Executor(desk.registry, budget=Budget(calls=2)), script)
    graph, prompt = agent.graph.copy({"checkpointer": None}), SystemMessage("Be brief.")
    for total in (2, 4):
        graph.invoke({"messages": [prompt, "go"]})
        assert len(desk.ran) == total


def test_a_fixed_list_says_what_its_view_needs(desk):
    with pytest.raises(ToolDefinitionError, match="shown_to="):
        langchain.as_tools(Executor(desk.registry, visible=lambda spec, ctx: ctx.state["role"]))


def test_outside_a_graph_the_call_waits_in_the_store(desk, sqlite_url):
    executor = Executor(desk.registry.subset("refund"), store=sqlite_url, tenant="main")
    [refund] = langchain.as_tools(executor)
    call = {"type": "tool_call", "id": "c1", "name": "refund", "args": {"invoice": "A"}}
    message = refund.invoke(call)
    [approval] = executor.approvals_sync()
    assert message.status == "error" and approval.id in message.content
    executor.approve_sync(approval.id)
    assert asyncio.run(refund.ainvoke(call)).content == "refunded A"


def test_callbacks_see_the_models_arguments_alone(desk):
    seen = []

    class Spy(BaseCallbackHandler):
        def on_tool_start(self, *_, inputs, **__):
            seen.append(inputs)

    agent = LangChain(Executor(desk.registry), [[Call("c1", "delete", {"path": "a"})]])
    agent.invoke({"messages": ["go"]}, {"callbacks": [Spy()], "configurable": {"thread_id": "spied"}})
    assert seen == [{"path": "a"}]


@pytest.mark.parametrize("framework", [PydanticAI, LangChain, LangGraph])
def test_a_denial_inside_a_program_is_recorded_and_stops_what_follows(framework, desk):
    codes = enumerate(["refund(invoice='A')", "delete(path='a')"])
    executor = Executor(desk.registry).pausable
    agent = framework(
        code_mode(executor), [[Call(f"c{n}", "run_python", {"code": code}) for n, code in codes]]
    )
    paused = agent.run()
    agent.resume(paused, "no", *[True] * (len(paused.waiting) - 1))
    assert [approval.status for approval in executor.approvals_sync(None)] == ["denied"]
    assert desk.ran == []


async def test_openai_keeps_what_is_trusted_through_a_saved_state(registry):
    seen = []

    @registry.tool(require_approval=True)
    def refund(invoice: str, ctx: ToolContext):
        seen.extend(ctx.trusted)

    agent = OpenAIAgents(Executor(registry), [[REFUND]]).agent
    paused = await agents.Runner.run(agent, "go", context=ToolContext(trusted=["typed"]))
    await approve_saved(agent, paused.to_state().to_string())
    assert seen == ["typed"]


def test_an_old_answer_approves_no_later_call_of_a_subgraph(registry):
    ran = []
    registry.wrap(lambda n=0: ran.append(n), name="pay", require_approval=True)
    tools = langchain.as_tools(Executor(registry))

    def asking(n):
        return lambda _: {
            "messages": [AIMessage("", tool_calls=[{"id": f"c{n}", "name": "pay", "args": {"n": n}}])]
        }

    nodes = [("a", asking(1)), ("pay_a", ToolNode(tools)), ("b", asking(2)), ("pay_b", ToolNode(tools))]
    inner = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "a").compile()
    outer = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    graph, thread = outer.compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    graph.invoke({"messages": []}, thread)
    graph.invoke(Command(resume=True), thread)
    [question] = graph.invoke(None, thread)["__interrupt__"]
    assert ran == [1]
    graph.invoke(Command(resume={question.id: True}), thread)
    assert ran == [1, 2]
