"""A real Postgres, and a real PgBouncer in front of it, on free loopback ports.

    Executor(registry, store=shared_postgres().new_database())

    with PostgresServer() as server:   # for a test that stops it
        ...

Tests skip when a program is missing, unless TOOLRAIL_NO_SKIPS=1, when they fail.
"""

import atexit
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.redis_server import free_port

# Neither program runs as root.
AS_USER = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def find_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([*map(str, debian), os.environ["PATH"], "/usr/sbin"]))
    if not found:
        stop = pytest.fail if os.environ.get("TOOLRAIL_NO_SKIPS") == "1" else pytest.skip
        stop(f"{name} is not on PATH")
    return found


class Server:
    """Keeps its files in a temporary folder of its own, since `nobody` cannot enter pytest's."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="toolrail-postgres-"))
        if AS_USER:
            shutil.chown(self.directory, AS_USER["user"])
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def run(self, program, *words):
        command = [find_program(program), *words]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True, **AS_USER)

    def start(self):
        log = self.directory / "server.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                self.command, cwd=self.directory, stdout=output, stderr=output, **AS_USER
            )
        deadline = time.monotonic() + 60
        while psycopg.pq.PGconn.ping(self.url.encode()) != psycopg.pq.Ping.OK:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{self.command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.02)

    def kill(self):
        """End it as a crash would, with no checkpoint."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def sql(self, statement, *values, url=None):
        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None


class PostgresServer(Server):
    """`settings` are those of postgresql.conf. With `copy_of`, it is a standby that has stopped following."""

    def __init__(self, copy_of=None, **settings):
        program = find_program("postgres")
        super().__init__()
        if copy_of:
            self.run("pg_basebackup", "-D", "data", "-d", copy_of.url, "--checkpoint=fast", "--no-sync")
            self.run("touch", "data/standby.signal")
        else:
            self.run(
                "initdb", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
            )
        settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "off",
            **settings,
        }
        self.command = [program, "-D", "data", "-p", str(self.port)]
        self.command += [f"--{name}={value}" for name, value in settings.items()]

    def new_database(self):
        """Give the URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url.removesuffix("postgres") + name

    def drop_connections(self, url):
        """End every session of one database, as an administrator or a failover would."""
        ended = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s"
        self.sql(ended, url.rpartition("/")[2])

    def count_connections(self, url):
        counted = (
            "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND backend_type = 'client backend'"
        )
        return self.sql(counted, url.rpartition("/")[2])[0][0]

    @contextmanager
    def frozen(self):
        """Keep its connections open, but answer nothing."""
        pids = [self.process.pid, *(pid for (pid,) in self.sql("SELECT pid FROM pg_stat_activity"))]

        def send(number):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)


class PgBouncer(Server):
    """Pools in transaction mode, and gives each transaction the next of its few server connections."""

    def __init__(self, server):
        self.command = [find_program("pgbouncer"), "pgbouncer.ini"]
        super().__init__()
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )

    def kill(self):
        self.process.kill()
        self.process.wait()


@functools.cache
def shared_postgres():
    """One server for all the tests of a process, which must not stop it."""
    server = PostgresServer().__enter__()
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and server.__exit__())
    return server
