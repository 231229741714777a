"""Creates, checks and opens the file of a `SQLiteStore`."""

import os
import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path

from toolrail._data.errors import StoreError
from toolrail.stores._base import FORMAT_VERSION

_APPLICATION_ID = int.from_bytes(b"TRAL")

_LAYOUT = (
    "CREATE TABLE records (key BLOB PRIMARY KEY, text BLOB NOT NULL, expires REAL NOT NULL)",
    "CREATE INDEX records_expiry ON records (expires)",
    """CREATE TABLE counters (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL, sliding INTEGER NOT NULL,
        total INTEGER NOT NULL, expires REAL NOT NULL, UNIQUE (key, sliding))""",
    "CREATE INDEX counters_expiry ON counters (expires)",
    # What makes up the total of each sliding counter.
    """CREATE TABLE charges (
        counter INTEGER NOT NULL REFERENCES counters ON DELETE CASCADE,
        at REAL NOT NULL, amount INTEGER NOT NULL)""",
    "CREATE INDEX charges_age ON charges (counter, at, amount)",
    "CREATE TABLE cache (key BLOB PRIMARY KEY, expires REAL NOT NULL, text BLOB NOT NULL)",
    "CREATE INDEX cache_expiry ON cache (expires)",
    "CREATE TABLE cache_size (entries INTEGER NOT NULL, bytes INTEGER NOT NULL)",
    "INSERT INTO cache_size VALUES (0, 0)",
    """CREATE TRIGGER cache_grew AFTER INSERT ON cache BEGIN
        UPDATE cache_size SET entries = entries + 1, bytes = bytes + length(new.text); END""",
    """CREATE TRIGGER cache_shrank AFTER DELETE ON cache BEGIN
        UPDATE cache_size SET entries = entries - 1, bytes = bytes - length(old.text); END""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

# Closing any descriptor of a file drops all of the process's locks on it,
# so no thread may connect while another still holds the file that it has just created.
_creating = threading.Lock()


def connect(path: Path, timeout: float) -> sqlite3.Connection:
    """Open the store at `path`, creating it if need be. Any other file is refused, and left as it was."""
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    database = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
    try:
        if _is_blank(database, path):
            _lay_out(database, path)
        _use_write_ahead_log(database, timeout)
        database.executescript(
            "PRAGMA foreign_keys = ON; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216"
        )
    except BaseException:
        database.close()
        raise
    return database


def _is_blank(database: sqlite3.Connection, path: Path) -> bool:
    """Tell an empty database from a store, and raise for anything else."""
    [(application, version, tables)] = database.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchall()
    if not (application or version or tables):
        return True
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Give the store a file of its own.")
    if version != FORMAT_VERSION:
        raise StoreError(
            f"{path} is a store of format {version}, and this toolrail reads format {FORMAT_VERSION}. "
            "Upgrade toolrail, or use another file."
        )
    return False


def _lay_out(database: sqlite3.Connection, path: Path) -> None:
    # The file may have been made empty by someone else. SQLite gives its side files the same mode.
    path.chmod(0o600)
    with database:
        database.execute("BEGIN IMMEDIATE")
        if _is_blank(database, path):
            for statement in _LAYOUT:
                database.execute(statement)


def _use_write_ahead_log(database: sqlite3.Connection, timeout: float) -> None:
    # When two processes change the journal mode at once, SQLite fails one of them without waiting.
    deadline = time.monotonic() + timeout
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
