"""Django's connections and transactions, on a real Postgres. Run by test_django.py."""

import asyncio
import os
import time
from contextlib import nullcontext
from urllib.parse import urlsplit

import django
import psycopg
import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.conf import settings
from django.db import connection, models, transaction
from django.test import TestCase

from tests.probes import eventually
from toolrail import Executor, OwnerThread, Registry, ToolCall, ToolError, sandbox_exec

URL = urlsplit(os.environ["DATABASE_URL"])
DATABASE = {"NAME": URL.path[1:], "USER": URL.username, "HOST": URL.hostname, "PORT": URL.port}
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **DATABASE}})
django.setup()


class Refund(models.Model):
    invoice = models.IntegerField(unique=True)

    class Meta:
        app_label = "desk"


with connection.schema_editor() as editor:
    editor.create_model(Refund)
connection.close()


def sql(statement):
    with psycopg.connect(URL.geturl(), autocommit=True) as outside:
        return [value for (value,) in outside.execute(statement)]


OTHERS = (
    "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND backend_type = 'client backend'"
)


def committed():
    return sql("SELECT invoice FROM desk_refund ORDER BY 1")


@pytest.fixture(autouse=True)
def clean():
    sql("DELETE FROM desk_refund RETURNING 1")
    yield
    if not connection.in_atomic_block:  # a TestCase's own
        connection.close()


def refund(invoice: int):
    return Refund.objects.create(invoice=invoice).invoice


async def refund_async(invoice: int):
    return (await Refund.objects.acreate(invoice=invoice)).invoice


def refund_later(invoice: int):
    return refund_async(invoice)


def executor_of(fn, **options):
    registry = Registry()
    registry.wrap(fn, name="refund", **options)
    return Executor(registry)


def call(invoice):
    return ToolCall("refund", {"invoice": invoice})


@pytest.mark.parametrize(
    ("fn", "options"),
    [(refund, {}), (refund, {"timeout": 30}), (refund_async, {}), (refund_async, {"timeout": 30})],
)
def test_requests_leave_no_connection_open(fn, options):
    executor = executor_of(fn, parallel_safe=True, **options)
    for number in range(0, 12, 3):
        results = executor.call_many_sync([call(number), call(number + 1)])
        assert [result.status for result in [*results, executor.call_sync(call(number + 2))]] == ["ok"] * 3
        connection.close()  # as the end of a request does
    assert committed() == list(range(12))
    eventually(lambda: not sql(f"SELECT pid {OTHERS}"))


def test_an_owner_thread_closes_its_connection_too():
    class Desk:
        def refund(self, invoice: int):
            return refund(invoice)

    with OwnerThread() as thread:
        assert executor_of(thread.build(Desk).refund).call_sync(call(1)).output == 1
        eventually(lambda: not sql(f"SELECT pid {OTHERS}"))


def test_a_persistent_connection_is_kept_and_checked(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", 600)
    monkeypatch.setitem(connection.settings_dict, "CONN_HEALTH_CHECKS", True)
    executor = executor_of(refund)
    for number in range(3):
        assert asyncio.run(executor.call(call(number))).output == number
        assert sql(f"SELECT pg_terminate_backend(pid, 10000) {OTHERS}")
    monkeypatch.undo()
    assert asyncio.run(executor.call(call(3))).output == 3


@pytest.mark.parametrize("caller", ["sync", "async"])
@pytest.mark.parametrize("fn", [refund, refund_async, refund_later])
def test_tools_stay_in_the_callers_transaction(fn, caller):
    executor = executor_of(fn, parallel_safe=fn is not refund_later or caller == "sync")
    call_many = executor.call_many_sync if caller == "sync" else async_to_sync(executor.call_many)
    with transaction.atomic():
        assert [result.output for result in call_many([call(1), call(2)])] == [1, 2]
        assert (Refund.objects.count(), committed()) == (2, [])
        transaction.set_rollback(True)
    assert committed() == []


@pytest.mark.parametrize(("fn", "caller"), [(refund, "sync"), (refund, "async"), (refund_async, "sync")])
def test_a_timeout_is_refused_in_a_transaction_unless_the_tool_may_leave(fn, caller):
    def ask(executor):
        return (executor.call_sync if caller == "sync" else async_to_sync(executor.call))(call(1))

    with transaction.atomic():
        refused = ask(executor_of(fn, timeout=30))
        assert (refused.status, committed()) == ("error", [])
        assert "was not run" in refused.text and 'isolation="thread"' in refused.text
        assert ask(executor_of(fn, timeout=30, isolation="thread")).status == "ok"
        assert committed() == [1]


RECORDED = {"store": ({}, {"store": "memory://", "tenant": "main"}), "once": ({"once": True}, {})}


@pytest.mark.parametrize("how", RECORDED)
@pytest.mark.parametrize("caller", ["sync", "async"])
@pytest.mark.parametrize("fn", [refund, refund_async])
def test_a_record_never_says_ok_of_work_that_was_rolled_back(fn, caller, how):
    def ask(executor, invoice):
        return (executor.call_sync if caller == "sync" else async_to_sync(executor.call))(call(invoice))

    options, settings = RECORDED[how]
    executor = executor_of(fn, **options).replace(**settings)
    with transaction.atomic():
        assert ask(executor, 1).status == "ok"
        with transaction.atomic():
            assert ask(executor, 2).status == "ok"
            transaction.set_rollback(True)
    with transaction.atomic():
        assert ask(executor, 3).status == "ok"
        transaction.set_rollback(True)
    unknown = executor.approvals_sync("unknown")
    assert ([each.arguments["invoice"] for each in unknown], committed()) == ([2, 3], [1])
    assert ask(executor, 3).status == "unknown"
    executor.settle_sync(unknown[1].id, ran=False)
    assert (ask(executor, 3).status, sorted(committed())) == ("ok", [1, 3])


@pytest.mark.parametrize("block", [nullcontext, transaction.atomic])
def test_a_recorded_call_runs_where_the_application_commits_by_hand(block):
    executor = executor_of(refund, once=True)
    transaction.set_autocommit(False)
    with block():
        assert executor.call_sync(call(1)).status == "ok"
    transaction.commit()
    connection.close()
    connection.connect()
    assert (executor.approvals_sync("unknown"), committed()) == ([], [1])


def test_a_read_in_a_transaction_that_rolls_back_needs_no_person():
    executor = executor_of(lambda: Refund.objects.count(), idempotent=True).replace(store="memory://")
    with transaction.atomic():
        executor.call_sync(ToolCall("refund", key="k"))
        transaction.set_rollback(True)
    assert executor.approvals_sync("unknown") == []


def test_an_idempotent_call_that_was_rolled_back_is_not_replayed():
    executor, keyed = executor_of(refund, idempotent=True), ToolCall("refund", {"invoice": 1}, key="k")
    with transaction.atomic():
        executor.call_sync(keyed)
        transaction.set_rollback(True)
    assert (executor.call_sync(keyed).reused, committed()) == (False, [1])


def test_an_idempotent_tool_reads_the_callers_transaction():
    executor = executor_of(lambda: Refund.objects.count(), idempotent=True).replace(store="memory://")
    with transaction.atomic():
        refund(1)
        assert executor.run_sync("refund") == 1


def test_an_unknown_outcome_does_not_make_later_plain_calls_recorded():
    def unsure(invoice: int):
        if invoice == 1:
            raise TimeoutError
        return refund(invoice)

    executor = executor_of(unsure)
    with transaction.atomic():
        assert [executor.call_sync(call(n)).status for n in (1, 2)] == ["unknown", "ok"]


def test_a_programs_calls_and_nested_calls_stay_in_the_transaction():
    async def delegating(invoice: int):
        return await executor_of(refund).run("refund", {"invoice": invoice})

    program = "import asyncio\nawait asyncio.gather(refund(invoice=1), refund(invoice=2))"
    with transaction.atomic():
        assert sandbox_exec(program, executor_of(refund, parallel_safe=True)).output == [1, 2]
        assert executor_of(delegating).call_sync(call(3)).output == 3
        assert (Refund.objects.count(), committed()) == (3, [])


def test_a_database_error_does_not_break_the_callers_transaction():
    def careful(invoice: int):
        refund(invoice)
        raise ToolError("written, then refused")

    executor = executor_of(refund)
    with transaction.atomic():
        assert [executor.call_sync(call(n)).status for n in (1, 1, 2)] == ["ok", "error", "ok"]
        assert executor_of(careful).call_sync(call(3)).status == "error"
    assert committed() == [1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"errors": KeyError}, {"unknown_on": KeyError}])
def test_an_exception_undoes_the_tools_half_done_writes(options):
    def failing(invoice: int):
        refund(invoice)
        raise KeyError

    with transaction.atomic():
        refund(1)
        assert executor_of(failing, **options).call_sync(call(2)).status != "ok"
    assert committed() == [1]


def test_writes_stay_if_only_the_result_is_lost():
    with transaction.atomic():
        result = executor_of(refund, result=lambda invoice: 1 / 0).call_sync(call(1))
    assert "The tool ran" in result.text and committed() == [1]


def test_a_lost_connection_leaves_the_outcome_unknown():
    @transaction.atomic
    def cut_off(invoice: int):
        refund(invoice)
        sql(f"SELECT pg_terminate_backend({connection.connection.info.backend_pid}, 10000)")

    assert executor_of(cut_off).call_sync(call(1)).status == "unknown"


def test_atomic_can_be_injected():
    def failing(invoice: int, block):
        refund(invoice)
        raise ToolError("no")

    executor = executor_of(failing, inject={"block": lambda ctx: transaction.atomic()}, timeout=30)
    assert (executor.call_sync(call(1)).text, committed()) == ("no", [])


def test_an_async_tools_deadline_holds_while_its_query_runs():
    async def slow(invoice: int):
        await sync_to_async(time.sleep)(20)

    started = time.monotonic()
    assert executor_of(slow, timeout=0.1).call_sync(call(1)).status == "unknown"
    assert time.monotonic() - started < 15


@pytest.mark.parametrize("options", [{}, {"timeout": 30}])
def test_a_sync_view_under_asgi_can_call_an_async_tool(options):
    def view():
        output = executor_of(refund_async, **options).call_sync(call(1)).output
        connection.close()
        return output, async_to_sync(running_loop)()

    async def running_loop():
        return asyncio.get_running_loop()

    async def handler():
        async with ThreadSensitiveContext():
            assert await sync_to_async(view)() == (1, asyncio.get_running_loop())

    asyncio.run(handler())


@pytest.mark.parametrize("is_async", [False, True])
def test_an_async_view_gets_the_rows_of_a_queryset(is_async):
    def rows():
        return {"rows": Refund.objects.values("invoice")}

    async def rows_async():
        return rows()

    async def view():
        async with ThreadSensitiveContext():
            answers = (await executor.call(ToolCall("refund"))).text, await executor.run("refund")
            await sync_to_async(lambda: connection.close())()
            return answers

    refund(4)
    executor = executor_of(rows_async if is_async else rows)
    assert asyncio.run(view()) == ('{"rows":[{"invoice":4}]}', {"rows": [{"invoice": 4}]})


class TestInDjangosOwnTests(TestCase):
    def test_a_durable_tool_runs(self):
        assert executor_of(transaction.atomic(durable=True)(refund)).call_sync(call(1)).output == 1

    def test_a_recorded_call_runs(self):
        assert executor_of(refund, once=True).call_sync(call(1)).output == 1
        assert (Refund.objects.count(), committed()) == (1, [])

    async def test_an_async_test_sees_a_sync_tools_rows(self):
        await executor_of(refund).call(call(1))
        assert (await Refund.objects.acount(), committed()) == (1, [])
