"""Injectors that are entered for each attempt, and previews that read them."""

import asyncio
import contextlib
import os
import sqlite3
import threading

import httpx
import pytest

from tests.probes import eventually
from toolrail import Executor, ToolCall, ToolContext, ToolDefinitionError, ToolError


class Journal(list):
    """Makes one injector of each kind, which all note what happens to them."""

    failure_on_leaving = None

    def generator(self, ctx):
        self.append("enter")
        try:
            yield f"db-of-{ctx.user}"
        except BaseException as error:  # It tries to swallow the error.
            self.append(type(error).__name__)
        else:
            if self.failure_on_leaving:
                raise self.failure_on_leaving
            self.append("commit")

    def manager(self, ctx):
        return contextlib.contextmanager(self.generator)(ctx)

    async def async_generator(self, ctx):
        task = asyncio.current_task()
        with self.manager(ctx) as value:
            await asyncio.sleep(0)
            yield value
        assert asyncio.current_task() is task

    def async_manager(self, ctx):
        return contextlib.asynccontextmanager(self.async_generator)(ctx)

    @property
    def cls(journal):
        class Unit:
            def __init__(self, ctx):
                self.inner = journal.manager(ctx)

            def __enter__(self):
                return self.inner.__enter__()

            def __exit__(self, *raised):
                return self.inner.__exit__(*raised)

            def commit(self): ...

        return Unit


@pytest.fixture
def journal():
    return Journal()


@pytest.fixture(params=["generator", "manager", "async_generator", "async_manager", "cls"])
def injector(request, journal):
    return getattr(journal, request.param)


@pytest.fixture(params=["sync", "async", "timed", "inline"])
def define(request, registry, injector):
    def define(body, **options):
        def plain(db):
            return body(db)

        async def awaiting(db):
            return body(db)

        options |= {"timed": {"timeout": 30}, "inline": {"isolation": "inline"}}.get(request.param, {})
        fn = awaiting if request.param == "async" else plain
        registry.wrap(fn, name="pay", inject={"db": injector}, **options)

    return define


ann = ToolContext("run", "ann")


def test_each_attempt_has_its_own_scope_which_sees_the_error(driven, registry, define, journal):
    def body(db):
        journal.append(db)
        if len(journal) == 2:
            raise KeyError
        return {"rows": (journal.append("read") or row for row in [1])}

    define(body, retries=1, retry_on=KeyError, backoff=0)
    assert driven(registry).ask("pay", ann).output == {"rows": [1]}
    assert journal == ["enter", "db-of-ann", "KeyError", "enter", "db-of-ann", "read", "commit"]


def test_a_commit_that_fails_is_never_stored_as_a_success(driven, registry, define, journal):
    journal.failure_on_leaving = sqlite3.IntegrityError("secret")
    define(lambda db: "paid")
    executor = driven(registry, store="memory://", tenant="main")
    result = executor.call(ToolCall("pay", key="k"), ann)
    assert (result.status, result.error.__cause__) == ("error", journal.failure_on_leaving)
    assert "secret" not in result.text
    assert [record.status for record in executor.history()] == ["error"]


def test_a_scope_cannot_swallow_an_error_and_its_value_is_masked(driven, registry, define):
    def body(db):
        raise ToolError(f"{db} is locked")

    define(body)
    assert driven(registry).ask("pay", ann).text == "[hidden] is locked"


@pytest.mark.parametrize("fails", [False, True])
async def test_a_late_result_counts_only_once_its_scope_has_ended_well(registry, injector, journal, fails):
    go_on = threading.Event()
    journal.failure_on_leaving = ValueError() if fails else None
    registry.wrap(lambda db: go_on.wait(), name="pay", inject={"db": injector}, timeout=0.2)
    executor = Executor(registry, store="memory://", tenant="main")
    assert (await executor.call(ToolCall("pay"), ann)).status == "unknown"
    assert "commit" not in journal
    go_on.set()
    await asyncio.to_thread(eventually, lambda: executor.history_sync()[0].status in ("ok", "error"))
    assert (await executor.history())[0].status == ("error" if fails else "ok")


def test_an_async_tool_that_times_out_is_rolled_back(driven, registry, injector, journal):
    async def pay(db):
        await asyncio.sleep(30)

    registry.wrap(pay, inject={"db": injector}, timeout=0.2)
    assert driven(registry).ask("pay", ann).status == "unknown"
    assert journal == ["enter", "CancelledError"]


def test_a_sync_scope_is_on_the_tools_own_thread(driven, registry):
    def connection(ctx):
        with contextlib.closing(sqlite3.connect(":memory:")) as db:  # It refuses any other thread.
            yield db

    registry.wrap(lambda db: db.execute("SELECT 7"), name="read", inject={"db": connection}, timeout=30)
    assert driven(registry).run("read") == [(7,)]


async def test_an_async_scope_of_a_sync_tool_is_on_the_callers_loop(registry):
    async def loop(ctx):
        yield id(asyncio.get_running_loop())

    registry.wrap(lambda db: db, name="where", inject={"db": loop})
    assert await Executor(registry).run("where") == id(asyncio.get_running_loop())


def test_when_entering_fails_the_tool_did_not_run(driven, registry, journal):
    def exhausted(ctx):
        raise TimeoutError("no free connection")
        yield

    inject = {"first": journal.generator, "db": exhausted}
    registry.wrap(lambda first, db: journal.append("ran"), name="pay", inject=inject)
    executor = driven(registry)
    for _ in range(2):
        result = executor.ask("pay", ann)
        assert (result.status, result.text) == ("error", "pay was not run because of an internal error.")
    assert journal == ["enter", "TimeoutError"] * 2


def test_a_deadline_while_entering_is_no_unknown_outcome(driven, registry):
    async def stuck(ctx):
        yield await asyncio.sleep(30)

    async def pay(db): ...

    registry.wrap(pay, inject={"db": stuck}, timeout=0.05)
    result = driven(registry).ask("pay", ann)
    assert (result.status, "was not run" in result.text) == ("error", True)


def test_work_stands_when_only_its_result_is_lost(driven, registry, journal):
    registry.wrap(lambda db: 0, name="pay", inject={"db": journal.generator}, result=lambda n: 1 / n)
    assert "The tool ran" in driven(registry).ask("pay", ann).text
    assert journal == ["enter", "commit"]


def test_a_shared_client_or_connection_is_never_entered(driven, registry):
    lock = contextlib.nullcontext("entered")
    with httpx.Client() as client, contextlib.closing(sqlite3.connect(":memory:")) as db:
        for name, shared in {"client": client, "db": db, "bare": lock}.items():
            registry.wrap(lambda it: id(it), name=name, inject={"it": lambda ctx, it=shared: it})
            assert driven(registry).run(name) == id(shared)
        assert not client.is_closed


def test_nothing_is_entered_for_a_call_that_waits_and_it_resumes_only_for_its_state(
    driven, registry, journal
):
    registry.wrap(lambda db: db, name="pay", inject={"db": lambda ctx: Journal.generator(journal, ctx)})
    registry.wrap(registry.get("pay"), name="held", require_approval=True)
    executor = driven(registry).executor.pausable
    acme, other = (ToolContext("run", "ann", {"shop": shop}) for shop in ("acme", "other"))
    id = executor.call_sync(ToolCall("held"), acme).approval_id
    executor.approve_sync(id, by="bob")
    assert (executor.resume_sync(id, other).status != "ok", journal) == (True, [])
    assert executor.resume_sync(id, acme).output == "db-of-ann"


def test_a_cached_result_is_not_shared_across_states(driven, registry):
    def shop(ctx):
        yield ctx.state["shop"]

    registry.wrap(lambda db: db, name="whose", inject={"db": shop}, cache_ttl=60)
    executor = driven(registry, tenant="main")
    results = [executor.ask("whose", ToolContext("run", state={"shop": name})) for name in "aab"]
    assert [(each.output, each.reused) for each in results] == [("a", False), ("a", True), ("b", False)]


def test_a_process_tool_enters_its_scope_in_the_worker(driven, registry):
    def pid(ctx):
        yield os.getpid()
        if ctx.user == "bob":
            raise ToolError("not committed")

    registry.wrap(lambda db: [db, os.getpid()], name="where", inject={"db": pid}, isolation="process")
    entered_in, ran_in = driven(registry).run("where", "", ann)
    assert entered_in == ran_in != os.getpid()
    assert driven(registry).ask("where", ToolContext(user="bob")).text == "not committed"


async def test_invoke_enters_scopes_too(registry, injector, journal):
    spec = registry.wrap(lambda db: db, name="pay", inject={"db": injector})
    assert (await spec.invoke({}, ann), journal) == ("db-of-ann", ["enter", "commit"])


def refund(invoice: int, cents: int, db, token): ...


def annotated(cents, caller: ToolContext):
    return [cents, caller.user]


async def awaiting(db):
    return db


@pytest.mark.parametrize(
    ("preview", "shown", "enters"),
    [
        (lambda cents, ctx, token: [cents, ctx.user, token], [5, "ann", "t"], False),
        (annotated, [5, "ann"], False),
        (lambda **all: all, {"invoice": 1, "cents": 5}, False),
        ("{cents} cents".format, "5 cents", False),
        (lambda invoice, db: [invoice, db], [1, "db-of-ann"], True),
        (awaiting, "db-of-ann", True),
    ],
)
def test_a_preview_gets_what_it_names(driven, registry, injector, journal, preview, shown, enters):
    seen = []
    inject = {"db": injector, "token": lambda ctx: "t"}
    registry.wrap(refund, inject=inject, require_approval=True, preview=preview)
    executor = driven(registry, approver=lambda approval: bool(seen.append(approval.preview)))
    executor.ask("refund", ann, invoice=1, cents=5)
    assert (seen, journal) == ([shown], ["enter", "commit"] * enters)


@pytest.mark.parametrize(
    ("preview", "problem"),
    [
        (lambda cent: 0, "needs 'cent'.*Did you mean 'cents'"),
        (lambda args, ctx: 0, "needs 'args'.*invoice, cents, db, ctx"),
        (lambda token: 0, "needs 'token'"),
        (lambda cents, /: 0, "positional-only"),
    ],
)
def test_a_preview_that_could_not_be_called_raises_at_definition(registry, preview, problem):
    with pytest.raises(ToolDefinitionError, match=f"'refund'.*{problem}"):
        registry.wrap(refund, inject={"db": id}, fixed={"token": "t"}, require_approval=True, preview=preview)
