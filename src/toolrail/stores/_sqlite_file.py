"""A connection to the file of a `SQLiteStore`, and its transactions."""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from toolrail.stores._base import FORMAT_VERSION
from toolrail.stores._sqlite_calls import PAGE_SIZE
from toolrail.stores._sqlite_schema import create_tables, read_format

if sys.platform != "win32":
    from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock

T = TypeVar("T")

_MIGRATION_SECONDS = 300
"""How long to wait for another process that is migrating the file."""

# Closing any descriptor of a file drops all of the process's locks on it,
# so no thread may connect while another still holds the file that it has just created.
_creating = threading.Lock()


class SQLiteFile:
    """Opens the store at `path`, creating it if need be. Any other file is refused, and left as it was.

    Before 3.51.3, SQLite can lose a commit if one connection restarts the write-ahead log just as another
    starts a checkpoint (sqlite.org/wal.html, "The WAL-Reset Bug"). Its own write lock ends before the
    checkpoint that follows a commit, so writers hold an `flock` on the log across both. They do so on every
    version, since processes with different versions may share a file. Windows has no `flock`, and there the
    store keeps a rollback journal.
    """

    def __init__(self, path: Path, timeout: float) -> None:
        with _creating, suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        self._timeout = timeout
        self._log: int | None = None
        self._durable: bool | None = None
        self.database = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
        try:
            found = read_format(self.database, path)
            if not found:
                # Someone else may have made the empty file. SQLite gives its side files the same mode.
                path.chmod(0o600)
            self.database.executescript(
                "PRAGMA foreign_keys = ON; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; "
                f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA temp_store = MEMORY; "
                "PRAGMA journal_size_limit = 16777216"
            )
            if sys.platform != "win32":
                self._use_write_ahead_log()
                # The log stays for as long as any connection is open, and SQLite takes no locks on it.
                self._log = os.open(f"{path}-wal", os.O_RDONLY)
            if found != FORMAT_VERSION:
                self._timeout = max(timeout, _MIGRATION_SECONDS) if found else timeout
                self.transact(lambda database: create_tables(database, path), durable=True)
                self._timeout = timeout
                self.empty_log()
        except BaseException:
            self.close()
            raise

    def _use_write_ahead_log(self) -> None:
        # When two processes change the journal mode at once, SQLite fails one of them without waiting.
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                self.database.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def transact(self, work: Callable[[sqlite3.Connection], T], durable: bool) -> T:
        """Run `work` as the only writer, and commit unless it raises or rolls back."""
        database = self.database
        if durable is not self._durable and self._log is not None:
            self._durable = None
            database.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            self._durable = durable
        try:
            self._lock()
            with database:
                database.execute("BEGIN IMMEDIATE")
                return work(database)
        finally:
            self._unlock()

    def empty_log(self) -> None:
        """Drop the old copies of pages that the log holds, unless a long read still needs them."""
        try:
            self._lock()
            self.database.execute("PRAGMA busy_timeout = 100")  # Every writer waits meanwhile.
            self.database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            self._unlock()
            self.database.execute(f"PRAGMA busy_timeout = {int(self._timeout * 1000)}")

    def _lock(self) -> None:
        deadline = None
        while self._log is not None:
            try:
                return flock(self._log, LOCK_EX | LOCK_NB)
            except BlockingIOError:
                deadline = deadline or time.monotonic() + self._timeout
                if time.monotonic() > deadline:
                    raise TimeoutError("database is locked") from None
                time.sleep(0.001)

    def _unlock(self) -> None:
        if self._log is not None:
            flock(self._log, LOCK_UN)

    def close(self) -> None:
        # The last connection checkpoints as it closes, but under a lock that keeps all others out.
        self.database.close()
        if self._log is not None:
            os.close(self._log)
            self._log = None
