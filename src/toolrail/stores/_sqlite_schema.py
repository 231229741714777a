"""The tables of a `SQLiteStore`, and how they are created or migrated."""

import sqlite3
from pathlib import Path

from toolrail._data.errors import StoreError
from toolrail._runtime import clock
from toolrail.stores._base import FORMAT_VERSION, CallWrite
from toolrail.stores._common import decode, encode, wrong_format
from toolrail.stores._format_1 import convert
from toolrail.stores._sqlite_calls import CALLS_SCHEMA, index_recent, write_calls

_APPLICATION_ID = int.from_bytes(b"TRAL")

_SCHEMA = (
    *CALLS_SCHEMA,
    "CREATE TABLE entries (key BLOB PRIMARY KEY, text BLOB NOT NULL, expires REAL NOT NULL)",
    "CREATE INDEX entries_expiry ON entries (expires)",
    """CREATE TABLE sets (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, expires REAL NOT NULL)""",
    "CREATE INDEX sets_expiry ON sets (expires)",
    """CREATE TABLE members (
        owner INTEGER NOT NULL REFERENCES sets ON DELETE CASCADE, member TEXT NOT NULL,
        PRIMARY KEY (owner, member)) WITHOUT ROWID""",
    """CREATE TABLE totals (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL, sliding INTEGER NOT NULL,
        total INTEGER NOT NULL, expires REAL NOT NULL, UNIQUE (key, sliding))""",
    "CREATE INDEX totals_expiry ON totals (expires)",
    # The charges within each sliding counter's window.
    """CREATE TABLE amounts (
        counter INTEGER NOT NULL REFERENCES totals ON DELETE CASCADE,
        at REAL NOT NULL, amount INTEGER NOT NULL)""",
    "CREATE INDEX amounts_age ON amounts (counter, at, amount)",
    "CREATE TABLE cached (key BLOB PRIMARY KEY, expires REAL NOT NULL, text BLOB NOT NULL)",
    "CREATE INDEX cached_expiry ON cached (expires)",
    "CREATE TABLE cached_size (entries INTEGER NOT NULL, bytes INTEGER NOT NULL)",
    "INSERT INTO cached_size VALUES (0, 0)",
    """CREATE TRIGGER cached_grew AFTER INSERT ON cached BEGIN
        UPDATE cached_size SET entries = entries + 1, bytes = bytes + length(new.text); END""",
    """CREATE TRIGGER cached_shrank AFTER DELETE ON cached BEGIN
        UPDATE cached_size SET entries = entries - 1, bytes = bytes - length(old.text); END""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def read_format(database: sqlite3.Connection, path: Path) -> int:
    """Return the store's format, or 0 for an empty database. Raise for a file that cannot be used."""
    [(application, version, tables)] = database.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchall()
    if not (application or version or tables):
        return 0
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Give the store a file of its own.")
    if version not in (1, FORMAT_VERSION):
        raise wrong_format(str(path), version, "file")
    return int(version)


def create_tables(database: sqlite3.Connection, path: Path) -> None:
    """Create the tables, and migrate those of format 1. The caller holds a write transaction."""
    found = read_format(database, path)
    if found != FORMAT_VERSION:
        for statement in _SCHEMA:
            database.execute(statement)
    if found == 1:
        _migrate(database, clock.now())


def _migrate(database: sqlite3.Connection, now: float) -> None:
    """No table keeps its name, so an old replica that is still connected can neither read nor write."""
    old = database.execute("SELECT key, text, expires FROM records WHERE expires > ?", (now,)).fetchall()
    rows, entries = convert({decode(key): (decode(text), expires) for key, text, expires in old}, now)
    write_calls(database, now, [CallWrite(row) for row in rows])
    index_recent(database)
    database.executemany(
        "INSERT INTO entries VALUES (?, ?, ?)",
        [(encode(key), encode(text), expires) for key, (text, expires) in entries.items()],
    )
    database.execute("INSERT INTO totals SELECT * FROM counters")
    database.execute("INSERT INTO amounts SELECT * FROM charges")
    for table in ("records", "charges", "counters", "cache", "cache_size"):
        database.execute(f"DROP TABLE {table}")
