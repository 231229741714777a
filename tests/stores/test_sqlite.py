import fcntl
import multiprocessing
import os
import random
import sqlite3
import threading
import time
from contextlib import closing
from itertools import product

import pytest

from toolrail._data.errors import StoreError, ToolDefinitionError
from toolrail.stores import ANY, CallQuery, CallRow, CallWrite, Charge, SQLiteStore, open_store


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def test_urls_name_relative_and_absolute_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store("sqlite:///my 100% tools?.db")
    monkeypatch.chdir("/")
    store.close()
    store.swap("k", None, "a")
    assert open_store(f"sqlite:///{tmp_path}/my 100% tools?.db").get("k") == "a"
    assert open_store(store) is store


@pytest.mark.parametrize(
    "url", ["tools.db", "sqlite://tools.db", "sqlite:///", "sqlite:///:memory:", "mysql://u:hunter2@db", 7]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(ToolDefinitionError, match="memory://") as caught:
        open_store(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["missing/tools.db", "."])
def test_a_bad_path_is_refused(tmp_path, name):
    with pytest.raises(StoreError, match=str(tmp_path)):
        SQLiteStore(tmp_path / name)


@pytest.mark.parametrize("touched", [False, True])
def test_every_file_is_private(tmp_path, touched):
    if touched:
        (tmp_path / "tools.db").touch(0o644)
    store = SQLiteStore(tmp_path / "tools.db")
    store.swap("k", None, "a")
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 3


def newer_store(path):
    SQLiteStore(path).close()
    run_sql(path, "PRAGMA user_version = 3")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (newer_store, "format 3.*Upgrade"),
        (lambda path: run_sql(path, "CREATE TABLE orders (id)"), "another program's"),
        (lambda path: path.write_text("some notes\n"), "not a database"),
    ],
)
def test_another_file_is_refused_and_left_alone(tmp_path, make, reason):
    path = tmp_path / "tools.db"
    make(path)
    path.chmod(0o644)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=reason):
        SQLiteStore(path)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (before, 0o644)
    assert list(tmp_path.iterdir()) == [path]


def race(path, start, results):
    start.wait()
    store = SQLiteStore(path)
    charged = sum(store.charge([Charge("k", 1, 100)]) is None for _ in range(50))
    results.put((charged, sum(store.swap(str(key), None, "mine") for key in range(50))))


@pytest.mark.parametrize("attempt", range(3))
def test_racing_processes_create_and_share_one_file(tmp_path, attempt):
    fork = multiprocessing.get_context("fork")
    start, results = fork.Barrier(6), fork.Queue()
    racers = [fork.Process(target=race, args=(tmp_path / "tools.db", start, results)) for _ in range(6)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0] * 6
    charged, claimed = zip(*(results.get() for _ in racers), strict=True)
    assert (sum(charged), sum(claimed)) == (100, 50)


def test_short_lived_threads_leave_no_connections(tmp_path):
    store = SQLiteStore(tmp_path / "tools.db")
    store.get("k")
    before = len(os.listdir("/dev/fd"))
    for _ in range(100):
        thread = threading.Thread(target=store.get, args=("k",))
        thread.start()
        thread.join()
    assert len(os.listdir("/dev/fd")) <= before


def test_expired_rows_go_without_being_asked(tmp_path):
    store = SQLiteStore(tmp_path / "tools.db")
    for key in map(str, range(20)):
        store.swap(key, None, "a", ttl=0.01)
        store.charge([Charge(key, 1, 1, window=0.01)])
    time.sleep(0.02)
    for _ in range(100):
        store.charge([Charge("busy", 0, 1)])
    with closing(sqlite3.connect(store.path)) as database:
        tables = ("entries", "totals", "amounts")
        assert [len(database.execute(f"SELECT * FROM {name}").fetchall()) for name in tables] == [0, 1, 0]


def test_a_locked_file_fails_and_then_recovers(tmp_path):
    store = SQLiteStore(tmp_path / "tools.db", timeout=0.05)
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            store.swap("k", None, "a")
    assert store.swap("k", None, "a")


def test_a_file_that_was_read_only_works_once_it_is_not(tmp_path, monkeypatch):
    path, connect = tmp_path / "tools.db", sqlite3.connect
    SQLiteStore(path).close()
    with monkeypatch.context() as patch:  # SQLite's own fallback, which no file mode brings about for root
        patch.setattr(sqlite3, "connect", lambda _, **how: connect(f"file:{path}?mode=ro", uri=True, **how))
        store = SQLiteStore(path)
        with pytest.raises(StoreError, match="readonly"):
            store.swap("key", None, "text")
    assert store.swap("key", None, "text")


def call_row(id, version=1, body="{}", **columns):
    return CallRow(id, version, time.time(), "pay", body, "acme", "ann", "run", **columns)


def test_a_dropped_request_is_nowhere_in_the_files(tmp_path):
    store, pick = SQLiteStore(tmp_path / "tools.db"), random.Random(0)
    waiting = []
    for number in range(1500):
        request = "hunter2 " * pick.choice([1, 10, 40, 200, 2000])
        waiting.append(call_row(pick.randbytes(12).hex(), body=f'{{"request": "{request}"}}'))
        store.write_calls([CallWrite(waiting[-1], durable=False)])
        while len(waiting) > (30 if number < 1499 else 0):
            row = waiting.pop(pick.randrange(len(waiting)))
            done = row._replace(
                version=2, body=f'{{"result": "{"x" * pick.randrange(1500)}"}}', keep_until=9e9
            )
            assert store.write_calls([CallWrite(done, durable=False)]) == [True]
    store.prune()
    assert [path.name for path in tmp_path.iterdir() if b"hunter2" in path.read_bytes()] == []


def test_only_a_durable_write_waits_for_the_disk(tmp_path):
    store = SQLiteStore(tmp_path / "tools.db")
    levels = []
    for number, batch in enumerate([[False], [True], [False, True], [False]]):
        store.write_calls([CallWrite(call_row(f"{number}{each}"), durable=each) for each in batch])
        levels += store._file.database.execute("PRAGMA synchronous").fetchone()
    assert levels == [1, 2, 2, 1]


def test_no_writer_gets_in_between_a_commit_and_its_checkpoint(tmp_path):
    """That race is SQLite's WAL-reset bug. The checkpoint runs inside the COMMIT statement."""
    store, other = SQLiteStore(tmp_path / "tools.db"), SQLiteStore(tmp_path / "tools.db", timeout=0.05)
    locked_during = {}
    with open(tmp_path / "tools.db-wal", "rb") as log:

        def note(statement):
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(log, fcntl.LOCK_UN)
            except BlockingIOError:
                locked_during[statement] = True

        store._file.database.set_trace_callback(note)
        store.prune()
        assert locked_during.keys() >= {"COMMIT", "PRAGMA wal_checkpoint(TRUNCATE)"}
        fcntl.flock(log, fcntl.LOCK_EX)
        with pytest.raises(StoreError, match="locked"):
            other.swap("k", None, "a")
        assert other.get("k") is None
    assert other.swap("k", None, "a")


def test_expired_calls_go_as_the_store_is_used(tmp_path):
    store = SQLiteStore(tmp_path / "tools.db")
    for _ in range(40):
        store.write_calls([CallWrite(call_row(os.urandom(8).hex(), keep_until=1.0)) for _ in range(100)])
    with closing(sqlite3.connect(store.path)) as database:
        assert database.execute("SELECT count(*) FROM calls").fetchone()[0] <= 100


def test_a_page_takes_as_many_steps_in_a_large_store_as_in_a_small_one(tmp_path):
    def steps(size):
        store = SQLiteStore(tmp_path / f"{size}.db")
        rare = {"tool": "t", "user": "u", "run_id": "r", "status": "s", "approval": "a"}
        rows = [call_row(f"a{n}", due=1.0, notify_at=1.0, match="m")._replace(**rare) for n in range(20)]
        rows += [call_row(f"b{n}", status="ok", due=9e9) for n in range(size)]
        store.write_calls([CallWrite(row) for row in rows])
        filters = {**rare, "due_by": 2.0, "notify_by": 2.0, "match": "m", "until": rows[19].created}
        counts = []
        store._file.database.set_progress_handler(lambda: counts.append(counts.pop() + 1), 20)
        for (name, value), tenant in product([*filters.items(), ("approval", ANY)], [None, "acme"]):
            counts.append(0)
            query = CallQuery(**{"status": ANY, name: value}, tenant=tenant, newest_first=True, limit=10)
            assert len(store.find_calls(query)) == 10
        return counts

    assert all(large <= small + 2 for small, large in zip(steps(200), steps(5000), strict=True))
