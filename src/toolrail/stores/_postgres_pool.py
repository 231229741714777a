"""Connections to a Postgres that time out, never repeat a statement and never show a password.

Each transaction is sent whole, in one round trip, and needs nothing of the session. So it can pass through
a pooler. It goes through `psycopg.pq`, because a cursor cannot stop waiting for a server that has hung.
"""

import re
import selectors
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, starmap
from math import ceil
from time import monotonic
from typing import Any
from urllib.parse import parse_qsl

from toolrail._data.errors import StoreError, ToolDefinitionError
from toolrail._data.extras import needs_extra
from toolrail._runtime.forks import ForkAware
from toolrail.stores._common import Unreachable
from toolrail.stores._limiter import ConnectionLimiter

with needs_extra("postgres"):
    import psycopg
    from psycopg import pq
    from psycopg.adapt import PyFormat, Transformer
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

Statement = tuple[str, Sequence[object]]
"""SQL with $1, $2 and so on, and their values."""
Rows = list[tuple[Any, ...]]

_PING_AFTER = 2.0
"""Seconds. A firewall may drop an idle connection without telling either end."""
_PING_TIMEOUT = 1.0
_READ_COMMITTED = "ISOLATION LEVEL READ COMMITTED"
"""Whatever the database's default is, a statement must see what was committed while it waited for a lock."""

_URL = re.compile(r"[\w+]+://(?P<place>(?:[^@/]*@)?[^@?]*)(?:\?(?P<query>.*))?")
_URL_HELP = (
    "The Postgres URL cannot be read. Write it as postgresql://[user[:password]@]host[:port]/database"
    "[?schema=name], with any @ / % in the password percent-encoded. Other options are those of libpq."
)
# These configure SQLAlchemy's drivers or Django, and mean nothing to the server.
_FOREIGN_OPTIONS = (
    "async_fallback",
    "atomic_requests",
    "conn_health_checks",
    "conn_max_age",
    "disable_server_side_cursors",
    "pgbouncer",
    "prepare_threshold",
    "prepared_statement_cache_size",
    "statement_cache_size",
)

_inherited: list["Connection"] = []
"""A forked child must neither use nor close its parent's connections."""


class Connection:
    def __init__(self, conninfo: str, timeout: float) -> None:
        self._owner = psycopg.connect(conninfo, autocommit=True)
        self._pq = self._owner.pgconn
        self._timeout = timeout
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._pq.socket, selectors.EVENT_READ)
        self._adapter = Transformer()
        self._prepared: dict[object, bytes] | None = None
        self._last_used = monotonic()

    def claim_session(self) -> None:
        """Use session settings and prepared statements, unless a pooler shares the session."""
        # A pooler reports a process id of its own.
        if self.transact(("SELECT pg_backend_pid()", ())) == [[(self._pq.backend_pid,)]]:
            self.transact((f"SET SESSION CHARACTERISTICS AS TRANSACTION {_READ_COMMITTED}", ()))
            self._prepared = {}

    def transact(self, *statements: Statement) -> list[Rows]:
        """Run the statements in one transaction, and return the rows of each."""
        self._pq.enter_pipeline_mode()
        # A pipeline is a transaction by itself. Behind a pooler, only BEGIN can set its isolation level.
        is_shared = self._prepared is None
        if is_shared:
            statements = ((f"BEGIN {_READ_COMMITTED}", ()), *statements, ("COMMIT", ()))
        ends = list(accumulate(starmap(self._send, statements)))
        self._pq.pipeline_sync()
        results = self._receive(self._timeout)
        self._pq.exit_pipeline_mode()
        return [self._load(results[end - 1]) for end in (ends[1:-1] if is_shared else ends)]

    def _send(self, sql: str, values: Sequence[object]) -> int:
        """Queue a statement, and return how many results it will have. Its rows are in the last."""
        dumped = types = formats = None
        if values:
            dumped = self._adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
            types, formats = self._adapter.types, self._adapter.formats
        if self._prepared is None or " WHERE " in sql:  # The best plan for a search depends on its values.
            self._pq.send_query_params(sql.encode(), dumped, types, formats, pq.Format.BINARY)
            return 1
        name = self._prepared.get((sql, types))
        is_new = name is None
        if name is None:
            name = self._prepared[sql, types] = b"toolrail_%d" % len(self._prepared)
            self._pq.send_prepare(name, sql.encode(), types)
        self._pq.send_query_prepared(name, dumped, formats, pq.Format.BINARY)
        return 1 + is_new

    def is_alive(self) -> bool:
        """Whether an idle connection can still be used."""
        if self._selector.select(0):  # The server writes to an idle client only to disconnect it.
            return False
        if monotonic() - self._last_used < _PING_AFTER:
            return True
        with suppress(psycopg.Error, OSError):
            self._pq.enter_pipeline_mode()
            self._pq.pipeline_sync()
            self._receive(min(self._timeout, _PING_TIMEOUT))
            self._pq.exit_pipeline_mode()
            return True
        return False

    def _receive(self, timeout: float) -> list[pq.abc.PGresult]:
        """Send what is queued, and read the results up to the end of the pipeline."""
        if self._pq.flush():
            self._selector.modify(self._pq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while self._pq.flush():
                self._wait(timeout)
            self._selector.modify(self._pq.socket, selectors.EVENT_READ)
        results: list[pq.abc.PGresult] = []
        while True:
            while self._pq.is_busy():
                self._wait(timeout)
            result = self._pq.get_result()
            if result is None:  # None follows each statement's result.
                if self._pq.status == pq.ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                self._last_used = monotonic()
                return results
            elif result.status == pq.ExecStatus.FATAL_ERROR:
                # Only the first line: the details may quote a record.
                raise psycopg.DatabaseError(result.get_error_message().partition("\n")[0])
            else:
                results.append(result)

    def _wait(self, timeout: float) -> None:
        if not self._selector.select(timeout):
            raise TimeoutError(f"it has answered nothing for {timeout:g} s")
        self._pq.consume_input()

    def _load(self, result: pq.abc.PGresult) -> Rows:
        if not result.ntuples:
            return []
        self._adapter.set_pgresult(result)
        return self._adapter.load_rows(0, result.ntuples, tuple)

    def close(self) -> None:
        self._selector.close()
        self._owner.close()


class PostgresPool(ForkAware):
    """At most `size` connections, opened as they are needed. `on_connect` checks each new one."""

    def __init__(
        self, options: dict[str, Any], size: int, timeout: float, on_connect: Callable[[Connection], None]
    ) -> None:
        self._idle: list[Connection] = []
        defaults = {"connect_timeout": ceil(timeout), "fallback_application_name": "toolrail"}
        self._conninfo = make_conninfo(**{**defaults, **options, "client_encoding": "utf8"})
        self.address = "{host}:{port}/{dbname}".format_map(
            {"host": "", "port": 5432, "dbname": "", **options}
        )
        self._timeout = timeout
        self._on_connect = on_connect
        self._limiter = ConnectionLimiter(size, timeout)
        self.watch_forks()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        try:
            with self._limiter:
                idle = self._take_idle()
                connection = idle or self._connect()
                try:
                    if idle is None:
                        self._on_connect(connection)
                        connection.claim_session()
                    yield connection
                except BaseException:
                    connection.close()
                    self.close()  # After a failover the idle ones lead to the wrong server too.
                    raise
                self._idle.append(connection)
        except (psycopg.Error, OSError, UnicodeError) as error:
            kind = Unreachable if isinstance(error, psycopg.OperationalError | OSError) else StoreError
            raise kind(self._explain(error)) from None

    def _take_idle(self) -> Connection | None:
        try:
            connection = self._idle.pop()
        except IndexError:
            return None
        if connection.is_alive():
            return connection
        connection.close()
        self.close()  # The others have been idle for longer.
        return None

    def _connect(self) -> Connection:
        try:
            return Connection(self._conninfo, self._timeout)
        except psycopg.errors.ConnectionTimeout:
            raise
        except psycopg.OperationalError as error:
            # An error in connecting has no code. If the server is up, it refused the user or the database.
            if pq.PGconn.ping(self._conninfo.encode()) == pq.Ping.OK:
                raise StoreError(self._explain(error)) from None
            raise

    def _explain(self, error: Exception) -> str:
        return f"Postgres at {self.address} cannot be used: {' '.join(str(error).split())}"

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    __del__ = close

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            _inherited.extend(self._idle)
            self._idle = []


def read_url(url: str) -> tuple[dict[str, Any], str | None]:
    """Return libpq's options and the schema, if the URL names one. The scheme may name any driver."""
    # The error is raised outside any handler, since the parser's own would quote part of a password.
    with suppress(ValueError, psycopg.Error):
        if parts := _URL.fullmatch(url):
            query = dict(parse_qsl(parts["query"] or "", strict_parsing=True))
            schema = query.pop("schema", None)
            if ssl := query.pop("ssl", None):  # asyncpg's spelling
                query.setdefault("sslmode", {"true": "require", "false": "disable"}.get(ssl.lower(), ssl))
            known = {name: value for name, value in query.items() if name not in _FOREIGN_OPTIONS}
            options = conninfo_to_dict(make_conninfo(f"postgresql://{parts['place']}", **known))
            if re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
                return options, schema
    raise ToolDefinitionError(_URL_HELP)
