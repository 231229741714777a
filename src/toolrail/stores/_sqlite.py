"""The SQLite store, for the processes on one machine."""

import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from toolrail._data.errors import StoreError, ToolDefinitionError
from toolrail._runtime import clock
from toolrail._runtime.forks import ForkAware
from toolrail.stores import _sqlite_calls as calls
from toolrail.stores._base import CallQuery, CallRow, CallWrite, Charge, Store
from toolrail.stores._common import (
    CACHE_BYTES,
    CACHE_ENTRIES,
    StoreNotFound,
    decode,
    encode,
    may_create,
    require_positive,
)
from toolrail.stores._limiter import ConnectionLimiter
from toolrail.stores._sqlite_file import SQLiteFile

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_CHANGES_BETWEEN_SWEEPS = 128
_ROWS_A_BATCH = 256


def _expiry(now: float, ttl: float | None) -> float:
    return inf if ttl is None else now + ttl


class SQLiteStore(Store, ForkAware):
    """Keeps everything in one file on a local disk, which only its owner can read.

    Claims, entries and charges reach the disk before they are confirmed. `timeout` is how many seconds
    to wait for another writer.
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
        self._file: SQLiteFile | None = None
        require_positive(timeout=timeout, cache_entries=cache_entries, cache_bytes=cache_bytes)
        if os.fspath(path) in ("", ":memory:"):
            raise ToolDefinitionError('A SQLite store needs the path of a file. For none, use "memory://".')
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        if not (may_create.get() or (self.path.is_file() and self.path.stat().st_size)):
            raise StoreNotFound(
                f"There is no store at {self.path}. (An absolute path takes four slashes: sqlite:////.)"
            )
        self._timeout = timeout
        self._cache_entries = cache_entries
        self._cache_bytes = cache_bytes
        self._limiter = ConnectionLimiter(1, timeout)
        self._lock = threading.Lock()  # Keeps `close` and forks from taking a connection that is in use.
        self._swept_at = -_CHANGES_BETWEEN_SWEEPS
        self.watch_forks()
        self._use(lambda file: None)

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    def _use(self, work: Callable[[SQLiteFile], T]) -> T:
        try:
            with self._limiter, self._lock:
                if self._file is None:
                    self._file = SQLiteFile(self.path, self._timeout)
                    self._swept_at = -_CHANGES_BETWEEN_SWEEPS  # So that short-lived processes sweep too.
                try:
                    return work(self._file)
                except sqlite3.Error:
                    self._disconnect()  # A connection that found the file read-only would stay read-only.
                    raise
        except (sqlite3.Error, OSError, OverflowError, UnicodeError) as error:
            raise StoreError(f"The store at {self.path} cannot be used: {error}.") from error

    def _read(self, work: Callable[[sqlite3.Connection, float, *Arguments], T], *arguments: *Arguments) -> T:
        return self._use(lambda file: work(file.database, clock.now(), *arguments))

    def _write(
        self,
        work: Callable[[sqlite3.Connection, float, *Arguments], T],
        *arguments: *Arguments,
        durable: bool = True,
    ) -> T:
        def work_and_sweep(database: sqlite3.Connection) -> T:
            now = clock.now()  # Read once no other writer can get in.
            result = work(database, now, *arguments)
            changes = database.total_changes - self._swept_at
            if changes >= _CHANGES_BETWEEN_SWEEPS and database.in_transaction:
                _sweep(database, now, _ROWS_A_BATCH + changes)
                self._swept_at = database.total_changes
            return result

        return self._use(lambda file: file.transact(work_and_sweep, durable))

    def get_call(self, id: str) -> CallRow | None:
        return self._read(calls.get_call, id)

    def find_calls(self, query: CallQuery) -> list[CallRow]:
        return self._read(calls.find_calls, query)

    def write_calls(self, writes: Sequence[CallWrite]) -> list[bool]:
        return self._write(calls.write_calls, writes, durable=any(write.durable for write in writes))

    def renew_calls(self, versions: Sequence[tuple[str, int]], due: float) -> list[bool]:
        # A power cut ends the lease's holder too, so the renewal need not survive one.
        return self._write(calls.renew_calls, versions, due, durable=False)

    def delete_calls(self, before: float, tenant: str | None = None) -> int:
        total, query = 0, CallQuery(tenant=tenant, until=before, limit=_ROWS_A_BATCH)
        while True:  # In batches, so that other writers get their turn.
            gone, after = self._write(calls.delete_page, query)
            total += gone
            if after is None:
                self._use(SQLiteFile.empty_log)
                return total
            query = query._replace(after=after)

    def add_members(self, key: str, members: Collection[str], limit: int, ttl: float) -> None:
        self._write(_add_members, encode(key), members, limit, ttl)

    def has_members(self, key: str, members: Sequence[str]) -> list[bool]:
        return self._read(_has_members, encode(key), members)

    def get(self, key: str) -> str | None:
        return self._read(_text, "entries", key)

    def swap(self, key: str, old: str | None, new: str | None, ttl: float | None = None) -> bool:
        return self._write(_swap, key, old, new, ttl)

    def scan(self, prefix: str) -> Iterator[tuple[str, str]]:
        return ((decode(key), decode(text)) for key, text in self._read(_scan, encode(prefix)))

    def charge(self, charges: Sequence[Charge]) -> int | None:
        return self._write(_charge, charges)

    def cached(self, key: str) -> str | None:
        return self._read(_text, "cached", key)

    def cache(self, key: str, text: str, ttl: float) -> None:
        self._write(self._cache, encode(key), encode(text), ttl, durable=False)

    def _cache(self, database: sqlite3.Connection, now: float, key: bytes, data: bytes, ttl: float) -> None:
        database.execute("DELETE FROM cached WHERE key = ?", (key,))
        if len(data) > self._cache_bytes:
            return
        while database.execute(
            "DELETE FROM cached WHERE rowid = (SELECT rowid FROM cached ORDER BY expires LIMIT 1) "
            "AND (SELECT entries >= ? OR bytes > ? FROM cached_size)",
            (self._cache_entries, self._cache_bytes - len(data)),
        ).rowcount:
            pass
        database.execute("INSERT INTO cached VALUES (?, ?, ?)", (key, now + ttl, data))

    def prune(self) -> int:
        def sweep(file: SQLiteFile) -> int:
            return file.transact(lambda db: _sweep(db, clock.now(), _ROWS_A_BATCH), durable=False)

        total = 0
        while gone := self._use(sweep):  # In batches, so that other writers get their turn.
            total += gone
        self._use(SQLiteFile.empty_log)
        return total

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    __del__ = _disconnect

    def before_fork(self) -> None:
        # A SQLite connection must not cross a fork. Each side opens its own when it next needs one.
        self._lock.acquire()
        self._disconnect()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()


def _text(database: sqlite3.Connection, now: float, table: str, key: str) -> str | None:
    query = f"SELECT text FROM {table} WHERE key = ? AND expires > ?"
    rows = database.execute(query, (encode(key), now)).fetchall()
    return decode(rows[0][0]) if rows else None


def _swap(
    database: sqlite3.Connection, now: float, key: str, old: str | None, new: str | None, ttl: float | None
) -> bool:
    if _text(database, now, "entries", key) != old:
        return False
    if new is None:
        database.execute("DELETE FROM entries WHERE key = ?", (encode(key),))
    else:
        database.execute(
            "REPLACE INTO entries VALUES (?, ?, ?)", (encode(key), encode(new), _expiry(now, ttl))
        )
    return True


def _scan(database: sqlite3.Connection, now: float, prefix: bytes) -> list[tuple[bytes, bytes]]:
    return database.execute(
        "SELECT key, text FROM entries WHERE key >= ? AND key < ? AND expires > ?",
        (prefix, prefix + b"\xff", now),  # UTF-8 never holds that byte
    ).fetchall()


def _add_members(
    database: sqlite3.Connection, now: float, key: bytes, members: Collection[str], limit: int, ttl: float
) -> None:
    database.execute("DELETE FROM sets WHERE key = ? AND expires <= ?", (key, now))
    database.execute("INSERT INTO sets VALUES (NULL, ?, 0, 0) ON CONFLICT DO NOTHING", (key,))
    [(owner, size)] = database.execute("SELECT id, size FROM sets WHERE key = ?", (key,)).fetchall()
    for member in members:
        if size >= limit:
            break
        size += database.execute("INSERT OR IGNORE INTO members VALUES (?, ?)", (owner, member)).rowcount
    database.execute("UPDATE sets SET size = ?, expires = ? WHERE id = ?", (size, now + ttl, owner))


def _has_members(database: sqlite3.Connection, now: float, key: bytes, members: Sequence[str]) -> list[bool]:
    query = "SELECT 1 FROM sets JOIN members ON owner = id WHERE key = ? AND expires > ? AND member = ?"
    with database:
        database.execute("BEGIN")
        return [bool(database.execute(query, (key, now, member)).fetchall()) for member in members]


def _charge(database: sqlite3.Connection, now: float, charges: Sequence[Charge]) -> int | None:
    for index, charge in enumerate(charges):
        if not _apply(database, charge, now):
            database.rollback()
            return index
    return None


def _apply(database: sqlite3.Connection, charge: Charge, now: float) -> bool:
    """Add one charge, and return whether it fits. The caller rolls back if it does not."""
    name = (encode(charge.key), charge.window is not None)
    rows = database.execute(
        "SELECT id, total, expires FROM totals WHERE key = ? AND sliding = ?", name
    ).fetchall()
    if rows:
        counter, total, expires = rows[0]
    else:
        added = database.execute("INSERT INTO totals VALUES (NULL, ?, ?, 0, 0)", name)
        counter, total, expires = added.lastrowid, 0, 0
    if charge.window is None:
        total = total if expires > now else 0
    else:
        aged = (counter, now - charge.window)
        [(freed,)] = database.execute(
            "SELECT coalesce(sum(amount), 0) FROM amounts WHERE counter = ? AND at <= ?", aged
        ).fetchall()
        database.execute("DELETE FROM amounts WHERE counter = ? AND at <= ?", aged)
        total -= freed
    if total + charge.amount > charge.limit:
        return False
    if charge.window is not None:
        database.execute("INSERT INTO amounts VALUES (?, ?, ?)", (counter, now, charge.amount))
    database.execute(
        "UPDATE totals SET total = ?, expires = ? WHERE id = ?",
        (total + charge.amount, _expiry(now, charge.window or charge.idle_ttl), counter),
    )
    return True


def _sweep(database: sqlite3.Connection, now: float, limit: int) -> int:
    """Index the newest calls, and delete up to `limit` expired rows of each table."""
    calls.index_recent(database)
    return calls.delete_expired(database, now, limit) + sum(
        database.execute(
            f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE expires <= ? LIMIT ?)",
            (now, limit),
        ).rowcount
        for table in ("entries", "sets", "totals", "cached")
    )
