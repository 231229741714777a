import os
import signal

import pytest

from tests.redis_server import RedisServer

HEAVY = """import os
from toolrail import Executor, Registry
from toolrail.remote import CeleryRemote

registry = Registry()

@registry.tool(remote=True, timeout=90)
def who() -> int:
    return int(os.environ["HEAVY_WHO"])

executor = Executor(registry, remote=CeleryRemote(os.environ["HEAVY_URL"], prefix="heavy"))
"""


@pytest.mark.parametrize("by_url", [False, True])
def test_a_worker_runs_the_call(toolrail, tmp_path_factory, monkeypatch, by_url):
    toolrail.write("heavy.py", HEAVY)
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        monkeypatch.setenv("HEAVY_URL", redis.url)
        target = (
            ["heavy:registry", "--broker", redis.url, "--prefix", "heavy"] if by_url else ["heavy:executor"]
        )
        options = {"env": os.environ | {"HEAVY_WHO": "7"}, "start_new_session": True}
        with toolrail.start("worker", *target, "--concurrency", "1", **options) as worker:
            try:
                assert toolrail.json("call", "heavy:executor", "who") == 7
            finally:
                os.killpg(worker.pid, signal.SIGKILL)


def test_a_worker_needs_a_broker(toolrail):
    assert "--broker" in toolrail.mistake("worker", "textwrap:dedent")
