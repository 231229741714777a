"""Where `MemoryStore` keeps the counters that it has no room for."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress

from toolrail._data.errors import StoreError


def _temporary_database() -> sqlite3.Connection:
    # Given an empty name, SQLite makes a private file that is unlinked from the start.
    database = sqlite3.connect("", check_same_thread=False)
    database.execute("PRAGMA cache_size = -512")
    return database


def _failure(error: Exception) -> StoreError:
    return StoreError(f"The memory store cannot use its temporary file of counters: {error}.")


class Spill:
    """Counters in a temporary file. The caller holds a lock."""

    def __init__(self) -> None:
        self._database = _temporary_database()
        self._database.executescript(
            "CREATE TABLE counters (key BLOB PRIMARY KEY, total INTEGER, expires REAL) WITHOUT ROWID;"
            "CREATE INDEX expiry ON counters (expires);"
        )
        self._for_child = self._database

    def __del__(self) -> None:
        self._database.close()

    def find(self, key: str) -> tuple[int, float]:
        """Give a counter's total and when it expires."""
        try:
            rows = self._database.execute(
                "SELECT total, expires FROM counters WHERE key = ?", (key.encode(errors="surrogatepass"),)
            ).fetchall()
        except sqlite3.Error as error:
            raise _failure(error) from error
        return rows[0] if rows else (0, 0.0)

    def keep(self, counters: Iterable[tuple[str, int, float]], now: float) -> int:
        """Write these counters, drop every expired one, and say how many went."""
        rows = ((key.encode(errors="surrogatepass"), total, expires) for key, total, expires in counters)
        try:
            with self._database:
                self._database.executemany("REPLACE INTO counters VALUES (?, ?, ?)", rows)
                return self._database.execute("DELETE FROM counters WHERE expires <= ?", (now,)).rowcount
        except (sqlite3.Error, OverflowError) as error:
            raise _failure(error) from error

    def prune(self, now: float) -> int:
        return self.keep((), now)

    def before_fork(self) -> None:
        # Two processes must not write one file. Should the copy fail, the child's charges fail too.
        self._for_child = _temporary_database()
        with suppress(sqlite3.Error):
            self._database.backup(self._for_child)

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._database, self._for_child = self._for_child, self._database
        self._for_child.close()
