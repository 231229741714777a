"""The table of calls in a `SQLiteStore`.

A commit costs a page for each index that it touches, and a history needs many indexes. So a new row
enters only those that a write checks. `index_recent` later adds the newest rows to the rest in a batch, in
which they share pages. Until then a query reads them from the end of the table.
"""

import sqlite3
from collections.abc import Sequence
from typing import Any

from toolrail.stores._base import ANY, CallQuery, CallRow, CallWrite
from toolrail.stores._common import MOST_SORTED

PAGE_SIZE = 4096

_FILTERS = ("run_id", "approval", "user", "status", "tool")
"""A query uses the index of the first of these that it sets, which is likely to select the fewest rows."""


def _index(name: str, columns: str, *present: str) -> str:
    where = " AND ".join(["indexed", *(f"{column} IS NOT NULL" for column in present if column != "tool")])
    return f"CREATE INDEX calls_{name} ON calls ({columns}) WHERE {where}"


CALLS_SCHEMA = (
    # The body is last, so that the other columns of a long row are on its first page.
    """CREATE TABLE calls (
        position INTEGER PRIMARY KEY, indexed INTEGER NOT NULL DEFAULT 0,
        id TEXT NOT NULL UNIQUE, version INTEGER NOT NULL, created REAL NOT NULL, tool TEXT NOT NULL,
        tenant TEXT, user TEXT, run_id TEXT, status TEXT, approval TEXT,
        match TEXT, overlaps INTEGER NOT NULL, once TEXT,
        due REAL, notify_at REAL, keep_until REAL, pinned_until REAL,
        padding BLOB, body TEXT NOT NULL)""",
    "CREATE INDEX calls_match ON calls (match) WHERE match IS NOT NULL",
    "CREATE UNIQUE INDEX calls_once ON calls (once) WHERE once IS NOT NULL",
    *(_index(column, column, column) for column in ("due", "notify_at", "keep_until")),
    *(_index(f"with_{column}", "created", column) for column in ("due", "notify_at")),
    _index("all", "created"),
    _index("tenant_all", "tenant, created", "tenant"),
    _index("approvals", "created", "approval"),
    _index("tenant_approvals", "tenant, created", "tenant", "approval"),
    *(_index(column, f"{column}, created", column) for column in _FILTERS),
    *(_index(f"tenant_{column}", f"tenant, {column}, created", "tenant", column) for column in _FILTERS),
)

_COLUMNS = ", ".join(CallRow._fields)
_LIVE = "(keep_until IS NULL OR keep_until > :now)"
_BLOCKS = "match = :match AND (NOT overlaps OR due <= :now)"
# The rows that are not yet indexed come after all those that are.
_RECENT = (
    "position > coalesce((SELECT position FROM calls NOT INDEXED WHERE indexed "
    "ORDER BY position DESC LIMIT 1), 0)"
)

_GET = f"SELECT {_COLUMNS} FROM calls WHERE id = :id AND {_LIVE}"
_BLOCKERS = f"SELECT id FROM calls WHERE {_BLOCKS} AND {_LIVE}"
# An open call's body holds its request, which must leave no trace once it is dropped. When SQLite moves a row
# between pages it can leave a copy behind, even with secure_delete. It never moves an overflow page, so a
# page of padding pushes the body onto those.
_PADDING = f"CASE WHEN :keep_until IS NULL THEN zeroblob({PAGE_SIZE}) END"
_VALUES = ", ".join(f":{column}" for column in CallRow._fields)
_INSERT = f"INSERT INTO calls ({_COLUMNS}, padding) VALUES ({_VALUES}, {_PADDING}) ON CONFLICT DO NOTHING"
_ASSIGNMENTS = ", ".join(
    f"{column} = :{column}"
    for column in CallRow._fields
    if column not in ("id", "created", "tool", "user", "run_id")
)
_UPDATE = (
    f"UPDATE OR IGNORE calls SET {_ASSIGNMENTS}, padding = {_PADDING} "
    f"WHERE id = :id AND version = :version - 1 AND {_LIVE}"
)
_RANGES = {
    "match": _BLOCKS,
    "once": "once = :once",
    "tenant": "tenant = :tenant",
    "since": "created >= :since",
    "until": "created < :until",
    "due_by": "due <= :due_by",
    "notify_by": "notify_at <= :notify_by",
}


def _row(values: Sequence[Any]) -> CallRow:
    row = CallRow._make(values)
    return row._replace(overlaps=bool(row.overlaps))


def get_call(database: sqlite3.Connection, now: float, id: str) -> CallRow | None:
    rows = database.execute(_GET, {"id": id, "now": now}).fetchall()
    return _row(rows[0]) if rows else None


def find_calls(database: sqlite3.Connection, now: float, query: CallQuery) -> list[CallRow]:
    values = {**query._asdict(), "now": now, "limit": -1 if query.limit is None else query.limit}
    terms = [_LIVE]
    if query.after is not None:
        values["after_created"], values["after_id"] = query.after
        sign, start = ("<", "until") if query.newest_first else (">", "since")
        terms.append(
            f"created {sign}= :after_created AND (created {sign} :after_created OR id {sign} :after_id)"
        )
        if values[start] is not None:
            # Of two bounds on one side SQLite seeks to either, so only the tighter one may stay.
            if (query.after[0] < values[start]) == query.newest_first:
                values[start] = None
            else:
                terms.pop()
    terms += [term for name, term in _RANGES.items() if values[name] is not None]
    for name in _FILTERS:
        if values[name] is not None:
            terms.append(f"{name} = :{name}" if _selects_one(query, name) else f"{name} IS NOT NULL")
    where = " AND ".join(terms)
    direction = "DESC" if query.newest_first else "ASC"
    page = f"ORDER BY created {direction}, id {direction} LIMIT :limit"
    if query.match is not None or query.once is not None:
        index = "match" if query.once is None else "once"
        sql = f"SELECT {_COLUMNS} FROM calls INDEXED BY calls_{index} WHERE {where} {page}"
    else:
        sql = (
            f"SELECT {_COLUMNS} FROM calls WHERE position IN (SELECT * FROM ("
            f"SELECT position FROM calls INDEXED BY calls_{_best_index(database, query)} "
            f"WHERE indexed AND {where} {page}) "
            f"UNION ALL SELECT position FROM calls NOT INDEXED WHERE {_RECENT} AND {where}) {page}"
        )
    return [_row(row) for row in database.execute(sql, values).fetchall()]


def _selects_one(query: CallQuery, name: str) -> bool:
    value = getattr(query, name)
    return value is not None and not (value == ANY and name in ("status", "approval"))


def _best_index(database: sqlite3.Connection, query: CallQuery) -> str:
    for column, by in (("due", query.due_by), ("notify_at", query.notify_by)):
        if by is not None:
            # A few rows are quickest sorted. A backlog is read in order, so that a page of it ends early.
            backlog = f"SELECT 1 FROM calls WHERE indexed AND {column} <= ? LIMIT 1 OFFSET {MOST_SORTED}"
            return f"with_{column}" if database.execute(backlog, (by,)).fetchall() else column
    name = next((name for name in _FILTERS if _selects_one(query, name)), "all")
    if query.approval == ANY and name != "run_id":
        name = "approvals"
    return name if query.tenant is None else f"tenant_{name}"


def write_calls(database: sqlite3.Connection, now: float, writes: Sequence[CallWrite]) -> list[bool]:
    return [_write(database, now, write) for write in writes]


def _write(database: sqlite3.Connection, now: float, write: CallWrite) -> bool:
    row = write.row
    if write.check_match and row.match is not None:
        for (other,) in database.execute(_BLOCKERS, {"match": row.match, "now": now}).fetchall():
            if other != row.id and other not in write.ignore:
                return False
    statement, values = _INSERT if row.version == 1 else _UPDATE, row._asdict() | {"now": now}
    if database.execute(statement, values).rowcount:
        return True
    # An expired row may still hold the id or the `once`.
    expired = "DELETE FROM calls WHERE (id = ? OR once = ?) AND +keep_until <= ?"
    return bool(
        database.execute(expired, (row.id, row.once, now)).rowcount
        and database.execute(statement, values).rowcount
    )


def renew_calls(
    database: sqlite3.Connection, now: float, versions: Sequence[tuple[str, int]], due: float
) -> list[bool]:
    sql = f"UPDATE calls SET due = :due WHERE id = :id AND version = :version AND {_LIVE}"
    return [
        bool(database.execute(sql, {"id": id, "version": version, "due": due, "now": now}).rowcount)
        for id, version in versions
    ]


def delete_page(
    database: sqlite3.Connection, now: float, query: CallQuery
) -> tuple[int, tuple[float, str] | None]:
    """Delete a page's closed rows that are not pinned. Return their count, and where the next page starts."""
    rows = find_calls(database, now, query)
    ids = [(row.id,) for row in rows if row.keep_until is not None and (row.pinned_until or 0) <= now]
    database.executemany("DELETE FROM calls WHERE id = ?", ids)
    return len(ids), (rows[-1].created, rows[-1].id) if len(rows) == query.limit else None


def index_recent(database: sqlite3.Connection) -> None:
    database.execute(f"UPDATE calls SET indexed = 1 WHERE {_RECENT}")


def delete_expired(database: sqlite3.Connection, now: float, limit: int) -> int:
    expired = "SELECT position FROM calls WHERE indexed AND keep_until <= ? LIMIT ?"
    return database.execute(f"DELETE FROM calls WHERE position IN ({expired})", (now, limit)).rowcount
