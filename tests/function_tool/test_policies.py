import asyncio

import pytest

from toolrail import Budget, Decision, FunctionTool, Guard, ToolContext, ToolDefinitionError, get_fun_schema
from toolrail.training import ModelCall


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(cents: int, note: str = "none") -> str:
        paid.append(cents)
        return "paid with card 4242"

    return refund


def test_with_nobody_to_ask_no_path_runs_it(run, refund, paid):
    output = run(FunctionTool(refund, require_approval=True), cents=5)
    assert (output.status, output.output, paid) == ("denied", None, [])
    assert "needs approval" in output.error


@pytest.mark.parametrize("answer", [True, False])
def test_the_approver_decides_and_sees_the_preview(run, refund, paid, answer):
    previews = []

    def approver(approval):
        previews.append(approval.preview)
        return answer

    tool = FunctionTool(refund, None, True, lambda cents, note: f"{cents} cents, {note}", approver=approver)
    assert run(tool, cents=5).status == ("ok" if answer else "denied")
    assert (previews, paid) == (["5 cents, none"], [5] * answer)


def test_a_failing_preview_stops_the_call(refund, paid):
    tool = FunctionTool(refund, None, True, lambda **_: 1 / 0, approver=lambda _: True)
    assert tool.call(5).error and paid == []


def test_the_preview_is_only_for_calls_that_need_approval(refund):
    assert FunctionTool(refund, pre_execute_callback=lambda **_: 1 / 0).call(5).status == "ok"


def test_a_rule_and_an_edit(refund, paid):
    tool = FunctionTool(
        refund,
        require_approval=lambda arguments, ctx: arguments["cents"] > 10,
        approver=lambda _: Decision(True, arguments={"cents": 10}),
    )
    tool.call(3), tool.call(99)
    assert paid == [3, 10]


def test_with_a_store_the_call_waits(run, refund, paid, sqlite_url):
    tool = FunctionTool(refund, require_approval=True, store=sqlite_url, tenant="main")
    waiting = run(tool, cents=5).result
    assert (waiting.status, paid) == ("pending", [])
    tool.executor.approve_sync(waiting.approval_id)
    assert [tool.executor.resume_sync(waiting.approval_id).status for _ in range(2)] == ["ok", "ok"]
    assert paid == [5]


def test_guards_and_budgets_hold_on_every_path(run, refund, paid):
    redacting = Guard(redact=lambda text: text.replace("4242", "****"))
    tool = FunctionTool(refund, guards=redacting, budget=Budget(calls=1))
    assert run(tool, cents=1).output == "paid with card ****"
    assert (run(tool, cents=2).status, paid) == ("denied", [1])


@pytest.mark.parametrize("via", ["call", "eval", "sandbox"])
def test_the_context_reaches_the_tool(via):
    tool = FunctionTool(lambda user: user, name="who", inject={"user": lambda ctx: ctx.user})
    assert tool.execute("who()", via, ctx=ToolContext(user="u7")).output == "u7"


@pytest.mark.parametrize("options", [{}, {"name": "pay_back"}])
def test_in_a_registry_the_executor_asks_its_own_approver(registry, driven, refund, paid, options):
    tool = FunctionTool(refund, None, True, lambda **_: "preview", approver=lambda _: True, timeout=9)
    spec = registry.wrap(tool, **options)
    assert spec.policy.timeout == 9
    assert (driven(registry).ask(spec.name, cents=5).status, paid) == ("denied", [])
    asking = driven(registry, approver=lambda approval: approval.preview == "preview")
    assert (asking.ask(spec.name, cents=5).status, paid) == ("ok", [5])


def test_a_tool_round_a_tool_still_needs_approval(refund, paid):
    outer = FunctionTool(FunctionTool(refund, require_approval=True))
    assert outer.require_approval is True
    assert (outer.call(5).status, paid) == ("denied", [])


@pytest.mark.parametrize("own", [{"guards": iter([print])}, {"budget": Budget(calls=1)}])
def test_its_own_guards_or_budget_are_never_left_behind(registry, refund, own):
    tool = FunctionTool(refund, **own)
    for offer in (registry.wrap, registry.tool, FunctionTool, lambda tool: registry.wrap(tool, timeout=5)):
        with pytest.raises(ToolDefinitionError, match=f"Move {min(own)}= to the Executor"):
            offer(tool)
    assert len(registry) == 0
    [shown] = ModelCall(lambda prompt, request, tools: tools, tools=[tool])("Which?")
    assert shown["function"]["name"] == "refund"
    assert get_fun_schema("refund", tool) == tool.definition.func_parameters


def test_a_preview_for_a_tool_that_already_needs_approval(refund):
    inner = FunctionTool(refund, require_approval=True)
    outer = FunctionTool(inner, pre_execute_callback=lambda **_: "p", approver=lambda a: a.preview == "p")
    assert outer.call(5).status == "ok"


REDACTING = Guard(redact=lambda text: text.replace("4242", "****"))


def test_a_generators_items_pass_the_guards(run):
    def cards():
        yield "card 4242"

    assert list(run(FunctionTool(cards, guards=REDACTING)).output) == ["card ****"]
    assert next(FunctionTool(cards, guards=REDACTING).call().output) == "card ****"


async def test_an_async_generators_items_pass_the_guards():
    async def cards():
        yield "card 4242"

    tool = FunctionTool(cards, guards=REDACTING)
    assert [item async for item in (await tool.acall()).output] == ["card ****"]
    assert (await asyncio.to_thread(tool.call)).output == ["card ****"]
