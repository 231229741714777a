"""Stores, worker processes and remote calls, each beside its floor or its peer. Needs redis-server."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import redis
from celery import Celery
from timing import Targets, best_times, show

from toolrail import Budget, Executor, Registry
from toolrail.remote import CeleryRemote, run_worker
from toolrail.stores import Charge, open_store

sys.path.append(str(Path(__file__).parents[1]))
from tests.redis_server import RedisServer

CONCURRENCY = 2
ROUNDS = 15


def echo(text: str) -> str:
    return text


def registry_of(**options) -> Registry:
    registry = Registry()
    registry.wrap(echo, parallel_safe=True, **options)
    return registry


def bare_app(url: str) -> Celery:
    app = Celery("bare", broker=url, backend=url)
    app.task(echo, name="echo")
    return app


def serve(which: str, url: str) -> None:
    if which == "toolrail":
        run_worker(registry_of(remote=True), url, concurrency=CONCURRENCY, loglevel="ERROR")
    else:
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=ERROR"]
        bare_app(url).worker_main(["worker", f"--concurrency={CONCURRENCY}", *quiet])


@contextmanager
def serving(which: str, url: str) -> Iterator[None]:
    command = [sys.executable, "-W", "ignore", __file__, which, url]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as worker:
        try:
            yield
        finally:
            os.killpg(worker.pid, signal.SIGKILL)


def time_stores(targets: Targets, url: str, folder: str) -> None:
    urls = {"memory": "memory://", "sqlite": f"sqlite:///{folder}/tools.db", "redis": url}
    stores = {name: open_store(each) for name, each in urls.items()}
    client = redis.Redis.from_url(url)
    for row, window in ("a charge", None), ("a charge in a sliding window", 3600):
        charges = [Charge("key", 1, 10**12, window)]
        work = {name: partial(store.charge, charges) for name, store in stores.items()}
        show(row, best_times({**work, "redis PING": client.ping}))

    def round_trips(budgets: list[Budget]) -> float:
        executor = Executor(registry_of(), store=url, budget=budgets)
        executor.run_sync("echo", {"text": "warm"})
        before = client.info()["total_reads_processed"]
        for _ in range(1000):
            executor.run_sync("echo", {"text": "hello"})
        return round((client.info()["total_reads_processed"] - before) / 1000, 1)

    recorded = round_trips([])
    budgeted = round_trips([Budget(calls=10**9), Budget(calls=10**9, per="user", window=60)])
    targets.at_most("Redis round trips for a recorded call", recorded, 2)
    targets.at_most("Redis round trips that two shared budgets add", budgeted - recorded, 1)


def time_processes() -> None:
    executor = Executor(registry_of(isolation="process", timeout=10))
    with ProcessPoolExecutor(1) as pool:
        for size in (100, 1_000_000):
            text = "x" * size
            contenders = {
                "toolrail": partial(executor.run_sync, "echo", {"text": text}),
                "ProcessPoolExecutor": lambda text=text: pool.submit(echo, text).result(),
            }
            show(f"{size:,} bytes to a worker process and back", best_times(contenders))


def best_rates(contenders: dict[str, Callable[[], list[str]]]) -> dict[str, float]:
    best = dict.fromkeys(contenders, 0.0)
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            start = time.perf_counter()
            done = len(work())
            best[name] = max(best[name], done / (time.perf_counter() - start))
    return best


def time_remote(targets: Targets, url: str) -> None:
    executor, task = Executor(registry_of(remote=True), remote=CeleryRemote(url)), bare_app(url).tasks["echo"]

    async def together(text: str, count: int) -> list[str]:
        return await asyncio.gather(*(executor.run("echo", {"text": text}) for _ in range(count)))

    def compare(row: str, text: str, count: int, at_once: bool) -> None:
        def ours() -> list[str]:
            if at_once:
                return asyncio.run(together(text, count))
            return [executor.run_sync("echo", {"text": text}) for _ in range(count)]

        def bare() -> list[str]:
            sent = (task.delay(text) for _ in range(count))
            return [result.get(timeout=60) for result in (list(sent) if at_once else sent)]

        rates = best_rates({"toolrail": ours, "bare Celery": bare})
        show(row, rates, "calls/s")
        targets.at_least("share of bare Celery's throughput", rates["toolrail"] / rates["bare Celery"], 0.9)

    with serving("toolrail", url), serving("bare", url):
        compare("remote calls, one at a time", "hello", 40, at_once=False)
        compare("remote calls, 300 at once", "hello", 300, at_once=True)
        compare("remote calls of 1 MB, one at a time", "x" * 1_000_000, 4, at_once=False)


def main() -> int:
    targets = Targets()
    time_processes()
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as server:
        time_stores(targets, server.url, folder)
        time_remote(targets, server.url)
        gc.collect()  # Celery's results unsubscribe when collected, and would wait for a Redis that has gone.
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(serve(*sys.argv[1:]) if sys.argv[1:] else main())
