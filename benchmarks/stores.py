"""What a page of calls costs as a store grows, and what a recorded call's two writes cost in SQLite.

    python benchmarks/stores.py [SQLITE_ROWS [REDIS_ROWS]]

The defaults are 1,000,000 and 200,000. Redis needs redis-server on PATH, and about 2 KB for each row.
"""

import json
import os
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from toolrail.stores import ANY, CallQuery, CallRow, CallWrite, RedisStore, SQLiteStore, Store

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.redis_server import RedisServer

SMALL, PAGE = 1000, 10
BODY = json.dumps({"arguments": "x" * 480})
NOW = time.time()
RARE = {"tool": "refund", "user": "ann", "run_id": "chat", "status": "pending", "approval": "pending"}
QUERIES = {
    "history": {},
    "tenant": {"tenant": "acme"},
    **{name: {name: value} for name, value in RARE.items()},
    **{f"tenant, {name}": {"tenant": "acme", name: value} for name, value in RARE.items()},
    "all approvals": {"approval": ANY},
    "common status": {"status": "ok"},
    "a page half-way": {"after": (NOW - 43_200, "")},
    "due_by": {"due_by": NOW},
    "notify_by": {"notify_by": NOW},
    "match": {"match": "m0"},
    "once": {"once": "o0"},
}


def load(store: Store, size: int) -> None:
    """A day's calls. The same 50 rows fit the rare filters at any size, spread evenly among the rest."""
    pick = random.Random(0)
    for start in range(0, size, 1000):
        rows = []
        for number in range(start, min(start + 1000, size)):
            row = CallRow(
                pick.randbytes(12).hex(),
                1,
                NOW - 86_400 * (1 - number / size),
                f"tool-{number % 20}",
                BODY,
                ("acme", "globex", "initech")[number % 3],
                f"user-{number // 5 % 1000}",
                f"run-{number // 5}",
                "ok",
                keep_until=NOW + 86_400,
            )
            if number % (size // 50) == 0:
                open_call = {"match": f"m{number}", "once": f"o{number}", "due": 1.0, "notify_at": 1.0}
                row = row._replace(tenant="acme", keep_until=None, **RARE, **open_call)
            rows.append(CallWrite(row, durable=False))
        assert all(store.write_calls(rows))


def interleaved(*calls: Callable[[], object], repeats: int) -> list[float]:
    """The median µs of each."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(15):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            taken.append((time.perf_counter() - start) / repeats * 1e6)
    return [statistics.median(taken) for taken in times]


def compare_pages(name: str, small: Store, large: Store, size: int) -> None:
    load(small, SMALL)
    load(large, size)
    print(f"\n{name}: µs for a page of {PAGE}\n{'':20}{SMALL:>12,}{size:>12,}   ratio")
    for label, filters in QUERIES.items():
        query = CallQuery(**{"status": ANY, **filters}, newest_first=True, limit=PAGE)
        assert len(small.find_calls(query)) == len(large.find_calls(query)) > 0
        few, many = interleaved(partial(small.find_calls, query), partial(large.find_calls, query), repeats=5)
        print(f"{label:20}{few:12.0f}{many:12.0f}{many / few:8.2f}")


def record_a_call(store: Store) -> None:
    id, now = os.urandom(12).hex(), time.time()
    call = (now, "pay", BODY, "acme", "ann", "run")
    claim = CallRow(id, 1, *call, "running", match=id, overlaps=True, due=now + 30)
    end = CallRow(id, 2, *call, "ok", keep_until=now + 86_400)
    assert store.write_calls([CallWrite(claim, check_match=True)]) == [True]
    assert store.write_calls([CallWrite(end, durable=False)]) == [True]


def compare_writes(folder: str, stores: dict[str, Store]) -> None:
    """The floor is an insert and an update in a table with one key, each flushed to disk."""
    database = sqlite3.connect(f"{folder}/floor.db", isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
        "CREATE TABLE floor (key TEXT PRIMARY KEY, state)"
    )

    def floor() -> None:
        key = os.urandom(12).hex()
        database.execute("INSERT INTO floor VALUES (?, 'running')", (key,))
        database.execute("UPDATE floor SET state = 'done' WHERE key = ?", (key,))

    least, *ours = interleaved(
        floor, *(partial(record_a_call, each) for each in stores.values()), repeats=128
    )
    print(f"\nA call's two writes in SQLite: the floor is {least:.0f} µs")
    for name, taken in zip(stores, ours, strict=True):
        print(f"{name:20}{taken:8.0f} µs{taken / least:8.2f} of the floor")


def main(sqlite_rows: int = 1_000_000, redis_rows: int = 200_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = SQLiteStore(f"{folder}/small.db"), SQLiteStore(f"{folder}/large.db")
        compare_pages("SQLite", small, large, sqlite_rows)
        print(f"{large.path.stat().st_size / sqlite_rows:.0f} bytes for each row")
        compare_writes(folder, {f"{SMALL:,} rows": small, f"{sqlite_rows:,} rows": large})
        with RedisServer(folder) as server:
            few, many = (RedisStore(server.url, prefix=name, timeout=30) for name in ("small", "large"))
            compare_pages("Redis", few, many, redis_rows)
            print(f"{server.command('INFO')['used_memory'] / redis_rows:.0f} bytes for each row")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
