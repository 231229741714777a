"""Remote calls when workers come late or die, and when Redis does."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from celery import Celery

from tests.distributed.cluster import kill, running_cluster
from tests.distributed.shop import noted, remote_tools
from tests.probes import eventually, until_ended
from tests.redis_server import DURABLE
from toolrail import ApprovalError, Executor, ToolCall, ToolTimeout
from toolrail.remote import CeleryRemote


@pytest.fixture
def cluster(tmp_path):
    with running_cluster(tmp_path) as cluster:
        yield cluster


def starter(broker, **options):
    """Gives a function that starts a call, and gives its future."""
    executor, threads = Executor(remote_tools(), remote=CeleryRemote(broker, **options)), ThreadPoolExecutor()
    return lambda tool, **arguments: threads.submit(executor.call_sync, ToolCall(tool, arguments))


def began():
    return sorted(name for name, *_ in noted("began"))


def test_an_expired_or_repeated_message_starts_nothing(cluster):
    redis, start = cluster.redis, starter(cluster.redis.url)
    impatient = starter(redis.url, queue_timeout=0.2)
    for expired in [start("timed_work", name="timed"), impatient("work", name="impatient")]:
        assert isinstance(expired.result().error, ToolTimeout) and "was not run" in expired.result().text
    waiting = start("work", name="once", seconds=0.2)
    eventually(lambda: redis.command("KEYS", "*:remote:*") and redis.command("LLEN", "toolrail.tool") >= 3)
    redis.command("LPUSH", "toolrail.tool", *redis.command("LRANGE", "toolrail.tool", 0, -1))
    cluster.worker()
    assert (waiting.result().output, start("work", name="last").result().output) == ("once", "last")
    assert began() == ["last", "once"]


def test_a_queued_call_never_starts_once_its_caller_has_died_or_given_up(cluster):
    redis = cluster.redis
    caller = cluster.start("caller", "orphaned")
    eventually(lambda: redis.command("LLEN", "toolrail.tool"), 90)
    kill(caller)
    given_up = starter(redis.url, lost_after=1)("work", name="given-up")
    eventually(
        lambda: len(redis.command("KEYS", "*:remote:*")) == 2 and redis.command("LLEN", "toolrail.tool") > 1
    )
    with redis.frozen():
        assert given_up.result().status == "unknown"
    cluster.worker()
    assert starter(redis.url)("work", name="wanted").result().output == "wanted"
    assert began() == ["wanted"]


def test_a_call_that_a_busy_worker_holds_goes_to_a_free_one(cluster):
    redis, start = cluster.redis, starter(cluster.redis.url, lost_after=4)
    cluster.worker()
    long_calls = [start("work", name=f"long{number}", seconds=600) for number in range(2)]
    eventually(lambda: len(began()) == 2)
    held = start("work", name="held")
    eventually(
        lambda: len(redis.command("KEYS", "*:remote:*")) == 3 and not redis.command("LLEN", "toolrail.tool")
    )
    cluster.worker()
    assert held.result().output == "held"
    for _, pid, _ in noted("began")[:2]:
        os.kill(int(pid), signal.SIGKILL)
    assert [call.result().status for call in long_calls] == ["unknown"] * 2
    eventually(lambda: "Dropped the call" in (redis.directory / "workers.log").read_text())
    assert began() == ["held", "long0", "long1"]


def test_a_killed_worker_gives_unknown_and_its_calls_are_not_run_again(cluster):
    worker, start = cluster.worker(), starter(cluster.redis.url, lost_after=2)
    untimed = start("work", name="untimed", seconds=600)
    eventually(began)
    timed = start("timed_work", name="timed", seconds=600)
    eventually(lambda: len(began()) == 2)
    kill(worker)
    cluster.worker()
    assert (untimed.result().status, timed.result().status) == ("unknown", "unknown")
    until_ended(*(pid for _, *pids in noted("began") for pid in pids))
    assert start("work", name="slow", seconds=2.5).result().output == "slow"
    assert began() == ["slow", "timed", "untimed"]


def test_a_call_whose_worker_is_not_heard_from_is_not_settled_as_not_run(cluster):
    worker = cluster.worker()
    remote = CeleryRemote(cluster.redis.url, lost_after=30)
    executor = Executor(remote_tools(), remote=remote, store="memory://", tenant="main")
    running = ThreadPoolExecutor().submit(
        executor.call_sync, ToolCall("timed_work", {"name": "a", "seconds": 600})
    )
    eventually(began)
    os.killpg(worker.pid, signal.SIGSTOP)
    assert running.result().status == "unknown"
    [unknown] = executor.approvals_sync("unknown")
    with pytest.raises(ApprovalError, match="still running"):
        executor.settle_sync(unknown.id, ran=False)
    os.killpg(worker.pid, signal.SIGCONT)

    def settles():
        with suppress(ApprovalError):
            return executor.settle_sync(unknown.id, ran=False)

    eventually(settles)
    until_ended(*noted("began", "a")[0])


def test_an_answer_that_comes_after_the_deadline_is_recorded(cluster):
    cluster.worker()
    remote = CeleryRemote(cluster.redis.url + "?socket_timeout=30", lost_after=30)
    executor = Executor(remote_tools(), remote=remote, store="memory://", tenant="main")
    running = ThreadPoolExecutor().submit(
        executor.call_sync, ToolCall("timed_work", {"name": "a", "seconds": 0.5})
    )
    eventually(began)
    with cluster.redis.frozen():
        assert running.result().status == "unknown"
    eventually(lambda: executor.history_sync(status="ok"))


def test_a_call_in_flight_outlives_a_restart_of_a_durable_redis(tmp_path):
    with running_cluster(tmp_path, *DURABLE) as cluster:
        cluster.worker()
        start = starter(cluster.redis.url)
        running = start("work", name="across", seconds=0.5)
        eventually(began)
        cluster.redis.kill()
        assert "was not run because its queue is unavailable" in start("work", name="down").result().text
        eventually(lambda: noted("ended"))
        cluster.redis.start()
        assert (running.result().output, start("work", name="up").result().output) == ("across", "up")
        assert began() == ["across", "up"]


def test_a_queue_restored_from_a_snapshot_runs_nothing_again(cluster):
    redis, start = cluster.redis, starter(cluster.redis.url, lost_after=2)
    running = start("work", name="once", seconds=600)
    eventually(lambda: redis.command("LLEN", "toolrail.tool"))
    redis.command("SAVE")
    worker = cluster.worker()
    eventually(began)
    redis.kill()
    assert running.result().status == "unknown"
    kill(worker)
    redis.start()
    assert redis.command("LLEN", "toolrail.tool") >= 1
    cluster.worker()
    assert start("work", name="later").result().output == "later"
    assert began() == ["later", "once"]


def test_every_caller_is_answered_while_redis_hangs(cluster):
    start = starter(cluster.redis.url + "?socket_timeout=0.4")
    with cluster.redis.frozen():
        calls = [start("work", name=str(number)) for number in range(5)]
        assert all("was not run" in call.result().text for call in calls)


def test_a_call_that_timed_out_before_redis_took_it_is_never_announced(cluster):
    start = starter(cluster.redis.url + "?socket_timeout=30")
    with cluster.redis.frozen():
        assert "was not run" in start("timed_work", name="late").result().text
    assert "was not run" in start("timed_work", name="next").result().text
    messages = cluster.redis.command("LRANGE", "toolrail.tool", 0, -1)
    assert len({json.loads(message)["body"] for message in messages}) == 1


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_tools_run_inside_an_app_of_your_own(cluster, pool):
    cluster.worker(f"--pool={pool}", role="own_app")
    app = Celery("shop", broker=cluster.redis.url, set_as_current=False)
    start = starter(app)
    app.send_task("own")
    assert start("signed", text="quick").result().output == "quick"
    assert "was stopped" in start("timed_work", name="stuck", seconds=600).result().text
    assert noted("own", "task") and noted("init", noted("began")[0][1])


def test_a_gevent_worker_takes_no_queue_by_itself_and_refuses_one_that_it_is_given(cluster):
    cluster.worker("--pool=gevent", role="own_app")
    assert "toolrail.tool" not in (cluster.redis.directory / "workers.log").read_text()
    cluster.worker("--pool=gevent", "-Q", "toolrail.tool", role="own_app")
    assert "Its pool is gevent" in starter(cluster.redis.url)("work", name="green").result().text
    assert began() == []


def test_a_worker_logs_no_password_and_finishes_its_calls_when_told_to_stop(tmp_path, caplog):
    with running_cluster(tmp_path, "--requirepass", "hunter2/#?") as cluster:
        cluster.redis.url = cluster.redis.url.replace("//", "//:hunter2%2F%23%3F@")
        worker, start = cluster.worker(), starter(cluster.redis.url)
        running = start("work", name="last", seconds=0.5)
        eventually(began)
        worker.terminate()
        assert (running.result().output, worker.wait()) == ("last", 0)
        cluster.redis.kill()
        assert "was not run" in start("work", name="down").result().text
        assert "hunter2" not in caplog.text + (tmp_path / "workers.log").read_text()
