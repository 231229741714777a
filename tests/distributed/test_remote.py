"""Remote tools on a real Celery worker."""

import asyncio
import inspect
import multiprocessing
import os
import signal
import threading
from datetime import date
from uuid import uuid4

import pytest
from celery import Celery
from pydantic import SecretStr

from tests.distributed import shop
from tests.distributed.cluster import running_cluster
from tests.distributed.shop import Invoice, noted, remote_tools
from tests.probes import eventually, until_ended
from toolrail import (
    Budget,
    Executor,
    Media,
    Registry,
    ToolCall,
    ToolContext,
    ToolDefinitionError,
    ToolResult,
)
from toolrail._data.context import hearing_progress
from toolrail.extend import render
from toolrail.remote import CeleryRemote, _dispatch, attach_worker, run_worker
from toolrail.remote._request import write_request


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("remote")) as cluster:
        cluster.worker("tool")
        yield cluster


@pytest.fixture(scope="module")
def executor(cluster):
    remote = CeleryRemote(
        cluster.redis.url + "?socket_timeout=9", state=["tenant", "plan", "dry_run", "lock"]
    )
    return Executor(remote_tools(), remote=remote, tenant="main")


@pytest.fixture(params=["call", "call_sync"])
def call(request, executor):
    def call(tool, ctx=None, on=executor, **arguments):
        result = getattr(on, request.param)(ToolCall(tool, arguments), ctx)
        return asyncio.run(result) if inspect.isawaitable(result) else result

    return call


@pytest.fixture
def name():
    return uuid4().hex


def test_values_arrive_validated_once_and_come_back_typed(call):
    for due in ("2030-01-02", date(2030, 1, 2)):
        result = call("invoice", euros=3, due=due)
        assert (result.output, result.reused) == (Invoice(cents=300, due=date(2030, 1, 2)), False)
    assert call("chart").output == Media(b"\x89PNG\xff", "image/png")


def test_large_text_in_any_script_makes_the_trip(executor):
    result = executor.call_sync(ToolCall("fail", {"how": "工具 " * 500_000}))
    assert "KeyError was raised on the worker" in str(result.error.__cause__)


def test_policies_are_decided_at_the_caller(call, executor, name):
    strict = executor.replace(
        guards=lambda call: {"euros": 1, "due": date(2031, 1, 1)}, budget=Budget(calls=1)
    )
    ctx = ToolContext(run_id=name)
    assert call("invoice", ctx, strict, euros=9, due="2030-01-02").output == Invoice(
        cents=100, due="2031-01-01"
    )
    assert call("invoice", ctx, strict, euros=9, due="2030-01-02").status == "denied"


def test_an_approved_call_runs_once_with_its_edits(cluster, executor, name):
    executor = executor.replace(store=cluster.redis.url)
    approval_id = executor.call_sync(ToolCall("approved_work", {"name": "unedited"})).approval_id
    executor.approve_sync(approval_id, arguments={"name": name})
    assert [executor.resume_sync(approval_id).output for _ in range(2)] == [name, name]
    assert len(noted("began", name)) == 1


def test_hidden_values_and_the_context_reach_the_tool(call, cluster, executor):
    tenant = uuid4()
    ctx = ToolContext(user="u7", state={"tenant": tenant, "plan": "gold", "lock": threading.Lock()})
    assert call("whoami", ctx).output == [True, repr(tenant), repr(tenant), "u7", "gold"]
    assert call("whoami", ctx, peek="absent").output[-1] is None
    assert call("whoami", ctx, peek="lock").status == "error"
    narrow = executor.replace(remote=CeleryRemote(cluster.redis.url, state=["tenant"]))
    assert call("whoami", ctx, narrow, peek="absent").status == "ok"
    assert call("whoami", ctx, narrow, peek="plan").status == "error"


def test_state_that_is_not_named_cannot_pass_for_absent(call, cluster, executor, caplog):
    ctx = ToolContext(state={"tenant": "acme", "test_mode": True})
    assert call("whoami", ctx, peek="test_mode").status == call("dump_state", ctx).status == "error"
    assert "ctx.state['test_mode'] stayed with the caller" in caplog.text
    wide = executor.replace(remote=CeleryRemote(cluster.redis.url, state=ctx.state))
    assert call("dump_state", ctx, wide).output == ctx.state


def test_no_state_travels_by_default_whatever_the_code_spells_out(call, cluster, executor, caplog):
    plain = executor.replace(remote=CeleryRemote(cluster.redis.url))
    assert call("ship", shop.ShopContext(), plain).status == "error"
    assert "ctx.dry_run stayed with the caller" in caplog.text and "CeleryRemote(state=" in caplog.text
    assert "ctx.state['tenant'] stayed" in call("whoami", ToolContext(state={"tenant": "a"}), plain).text


def test_the_idempotency_key_travels_and_trusted_text_does_not(cluster, executor):
    stored = executor.replace(store="memory://", remote=CeleryRemote(cluster.redis.url, state="trusted"))
    output = stored.run_sync("keys", {}, ToolContext(trusted=["typed"]))
    [record] = stored.history_sync()
    assert output == [record.id] * 3 + [[]]


def test_a_scoped_injector_is_entered_on_the_worker(call, name):
    ctx = ToolContext(state={"tenant": name})
    assert call("book", ctx).output == name
    assert call("book", ctx, how="tool").text == "no such order"
    refused = call("book", ToolContext(user="stranger", state=ctx.state))
    assert refused.status == "error" and "was not run" in refused.text
    steps, pids = zip(*noted("transaction", name), strict=True)
    assert steps == ("begin", "commit", "begin", "rollback", "begin") and str(os.getpid()) not in pids


def test_an_exception_that_leaves_the_outcome_open_is_unknown_and_not_repeated(call, name):
    ctx = ToolContext(run_id=name)
    assert call("unsure", ctx, how="listed").status == "unknown"
    assert [call("reset", ctx, name=name).status for _ in range(2)] == ["unknown"] * 2
    assert len(noted("flaky", name)) == 1


def test_a_context_subclass_arrives_as_itself(call):
    ctx = shop.ShopContext(user="u7", dry_run=True, token="t-private")
    assert call("ship", ctx).output == [True, "rehearsal", "u7"]
    assert call("ship", ctx, peek="token").status == "error"

    class OnlyHere(shop.ShopContext): ...

    assert call("ship", OnlyHere()).output == [False, "live", None]


def test_an_injected_value_that_the_worker_would_make_otherwise_is_refused(call):
    assert call("locate").output == "NORTH"
    token = shop.region.set(shop.Region.SOUTH)
    result = call("locate")
    shop.region.reset(token)
    assert "was not run" in result.text and "differs on the worker" in result.text


@pytest.mark.parametrize("parcel", [{"note": "a"}, {"note": "a", "id": uuid4()}])
def test_generated_defaults_are_those_that_the_caller_saw(call, executor, parcel):
    seen = {}
    guarded = executor.replace(guards=lambda call: seen.update(call.arguments))
    result = call("send", on=guarded, parcels=[parcel, {}])
    assert result.text == render(shop.send(**seen))[0]


def test_a_generated_credential_is_not_sent():
    class Recording:
        async def run(self, call):
            return ToolResult(call.request, "ok", write_request(call, ()))

    executor = Executor(remote_tools(), remote=Recording())
    request = executor.run_sync("send", {"parcels": [{}]})
    assert "P-" in request and shop.API_KEY not in request


def test_a_client_and_a_cache_are_the_workers_own(call):
    for _ in range(5):  # so that some process runs it twice
        assert call("remember", tags=["b", "a", "c"], rate=0.1).output == [["a", "b", "c"], 0.1, "Client"]


def test_a_result_with_a_hidden_field_keeps_its_type(call):
    result = call("document")
    assert (result.output, result.text) == (shop.document(), '[{"title":"a"}]')


def test_an_argument_that_the_worker_would_validate_otherwise_is_refused(call):
    assert "was not run on a worker. Its arguments differ" in call("here", where="at").text


@pytest.mark.parametrize("api_key", ["sk-another-tenants", SecretStr(shop.API_KEY), None])
def test_a_fixed_value_that_the_worker_lacks_is_refused(call, cluster, executor, api_key):
    registry = Registry()
    registry.wrap(shop.leak, **remote_tools().get("leak").options | {"fixed": {"api_key": api_key}})
    result = call("leak", ToolContext(state={"tenant": "a"}), Executor(registry, remote=executor.remote))
    assert "was not run" in result.text and "fixed in it differs" in result.text
    assert "api_key" not in result.text
    eventually(lambda: "fixed api_key" in (cluster.redis.directory / "workers.log").read_text())


async def test_no_secret_travels_and_an_unserved_kind_waits_in_its_own_queue(cluster, executor, name):
    ctx = shop.ShopContext(state={"bearer": "b-private", "plan": "gold"}, token="t-private")
    waiting = asyncio.create_task(executor.call(ToolCall("signed", {"text": name}), ctx))
    await asyncio.to_thread(eventually, lambda: cluster.redis.command("LLEN", "toolrail.batch"))
    calls = [cluster.redis.command("HGETALL", key) for key in cluster.redis.command("KEYS", "*:remote:*")]
    assert name in str(calls) and "gold" in str(calls)
    assert "private" not in str(calls) and shop.API_KEY not in str(calls)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert cluster.redis.command("KEYS", "*:remote:*") == []


def test_progress_is_relayed_and_a_generator_is_drained(call):
    heard = []
    with hearing_progress(lambda *report: heard.append(report)):
        assert call("count", up_to=2).output == [0, 1]
    assert heard == [(0, 2, "counting"), (1, 2, "counting")]


def test_the_model_reads_only_the_errors_meant_for_it(call, cluster):
    assert call("fail", how="tool").text == "no such order"
    assert call("fail", how="listed").text == "Declined: card 4 was expired"
    crash = call("fail", how="crash")
    assert crash.status == "error" and "s3cret" not in crash.text
    eventually(lambda: "s3cret" in (cluster.redis.directory / "workers.log").read_text())


def test_hidden_values_are_masked_in_what_the_model_reads(call):
    assert (
        call("leak", ToolContext(state={"tenant": "acme-holdings"})).text
        == "[hidden] is not valid for [hidden]"
    )


@pytest.mark.parametrize("how", ["namesake", "chained", "cancelled", "validation"])
def test_an_exception_is_answered_and_retried_as_a_local_one_is(call, name, how):
    local = Registry()
    local.wrap(shop.stumble, **remote_tools().get("stumble").options | {"remote": False})
    there = call("stumble", name=name, how=how)
    here = call("stumble", on=Executor(local), name=name + "2", how=how)
    assert there.status == here.status == ("unknown" if how == "cancelled" else "error")
    assert len(noted("stumble", name)) == len(noted("stumble", name + "2")) == 1 + (how == "chained")
    assert there.text == here.text


def test_a_call_that_was_announced_in_spite_of_an_error_is_not_killed(cluster, name):
    remote = CeleryRemote(cluster.redis.url, lost_after=4)
    announce = remote.broker.announce

    def lose_the_reply(*arguments):
        announce(*arguments)
        eventually(lambda: noted("began", name))
        raise ConnectionResetError

    remote.broker.announce = lose_the_reply
    assert Executor(remote_tools(), remote=remote).run_sync("work", {"name": name, "seconds": 1.6}) == name


def test_calls_leave_no_keys_behind(cluster, call, name):
    assert call("work", name=name).status == "ok"
    keys = cluster.redis.command("KEYS", "toolrail:*")
    assert [key for key in keys if ":remote:" in key] == []
    assert all(cluster.redis.command("TTL", key) != -1 for key in keys if ":inbox:" in key)


def test_retry_on_matches_an_exception_raised_on_the_worker(call, name):
    assert call("flaky", name=name).output == "second time"


def test_a_timeout_kills_the_call_and_its_children(call, name):
    result = call("timed_work", name=name, seconds=600)
    assert result.status == "unknown" and "was stopped" in result.text
    until_ended(*noted("began", name)[0])


async def test_cancellation_kills_the_call_and_its_children(executor, name):
    running = asyncio.create_task(executor.run("work", {"name": name, "seconds": 600}))
    [pids] = await asyncio.to_thread(eventually, lambda: noted("began", name))
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    until_ended(*pids)


def test_after_a_crash_only_an_idempotent_tool_runs_again(call, name):
    assert call("crash_once", name=name).status == "unknown"
    assert call("safe_crash", name=name + "2").output == "survived"
    assert [len(noted("crash", each)) for each in (name, name + "2")] == [1, 2]


def other_invoice(euros: float, due: date) -> Invoice: ...


@pytest.mark.parametrize(
    ("fn", "tool", "arguments", "reason"),
    [
        (other_invoice, "invoice", {"euros": 1, "due": "2030-01-02"}, "definition of it differs"),
        (shop.work, "local_work", {"name": "x"}, "no such tool marked remote"),
        (shop.work, "brand_new", {"name": "x"}, "no such tool"),
    ],
)
def test_a_worker_refuses_a_tool_that_it_does_not_share(executor, fn, tool, arguments, reason):
    registry = Registry()
    registry.wrap(fn, name=tool, remote=True)
    result = Executor(registry, remote=executor.remote).call_sync(ToolCall(tool, arguments))
    assert result.status == "error" and "was not run" in result.text and reason in result.text


def test_a_worker_refuses_a_tool_whose_exceptions_mean_something_else(executor):
    registry = Registry()
    registry.wrap(shop.fail, remote=True, unknown_on=KeyError)
    result = Executor(registry, remote=executor.remote).call_sync(ToolCall("fail", {"how": "crash"}))
    assert "definition of it differs" in result.text


def test_a_reworded_description_is_the_same_definition(executor, name):
    registry = remote_tools()
    registry.get("work").describe("Trained text.", {"name": "More of it."})
    assert Executor(registry, remote=executor.remote).run_sync("work", {"name": name}) == name


def test_an_argument_that_json_would_change_is_refused(executor):
    def log_in(password: SecretStr): ...

    registry = Registry()
    registry.wrap(log_in, remote=True)
    call = ToolCall("log_in", {"password": SecretStr("hunter2")})
    assert "trip through JSON" in Executor(registry, remote=executor.remote).call_sync(call).text


async def test_waiting_takes_no_thread_for_each_call(executor):
    before = most = threading.active_count()
    calls = asyncio.gather(*(executor.run("invoice", {"euros": n, "due": "2030-01-02"}) for n in range(200)))
    while not calls.done():
        most = max(most, threading.active_count())
        await asyncio.sleep(0.005)
    assert [invoice.cents for invoice in await calls] == list(range(0, 20_000, 100))
    assert most <= before + 4


def test_a_forked_caller_gets_its_own_answers(executor):
    def ask(name):
        assert executor.run_sync("work", {"name": name}) == name

    ask("before")
    child = multiprocessing.get_context("fork").Process(target=ask, args=("child",))
    child.start()
    ask("parent")
    child.join()
    assert child.exitcode == 0


def test_a_broker_that_is_not_redis_keeps_its_calls_at_redis_url(cluster):
    app = Celery(broker="memory://", set_as_current=False)
    remote = CeleryRemote(app, redis_url=cluster.redis.url, prefix="other", queue_timeout=0.1, lost_after=2)
    result = Executor(remote_tools(), remote=remote).call_sync(ToolCall("chart", {}))
    assert "no worker took it" in result.text
    with app.connection() as connection:
        assert connection.SimpleQueue(remote.broker.queue("tool")).qsize() >= 1


def test_mistakes_in_the_set_up_are_named(cluster):
    url = cluster.redis.url
    app = Celery(broker=url, set_as_current=False)
    attach_worker(remote_tools(), app)
    for mistake, reason in [
        (lambda: CeleryRemote("memory://"), "need a Redis"),
        (lambda: CeleryRemote(Celery(broker="memory://", set_as_current=False)), "redis_url"),
        (lambda: CeleryRemote(Celery(broker=url, broker_use_ssl=True, set_as_current=False)), "take a dict"),
        (lambda: CeleryRemote(url, queue_timeout=0), "queue_timeout"),
        (lambda: run_worker(Registry(), url), "no tool is marked"),
        (lambda: run_worker(remote_tools(), url, kinds=["gpu"]), "'gpu'.*batch, tool"),
        (lambda: attach_worker(remote_tools(), app), "already serves"),
    ]:
        with pytest.raises(ToolDefinitionError, match=reason):
            mistake()


def test_a_tool_can_use_multiprocessing_and_interrupt_its_children(call):
    assert call("fan_out").output == [1, -signal.SIGINT]


def test_a_short_socket_timeout_meant_for_the_store_loses_no_call(cluster, call, name):
    remote = CeleryRemote(cluster.redis.url + "?socket_timeout=0.1", lost_after=2)
    assert call("work", on=Executor(remote_tools(), remote=remote), name=name, seconds=2.5).output == name


def test_a_url_may_end_in_two_slashes_as_celerys_do(cluster, call, name):
    url = cluster.redis.url.removesuffix("0") + "/"
    for broker in url, Celery(broker=url, set_as_current=False):
        assert (
            call("work", on=Executor(remote_tools(), remote=CeleryRemote(broker)), name=name).output == name
        )


def test_a_tls_url_may_be_spelled_as_celery_documents_it():
    CeleryRemote(Celery(broker="rediss://127.0.0.1/0?ssl_cert_reqs=CERT_REQUIRED", set_as_current=False))


@pytest.mark.parametrize("spare_threads", [0, 1])
def test_a_call_that_found_no_thread_is_not_sent_later(cluster, call, name, monkeypatch, spare_threads):
    executor = Executor(remote_tools(), remote=CeleryRemote(cluster.redis.url))
    starts = [_dispatch.start_job] * spare_threads
    with monkeypatch.context() as patch:
        patch.setattr(_dispatch, "start_job", lambda job: starts.pop()(job))
        assert "was not run" in call("work", on=executor, name=name).text
    assert call("work", on=executor, name="next", seconds=0.2).status == "ok"
    assert not noted("began", name)
