import shutil
import socket
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.redis_server import DURABLE, RedisServer
from toolrail._data.errors import StoreError, ToolDefinitionError
from toolrail.stores import CallQuery, CallRow, CallWrite, Charge, RedisStore, open_store
from toolrail.stores._redis_pool import MOST_CONNECTIONS

PASSWORD = "hunter2"


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


def test_keys_carry_the_prefix_and_expire(server):
    store = open_store(server.url + "?prefix=shop")
    store.swap("k", None, "a", ttl=60)
    store.charge([Charge("k", 1, 1, idle_ttl=60), Charge("k", 1, 1, window=60)])
    store.cache("k", "a", 60)
    lasting = {key for key in server.command("KEYS", "*") if not 0 < server.command("TTL", key) <= 60}
    assert lasting == {"shop:format", "shop:epoch"}
    assert all(key.startswith("shop:") for key in server.command("KEYS", "*"))
    assert RedisStore(server.url, prefix="shop").get("k") == "a"
    assert RedisStore(server.url).get("k") is None


@pytest.mark.parametrize(
    "url",
    [
        "redis://",
        f"redis://:{PASSWORD}/x@127.0.0.1",
        f"redis://user:{PASSWORD}#@127.0.0.1",
        f"redis://:{PASSWORD}@127.0.0.1:port",
        f"redis://:{PASSWORD}@127.0.0.1/tools",
        f"redis://:{PASSWORD}@127.0.0.1?prefx=shop",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(ToolDefinitionError, match="redis://") as caught:
        open_store(url)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("options", [("--requirepass", "right"), ("--rename-command", "AUTH", "")])
def test_a_refused_password_is_an_error_that_does_not_show_it(tmp_path, options):
    with RedisServer(tmp_path, *options) as server, pytest.raises(StoreError) as caught:
        open_store(server.url.replace("//", f"//:{PASSWORD}@"))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_a_newer_format_is_refused(server):
    server.command("SET", "toolrail:format", 3)
    with pytest.raises(StoreError, match=r"format '3'.*Upgrade"):
        open_store(server.url)


def test_a_server_that_evicts_is_refused(server):
    store = open_store(server.url)
    server.command("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    assert store.epoch()  # With no memory limit, nothing is ever evicted.
    server.command("CONFIG", "SET", "maxmemory", "100mb")
    for use in (store.epoch, lambda: open_store(server.url)):
        with pytest.raises(StoreError, match="noeviction"):
            use()


def test_a_cluster_is_refused(tmp_path):
    with (
        RedisServer(tmp_path, "--cluster-enabled", "yes") as server,
        pytest.raises(StoreError, match="Cluster"),
    ):
        open_store(server.url)


def test_a_demoted_primary_grants_nothing(server):
    store = open_store(server.url)
    store.swap("k", None, "approved")
    server.command("REPLICAOF", "127.0.0.1", server.port)
    for write in (lambda: store.swap("k", "approved", "running"), lambda: store.charge([Charge("k", 1, 1)])):
        with pytest.raises(StoreError, match="read only"):
            write()


def test_a_burst_shares_a_few_connections(server):
    store = RedisStore(server.url, timeout=30)
    with ThreadPoolExecutor(100) as threads, server.frozen():
        refusals = [threads.submit(store.charge, [Charge("k", 1, 60)]) for _ in range(100)]
        time.sleep(0.1)
    assert [refusal.result() for refusal in refusals].count(None) == 60
    assert server.command("INFO")["connected_clients"] <= MOST_CONNECTIONS + 1


def test_a_full_server_refuses_whole_charges(server):
    store = open_store(server.url)
    charges = [Charge("a", 1, 1), Charge("b", 1, 1)]
    server.command("CONFIG", "SET", "maxmemory", "1")
    with pytest.raises(StoreError, match="maxmemory"):
        store.charge(charges)
    server.command("CONFIG", "SET", "maxmemory", "0")
    assert store.charge(charges) is None


def test_a_charge_is_one_round_trip(server):
    def requests():
        return server.command("INFO")["total_reads_processed"]

    store = open_store(server.url)
    charges = [Charge("a", 1, 999), Charge("b", 1, 999, window=60)]
    store.charge(charges)
    before = requests()
    for _ in range(100):
        store.charge(charges)
    assert 100 <= requests() - before < 110


def test_it_fails_while_redis_is_down_and_works_at_once_after(server):
    store = open_store(server.url)
    server.restart()
    assert store.swap("k", None, "a")
    server.kill()
    started_meanwhile = open_store(server.url)
    with pytest.raises(StoreError, match=str(server.port)):
        store.charge([Charge("k", 1, 1)])
    server.start()
    assert store.charge([Charge("k", 1, 1)]) is None
    assert started_meanwhile.charge([Charge("k", 1, 1)]) == 0


def test_it_gives_up_on_a_hung_server(server):
    store = open_store(server.url)
    store.swap("k", None, "a")
    with server.frozen(), pytest.raises(StoreError, match="Timeout"):
        store.get("other")
    assert store.get("k") == "a"


def test_a_write_whose_reply_is_lost_is_not_sent_again(server):
    def relay(listener):
        client, _ = listener.accept()
        with client, socket.create_connection(("127.0.0.1", server.port)) as upstream:
            while request := client.recv(65536):
                upstream.sendall(request)
                reply = upstream.recv(65536)
                if b"EVALSHA" in request:
                    return
                client.sendall(reply)

    direct = open_store(server.url)
    direct.charge([Charge("k", 0, 2)])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        store = open_store(f"redis://127.0.0.1:{listener.getsockname()[1]}?retry_on_timeout=true")
        with pytest.raises(StoreError, match="closed"):
            store.charge([Charge("k", 1, 2)])
    assert [direct.charge([Charge("k", 1, 2)]) for _ in range(2)] == [None, 0]


@pytest.mark.parametrize(
    ("before", "after", "holds"),
    [
        (DURABLE, DURABLE, True),
        ((), (), False),
        (("--appendonly", "yes"), DURABLE, False),
        (DURABLE, (), False),
        ((*DURABLE, "--no-appendfsync-on-rewrite", "yes"), DURABLE, False),
        ((*DURABLE, "--rename-command", "CONFIG", ""), (*DURABLE, "--rename-command", "CONFIG", ""), False),
    ],
)
def test_the_epoch_survives_only_a_restart_known_to_lose_nothing(tmp_path, before, after, holds):
    with RedisServer(tmp_path, *before) as server:
        epoch = open_store(server.url).epoch()
        assert open_store(server.url).epoch() == epoch
        server.command("SAVE")
        server.options = after
        server.restart()
        assert (open_store(server.url).epoch() == epoch) is holds


def test_the_epoch_changes_after_a_flush(server):
    store = open_store(server.url)
    epoch = store.epoch()
    server.command("FLUSHALL")
    assert store.epoch() != epoch


def test_the_epoch_changes_when_a_durable_server_is_restored_from_a_backup(tmp_path):
    with RedisServer(tmp_path / "live", *DURABLE) as server:
        store = open_store(server.url)
        epoch = store.epoch()
        store.swap("k", None, "approved")
        shutil.copytree(server.directory, tmp_path / "backup")
        store.swap("k", "approved", "running")
        server.directory = tmp_path / "backup"
        server.restart()
        assert store.get("k") == "approved"
        assert store.epoch() == open_store(server.url).epoch() != epoch


def test_the_epoch_changes_on_failover(tmp_path):
    with RedisServer(tmp_path / "primary", *DURABLE, "--repl-diskless-sync-delay", "0") as primary:
        epoch = open_store(primary.url).epoch()
        follow = ("--replicaof", "127.0.0.1", str(primary.port))
        with RedisServer(tmp_path / "replica", *DURABLE, *follow) as replica:
            while replica.command("INFO")["master_link_status"] != "up":
                time.sleep(0.02)
            replica.command("REPLICAOF", "NO", "ONE")
            assert open_store(primary.url).epoch() == epoch
            assert open_store(replica.url).epoch() != epoch


def test_the_spellings_of_valkey_celery_and_sockets_open(tmp_path):
    with (
        tempfile.TemporaryDirectory() as short,  # A socket's path has at most 107 bytes.
        RedisServer(tmp_path, "--unixsocket", f"{short}/s") as server,
    ):
        host = f"127.0.0.1:{server.port}"
        for number in (0, 2):
            open_store(f"redis://{host}/{number}").swap("db", None, str(number))
        urls = {
            f"redis://{host}//": "0",
            f"redis://{host}/2/": "2",
            f"valkey://{host}/2": "2",
            f"unix://{short}/s": "0",
            f"unix://{short}/s?db=2&prefix=toolrail": "2",
            f"redis+socket://{short}/s?virtual_host=2": "2",
        }
        assert {url: open_store(url).get("db") for url in urls} == urls


def test_the_epoch_is_one_round_trip(server):
    store = open_store(server.url)
    store.epoch()
    before = server.command("INFO")["total_reads_processed"]
    assert len({store.epoch() for _ in range(100)}) == 1
    assert server.command("INFO")["total_reads_processed"] - before < 110


def call_write(id, **columns):
    return CallWrite(CallRow(id, 1, 1.0, "pay", "{}", "acme", "ann", "run", "ok", "done", **columns))


def test_expired_calls_leave_no_key_behind_as_the_store_is_used(server):
    store = open_store(server.url)
    columns = {"match": "m", "due": 1.0, "notify_at": 1.0, "keep_until": 1.0}
    store.write_calls([call_write(str(number), once=str(number), **columns) for number in range(50)])
    for _ in range(5):
        store.write_calls([])
    assert sorted(server.command("KEYS", "*")) == ["toolrail:epoch", "toolrail:format"]


def test_a_full_server_refuses_whole_calls(server):
    store = open_store(server.url)
    server.command("CONFIG", "SET", "maxmemory", "1")
    with pytest.raises(StoreError, match="maxmemory"):
        store.write_calls([call_write("a"), call_write("b")])
    assert store.find_calls(CallQuery()) == []


def test_a_full_server_frees_its_expired_calls(server):
    store = open_store(server.url)
    store.write_calls([call_write("a", keep_until=1.0)])
    server.command("CONFIG", "SET", "maxmemory", "1")
    assert store.write_calls([call_write("b")]) == [True]
    assert server.command("KEYS", "*:call:*") == ["toolrail:call:b"]


def test_long_scans_and_queries_go_on_where_they_stopped(server):
    store = RedisStore(server.url, timeout=20)
    ids = [f"{number:04}" for number in range(2500)]
    store.write_calls([call_write(id, keep_until=9e9) for id in ids])
    for id in ids[:20]:
        store.swap(id, None, id)
    assert sorted(key for key, _ in store.scan("")) == ids[:20]
    assert [row.id for row in store.find_calls(CallQuery())] == ids
    assert [row.id for row in store.find_calls(CallQuery(newest_first=True, limit=2100))] == ids[:399:-1]
    assert store.delete_calls(2.0) == 2500
