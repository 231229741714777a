"""The Postgres store: a recorded call beside its floor, and history and pruning in a large store.

python benchmarks/postgres.py [ROWS]        A million by default. Needs Postgres's server programs.
"""

import asyncio
import itertools
import sys
import time
import uuid
from functools import partial
from pathlib import Path

import psycopg
from timing import Targets, best_times, show

from toolrail import Executor, Registry, ToolCall, ToolContext
from toolrail.stores import PostgresStore

sys.path.append(str(Path(__file__).parents[1]))
from tests.postgres_server import PostgresServer

FEW_ROWS = 5000
TASKS = 32


def pay(cents: int) -> dict[str, int]:
    """Pay."""
    return {"paid": cents}


async def pay_async(cents: int) -> dict[str, int]:
    """Pay."""
    return {"paid": cents}


def executor_on(url: str, schema: str) -> Executor:
    registry = Registry()
    registry.wrap(pay)
    registry.wrap(pay_async)
    return Executor(registry, store=PostgresStore(url, schema), tenant=lambda ctx: "tenant-0")


def keyed(tool: str) -> ToolCall:
    return ToolCall(tool, '{"cents": 5}', key=uuid.uuid4().hex)


def calls(database: psycopg.Connection, executor: Executor, targets: Targets) -> None:
    def floor() -> None:
        key = uuid.uuid4().hex
        database.execute("INSERT INTO floor VALUES (%s, 'running', %s)", (key, '{"cents": 5}'))
        database.execute("UPDATE floor SET state = 'done', body = %s WHERE key = %s", ('{"paid": 5}', key))

    def recorded() -> None:
        assert executor.call_sync(keyed("pay"), ToolContext("run", "ann")).status == "ok"

    async def task(run: str) -> None:
        for _ in range(30):
            assert (await executor.call(keyed("pay_async"), ToolContext(run, "ann"))).status == "ok"

    async def crowd() -> None:
        await asyncio.gather(*[task(f"run-{number}") for number in range(TASKS)])

    database.execute("CREATE TABLE floor (key text PRIMARY KEY, state text, body text)")
    times = best_times({"floor": floor, "toolrail": recorded}, rounds=60)
    show("a recorded call", times)
    targets.at_most("toolrail / floor", times["toolrail"] / times["floor"], 2)
    print(f"{TASKS} tasks: {TASKS * 30e6 / best_times({'crowd': crowd}, rounds=4)['crowd']:,.0f} calls/s")


def filled(database: psycopg.Connection, url: str, schema: str, rows: int) -> Executor:
    """Copies of one real record, a second apart, spread over 20 tools, 50 tenants and runs of 50 calls."""
    executor = executor_on(url, schema)
    executor.call_sync(keyed("pay"), ToolContext("run", "ann"))
    database.execute(
        f"INSERT INTO {schema}.calls SELECT md5(n::text), version, created - n, 'tool-' || mod(n, 20), body, "
        "'tenant-' || mod(n, 50), 'user-' || mod(n, 99), 'run-' || n / 50, "
        "CASE WHEN mod(n, 97) = 0 THEN 'error' ELSE status END, NULL, NULL, false, NULL, NULL, NULL, "
        f"keep_until, NULL FROM {schema}.calls, generate_series({rows}, 1, -1) n"
    )
    database.execute(f"VACUUM ANALYZE {schema}.calls")
    return executor


def history(database: psycopg.Connection, url: str, rows: int, targets: Targets) -> None:
    sizes = {"few": FEW_ROWS, "many": rows}
    executors = {name: filled(database, url, name, size) for name, size in sizes.items()}
    filters = [{}, {"tool": "tool-3"}, {"tenant": "tenant-7"}, {"run_id": "run-9"}, {"status": "error"}]
    for chosen, is_deep in itertools.product(filters, (False, True)):
        pages = {}
        for name, executor in executors.items():
            until = time.time() - sizes[name] / 2 if is_deep and "run_id" not in chosen else None
            pages[name] = partial(executor.history_sync, **chosen, until=until, limit=20)
            assert len(pages[name]()) == 20
        times = best_times(pages, rounds=5)
        show(f"20 records by {', '.join(chosen) or 'time'}{', half-way down' * is_deep}", times)
        targets.at_most(f"{rows:,} rows / {FEW_ROWS:,}", times["many"] / times["few"], 2)

    store = PostgresStore(url, "many")
    show("pruning with nothing to free", best_times({"toolrail": store.prune}, rounds=3))
    database.execute("UPDATE many.calls SET keep_until = 1 WHERE tool = 'tool-3'")
    for label, work in (
        ("pruned", store.prune),
        ("deleted by age", partial(store.delete_calls, time.time() - rows * 0.9)),
    ):
        start = time.perf_counter()
        print(f"{work():,} records {label} in {time.perf_counter() - start:.2f} s")


def main() -> int:
    targets = Targets()
    with PostgresServer(fsync="on") as server, psycopg.connect(server.url, autocommit=True) as database:
        calls(database, executor_on(server.url, "toolrail"), targets)
        history(database, server.url, int(sys.argv[1]) if sys.argv[1:] else 1_000_000, targets)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
