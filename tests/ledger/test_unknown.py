"""A call that may have taken effect is not repeated until someone knows."""

import asyncio
import socket
import subprocess
import sys
import threading
import urllib.request
from dataclasses import replace
from functools import partial

import httpx
import pytest

from tests.probes import anthropic_reply, eventually
from toolrail import (
    ApprovalError,
    CallError,
    Executor,
    Guard,
    OutcomeUnknown,
    StoreError,
    ToolCall,
    ToolContext,
    ToolError,
)
from toolrail._core.ledger import claim
from toolrail.stores import SQLiteStore


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def silent_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def test_it_holds_on_every_replica_until_it_is_settled(replica, registry, pay, ann, ran):
    registry.wrap(pay)
    first = replica().ask("pay", ann, invoice=7, cents=-2)
    assert [replica().ask("pay", ann, cents=-2, invoice=7).status, ran] == ["unknown", [7]]
    [approval] = replica().approvals("unknown")
    assert approval.id == first.approval_id
    replica().settle(approval.id, ran=True, output="found it", by="sue")
    assert (replica().ask("pay", ann, invoice=7, cents=-2).output, ran) == ("found it", [7])
    assert ("settled", "sue") in [(entry.action, entry.by) for entry in replica().record(approval.id).log]


@pytest.mark.parametrize("way", ["resume", "again"])
def test_one_that_did_not_run_can_be_resumed_or_made_again_but_not_both(executor_of, registry, ann, ran, way):
    @registry.tool(unknown_on=ConnectionError)
    def pay(invoice: int):
        ran.append(invoice)
        if len(ran) == 1:
            raise ConnectionError

    executor = executor_of()
    id = executor.ask("pay", ann, invoice=7).approval_id
    executor.settle(id, ran=False)
    assert (
        executor.resume(id, ann) if way == "resume" else executor.ask("pay", ann, invoice=7)
    ).status == "ok"
    assert (executor.resume(id, ann).status, ran) == ("ok", [7, 7])


def test_with_a_store_time_does_not_free_a_call_that_has_no_run(clock, replica, registry, pay, ann, ran):
    registry.wrap(pay)
    again = partial(replica().ask, "pay", replace(ann, run_id=None), invoice=1, cents=-2)
    id = again().approval_id
    clock.advance(40 * 86_400)
    assert (again().status, ran) == ("unknown", [1])
    replica().settle(id, ran=False)
    assert (again().status, ran) == ("unknown", [1, 1])


def test_what_a_person_found_about_one_attempt_does_not_settle_the_next(replica, registry, pay, ann, ran):
    registry.wrap(pay)
    id = replica().ask("pay", ann, invoice=1, cents=-2).approval_id
    seen = replica().approval(id)
    replica().settle(id, ran=False, attempt=seen.attempt)
    assert replica().resume(id, ann).status == "unknown"
    with pytest.raises(ApprovalError, match="running since"):
        replica().settle(id, ran=False, attempt=seen.attempt)
    assert (replica().resume(id, ann).status, ran) == ("unknown", [1, 1])
    assert replica().settle(id, ran=True, attempt=replica().approval(id).attempt).status == "done"


def test_a_check_made_while_the_thread_ran_does_not_settle_it(replica, registry, ann, ran, release):
    @registry.tool(timeout=0.05)
    def wire():
        release.wait()
        ran.append(1)
        raise ConnectionResetError

    id = replica().ask("wire", ann).approval_id
    seen = replica().approval(id)
    release.set()
    eventually(lambda: replica().record(id).log[-1].action == "stopped")
    with pytest.raises(ApprovalError, match="running since"):
        replica().settle(id, ran=False, attempt=seen.attempt)
    assert (replica().resume(id, ann).status, ran) == ("unknown", [1])


def test_with_a_store_a_settled_call_with_no_run_answers_its_retry_however_late(
    clock, replica, registry, pay, ann, ran
):
    registry.wrap(pay)
    again = partial(replica().ask, "pay", replace(ann, run_id=None), invoice=1, cents=-2)
    replica().settle(again().approval_id, ran=True)
    clock.advance(86_400)
    assert (again().reused, ran) == (True, [1])


def test_an_idempotent_call_that_holds_a_once_value_can_be_settled(replica, registry, pay, ann):
    registry.wrap(pay, idempotent=True, once=lambda args, ctx: args["invoice"])
    replica().ask("pay", ann, invoice=1, cents=-2)
    [approval] = replica().approvals("unknown")
    replica().settle(approval.id, ran=False)
    assert replica().ask("pay", ann, invoice=1).text == "paid 1"


def test_replace_does_not_forget_it(executor_of, registry, pay, ann, ran):
    registry.wrap(pay)
    executor = executor_of().executor
    for each in (executor, executor.replace(max_result_chars=5000), executor.pausable):
        assert each.call_sync(ToolCall("pay", {"invoice": 7, "cents": -2}), ann).status == "unknown"
    assert ran == [7]


@pytest.mark.parametrize("other", [{"run_id": "other"}, {"user": "bob"}, {"state": {"tenant": "globex"}}])
def test_it_holds_up_nobody_else(executor_of, registry, pay, ann, ran, other):
    registry.wrap(pay)
    executor = executor_of()
    for ctx in (ann, replace(ann, **other)):
        executor.ask("pay", ctx, invoice=7, cents=-2)
    assert ran == [7, 7]


@pytest.mark.parametrize(
    "get", [lambda url: httpx.get(url, timeout=0.05), lambda url: urllib.request.urlopen(url, timeout=0.05)]
)
@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "unknown"),
        ({"idempotent": True}, "error"),
        ({"errors": Exception}, "error"),
        ({"retries": 1, "retry_on": Exception, "backoff": 0}, "error"),
        ({"errors": Exception, "unknown_on": (OSError, httpx.TimeoutException)}, "unknown"),
    ],
)
def test_a_clients_timeout_is_unknown_unless_it_is_declared(
    driven, registry, silent_server, get, options, status
):
    registry.wrap(lambda: get(silent_server), name="pay", **options)
    assert driven(registry).ask("pay").status == status


@pytest.mark.parametrize("store", [None, "sqlite"])
@pytest.mark.parametrize("run_id", [None, "chat"])
async def test_a_cancelled_async_call_is_unknown(registry, ran, store, sqlite_url, run_id):
    started = asyncio.Event()

    @registry.tool
    async def pay():
        ran.append(1), started.set()
        await asyncio.sleep(60)

    executor, ctx = Executor(registry, store=store and sqlite_url, tenant="main"), ToolContext(run_id)
    task = asyncio.create_task(executor.run("pay", {}, ctx))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert ((await executor.call(ToolCall("pay"), ctx)).status, ran) == ("unknown", [1])


@pytest.mark.parametrize("store", [None, "sqlite"])
async def test_a_call_that_was_queued_behind_it_does_not_run(registry, ran, store, sqlite_url):
    @registry.tool(timeout=0.05)
    async def pay():
        ran.append(1)
        await asyncio.sleep(60)

    executor = Executor(registry, store=store and sqlite_url, tenant="main")
    results = await asyncio.gather(*(executor.call(ToolCall("pay"), ToolContext("chat")) for _ in range(3)))
    assert ([result.status for result in results], ran) == (["unknown"] * 3, [1])


def test_a_live_thread_cannot_be_settled_as_not_run_and_its_result_wins(replica, registry, ann, ran, release):
    registry.wrap(
        lambda: release.wait(60) and (ran.append(1) or "paid"), name="pay", timeout=0.1, require_approval=True
    )
    id = replica().approve(replica().ask("pay", ann).approval_id).id
    assert replica().resume(id, ann).status == "unknown"
    with pytest.raises(ApprovalError, match="still running"):
        replica().settle(id, ran=False)
    replica().settle(id, ran=True)
    release.set()
    eventually(lambda: replica().resume(id, ann).output == "paid")
    assert ran == [1]


def test_the_model_is_told_that_a_result_is_late(driven, registry, ann, release):
    registry.wrap(lambda: release.wait(60) and 100, name="balance", timeout=0.05)
    executor = driven(registry)
    executor.ask("balance", ann)
    release.set()
    eventually(lambda: not executor.approvals("unknown"))
    turn = executor.answer("anthropic", anthropic_reply(("balance", {})), ann)
    assert "late result" in turn.messages[1]["content"][0]["content"]
    assert (turn.results[0].output, executor.ask("balance", ann).text) == (100, "100")


@pytest.mark.parametrize("settled", [False, True])
def test_a_lapsed_lease_is_retaken(registry, sqlite_url, clock, release, ran, settled):
    registry.wrap(lambda: ran.append(1) or release.wait(60), name="pay")
    executor = Executor(registry, store=sqlite_url, tenant="main")
    thread = threading.Thread(target=executor.run_sync, args=("pay",))
    thread.start()
    eventually(lambda: ran)
    clock.advance(10)
    [record] = executor.history_sync()
    if settled and record.status == "unknown":  # unless a heartbeat came just now
        executor.settle_sync(record.id, ran=False)
    eventually(lambda: executor.record_sync(record.id).status == "running")
    release.set()
    thread.join()
    assert (executor.record_sync(record.id).status, ran) == ("ok", [1])


class Flaky(SQLiteStore):
    down = False

    def write_calls(self, writes):
        if self.down:
            raise StoreError("connection to db.internal refused")
        return super().write_calls(writes)


def test_a_write_that_fails_as_a_call_ends_is_tried_again(driven, registry, tmp_path):
    store = Flaky(tmp_path / "tools.db")
    registry.wrap(lambda: setattr(store, "down", True) or "paid", name="pay")
    executor = driven(registry, store=store, tenant="main")
    assert executor.call(ToolCall("pay", key="k")).text == "paid"
    store.down = False
    again = executor.call(ToolCall("pay", key="k"))
    assert (again.text, again.reused) == ("paid", True)


@pytest.mark.parametrize("key", [None, "k"])
def test_with_the_store_down_only_an_idempotent_call_runs(driven, registry, pay, ran, tmp_path, key):
    registry.wrap(pay)
    registry.wrap(pay, name="read", idempotent=True)
    executor = driven(registry, store=(store := Flaky(tmp_path / "tools.db")), tenant="main")
    store.down = True
    refused = executor.call(ToolCall("pay", {"invoice": 1}, key=key))
    assert refused.text == "pay was not run because its state store is unavailable." + (
        " If this very call was sent before, it may have run then." if key else ""
    )
    assert executor.call(ToolCall("read", {"invoice": 2}, key=key and "other")).status == "ok"
    store.down = False
    assert (executor.call(ToolCall("pay", {"invoice": 1}, key=key)).status, ran) == ("ok", [2, 1])
    assert [(r.tool, r.status) for r in executor.history()] == [
        ("pay", "ok"),
        ("read", "ok"),
        ("pay", "error"),
    ]


async def with_a_deadline(call, proceed):
    return await asyncio.wait_for(proceed(), 0.05)


async def with_kind_words(call, proceed):
    try:
        return await proceed()
    except CallError as error:
        raise ToolError("The bank is slow, sorry.") from error


async def with_a_fallback(call, proceed):
    try:
        return await proceed()
    except CallError:
        return "Try later."


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize(
    ("policy", "timeout"), [(with_a_deadline, None), (with_kind_words, 0.05), (with_a_fallback, 0.05)]
)
async def test_no_policy_hides_it(registry, sqlite_url, ran, has_store, once, policy, timeout):
    @registry.tool(once=once, timeout=timeout)
    async def pay():
        ran.append(1)
        await asyncio.Event().wait()

    executor = Executor(registry, store=sqlite_url if has_store else None, tenant="main", policies=[policy])
    await executor.call(ToolCall("pay"))
    again = await executor.call(ToolCall("pay"))
    assert (again.status, ran, len(await executor.approvals("unknown"))) == ("unknown", [1], 1)


async def test_a_result_that_its_cancelled_caller_never_got_is_not_made_again(registry, sqlite_url, pay, ran):
    scanning = asyncio.Event()

    async def scan(call, output):
        scanning.set()
        await asyncio.Event().wait()

    registry.wrap(pay)
    executor, call = Executor(registry, store=sqlite_url, tenant="main"), ToolCall("pay", {"invoice": 7})
    task = asyncio.create_task(executor.replace(guards=Guard(after=scan)).call(call))
    await scanning.wait()
    task.cancel()
    await asyncio.wait([task])
    assert ("not run again" in (await executor.call(call)).text, ran) == (True, [7])


def test_an_edited_call_blocks_both_what_was_sent_and_what_ran(replica, registry, pay, ann, ran):
    registry.wrap(pay, require_approval=lambda args, ctx: args["cents"] > 50)
    id = replica().ask("pay", ann, invoice=7, cents=90).approval_id
    replica().approve(id, {"cents": -2})
    assert replica().resume(id, ann).status == "unknown"
    assert [replica().ask("pay", ann, invoice=7, cents=cents).status for cents in (90, -2)] == ["unknown"] * 2
    assert (ran, len(replica().approvals("unknown"))) == ([7], 1)


@pytest.fixture
def stalled(monkeypatch):
    """No lease is renewed, as in a process that is frozen."""
    monkeypatch.setattr(claim, "_renew", lambda ledger, claims: None)


@pytest.mark.parametrize("meanwhile", ["nothing", "settled", "run by another"])
async def test_a_call_that_lost_its_claim_while_it_waited_does_not_start(
    registry, sqlite_url, clock, stalled, pay, ran, meanwhile
):
    registry.wrap(pay)
    other, call = (
        Executor(registry, store=sqlite_url, tenant="main"),
        ToolCall("pay", {"invoice": 7}, key="k"),
    )

    async def stall(_, proceed):
        clock.advance(10)
        [lost] = await other.approvals("unknown")
        if meanwhile != "nothing":
            await other.settle(lost.id, ran=False)
        if meanwhile == "run by another":
            await other.call(call)
        return await proceed()

    first = await Executor(registry, store=sqlite_url, tenant="main", policies=[stall]).call(call)
    assert (first.status == "ok", ran) == (meanwhile == "nothing", [] if meanwhile == "settled" else [7])
    assert ((await other.call(call)).status, ran) == ("ok", [7])


@pytest.mark.parametrize("is_taken", [False, True])
async def test_a_late_result_takes_its_once_value_back(registry, sqlite_url, clock, stalled, ran, is_taken):
    @registry.tool(once=lambda args, ctx: 7)
    async def pay():
        ran.append(1)
        if len(ran) == 1:
            clock.advance(10)
            await executor.settle((await executor.approvals("unknown"))[0].id, ran=False)
            if is_taken:
                await executor.call(ToolCall("pay"), ToolContext("other"))

    executor = Executor(registry, store=sqlite_url, tenant="main")
    assert (await executor.call(ToolCall("pay"))).status == "ok"
    assert ((await executor.call(ToolCall("pay"))).reused, len(ran)) == (True, 1 + is_taken)


def test_its_run_hears_of_it_however_late_it_asks(clock, replica, registry, pay, ann, ran):
    registry.wrap(pay)
    replica().settle(replica().ask("pay", ann, invoice=7, cents=-2).approval_id, ran=True)
    clock.advance(3 * 86_400)
    assert (replica().ask("pay", ann, invoice=7, cents=-2).reused, ran) == (True, [7])


def die_in_a_call(sqlite_url):
    script = f"""if True:
        import os
        from toolrail import Executor, Registry, ToolContext
        registry = Registry()
        registry.wrap(lambda: os._exit(0), name="pay")
        Executor(registry, store={sqlite_url!r}, tenant="main").run_sync("pay", ctx=ToolContext("chat"))
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_equal_call_waits_out_the_lease_of_a_process_that_has_just_died(registry, sqlite_url, clock, ran):
    die_in_a_call(sqlite_url)
    registry.wrap(lambda: ran.append(1), name="pay")
    executor = Executor(registry, store=sqlite_url, tenant="main")
    assert [record.status for record in executor.history_sync()] == ["running"]
    threading.Timer(0.2, clock.advance, [10]).start()
    assert (executor.call_sync(ToolCall("pay"), ToolContext("chat")).status, ran) == ("unknown", [])


def test_a_call_as_it_was_edited_stands_for_the_resume(replica, registry, ann, ran):
    @registry.tool(require_approval=lambda args, ctx: args["cents"] > 50)
    def pay(cents: int):
        ran.append(cents)
        if len(ran) == 1:
            raise OutcomeUnknown("No answer.")

    executor = replica()
    id = executor.ask("pay", ann, cents=90).approval_id
    executor.approve(id, {"cents": 40})
    executor.resume(id, ann)
    executor.prune(0)
    executor.settle(id, ran=False)
    assert (executor.ask("pay", ann, cents=40).status, executor.resume(id, ann).reused) == ("ok", True)
    assert ran == [40, 40]


async def test_a_retry_does_not_run_once_another_call_has_taken_its_value(
    registry, sqlite_url, clock, stalled, ran
):
    @registry.tool(once=lambda args, ctx: 7, retries=1, retry_on=KeyError, backoff=0.001)
    async def pay():
        ran.append(1)
        if len(ran) == 1:
            clock.advance(10)
            await executor.settle((await executor.approvals("unknown"))[0].id, ran=False)
            await executor.call(ToolCall("pay"), ToolContext("other"))
            raise KeyError

    executor = Executor(registry, store=sqlite_url, tenant="main")
    await executor.call(ToolCall("pay"))
    assert len(ran) == 2


def test_the_wait_for_an_equal_call_elsewhere_ends_at_the_timeout(registry, sqlite_url, ran):
    die_in_a_call(sqlite_url)
    registry.wrap(lambda: ran.append(1), name="pay", timeout=0.05)
    result = Executor(registry, store=sqlite_url, tenant="main").call_sync(
        ToolCall("pay"), ToolContext("chat")
    )
    assert ("has not ended" in result.text, ran) == (True, [])
