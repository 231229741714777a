"""What is particular to Postgres: replicas, poolers, lost connections and SQL."""

import json
import logging
import multiprocessing
import random
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime

import psycopg
import pytest

from tests.postgres_server import PgBouncer, PostgresServer, shared_postgres
from toolrail import StoreError, ToolDefinitionError
from toolrail.stores import _postgres_pool
from toolrail.stores._base import ANY, CallQuery, CallRow, CallWrite, Charge
from toolrail.stores._postgres import PostgresStore, _select


@pytest.fixture
def server():
    return shared_postgres()


@pytest.fixture
def url(server):
    return server.new_database()


@pytest.fixture
def connect():
    opened = []
    yield lambda *args, **options: opened.append(PostgresStore(*args, **options)) or opened[-1]
    for store in opened:
        store.close()


def row(id=None, **fields):
    fields = {"version": 1, "created": time.time(), "tool": "pay", "body": "{}", "status": "ok", **fields}
    return CallRow(id or uuid.uuid4().hex, **fields)


def put(store, *rows, **options):
    return store.write_calls([CallWrite(each, **options) for each in rows])


def race(store):
    """Eight threads want the same twenty matches and `once` values, each in an order of its own."""

    def claim(seed):
        rows = [row(match=f"m{n}") for n in range(20)] + [row(once=f"o{n}") for n in range(20)]
        random.Random(seed).shuffle(rows)
        start.wait()
        return sum(sum(put(store, *rows[n : n + 8], check_match=True)) for n in range(0, 40, 8))

    start = threading.Barrier(8)
    with ThreadPoolExecutor(8) as threads:
        return sum(threads.map(claim, range(8)))


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
def test_of_racing_batches_one_gets_each_value_and_none_deadlocks(server, url, connect, isolation):
    server.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = '{isolation}'")
    assert race(connect(url)) == 40


def test_a_batch_with_more_locks_than_the_server_has_room_for(url, connect):
    store = connect(url, timeout=60)
    rows = [row(match=str(n), once=f"o{n}") for n in range(8000)]
    with ThreadPoolExecutor(2) as threads:
        large = threads.submit(put, store, *rows, check_match=True)
        small = [put(store, row(match=str(n)), check_match=True)[0] for n in range(50)]
        assert sum(large.result()) + sum(small) == 8000


def test_replicas_that_start_together_share_one_layout(url, connect):
    start = threading.Barrier(6)

    def replica(_):
        start.wait()
        return put(connect(url), row("same"))[0]

    with ThreadPoolExecutor(6) as threads:
        assert sum(threads.map(replica, range(6))) == 1


def test_it_works_behind_a_transaction_pooler_and_leaves_its_sessions_as_they_were(server, url, connect):
    with PgBouncer(server) as pooler:
        pooled = url.replace(str(server.port), str(pooler.port), 1)
        store = connect(pooled)
        assert race(store) == 40
        for n in range(20):
            assert store.swap(str(n), None, "a")
            store.cache(str(n), "b", 60)
            assert (store.get(str(n)), store.cached(str(n))) == ("a", "b")
        for _ in range(3):
            settings = "SELECT current_setting('synchronous_commit'), current_setting('lock_timeout')"
            assert server.sql(settings, url=pooled) == [("on", "0")]
            assert server.sql("SELECT * FROM pg_prepared_statements", url=pooled) == []
        assert server.sql("SELECT * FROM pg_locks WHERE locktype = 'advisory'") == []
        pooler.restart()
        assert store.get("0") == "a"


def test_a_direct_connection_prepares_its_writes_once(url, connect):
    store = connect(url)
    for _ in range(3):
        put(store, row())
    prepared = (
        "SELECT generic_plans + custom_plans FROM pg_prepared_statements WHERE statement ~ 'write_calls'"
    )
    assert store._run(prepared) == [(3,)]


def test_connections_are_bounded_and_closed(server, url, connect):
    store = connect(url, connections=2)
    with ThreadPoolExecutor(16) as threads:
        assert all(threads.map(lambda _: put(store, row())[0], range(200)))
    assert 1 <= server.count_connections(url) <= 2
    store.close()
    while server.count_connections(url):
        time.sleep(0.01)


def test_a_forked_child_leaves_its_parents_connection_alone(server, url, connect):
    def child():
        assert put(store, row("child")) == [True]
        store.close()

    store = connect(url)
    sessions = "SELECT pid FROM pg_stat_activity WHERE datname = %s AND application_name = 'toolrail'"
    [parents] = server.sql(sessions, url.rpartition("/")[2])
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert (process.exitcode, store.get_call("child").id) == (0, "child")
    assert parents in server.sql(sessions, url.rpartition("/")[2])


def test_a_connection_that_the_server_dropped_while_idle_fails_no_call(server, url, connect):
    store = connect(url)
    race(store)
    server.drop_connections(url)
    assert put(store, row()) == [True]


class Relay:
    """Passes bytes on to the server, as a firewall does, and counts the round trips."""

    def __init__(self, server, url):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(str(server.port), str(self.listener.getsockname()[1]), 1)
        self.sockets, self.forgotten, self.cut_next_reply, self.requests = [], [], False, 0
        threading.Thread(target=self.accept, args=(server.port,), daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", port))
                self.sockets += near, far
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, target, is_reply):
        with suppress(OSError):
            while (data := source.recv(65536)) and source not in self.forgotten:
                if is_reply and self.cut_next_reply:
                    self.cut_next_reply = False
                    target.shutdown(socket.SHUT_RDWR)
                self.requests += not is_reply
                target.sendall(data)

    def close(self):
        for each in (self.listener, *self.sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


@pytest.fixture
def relay(server, url):
    with closing(Relay(server, url)) as relay:
        yield relay


def test_a_batch_is_one_round_trip_and_one_commit(server, url, relay, connect, monkeypatch):
    monkeypatch.setattr(_postgres_pool, "_PING_AFTER", 1000)
    store = connect(relay.url)
    relay.requests = 0
    assert all(put(store, *[row(match=str(n)) for n in range(10)], check_match=True))
    assert relay.requests == 1
    assert server.sql("SELECT count(DISTINCT xmin::text) FROM toolrail.calls", url=url) == [(1,)]


def test_a_write_whose_reply_was_lost_fails_and_is_not_sent_again(relay, connect, monkeypatch):
    monkeypatch.setattr(_postgres_pool, "_PING_AFTER", 1000)
    store = connect(relay.url)
    relay.cut_next_reply = True
    with pytest.raises(StoreError, match="cannot be used"):
        store.charge([Charge("k", 1, 2)])
    assert [store.charge([Charge("k", 1, 2)]) for _ in range(2)] == [None, 0]


def test_a_connection_that_a_firewall_forgot_fails_no_call(relay, connect, monkeypatch):
    monkeypatch.setattr(_postgres_pool, "_PING_AFTER", 0)
    store = connect(relay.url)
    assert put(store, row()) == [True]
    assert len(relay.sockets) == 2
    relay.forgotten += relay.sockets
    assert put(store, row()) == [True]
    assert len(relay.sockets) == 4


def test_sessions_do_not_pile_up_behind_a_lock(server, url, connect):
    store = connect(url, timeout=0.5)
    with psycopg.connect(url) as other:
        other.execute("LOCK TABLE toolrail.calls")
        with pytest.raises(StoreError):
            put(store, row("late"))
        while server.count_connections(url) > 1:
            time.sleep(0.01)
    assert store.get_call("late") is None


def test_outages_restarts_and_a_failover(connect, caplog):
    with PostgresServer(synchronous_commit="off", wal_writer_delay="10s") as server:
        store = connect(server.url, timeout=2)
        epoch = store.epoch()
        assert put(store, row("kept")) == [True]
        server.restart()
        assert (store.get_call("kept").id, store.epoch()) == ("kept", epoch)

        with server.frozen(), pytest.raises(StoreError, match=r"answered nothing|timeout"):
            store.get("k")
        assert store.get("k") is None

        with PostgresServer(copy_of=server) as standby:
            standby.sql("SELECT pg_promote()")
            promoted = connect(standby.url)
            changed = promoted.epoch()
            standby.sql("CHECKPOINT")
            assert epoch != changed == promoted.epoch()

        server.kill()
        with caplog.at_level(logging.WARNING, "toolrail"):
            late = connect(server.url.replace("postgres@", "postgres:hunter2@"), "late")
        with pytest.raises(StoreError, match=f"127.0.0.1:{server.port}") as raised:
            late.get("k")
        assert "cannot be used" in caplog.text
        assert "hunter2" not in f"{caplog.text} {raised.value} {late!r}"
        server.start()
        assert late.swap("k", None, "a")


def test_only_a_durable_write_waits_for_the_disk(server, url, connect):
    store = connect(url)
    server.sql(
        "CREATE TABLE seen (setting text); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$; "
        "CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON toolrail.calls INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION note()",
        url=url,
    )
    put(store, row(), durable=False)
    store.write_calls([CallWrite(row(), durable=False), CallWrite(row())])
    assert server.sql("SELECT * FROM seen", url=url) == [("off",), ("on",), ("on",)]


def test_people_can_query_the_history(server, url, connect):
    texts = ["a\0b", "\\u0000", "\\\0", "🎉", "\udcff", "\ud83c!", '"']
    store = connect(url)
    stored = row(created=1_700_000_000.25, user="ann", body=json.dumps({"texts": texts}))
    put(store, stored, row(status=None), row(keep_until=1.0))
    shown = ["a\ufffdb", "\\u0000", "\\\ufffd", "🎉", "\ufffd", "\ufffd!", '"']
    assert server.sql("SELECT created_at, user_id, record->'texts' FROM toolrail.history", url=url) == [
        (datetime.fromtimestamp(stored.created, UTC), "ann", shown)
    ]
    assert store.get_call(stored.id) == stored


def test_a_page_reads_only_the_rows_that_it_gives(server, url, connect):
    connect(url)
    server.sql(
        "INSERT INTO toolrail.calls "
        "(id, version, created, tool, body, tenant, status, approval, overlapping) "
        "SELECT n, 1, n, CASE WHEN n < 10000 THEN 'old' ELSE 'new' END, '{}', n % 7, 'ok', "
        "CASE WHEN n % 100 = 0 THEN 'pending' END, false FROM generate_series(1, 20000) n; ANALYZE",
        url=url,
    )

    def rows_read(plan):
        own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
        return max([own, *map(rows_read, plan.get("Plans", []))])

    for fields in (
        {"status": ANY},
        {"status": ANY, "after": (500.0, "500"), "since": 100.0},
        {"status": ANY, "tool": "old"},
        {"status": ANY, "tenant": "3", "until": 900.0},
        {"status": "unknown"},
        {"approval": ANY},
    ):
        sql, values = _select(CallQuery(**fields, newest_first=True, limit=10))
        with psycopg.connect(url, cursor_factory=psycopg.RawCursor) as connection:
            explain = f"EXPLAIN (ANALYZE, FORMAT JSON) {sql.replace('@.', 'toolrail.')}"
            [([explained],)] = connection.execute(explain, values)
        assert rows_read(explained["Plan"]) <= 10, fields


def test_expired_rows_are_freed_without_pruning(server, url, connect):
    store = connect(url)
    for _ in range(10):
        put(store, *[row(keep_until=1.0) for _ in range(100)])
    assert server.sql("SELECT count(*) < 300 FROM toolrail.calls", url=url) == [(True,)]


@pytest.mark.parametrize(
    ("scheme", "query"),
    [
        ("postgres", "?conn_max_age=600&schema=Shop-1"),
        ("postgresql+psycopg2", "?options=-c+search_path%3Dapp&schema=Shop-1"),
        ("postgresql+asyncpg", "?ssl=disable&prepared_statement_cache_size=0&schema=Shop-1"),
    ],
)
def test_the_urls_of_other_libraries_are_read(url, connect, scheme, query):
    assert connect(url.replace("postgresql", scheme, 1) + query).swap("k", None, "a")
    assert (connect(url, "Shop-1").get("k"), connect(url).get("k")) == ("a", None)


@pytest.mark.parametrize(
    "rest",
    [
        "u:hun@ter2@127.0.0.1/db",
        "u:hun/ter2@127.0.0.1/db",
        "u:hun/?ter2=@127.0.0.1/db",
        "u:hun%ter2@127.0.0.1/db",
        "u:hunter2@127.0.0.1/db?colour=red",
        "u:hunter2@127.0.0.1:port/db",
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(rest):
    with pytest.raises(ToolDefinitionError, match="percent-encoded") as raised:
        PostgresStore(f"postgresql://{rest}")
    assert raised.value.__context__ is None
    assert "hun" not in str(raised.value)


def test_mistakes_in_the_set_up_raise_at_once(server, url, connect):
    with pytest.raises(ToolDefinitionError, match="letters, digits"):
        connect(url, 'a"; DROP')
    with pytest.raises(ToolDefinitionError, match="Two Postgres schemas"):
        connect(f"{url}?schema=a", "b")
    with pytest.raises(StoreError, match="does not exist"):
        connect(f"{url}_missing")
    server.sql("CREATE TABLE calls (mine int)", url=url)
    with pytest.raises(StoreError, match='"calls" already exists'):
        connect(url, "public")
    assert server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", url=url) == [("calls",)]
    connect(url)
    server.sql("UPDATE toolrail.store_format SET version = 99", url=url)
    with pytest.raises(StoreError, match="format 99"):
        connect(url)


def test_a_user_needs_only_a_schema_of_its_own(server, url, connect):
    user = f"app_{uuid.uuid4().hex}"
    server.sql(f"CREATE USER {user}")
    limited = url.replace("postgres@", f"{user}@")
    with pytest.raises(StoreError, match="permission denied"):
        connect(limited)
    server.sql(f"CREATE SCHEMA toolrail AUTHORIZATION {user}", url=url)
    store = connect(limited)
    assert put(store, row()) == [True]
    assert store.epoch()
