import copy
import functools
import threading

import pytest

from toolrail import Budget, FunctionTool, FunGradComponent, GradComponent, Registry, ToolDefinitionError
from toolrail.training import ModelCall


def echo_model(prompt, request, tools=()):
    return [prompt, *(tool["function"]["description"] for tool in tools)]


def plain(text: str):
    """Plain."""


class Desk(GradComponent):
    def __init__(self):
        self.llm = llm = ModelCall(echo_model, "old")

        def closure(request: str):
            return self.llm(request)

        self.tools = [
            FunctionTool(closure, component=llm),
            FunctionTool(self.method),
            FunctionTool(llm.__call__, component=llm),
            FunctionTool(functools.partial(Desk.method, self), name="partial", component=llm),
            FunctionTool(FunGradComponent(lambda request: [llm.prompt.data], llm.prompt), name="step"),
            FunctionTool(FunctionTool(self.method), name="nested"),
        ]
        self.chooser = ModelCall(echo_model, "pick", [self.tools[1], plain])

    def method(self, request: str):
        return self.llm(request)


def texts(component):
    return {name: (each.data, each.trainable) for name, each in component.named_parameters().items()}


def test_a_copy_has_its_own_texts_and_calls_its_own_parts():
    desk = Desk()
    desk.tools[1].description.data = "Trained."
    desk.tools[1].description.trainable = False
    twin = copy.deepcopy(desk)
    before = texts(desk)
    assert texts(twin) == before and not set(twin.parameters()) & set(desk.parameters())
    for parameter in twin.parameters():
        parameter.data = "new"
    assert texts(desk) == before
    assert [tool("q").output for tool in twin.tools] == [["new"]] * 6
    assert [tool("q").output for tool in desk.tools] == [["old"]] * 6
    assert (twin.chooser("q"), desk.chooser("q")) == (["new"] * 3, ["pick", "Trained.", "Plain."])
    assert twin.llm.prompt in twin.train().tools[0]("q").trace() and not desk.llm.training


@pytest.mark.parametrize("index", range(6))
def test_a_tool_alone_is_copied_with_what_it_uses(index):
    desk = Desk()
    twin = copy.deepcopy(desk.tools[index])
    desk.llm.prompt.data = "changed"
    assert twin("q").output == ["old"]


def test_a_copy_shares_the_object_and_the_budget():
    class Ledger:
        def __init__(self):
            self.lock, self.paid = threading.Lock(), []

        def pay(self, cents: int):
            self.paid.append(cents)

    ledger = Ledger()
    tool = FunctionTool(ledger.pay, guards=lambda call: call.arguments["cents"] < 9, budget=Budget(calls=2))
    twin = copy.deepcopy(tool)
    assert [each.status for each in (twin(9), tool(1), twin(2), twin(3))] == ["denied", "ok", "ok", "denied"]
    assert ledger.paid == [1, 2]
    assert copy.deepcopy(twin)(4).status == "denied"
    assert twin.executor.replace(budget=None).run_sync("pay", {"cents": 5}) is None and ledger.paid[-1] == 5
    with pytest.raises(ToolDefinitionError, match="tenant"):
        twin.executor.replace(store="memory://")


def test_a_registry_is_not_copied():
    with pytest.raises(TypeError, match="list of tools"):
        copy.deepcopy(ModelCall(echo_model, tools=Registry()))
