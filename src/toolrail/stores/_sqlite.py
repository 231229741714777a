"""The store of the processes on one machine."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from pathlib import Path

from toolrail._data.errors import StoreError, ToolDefinitionError
from toolrail._runtime.forks import ForkAware
from toolrail.stores._base import Charge, Store
from toolrail.stores._line import Line
from toolrail.stores._options import CACHE_BYTES, CACHE_ENTRIES, require_positive
from toolrail.stores._sqlite_file import connect

_WRITES_BETWEEN_SWEEPS = 64
_ROWS_A_SWEEP = 1024


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _expiry(now: float, ttl: float | None) -> float:
    return inf if ttl is None else now + ttl


class SQLiteStore(Store, ForkAware):
    """Keeps everything in one file on a local disk, which only its owner can read.

    Records and charges reach the disk before they are confirmed. `timeout` is how many seconds to wait
    for another writer.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        timeout: float = 10.0,
        cache_entries: int = CACHE_ENTRIES,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        # Threads share one connection: SQLite takes one writer at a time anyway.
        self._database: sqlite3.Connection | None = None
        require_positive(timeout=timeout, cache_entries=cache_entries, cache_bytes=cache_bytes)
        if os.fspath(path) in ("", ":memory:"):
            raise ToolDefinitionError('A SQLite store needs the path of a file. For none, use "memory://".')
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._timeout = timeout
        self._cache_entries = cache_entries
        self._cache_bytes = cache_bytes
        self._line = Line(1, timeout)
        self._lock = threading.Lock()  # Keeps `close` and forks from taking a connection that is in use.
        self._writes = 0
        self.watch_forks()
        with self._connection():
            pass

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._line.turn(), self._lock:
                if self._database is None:
                    self._database = connect(self.path, self._timeout)
                try:
                    yield self._database
                except sqlite3.Error:
                    self._disconnect()  # One that found the file read-only would stay so for good.
                    raise
        except (sqlite3.Error, OSError, OverflowError) as error:
            raise StoreError(f"The store at {self.path} cannot be used: {error}.") from error

    @contextmanager
    def _transaction(self, durable: bool = True) -> Iterator[tuple[sqlite3.Connection, float]]:
        """Give the connection and the time, which is read once no other writer can get in."""
        with self._connection() as database, database:
            database.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            database.execute("BEGIN IMMEDIATE")
            now = time.time()
            yield database, now
            if database.in_transaction:
                if self._writes % _WRITES_BETWEEN_SWEEPS == 0:
                    _sweep(database, now)
                self._writes += 1

    def get(self, key: str) -> str | None:
        with self._connection() as database:
            return _read(database, "records", key, time.time())

    def swap(self, key: str, old: str | None, new: str | None, ttl: float | None = None) -> bool:
        with self._transaction() as (database, now):
            if _read(database, "records", key, now) != old:
                return False
            if new is None:
                database.execute("DELETE FROM records WHERE key = ?", (_encode(key),))
            else:
                row = (_encode(key), _encode(new), _expiry(now, ttl))
                database.execute("REPLACE INTO records VALUES (?, ?, ?)", row)
            return True

    def scan(self, prefix: str) -> Iterator[tuple[str, str]]:
        first = _encode(prefix)
        with self._connection() as database:
            rows = database.execute(
                "SELECT key, text FROM records WHERE key >= ? AND key < ? AND expires > ?",
                (first, first + b"\xff", time.time()),  # UTF-8 never holds that byte
            ).fetchall()
        return ((_decode(key), _decode(text)) for key, text in rows)

    def charge(self, charges: Sequence[Charge]) -> int | None:
        with self._transaction() as (database, now):
            for index, charge in enumerate(charges):
                if not _apply(database, charge, now):
                    database.rollback()
                    return index
            return None

    def cached(self, key: str) -> str | None:
        with self._connection() as database:
            return _read(database, "cache", key, time.time())

    def cache(self, key: str, text: str, ttl: float) -> None:
        data = _encode(text)
        with self._transaction(durable=False) as (database, now):
            database.execute("DELETE FROM cache WHERE key = ?", (_encode(key),))
            if len(data) > self._cache_bytes:
                return
            bounds = (self._cache_entries, self._cache_bytes - len(data))
            while database.execute(
                "DELETE FROM cache WHERE rowid = (SELECT rowid FROM cache ORDER BY expires LIMIT 1) "
                "AND (SELECT entries >= ? OR bytes > ? FROM cache_size)",
                bounds,
            ).rowcount:
                pass
            database.execute("INSERT INTO cache VALUES (?, ?, ?)", (_encode(key), now + ttl, data))

    def prune(self) -> int:
        total = 0
        while True:  # In batches, so that other writers get their turn.
            with self._transaction(durable=False) as (database, now):
                gone = _sweep(database, now)
            if not gone:
                return total
            total += gone

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    __del__ = _disconnect

    def before_fork(self) -> None:
        # A SQLite connection must not cross a fork. Each side opens its own when it next needs one.
        self._lock.acquire()
        self._disconnect()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()


def _read(database: sqlite3.Connection, table: str, key: str, now: float) -> str | None:
    query = f"SELECT text FROM {table} WHERE key = ? AND expires > ?"
    rows = database.execute(query, (_encode(key), now)).fetchall()
    return _decode(rows[0][0]) if rows else None


def _apply(database: sqlite3.Connection, charge: Charge, now: float) -> bool:
    """Add one charge, and say whether it fits. The caller rolls back if it does not."""
    name = (_encode(charge.key), charge.window is not None)
    rows = database.execute(
        "SELECT id, total, expires FROM counters WHERE key = ? AND sliding = ?", name
    ).fetchall()
    if rows:
        counter, total, expires = rows[0]
    else:
        added = database.execute("INSERT INTO counters VALUES (NULL, ?, ?, 0, 0)", name)
        counter, total, expires = added.lastrowid, 0, 0
    if charge.window is None:
        total = total if expires > now else 0
    else:
        aged = (counter, now - charge.window)
        [(freed,)] = database.execute(
            "SELECT coalesce(sum(amount), 0) FROM charges WHERE counter = ? AND at <= ?", aged
        ).fetchall()
        database.execute("DELETE FROM charges WHERE counter = ? AND at <= ?", aged)
        total -= freed
    if total + charge.amount > charge.limit:
        return False
    if charge.window is not None:
        database.execute("INSERT INTO charges VALUES (?, ?, ?)", (counter, now, charge.amount))
    database.execute(
        "UPDATE counters SET total = ?, expires = ? WHERE id = ?",
        (total + charge.amount, _expiry(now, charge.window or charge.idle_ttl), counter),
    )
    return True


def _sweep(database: sqlite3.Connection, now: float) -> int:
    return sum(
        database.execute(
            f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE expires <= ? LIMIT ?)",
            (now, _ROWS_A_SWEEP),
        ).rowcount
        for table in ("records", "counters", "cache")
    )
