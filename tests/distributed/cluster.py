"""A Redis, and the workers and replicas of the shop that use it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.distributed.shop import noted
from tests.probes import eventually
from tests.redis_server import RedisServer

ROOT = Path(__file__).parents[2]


class Cluster:
    def __init__(self, redis):
        self.redis = redis
        self.processes = []

    def start(self, role, *arguments, **streams):
        script = "tests/distributed/shop.py"
        run = ["gevent.monkey", script] if "--pool=gevent" in arguments else ["tests.distributed.shop"]
        command = [sys.executable, "-m", *run, role, self.redis.url, *arguments]
        self.processes.append(
            subprocess.Popen(command, cwd=ROOT, start_new_session=True, text=True, **streams)
        )
        return self.processes[-1]

    def worker(self, *arguments, role="worker"):
        log = self.redis.directory / "workers.log"
        with log.open("a") as output:
            process = self.start(role, *arguments, stdout=output, stderr=output)
        eventually(lambda: noted("ready", str(process.pid)) or process.poll() is not None, 90)
        assert process.poll() is None, log.read_text()
        return process

    def replicas(self, count):
        started = [self.start("replica", stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(count)]
        for replica in started:
            answers(replica)
        return started


def kill(process):
    with suppress(ProcessLookupError):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def order(replica, orders):
    """Each order is an approval's id to resume, or a tool's name, arguments and key."""
    print(json.dumps(orders), file=replica.stdin, flush=True)


def answers(replica):
    return json.loads(replica.stdout.readline())


def race(replicas, orders):
    for replica in replicas:
        order(replica, orders)
    return [answers(replica) for replica in replicas]


@contextmanager
def running_cluster(directory, *redis_options):
    with RedisServer(directory, *redis_options) as redis, pytest.MonkeyPatch.context() as patch:
        (directory / "ledger").touch()
        patch.setenv("SHOP_LEDGER", str(directory / "ledger"))
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        cluster = Cluster(redis)
        try:
            yield cluster
        finally:
            for process in cluster.processes:
                with process:
                    kill(process)
