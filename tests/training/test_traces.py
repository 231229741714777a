import asyncio
import gc
import json
import weakref

import pytest

from toolrail import (
    Component,
    Executor,
    FunctionOutput,
    FunctionTool,
    FunctionType,
    FunGradComponent,
    GradComponent,
    Guard,
    Parameter,
    ToolCall,
)
from toolrail.providers import PROVIDER_NAMES
from toolrail.training import Loss, ModelCall


def shout(text: str) -> str:
    """Make it loud."""
    return text.upper()


async def shout_later(text: str) -> str:
    return text.upper()


def fail(text: str) -> str:
    raise KeyError(text)


def echo_model(prompt, request):
    return f"{prompt}: {request}"


def feedback_of(parameter):
    return [gradient.feedback for gradient in parameter.gradients]


def test_a_component_finds_its_parts_in_lists_and_dicts():
    class Box(Component):
        def __init__(self):
            self.first = Parameter("a")
            self.rest = [{"llm": ModelCall(echo_model, "b")}, (self.first, FunctionTool(shout))]
            self.itself = self

    box = Box()
    assert list(box.named_parameters()) == ["first", "rest.0.llm.prompt", "tool:shout", "tool:shout.text"]
    assert [part.training for part in box.train().components()] == [True] * 3
    assert [part.training for part in box.eval().components()] == [False] * 3


def test_two_tools_of_one_name_keep_their_own_texts():
    box = Component()
    box.tools = [FunctionTool(shout), FunctionTool(shout)]
    assert box.named_parameters()["tool:shout#2"] is box.tools[1].description


@pytest.mark.parametrize("fn", [shout, shout_later, fail])
@pytest.mark.parametrize("way", ["__call__", "forward", "bicall", "acall"])
def test_every_call_traces(fn, way):
    tool, text = FunctionTool(fn, errors=KeyError).train(), Parameter("hi")
    node = getattr(tool, way)(text=text)
    node = asyncio.run(node) if way == "acall" else node
    assert isinstance(node, Parameter) and isinstance(node.data, FunctionOutput)
    assert (node.data.output, node.data.error) == ((None, "KeyError: 'hi'") if fn is fail else ("HI", None))
    Loss(node, 0, "Too loud.").backward()
    assert feedback_of(text) == feedback_of(tool.description) == ["Too loud."]
    assert ("KeyError" if fn is fail else "HI") in text.gradients[0].context


def test_eval_mode_and_call_give_an_output():
    tool = FunctionTool(shout)
    assert type(tool("a")) is type(tool.bicall("a")) is type(tool.train().call("a")) is FunctionOutput


@pytest.mark.parametrize("training", [False, True])
def test_steps_chain_alike_in_both_modes(training):
    tool, llm = FunctionTool(shout).train(training), ModelCall(echo_model, "p").train(training)
    output = tool(tool(llm(Parameter("q"))))
    assert (output.data if training else output).output == "P: Q"


def test_an_expression_traces():
    tool, expression, word = FunctionTool(shout).train(), Parameter("shout(word)"), Parameter("hi")
    node = tool.execute(expression, variables={"word": word})
    assert node.data.output == "HI" and {expression, word, tool.description} <= set(node.predecessors)


@pytest.mark.parametrize("way", ["sync", "async", "thread"])
def test_feedback_reaches_a_prompt_behind_a_tool(way):
    llm = ModelCall(echo_model, "Be brief")

    def ask(question: str) -> str:
        return llm(question).lower()  # plain code: it never sees a Parameter

    tool = FunctionTool(ask, component=llm, timeout=30 if way == "thread" else None).train()
    node = asyncio.run(tool.acall("Why")) if way == "async" else tool("Why")
    assert node.data.output == "be brief: why"
    Loss(node, 0.5, "Say more.").backward()
    [gradient] = llm.prompt.gradients
    assert (gradient.feedback, gradient.score) == ("Say more.", 0.5)
    assert gradient.context == "ModelCall was given Why and gave Be brief: Why"
    tool.clear_gradients()
    assert llm.prompt.gradients == []


def test_a_components_own_call_is_a_tool():
    llm = ModelCall(echo_model, "p")
    for tool in (FunctionTool(llm.__call__, component=llm), FunctionTool(llm), FunctionTool(llm.call)):
        assert tool.component is llm
        assert list(tool.definition.func_parameters["properties"]) == ["request"]
        assert tool.eval()("q").output == tool(request="q").output == "p: q"
        assert llm.prompt in tool.train()("q").trace()


def test_a_function_or_method_as_a_step_and_a_tool():
    class Signer(Component):
        def __init__(self):
            self.name = Parameter("Ada")

        async def sign(self, text: str) -> str:
            """Add a signature."""
            return f"{text}, {self.name}"

    signer = Signer()
    tool = FunctionTool(FunGradComponent(signer.sign)).train()
    assert (tool.definition.func_name, tool.definition.func_desc) == ("sign", "Add a signature.")
    assert tool.function_type is FunctionType.ASYNC
    node = tool("Bye")
    assert node.data.output == "Bye, Ada" and signer.name in node.trace()


async def test_an_async_step_traces_inner_steps_and_nested_arguments():
    async def model(prompt, request):
        return echo_model(prompt, request)

    class Summary(GradComponent):
        def __init__(self):
            self.llm = ModelCall(model, "p")

        async def call(self, notes):
            return (await self.llm(" ".join(notes))).upper()

    summary, note = Summary().train(), Parameter("a")
    node = await summary([note, "b"])
    assert node.data == "P: A B" and {note, summary.llm.prompt} <= set(node.trace())


def test_a_parameter_made_in_a_tool_links_to_that_call_alone_and_is_guarded():
    source = Parameter("source")
    guard = Guard(redact=lambda text: text.replace("secret", "***"))
    made = FunctionTool(lambda: Parameter("made", trainable=False, predecessors=[source])).train()()
    assert made.data.output == "made" and source in made.trace()
    assert Parameter("new").predecessors == [] and source not in FunctionTool(shout).train()("a").trace()
    assert FunctionTool(lambda: Parameter("a secret"), guards=guard).train()().data.output == "a ***"


def test_backward_leaves_a_generator_unread():
    node = FunctionTool(lambda n: (i for i in range(n))).train()(2)
    Loss(node, 0, "No.").backward()
    node.to_mermaid()
    assert list(node.data.output) == [0, 1]


def test_a_long_trace_with_shared_steps_gives_one_gradient():
    start = node = Parameter("x")
    for _ in range(3000):
        node = Parameter("y", trainable=False, predecessors=[node, start])
    node.backward("Once.")
    assert feedback_of(start) == ["Once."] and node.gradients == []


def test_a_tool_that_was_passed_over_gets_feedback():
    tools = [FunctionTool(shout), FunctionTool(fail)]
    llm = ModelCall(
        lambda prompt, request, tools: ToolCall("shout", {"text": request}), "Pick.", tools
    ).train()
    Loss(llm("hi"), 0, "Wrong tool.").backward()
    assert feedback_of(tools[1].description) == feedback_of(llm.prompt) == ["Wrong tool."]


@pytest.mark.parametrize("options", [{}, {"timeout": 5, "rename": {"text": "words"}}])
@pytest.mark.parametrize("provider", PROVIDER_NAMES)
def test_trained_text_reaches_every_schema(registry, provider, options):
    tool = FunctionTool(shout)
    registry.wrap(tool, **options)
    executor = Executor(registry)
    before = executor.tools(provider)
    texts = tool.named_parameters()
    texts["tool:shout"].data, texts["tool:shout.text"].data = "Capitalise.", "Any sentence."
    for shown in (json.dumps(executor.tools(provider)), tool.definition.to_json()):
        assert "Capitalise." in shown and "Any sentence." in shown and "loud" not in shown
    texts["tool:shout"].data, texts["tool:shout.text"].data = "Make it loud.", ""
    assert executor.tools(provider) == before


def test_descriptions_do_not_keep_a_tool_alive():
    tool = FunctionTool(shout)
    tool.parameters()
    spec = weakref.ref(tool.__tool_spec__)
    del tool
    gc.collect()
    assert spec() is None


def test_the_drawing_keeps_text_as_text():
    node = FunctionTool(shout).train()(Parameter('"]\n<b>`x` --> y', role="input"))
    lines = Loss(node, 1, "Fine.").to_mermaid().splitlines()
    assert lines[0] == "flowchart TD" and len(lines) == 10
    assert sum("-->" in line for line in lines) == 4
    assert '    n2(["input<br>#34;#93; #60;b#62;#96;x#96; #45;#45;#62; y"])' in lines


@pytest.mark.parametrize("score", [-1, 2, float("nan"), "1", None])
def test_a_score_is_from_0_to_1(score):
    with pytest.raises(ValueError, match="0 to 1"):
        Loss(Parameter("x"), score)


@pytest.mark.parametrize("given", [True, False])
def test_only_a_tool_that_is_given_its_component_trains_it(given):
    llm = ModelCall(echo_model, "p")
    tool = FunctionTool(lambda question: llm(question), component=llm if given else None)
    pipeline = FunGradComponent(lambda question: tool(question).output, llm, tool).train()
    for node in (tool("q"), pipeline("q")):
        assert (llm.prompt in node.trace()) is given and tool.description in node.trace()


def test_a_step_gets_nested_parameters_as_values_in_eval_mode_too():
    assert FunGradComponent(lambda parts: " ".join(parts["all"]))({"all": [Parameter("a"), "b"]}) == "a b"


def test_a_function_as_a_step_keeps_its_signature(registry):
    spec = registry.wrap(FunGradComponent(shout))
    assert (spec.name, spec.description, spec.json_schema()["required"]) == (
        "shout",
        "Make it loud.",
        ["text"],
    )
    with pytest.raises(TypeError, match="not a str"):
        FunGradComponent(shout, "A description.")


def test_trained_text_reaches_the_executor_of_a_tool_that_takes_objects():
    def log(text: str, to: asyncio.Queue | None = None):
        """Old."""

    tool = FunctionTool(log)
    tool.description.data = "New."
    assert tool.executor.tools("anthropic")[0]["description"] == "New."


def test_feedback_quotes_a_history_as_it_was_at_each_step():
    class Agent(GradComponent):
        def __init__(self):
            self.llm = ModelCall(lambda prompt, history: f"answer {len(history)}", "Help.")

        def call(self, question):
            history = [question]
            for _ in range(2):
                history.append(self.llm(history))
            return history[-1]

    agent = Agent().train()
    agent("why").backward("Wrong.")
    assert set(agent.llm.prompt.gradients[0].context.splitlines()) == {
        'ModelCall was given ["why"] and gave answer 1',
        'ModelCall was given ["why","answer 1"] and gave answer 2',
    }
