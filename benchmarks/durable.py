"""A keyed call that is recorded and runs at most once, beside DBOS and the floor.

Usage: durable.py [POSTGRES_URL]      SQLite without one. Use a scratch database.

DBOS runs a keyed workflow with no step. The floor is an insert and an update, each committed.
"""

import asyncio
import json
import os
import sqlite3
import sys
import tempfile
import time
import uuid

from dbos import DBOS, SetWorkflowID
from timing import Targets, best_times, show

from toolrail import Executor, Registry, ToolCall, ToolContext

TASKS, CALLS_A_TASK = 32, 15


def pay(cents: int) -> dict:
    return {"paid": cents}


async def pay_later(cents: int) -> dict:
    return {"paid": cents}


def floor_of(url, folder):
    if url:
        import psycopg

        db, mark = psycopg.connect(url, autocommit=True), "%s"
    else:
        db, mark = sqlite3.connect(f"{folder}/floor.db", isolation_level=None), "?"
        db.executescript("pragma journal_mode=wal; pragma synchronous=full")
    db.execute(
        "create table if not exists floor (key text primary key, state text, arguments text, result text)"
    )

    def floor():
        key = uuid.uuid4().hex
        db.execute(f"insert into floor values ({mark}, 'running', {mark}, null)", (key, '{"cents": 5}'))
        db.execute(
            f"update floor set state = 'done', result = {mark} where key = {mark}", (json.dumps(pay(5)), key)
        )

    return floor


async def calls_a_second(call):
    async def task(run):
        for _ in range(CALLS_A_TASK):
            await call(run)

    start = time.perf_counter()
    await asyncio.gather(*(task(f"run-{n}") for n in range(TASKS)))
    return TASKS * CALLS_A_TASK / (time.perf_counter() - start)


def main(folder, url=None):
    quiet = {"log_level": "ERROR", "run_admin_server": False, "enable_otlp": False}
    DBOS(config={"name": "bench", "system_database_url": url or f"sqlite:///{folder}/dbos.db", **quiet})
    workflow, async_workflow = DBOS.workflow()(pay), DBOS.workflow()(pay_later)
    DBOS.launch()
    registry = Registry()
    registry.wrap(pay), registry.wrap(pay_later)
    executor = Executor(registry, store=url or f"sqlite:///{folder}/tools.db", tenant="main")

    def ours():
        call = ToolCall("pay", '{"cents": 5}', key=uuid.uuid4().hex)
        assert executor.call_sync(call, ToolContext("run", "ann")).status == "ok"

    def theirs():
        with SetWorkflowID(uuid.uuid4().hex):
            workflow(5)

    async def ours_async(run):
        call = ToolCall("pay_later", '{"cents": 5}', key=uuid.uuid4().hex)
        assert (await executor.call(call, ToolContext(run, "ann"))).status == "ok"

    async def theirs_async(run):
        with SetWorkflowID(uuid.uuid4().hex):
            await async_workflow(5)

    async def rates():
        measured = [(await calls_a_second(ours_async), await calls_a_second(theirs_async)) for _ in range(3)]
        return dict(zip(("toolrail", "DBOS"), map(max, zip(*measured, strict=True)), strict=True))

    times = best_times({"floor": floor_of(url, folder), "toolrail": ours, "DBOS": theirs})
    crowd, targets, least = asyncio.run(rates()), Targets(), 2 if url else 5
    show("a recorded call", times)
    show(f"{TASKS} tasks", crowd, "calls a second")
    targets.at_most("of the floor", times["toolrail"] / times["floor"], 2)
    targets.at_least("against DBOS", times["DBOS"] / times["toolrail"], least)
    targets.at_least(f"against DBOS with {TASKS} tasks", crowd["toolrail"] / crowd["DBOS"], 2 * least)
    return targets.verdict()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        status = main(scratch, *sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # DBOS leaves threads behind
