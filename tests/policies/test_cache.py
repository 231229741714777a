import dataclasses
import datetime as dt
import time
import uuid
from decimal import Decimal
from functools import partial

import pytest
from pydantic import BaseModel, PrivateAttr, SecretStr

from tests.probes import at_once
from toolrail import Budget, Registry, StoreError, ToolCall, ToolContext
from toolrail.stores import SQLiteStore


class Quote(BaseModel):
    day: dt.date
    runs: list[int]


def quoting(registry, pause=0.0, **options):
    runs = []

    def quote(symbol: str, days: int = 1) -> Quote:
        time.sleep(pause)
        runs.append(len(runs))
        if symbol == "bad":
            raise LookupError(symbol)
        return Quote(day=dt.date(2030, 1, days), runs=list(runs))

    registry.wrap(quote, **{"cache_ttl": 60, "parallel_safe": True} | options)
    return runs


def test_equal_calls_are_served_a_copy_and_cost_nothing(driven, registry):
    runs = quoting(registry)
    executor = driven(registry, budget=Budget(calls=2))
    executor.run("quote", {"symbol": "a"}).runs.append("changed")
    again = executor.call(ToolCall("quote", '{"days": 1, "symbol": "a"}', id="c2"), ToolContext("another"))
    assert (again.reused, again.call.id, again.output.runs) == (True, "c2", [0])
    assert again.text == '{"day":"2030-01-01","runs":[0]}'
    assert not executor.ask("quote", symbol="b").reused
    assert len(runs) == 2


def test_entries_expire_and_errors_are_not_kept(driven, registry, clock):
    runs = quoting(registry)
    executor = driven(registry)
    for symbol in ("a", "bad", "bad"):
        executor.ask("quote", symbol=symbol)
    clock.advance(61)
    executor.ask("quote", symbol="a")
    assert len(runs) == 4


@pytest.mark.parametrize("symbol", ["a", "bad"])
def test_equal_calls_in_flight_share_one_execution(driven, registry, symbol):
    runs = quoting(registry, pause=0.5)
    results = driven(registry).call_many([ToolCall("quote", {"symbol": symbol})] * 5)
    assert (len(runs), len({result.text for result in results})) == (1, 1)


def test_different_calls_do_not_wait_for_each_other(driven, registry):
    runs = quoting(registry, pause=0.05)
    executor = driven(registry)
    at_once(*(partial(executor.ask, "quote", symbol=symbol) for symbol in "abab"))
    assert len(runs) == 2


class Handle:
    __slots__ = ("tenant",)

    def __init__(self, tenant):
        self.tenant = tenant


def by_injection(tenant):
    return tenant.tenant if isinstance(tenant, Handle) else tenant


def by_context(ctx: ToolContext):
    return ctx.state["tenant"]


@pytest.mark.parametrize("settings", [{}, {"tenant": lambda ctx: ctx.state["tenant"]}])
@pytest.mark.parametrize(
    ("fn", "inject"),
    [
        (by_context, {}),
        (by_injection, {"tenant": lambda ctx: ctx.state["tenant"]}),
        (by_injection, {"tenant": lambda ctx: Handle(ctx.state["tenant"])}),
    ],
)
def test_no_tenant_sees_anothers_result(driven, registry, fn, inject, settings):
    registry.wrap(fn, name="who", inject=inject, cache_ttl=60)
    executor = driven(registry, **settings)
    contexts = [ToolContext("run", "admin", {"tenant": tenant}) for tenant in "abab"]
    assert [executor.run("who", {}, ctx) for ctx in contexts] == list("abab")


class Client(BaseModel):
    _account: str = PrivateAttr()


@dataclasses.dataclass
class Session:
    peers: list = dataclasses.field(default_factory=list)


def holding(box, account):
    box._account = account
    return box


def tangled(account):
    sessions = [Session() for _ in range(30)]
    for session in sessions:
        session.peers = sessions
    sessions[0].peers = [*sessions, account]
    return sessions[0]


@pytest.mark.parametrize("settings", [{}, {"tenant": lambda ctx: "acme"}])
@pytest.mark.parametrize(
    "make",
    [
        Decimal,
        lambda n: uuid.UUID(int=int(n)),
        lambda n: {"id": n},
        Handle,
        lambda n: holding(Client(), n),
        tangled,
    ],
)
def test_every_kind_of_injected_value_keeps_accounts_apart(driven, registry, make, settings):
    registry.wrap(
        lambda account: 0, name="balance", cache_ttl=60, inject={"account": lambda ctx: make(asked)}
    )
    executor, results = driven(registry, **settings), []
    for asked in "12":  # noqa: B007 (the injector reads it)
        results.append(executor.ask("balance"))
    assert [(result.status, result.reused) for result in results] == [("ok", False)] * 2


def test_no_user_sees_anothers_result(driven, registry):
    quoting(registry)
    executor = driven(registry)
    results = [executor.ask("quote", ToolContext(user=user), symbol="a") for user in ("a", "b", None, "a")]
    assert [result.reused for result in results] == [False, False, False, True]


def test_secrets_and_lookalike_values_have_keys_of_their_own(driven, registry):
    @registry.tool(cache_ttl=60)
    def reveal(secret: SecretStr, value: bool | int | float | str = 0):
        return f"{secret.get_secret_value()}{value!r}"

    executor = driven(registry)
    asked = [("a", 1), ("b", 1), ("a", True), ("a", 1.5), ("a", "1")]
    assert [executor.ask("reveal", secret=s, value=v).text for s, v in asked] == [
        f"{s}{v!r}" for s, v in asked
    ]


def test_a_store_shares_results_with_their_types(driven, sqlite_url):
    results = []
    for _ in range(2):
        quoting(registry := Registry())
        results.append(driven(registry, store=sqlite_url, tenant="main").ask("quote", symbol="a"))
    assert (results[1].reused, results[1].output, results[1].text) == (
        True,
        results[0].output,
        results[0].text,
    )


def test_registries_made_for_each_tenant_can_share_a_store(driven, sqlite_url):
    class Account:
        def __init__(self, tenant):
            self.tenant = tenant

        def whose(self):
            return self.tenant

    for tenant in "ab":
        registry = Registry()
        registry.wrap(Account(tenant).whose, cache_ttl=60)
        registry.wrap(by_injection, fixed={"tenant": tenant}, cache_ttl=60)
        executor = driven(registry, store=sqlite_url, tenant=tenant)
        assert [executor.run("whose"), executor.run("by_injection")] == [tenant, tenant]


def test_a_cache_that_fails_is_a_miss(driven, registry, tmp_path):
    class NoCache(SQLiteStore):
        def cached(self, *args):
            raise StoreError("down")

        cache = cached

    quoting(registry)
    executor = driven(registry, store=NoCache(tmp_path / "tools.db"), tenant="main")
    assert executor.ask("quote", symbol="a").status == "ok"


def test_tools_of_one_name_share_results_only_if_they_do_the_same(driven, sqlite_url):
    def row():
        return {"name": "Ola", "ssn": "123"}

    def only(field):
        return lambda row: row[field]

    def name_of(row):
        return row["name"]

    shapes = [None, name_of, lambda row: row["ssn"], lambda row: row["name"], only("ssn"), only("name")]
    for fn, result in [*((row, shape) for shape in shapes), (lambda: "nobody", None)]:
        registry = Registry()
        registry.wrap(fn, name="person", result=result, cache_ttl=60)
        has_names = fn is row and result in (None, name_of)  # only then can another process tell what it is
        reused = [driven(registry, store=sqlite_url).ask("person").reused for _ in range(2)]
        assert reused == [False, has_names]


def test_the_order_of_a_dicts_keys_counts(driven, registry):
    @registry.tool(cache_ttl=60)
    def find(sort: dict[str, int]):
        return list(sort)

    executor = driven(registry)
    for order in (["price", "date"], ["date", "price"]):
        assert executor.run("find", {"sort": dict.fromkeys(order, 1)}) == order


def test_the_state_counts_with_no_tenant_named_and_the_run_for_a_tool_that_can_read_it(driven, registry):
    registry.wrap(lambda: 0, name="revenue", cache_ttl=60)

    @registry.tool(cache_ttl=60)
    def cart(ctx: ToolContext):
        return ctx.run_id

    executor = driven(registry)
    assert [executor.ask("revenue", ToolContext(state={"t": t})).reused for t in "aba"] == [
        False,
        False,
        True,
    ]
    assert [executor.run("cart", {}, ToolContext(run)) for run in "aba"] == list("aba")


def test_an_injected_object_counts_as_itself(driven, registry):
    class Pool:
        pass

    pools = {"a": Pool(), "b": Pool()}
    registry.wrap(lambda db: 0, name="read", cache_ttl=60, inject={"db": lambda ctx: pools[ctx.state["db"]]})
    executor = driven(registry, tenant="main")
    assert [executor.ask("read", ToolContext(state={"db": db})).reused for db in "aba"] == [
        False,
        False,
        True,
    ]
