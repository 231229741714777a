"""A real redis-server on a free loopback port.

    with RedisServer(tmp_path) as server:
        Executor(registry, store=server.url)

Tests skip when redis-server is missing, unless TOOLRAIL_NO_SKIPS=1, when they fail.
"""

import os
import random
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def free_port():
    """Below the range that the system hands out, so that no connection takes it during a restart."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(10_000, 22_000)))
            return probe.getsockname()[1]


class RedisServer:
    """Keeps its files in `directory`. `options` are redis-server's; by default nothing is saved."""

    def __init__(self, directory, *options):
        if not shutil.which("redis-server"):
            stop = pytest.fail if os.environ.get("TOOLRAIL_NO_SKIPS") == "1" else pytest.skip
            stop("redis-server is not on PATH")
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.options = options
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        log = self.directory / "redis.log"
        log.write_text("")
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.directory, "--logfile", log]
        self.process = subprocess.Popen(["redis-server", *place, "--save", "", *self.options])
        deadline = time.monotonic() + 30
        while "Ready to accept connections" not in log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"redis-server did not start:\n{log.read_text()}")
            time.sleep(0.01)

    def kill(self):
        """End it as a crash would, with no chance to save."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def drop_connections(self, url):
        """End every client's connection. It takes a URL so as to match `PostgresServer`."""
        self.command("CLIENT", "KILL", "TYPE", "normal")

    @contextmanager
    def frozen(self):
        """Keep its connections open, but answer nothing."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                self.process.send_signal(signal.SIGCONT)

    def command(self, *words):
        import redis

        with redis.Redis.from_url(self.url, decode_responses=True) as client:
            return client.execute_command(*words)
