"""Migrating a store of format 1, and the callers of what was in it."""

import itertools
import multiprocessing
import os
import signal
import sqlite3
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from uuid import UUID

import pytest
import redis
from pydantic import SecretStr

from tests.stores import stored_tenants
from tests.stores.stored_shop import ANN, refund, restored, shop
from tests.stores.stored_tenants import PROGRAM, RAN, TRANSFER, caller, labelled, named, plain
from toolrail import ApprovalError, Executor, Registry, ToolCall, ToolContext, code_mode
from toolrail._core.ledger.record import Record
from toolrail.stores import CallQuery, _sqlite_file, _sqlite_schema, open_store
from toolrail.testing import Clock

FILES = Path(__file__).with_name("format_1")
FORK = multiprocessing.get_context("fork")


@pytest.fixture(params=["sqlite", "redis"])
def kind(request):
    return request.param


@pytest.fixture
def old(kind, tmp_path):
    with restored(FILES, kind, tmp_path) as stored:
        yield stored


@pytest.fixture
def tenants(kind, tmp_path):
    RAN.clear()
    with restored(FILES / "tenants", kind, tmp_path) as stored:
        yield stored


def contents(url):
    with closing(open_store(url)) as store:
        return store.find_calls(CallQuery()), dict(store.scan(""))


def in_a_child(work):
    process = FORK.Process(target=work)
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize("files", [FILES, FILES / "tenants"], ids=["shop", "tenants"])
def test_each_row_is_as_the_ledger_would_write_it(files, kind, tmp_path):
    with restored(files, kind, tmp_path) as stored:
        rows, _ = contents(stored.url)
    assert len(rows) == (9 if files == FILES else 14)
    for row in rows:
        record = Record.from_row(row)
        assert vars(record).keys() <= Record.__annotations__.keys()
        assert record.to_row()._replace(body="") == row._replace(body="")
        assert (record.request is None) == (row.keep_until is not None)


def test_a_kill_at_any_step_loses_nothing(kind, tmp_path):
    def open_and_die(url, step):
        steps = itertools.count()

        def dying(function):
            def call(*args, **options):
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*args, **options)

            return call

        redis.Redis.execute_command = dying(redis.Redis.execute_command)
        for name in ("write_calls", "index_recent", "encode"):
            setattr(_sqlite_schema, name, dying(getattr(_sqlite_schema, name)))
        _sqlite_file.SQLiteFile.empty_log = dying(_sqlite_file.SQLiteFile.empty_log)
        open_store(url)

    outcomes = []
    for step in itertools.count():
        (folder := tmp_path / str(step)).mkdir()
        with restored(FILES, kind, folder) as (url, _, server):
            code = in_a_child(lambda: open_and_die(url, step))  # noqa: B023
            outcomes.append(contents(url))
            assert server is None or server.command("KEYS", "*:record:*") == []
            statuses = [shop(url)[0].call_sync(ToolCall("scan", {}), ANN).status for _ in range(2)]
            assert statuses == ["ok", "denied"]
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert len(outcomes) > 5
    assert all(outcome == outcomes[-1] for outcome in outcomes)


def test_processes_that_open_it_together_migrate_it_once(old):
    def resume():
        start.wait()
        executor, ran = shop(old.url)
        runs.put((executor.resume_sync(old.ids["approved"], ANN).status, len(ran)))

    start, runs = FORK.Barrier(4), FORK.Queue()
    processes = [FORK.Process(target=resume) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert sorted(runs.get() for _ in processes) == [("ok", 0)] * 3 + [("ok", 1)]
    assert len(shop(old.url)[0].approvals_sync(None)) == 6


def test_what_an_old_replica_does_before_each_write_fails(old):
    if old.server is not None:
        open_store(old.url)
        assert old.server.command("GET", "toolrail:format") == "2"
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            old.server.command("HMGET", "toolrail:epoch", "label", "writes")
        return
    with closing(sqlite3.connect(old.url.removeprefix("sqlite:///"))) as connected:
        assert connected.execute("SELECT * FROM records").fetchall()
        open_store(old.url)
        assert connected.execute("PRAGMA user_version").fetchall() == [(2,)]
        for table in ("records", "counters", "cache"):
            with pytest.raises(sqlite3.OperationalError, match="no such table"):
                connected.execute(f"SELECT * FROM {table}")


def test_a_damaged_entry_is_kept_and_the_rest_migrate(tmp_path, caplog):
    with restored(FILES, "sqlite", tmp_path) as (url, _, _):
        with closing(sqlite3.connect(tmp_path / "tools.db")) as database, database:
            database.execute("INSERT INTO records VALUES (?, ?, 9e999)", (b"approval:bad", b'{"version": 1'))
        rows, entries = contents(url)
    assert (len(rows), entries["approval:bad"]) == (9, '{"version": 1')
    assert "approval:bad" in caplog.text


def test_what_had_expired_does_not_run(tmp_path):
    with restored(FILES, "sqlite", tmp_path) as (url, ids, _), Clock() as clock:
        with closing(sqlite3.connect(tmp_path / "tools.db")) as database:
            [(expires,)] = database.execute("SELECT max(expires) FROM counters WHERE sliding")
        clock.advance(expires + 60 - time.time())
        executor, ran = shop(url)
        assert "expired" in executor.resume_sync(ids["approved"], ANN).text
        assert ([each.id for each in executor.approvals_sync("unknown")], ran) == ([ids["unknown"]], [])


def test_an_equal_call_meets_an_old_record(old):
    executor, ran = shop(old.url)
    assert executor.call_sync(refund(5), ANN).status == "unknown"
    assert "photo" in executor.call_sync(refund(3), ANN).text
    assert executor.call_sync(refund(2), ANN).status == "ok"
    assert executor.call_sync(refund(4), ANN).status == "pending"
    assert ran == [2]
    executor.settle_sync(old.ids["unknown"], ran=True)
    assert executor.resume_sync(old.ids["unknown"], ANN).status == "ok"


def test_a_named_tenant_and_its_injected_values_are_checked(tenants):
    executor, id = named(tenants.url), tenants.ids["named"]
    others = [
        caller("globex", customer=UUID(int=1)),
        caller("acme", customer=UUID(int=2)),
        ToolContext("another chat", "ann", {"tenant": "acme", "customer": UUID(int=1)}),
        ToolContext("chat", "bob", {"tenant": "acme", "customer": UUID(int=1)}),
    ]
    assert [executor.resume_sync(id, other).status for other in others] == ["denied"] * 4
    assert executor.resume_sync(id, caller("acme", customer=UUID(int=1))).status == "ok"
    assert executor.resume_sync(tenants.ids["injected object"], caller(8)).status == "denied"
    assert executor.resume_sync(tenants.ids["injected object"], caller(7)).status == "ok"
    assert RAN == ["transfer with 1234", "7 erases a"]
    look_up = ToolCall("look_up", {"invoice": 1})
    assert [executor.call_sync(look_up, caller(name)).status for name in ("acme", "globex")] == [
        "denied",
        "ok",
    ]
    with pytest.raises(ApprovalError, match="declared"):
        executor.assign_sync(id, "globex")


def test_a_call_that_held_a_secret_goes_on_only_when_it_is_made_again(tenants):
    executor, ctx = named(tenants.url), caller("acme", customer=UUID(int=1))
    assert "same call again" in executor.resume_sync(tenants.ids["secret object"], ctx).text
    calls = [ToolCall("transfer", {**TRANSFER, "pin": SecretStr(pin)}) for pin in ("0000", "5678")]
    assert [executor.call_sync(call, ctx).status for call in calls] == ["pending", "ok"]
    assert RAN == ["transfer with 5678"]


@pytest.mark.parametrize("settings", [{}, {"tenant": "main"}])
def test_a_plain_function_resumes_with_no_tenant_or_the_only_one(tenants, settings):
    executor = plain(tenants.url, **settings)
    assert tenants.ids["plain"] in [each.id for each in executor.approvals_sync("approved")]
    assert executor.resume_sync(tenants.ids["plain"], caller()).status == "ok"
    assert RAN == ["close 9"]


@pytest.mark.parametrize("name", ["labels", "labels and a language"])
def test_what_only_labels_bound_waits_to_be_assigned(tenants, name):
    id, admin = tenants.ids[name], Executor(Registry(), store=tenants.url)
    acme, globex = (labelled(tenants.url, each, tenant=each) for each in ("acme", "globex"))
    for executor in (acme, globex):
        refused = executor.resume_sync(id, caller())
        assert (refused.status, f"executor.assign({id!r}, tenant)" in refused.text) == ("denied", True)
        assert id not in [each.id for each in executor.approvals_sync()]
    with pytest.raises(ApprovalError, match="no approval"):
        globex.assign_sync(id, "globex")
    assert id in [each.id for each in admin.approvals_sync("approved")]
    assert admin.assign_sync(id, "acme", by="sue") == admin.assign_sync(id, "acme") == acme.approval_sync(id)
    with pytest.raises(ApprovalError):
        admin.assign_sync(id, "globex")
    assert [each.resume_sync(id, caller()).status for each in (globex, acme, acme)] == ["denied", "ok", "ok"]
    assert len(RAN) == 1
    [record] = [each for each in acme.history_sync() if each.id == id]
    assert ("assigned", "sue") in [(entry.action, entry.by) for entry in record.log]


def test_what_only_labels_bound_can_be_denied(tenants):
    assert Executor(Registry(), store=tenants.url).deny_sync(tenants.ids["labels"]).status == "denied"


def test_a_turn_goes_on_once_its_approval_is_assigned(tenants):
    acme, globex = (labelled(tenants.url, each, tenant=each) for each in ("acme", "globex"))
    with pytest.raises(ApprovalError, match=tenants.ids["in turn"]):
        acme.resume_turn_sync(tenants.ids["turn"], caller())
    Executor(Registry(), store=tenants.url).assign_sync(tenants.ids["in turn"], "acme")
    acme.approve_sync(tenants.ids["in turn"])
    with pytest.raises(ApprovalError, match="another"):
        globex.resume_turn_sync(tenants.ids["turn"], caller())
    assert [result.status for result in acme.resume_turn_sync(tenants.ids["turn"], caller()).results] == [
        "ok"
    ] * 3
    assert RAN == ["acme pays 2", "acme mails after"]


@pytest.mark.parametrize("settings", [{}, {"tenant": "main"}])
@pytest.mark.parametrize("by", ["first pause", "second pause", "its call", "sending it again"])
def test_a_paused_program_goes_on_from_its_pause(tenants, by, settings):
    if version("pydantic-monty") != "1.7.0":
        pytest.skip("a snapshot opens only under the pydantic-monty that made it")
    executor = code_mode(plain(tenants.url, **settings))
    assert executor.call_sync(PROGRAM, caller()).status == "pending"
    ids = tenants.ids | {"its call": executor.approve_sync(tenants.ids["second pause"]).id}
    result = executor.resume_sync(ids[by], caller()) if by in ids else executor.call_sync(PROGRAM, caller())
    assert (result.status, RAN) == ("ok", ["close 2"])
    assert '["closed 1","closed 2"]' in result.text


def test_a_frameworks_paused_run_goes_on_and_runs_its_call_once(tenants):
    from pydantic_ai import DeferredToolResults
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    executor = plain(tenants.url)
    messages = ModelMessagesTypeAdapter.validate_json(tenants.ids["messages"])
    decisions = DeferredToolResults(approvals={messages[-1].parts[0].tool_call_id: True})
    for _ in range(2):
        stored_tenants.agent_of(executor).run_sync(
            message_history=messages, deferred_tool_results=decisions, deps=ToolContext("agent", "ann")
        )
    assert (RAN, executor.approval_sync(tenants.ids["ticket"]).status) == (["close 0"], "done")
