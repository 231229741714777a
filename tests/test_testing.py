import pytest

from toolrail import Budget, Executor, ToolError
from toolrail.testing import Clock, stub


async def later(cents: int, tenant: str):
    raise AssertionError("the real tool ran")


def now(cents: int, tenant: str):
    raise AssertionError("the real tool ran")


@pytest.mark.parametrize(("fn", "isolation"), [(now, "thread"), (later, "thread"), (now, "process")])
def test_a_stub_keeps_the_schema_and_the_policies(driven, registry, fn, isolation):
    options = {
        "inject": {"tenant": lambda ctx: "acme"},
        "require_approval": lambda args, ctx: args["cents"] > 9,
    }
    registry.wrap(fn, name="pay", isolation=isolation, **options)
    executor = driven(registry)
    with stub(registry, "pay", returns="paid") as calls:
        assert [executor.ask("pay", cents=c).status for c in ("5", 50, "many")] == ["ok", "denied", "error"]
    assert calls == [{"cents": 5, "tenant": "acme"}]
    with stub(executor.executor, "pay", raises=ToolError("Declined.")):
        assert executor.ask("pay", cents=5).text == "Declined."
    with stub(registry, "pay", lambda cents, tenant: 2 * cents):
        assert executor.run("pay", {"cents": 4}) == 8
    assert "real tool ran" in str(executor.ask("pay", cents=5).error.__cause__)


@pytest.mark.parametrize("store", [None, "sqlite"])
def test_the_clock_moves_a_rate_limit_and_is_put_back(registry, store, sqlite_url):
    registry.wrap(lambda: "ok", name="ping")
    executor = Executor(registry, store=store and sqlite_url, budget=Budget(calls=1, window=3600))
    with Clock() as clock:
        start = clock.now()
        executor.run_sync("ping")
        clock.advance(3601)
        assert executor.run_sync("ping") == "ok"
    assert Clock().now() < start + 3600
