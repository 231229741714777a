"""Replicas of a service, as real processes that share one Redis."""

from collections import Counter
from itertools import accumulate, chain

import pytest

from tests.distributed.cluster import answers, kill, order, race, running_cluster
from tests.distributed.shop import note, noted, replica_executor
from tests.probes import eventually
from tests.redis_server import DURABLE
from toolrail import ToolCall
from toolrail.testing import Clock


def approved(executor, **arguments):
    approval_id = executor.call_sync(ToolCall("refund", arguments)).approval_id
    executor.approve_sync(approval_id)
    return approval_id


def statuses(results):
    return Counter(status for status, _ in chain(*results))


@pytest.fixture(scope="class")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("replicas")) as cluster:
        yield cluster


@pytest.fixture(scope="class")
def replicas(cluster):
    return cluster.replicas(4)


class TestRacing:
    def test_a_budget_of_1000_grants_exactly_1000_of_2000(self, replicas):
        assert statuses(race(replicas, [["budgeted"]] * 500)) == {"ok": 1000, "denied": 1000}
        assert len(noted("budgeted")) == 1000

    def test_200_approvals_each_run_once_and_everyone_gets_the_result(self, cluster, replicas):
        executor = replica_executor(cluster.redis.url)
        ids = [approved(executor, number=number) for number in range(200)]
        assert race(replicas, ids) == [[["ok", number] for number in range(200)]] * 4
        assert [len(noted("paid", str(number))) for number in range(200)] == [1] * 200

    def test_a_call_with_a_key_runs_once_and_everyone_gets_the_result(self, replicas):
        numbers = range(300, 350)
        orders = [["pay", {"number": number}, f"key-{number}"] for number in numbers]
        assert race(replicas, orders) == [[["ok", number] for number in numbers]] * 4
        assert [len(noted("paid", str(number))) for number in numbers] == [1] * 50

    def test_a_rate_limit_is_shared(self, replicas):
        assert statuses(race(replicas, [["rated"]] * 30)) == {"ok": 50, "denied": 70}

    def test_a_cap_is_shared(self, replicas):
        assert statuses(race(replicas, [["capped"]] * 10)) == {"ok": 40}
        assert max(accumulate(int(step) for [step] in noted("cap"))) == 2

    def test_the_cache_is_shared(self, replicas):
        for replica in replicas:
            assert race([replica], [["quote", {"number": 999}]]) == [[["ok", 999]]]
        assert len(noted("paid", "999")) == 1


def test_a_replica_killed_mid_call_leaves_an_unknown_outcome(tmp_path):
    with running_cluster(tmp_path) as cluster:
        executor, [replica] = replica_executor(cluster.redis.url), cluster.replicas(1)
        approval_id = approved(executor, number=1, until_noted="never")
        order(replica, [approval_id])
        eventually(lambda: noted("paid"))
        kill(replica)
        with Clock() as clock:
            clock.advance(10)  # past its lease
            assert [executor.resume_sync(approval_id).status for _ in range(2)] == ["unknown"] * 2
        assert noted("paid") == [["1"]]


def test_while_redis_is_down_only_the_calls_that_need_it_fail(tmp_path):
    with running_cluster(tmp_path, *DURABLE) as cluster:
        executor, [replica] = replica_executor(cluster.redis.url), cluster.replicas(1)
        running, waiting = approved(executor, number=1, until_noted="go"), approved(executor, number=2)
        order(replica, [running])
        eventually(lambda: noted("paid"))
        cluster.redis.kill()
        note("go")
        assert answers(replica) == [["ok", 1]]

        orders = [["budgeted"], ["refund", {"number": 3}], ["free"], ["quote", {"number": 4}]]
        assert [status for status, _ in race([replica], orders)[0]] == ["error", "error", "ok", "ok"]

        cluster.redis.start()
        assert race([replica], [waiting, ["budgeted"]]) == [[["ok", 2], ["ok", None]]]
        eventually(lambda: executor.record_sync(running).status == "ok")  # the replica writes it again
        assert executor.resume_sync(running).output == 1
        assert noted("paid") == [["1"], ["4"], ["2"]]


@pytest.mark.parametrize("snapshot", [True, False])
def test_a_redis_that_lost_writes_never_causes_a_second_run(tmp_path, snapshot):
    with running_cluster(tmp_path) as cluster:
        executor = replica_executor(cluster.redis.url)
        approval_id = approved(executor, number=1)
        if snapshot:
            cluster.redis.command("SAVE")
        assert executor.resume_sync(approval_id).output == 1
        cluster.redis.restart()
        [[[status, _]]] = race(cluster.replicas(1), [approval_id])
        assert status == ("unknown" if snapshot else "error")
        assert noted("paid") == [["1"]]
