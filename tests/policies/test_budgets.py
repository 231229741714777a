import time
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import partial

import pytest

from tests.probes import at_once
from toolrail import Budget, BudgetExceeded, Executor, ToolCall, ToolContext, ToolDefinitionError


@pytest.fixture
def tools(registry):
    registry.wrap(lambda: "ok", name="read", parallel_safe=True, cost=0.1, tags="cheap")
    registry.wrap(lambda amount: "ok", name="pay", cost=lambda args, ctx: args["amount"], kind="money")
    return registry


def granted(results):
    return sum(result.status == "ok" for result in results)


@pytest.mark.parametrize("store", [None, "sqlite"])
def test_a_budget_is_exact_under_parallel_calls(driven, tools, store, sqlite_url):
    executor = driven(tools, budget=Budget(calls=25), store=store and sqlite_url)
    batches = at_once(*[partial(executor.call_many, [ToolCall("read")] * 20, ToolContext("run"))] * 3)
    assert sum(map(granted, batches)) == 25
    refused = executor.ask("read", ToolContext("run"))
    assert (refused.status, type(refused.error)) == ("denied", BudgetExceeded)
    assert "25 calls per run" in refused.text
    assert executor.ask("read", ToolContext("another")).status == "ok"


def test_calls_with_no_context_count(driven, tools):
    executor = driven(tools, budget=Budget(calls=3))
    assert granted(executor.ask("read") for _ in range(30)) == 3


def test_a_stored_budget_survives_a_restart_and_a_raised_limit(driven, tools, sqlite_url):
    def spend(limit):
        executor = driven(tools, budget=Budget(calls=limit), store=sqlite_url)
        return granted(executor.ask("read", ToolContext("run")) for _ in range(5))

    assert [spend(3), spend(3), spend(4)] == [3, 0, 1]


@pytest.mark.parametrize(
    ("per", "expected"),
    [("run", 4), ("user", 3), ("tenant", 2), ("tool", 2), ("all", 1), (("user", "tool"), 6)],
)
def test_each_scope_has_its_own_allowance(driven, tools, per, expected):
    executor = driven(tools, budget=Budget(calls=1, per=per), tenant=lambda ctx: ctx.state["tenant"])
    callers = [("r1", "ann", "a"), ("r2", "ann", "a"), ("r3", "bob", "a"), ("r3", "ann", "b")]
    calls = [ToolCall("read"), ToolCall("pay", {"amount": 1})]
    contexts = [ToolContext(run, user, {"tenant": tenant}) for run, user, tenant in callers]
    assert sum(granted(executor.call_many(calls, ctx)) for ctx in contexts) == expected


def test_costs_add_up_exactly(driven, tools):
    executor = driven(tools, budget=Budget(cost=0.3))
    assert granted(executor.ask("read") for _ in range(5)) == 3


def test_a_refused_call_spends_nothing_of_any_budget(driven, tools):
    executor = driven(tools, budget=[Budget(calls=2), Budget(cost=Decimal("10"), kinds="money")])
    statuses = [executor.ask("pay", amount=amount).status for amount in (11, -5, "x", 6, 5, 4, 0)]
    assert statuses == ["denied", "error", "error", "ok", "denied", "ok", "denied"]


def test_a_window_makes_a_rate_limit(driven, tools):
    executor = driven(tools, budget=Budget(calls=2, window=1, per="user", tags="cheap"))
    results = executor.call_many([ToolCall("read")] * 3)
    assert granted(results) == 2
    assert any("Try again later" in result.text for result in results)
    assert executor.ask("pay", amount=1).status == "ok"
    time.sleep(1.05)
    assert executor.ask("read").status == "ok"


def test_a_twin_executor_shares_the_counts(tools):
    executor = Executor(tools, budget=Budget(calls=1))
    assert executor.call_sync(ToolCall("read")).status == "ok"
    assert executor.pausable.call_sync(ToolCall("read")).status == "denied"


@pytest.mark.parametrize(
    "budget",
    [
        lambda: Budget(),
        lambda: Budget(calls=-1),
        lambda: Budget(calls=True),
        lambda: Budget(cost=float("nan")),
        lambda: Budget(calls=1, per="day"),
        lambda: Budget(calls=1, window=0),
        lambda: Budget(calls=1, per="tenant"),
        lambda: Budget(calls=1, names="pya"),
        lambda: Budget(cost=1, names="free"),
        lambda: [Budget(calls=1), Budget(calls=2)],
    ],
)
def test_a_budget_that_cannot_be_enforced_fails_at_construction(tools, budget):
    tools.wrap(lambda: None, name="free")
    with pytest.raises(ToolDefinitionError):
        Executor(tools, budget=budget())


def test_costs_are_exact_whatever_the_decimal_context(driven, tools):
    with localcontext(prec=4):
        executor = driven(tools, budget=Budget(cost=10_000))
        assert executor.ask("pay", amount=10_004.99).status == "denied"


def test_a_cost_may_be_a_fraction(driven, tools):
    executor = driven(tools, budget=Budget(cost=Fraction(1, 4)))
    assert granted(executor.ask("read") for _ in range(5)) == 2
