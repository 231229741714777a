"""Remote calls when workers come late or die, and when Redis does."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import Celery

from tests.distributed.cluster import kill, running_cluster
from tests.distributed.shop import noted, remote_tools
from tests.processes.waiting import until, until_ended
from tests.redis_server import DURABLE
from toolrail import Executor, ToolCall, ToolTimeout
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
    until(lambda: redis.command("LLEN", "toolrail.tool") == 3)
    redis.command("LPUSH", "toolrail.tool", *redis.command("LRANGE", "toolrail.tool", 0, -1))
    cluster.worker()
    assert (waiting.result().output, start("work", name="last").result().output) == ("once", "last")
    assert began() == ["last", "once"]


def test_a_killed_worker_gives_unknown_and_its_calls_are_not_run_again(cluster):
    worker, start = cluster.worker(), starter(cluster.redis.url, lost_after=2)
    untimed = start("work", name="untimed", seconds=600)
    until(began)
    timed = start("timed_work", name="timed", seconds=600)
    until(lambda: len(began()) == 2)
    kill(worker)
    cluster.worker()
    assert (untimed.result().status, timed.result().status) == ("unknown", "unknown")
    until_ended(*(pid for _, *pids in noted("began") for pid in pids))
    assert start("work", name="slow", seconds=3).result().output == "slow"
    assert began() == ["slow", "timed", "untimed"]


def test_a_call_in_flight_outlives_a_restart_of_a_durable_redis(tmp_path):
    with running_cluster(tmp_path, *DURABLE) as cluster:
        cluster.worker()
        start = starter(cluster.redis.url)
        running = start("work", name="across", seconds=0.5)
        until(began)
        cluster.redis.kill()
        assert "was not run because its queue is unavailable" in start("work", name="down").result().text
        until(lambda: noted("ended"))
        cluster.redis.start()
        assert (running.result().output, start("work", name="up").result().output) == ("across", "up")
        assert began() == ["across", "up"]


def test_a_queue_restored_from_a_snapshot_runs_nothing_again(cluster):
    redis, start = cluster.redis, starter(cluster.redis.url, lost_after=2)
    running = start("work", name="once", seconds=600)
    until(lambda: redis.command("LLEN", "toolrail.tool"))
    redis.command("SAVE")
    worker = cluster.worker()
    until(began)
    redis.kill()
    assert running.result().status == "unknown"
    kill(worker)
    redis.start()
    assert redis.command("LLEN", "toolrail.tool") == 1
    cluster.worker()
    assert start("work", name="later").result().output == "later"
    assert began() == ["later", "once"]


def test_every_caller_is_answered_while_redis_hangs(cluster):
    start = starter(cluster.redis.url + "?socket_timeout=0.4")
    with cluster.redis.frozen():
        calls = [start("work", name=str(number)) for number in range(5)]
        assert all("was not run" in call.result().text for call in calls)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_tools_run_inside_an_app_of_your_own(cluster, pool):
    cluster.worker(f"--pool={pool}", role="own_app")
    app = Celery("shop", broker=cluster.redis.url, set_as_current=False)
    start = starter(app)
    app.send_task("own")
    stuck, quick = start("timed_work", name="stuck", seconds=600), start("signed", text="quick")
    assert quick.result().output == "quick" and "was stopped" in stuck.result().text
    assert noted("own", "task") and noted("init", noted("began")[0][1])


def test_a_worker_that_is_told_to_stop_finishes_its_calls(cluster):
    worker = cluster.worker()
    running = starter(cluster.redis.url)("work", name="last", seconds=0.5)
    until(began)
    worker.terminate()
    assert (running.result().output, worker.wait()) == ("last", 0)
