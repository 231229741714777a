"""Calls through an executor while a real Postgres or Redis goes away."""

import threading
from functools import partial

import pytest

from tests.postgres_server import PostgresServer
from tests.probes import eventually
from tests.redis_server import DURABLE, RedisServer
from toolrail import ToolCall, ToolContext

ann = ToolContext("chat", "ann")
keyed = ToolCall("pay", key="k")


@pytest.fixture(scope="module", params=["postgres", "redis"])
def server(request, tmp_path_factory):
    is_redis = request.param == "redis"
    with RedisServer(tmp_path_factory.mktemp("redis"), *DURABLE) if is_redis else PostgresServer() as server:
        yield server


@pytest.fixture
def url(server, tmp_path):
    if isinstance(server, RedisServer):
        return f"{server.url}?prefix={tmp_path.name}"
    return server.new_database()


@pytest.fixture
def replica(driven, registry, url):
    return partial(driven, registry, store=url, tenant="main")


@pytest.fixture(params=["dropped connection", "restart"])
def mishap(request, server, url):
    return server.restart if request.param == "restart" else partial(server.drop_connections, url)


def statuses(executor):
    return [record.status for record in executor.history(run_id="chat")]


def test_a_call_outlasts_a_mishap_while_it_runs(replica, registry, mishap, ran):
    registry.wrap(lambda: ran.append(mishap()) or "paid", name="pay")
    first, second = replica(), replica()
    results = [first.call(keyed, ann), second.call(keyed, ann)]
    assert [(result.output, result.reused) for result in results] == [("paid", False), ("paid", True)]
    assert (len(ran), statuses(second)) == (1, ["ok"])


def test_an_approved_call_runs_once_through_a_mishap_at_each_step(replica, registry, mishap, ran):
    registry.wrap(lambda: ran.append(mishap()) or "paid", name="pay", require_approval=True)
    first, second = replica(), replica()
    id = first.ask("pay", ann).approval_id
    mishap()
    second.approve(id, by="sue")
    mishap()
    assert [executor.resume(id, ann).output for executor in (first, second)] == ["paid", "paid"]
    assert [entry.action for entry in second.record(id).log] == ["asked", "approved", "started", "finished"]
    assert len(ran) == 1


def test_an_outcome_is_recorded_once_the_server_is_back(replica, registry, server, ran):
    registry.wrap(lambda: ran.append(server.kill()) or "paid", name="pay")
    first, second = replica(), replica()
    refused = partial(first.call, ToolCall("pay", key="other"), ToolContext("next", "ann"))
    try:
        assert first.call(keyed, ann).output == "paid"
        assert "was not run" in refused().text
    finally:
        server.start()
    eventually(lambda: statuses(second) == ["ok"])
    assert (second.call(keyed, ann).reused, len(ran)) == (True, 1)


def test_a_late_result_is_recorded_after_a_mishap(replica, registry, mishap, ran):
    release = threading.Event()
    registry.wrap(lambda: ran.append(release.wait(60)) or "paid", name="pay", timeout=0.05)
    first, second = replica(), replica()
    assert first.call(keyed, ann).status == "unknown"
    mishap()
    release.set()
    eventually(lambda: statuses(second) == ["ok"])
    assert (second.call(keyed, ann).output, len(ran)) == ("paid", 1)


def test_an_unknown_outcome_outlasts_a_crash_just_after_it(replica, registry, server, pay, ran):
    registry.wrap(pay)
    first, second, call = replica(), replica(), ToolCall("pay", {"invoice": 7, "cents": -2})
    assert first.call(call, ann).status == "unknown"
    server.restart()
    assert statuses(second) == ["unknown"]
    assert (second.call(call, ann).status, ran) == ("unknown", [7])
