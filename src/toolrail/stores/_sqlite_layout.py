"""The tables of a `SQLiteStore`, and how a file comes to have them."""

import sqlite3
from pathlib import Path

from toolrail._data.errors import StoreError
from toolrail.stores._base import FORMAT_VERSION
from toolrail.stores._sqlite_calls import CALLS_LAYOUT

_APPLICATION_ID = int.from_bytes(b"TRAL")

_LAYOUT = (
    *CALLS_LAYOUT,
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
    # What makes up the total of each sliding counter.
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
    """Give the store's format, or 0 for an empty database. Raise for a file that this toolrail cannot use."""
    [(application, version, tables)] = database.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchall()
    if not (application or version or tables):
        return 0
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Give the store a file of its own.")
    if version != FORMAT_VERSION:
        raise StoreError(
            f"{path} is a store of format {version}, and this toolrail reads format {FORMAT_VERSION}. "
            "Upgrade toolrail, or use another file."
        )
    return int(version)


def lay_out(database: sqlite3.Connection, path: Path) -> None:
    """Bring the file to today's format. The caller holds a write transaction."""
    if read_format(database, path) != FORMAT_VERSION:
        for statement in _LAYOUT:
            database.execute(statement)
