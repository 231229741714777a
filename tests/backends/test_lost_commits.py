"""A commit whose answer is lost, through real drivers and a real Postgres."""

import select
import socket
import socketserver
import threading
from contextlib import closing

import asyncpg
import psycopg
import psycopg2
import pymysql
import pytest
import sqlalchemy as sa

from tests.postgres_server import shared_postgres
from tests.redis_server import free_port
from toolrail import Executor, Registry, ToolCall

INSERT = "INSERT INTO refunds VALUES (1)"


class LosesCommits(socketserver.BaseRequestHandler):
    """Relays a connection to Postgres, and hangs up in place of the answer to a commit."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", shared_postgres().port)) as server:
            while True:
                source = select.select([self.request, server], [], [])[0][0]
                data = source.recv(65536)
                if not data or (source is server and b"COMMIT" in data):
                    return
                (self.request if source is server else server).sendall(data)


def serve(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture(scope="module")
def lossy_port():
    yield from serve(LosesCommits)


@pytest.fixture
def url():
    url = shared_postgres().new_database()
    shared_postgres().sql("CREATE TABLE refunds (invoice int PRIMARY KEY)", url=url)
    return url


def by_psycopg(url):
    with psycopg.connect(url) as connection:
        connection.execute(INSERT)


def by_psycopg2(url):
    with closing(psycopg2.connect(url)) as connection:
        connection.cursor().execute(INSERT)
        connection.commit()


async def by_asyncpg(url):
    connection = await asyncpg.connect(url)
    try:
        async with connection.transaction():
            await connection.execute(INSERT)
    finally:
        await connection.close()


def by_sqlalchemy(url):
    with sa.create_engine(url.replace("ql:", "ql+psycopg:"), poolclass=sa.NullPool).begin() as connection:
        connection.execute(sa.text(INSERT))


def status_of(fn, url, **options):
    registry = Registry()
    registry.wrap(fn, name="refund", fixed={"url": url}, **options)
    return Executor(registry).call_sync(ToolCall("refund")).status


def on_port(url, port):
    return url.replace(f":{shared_postgres().port}/", f":{port}/")


@pytest.mark.parametrize("fn", [by_psycopg, by_psycopg2, by_asyncpg, by_sqlalchemy])
def test_a_lost_commit_is_unknown_and_a_refused_one_is_an_error(fn, url, lossy_port):
    assert status_of(fn, on_port(url, lossy_port)) == "unknown"
    assert shared_postgres().sql("SELECT * FROM refunds", url=url) == [(1,)]
    assert status_of(fn, url) == "error"  # the key is taken


@pytest.mark.parametrize("fn", [by_psycopg, by_psycopg2, by_asyncpg, by_sqlalchemy])
def test_a_database_that_is_down_is_an_error(fn, url):
    assert status_of(fn, on_port(url, free_port())) == "error"


def test_a_worker_process_tells_the_two_apart(url, lossy_port):
    assert status_of(by_psycopg, on_port(url, lossy_port), isolation="process") == "unknown"
    assert status_of(by_psycopg, on_port(url, free_port()), isolation="process") == "error"


def test_a_session_that_the_server_ends_is_unknown(url):
    def ended(url):
        with psycopg.connect(url) as connection:
            connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    assert status_of(ended, url) == "unknown"


@pytest.fixture
def silent_port():
    yield from serve(socketserver.BaseRequestHandler)


def test_mysqls_codes(silent_port):
    def connect(url):
        pymysql.connect(host="127.0.0.1", port=url)

    assert [status_of(connect, port) for port in (silent_port, free_port())] == ["unknown", "error"]
