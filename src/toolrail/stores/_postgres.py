"""The PostgreSQL store."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from hashlib import sha256
from math import ceil, inf
from typing import Any
from zlib import crc32

import orjson

from toolrail._data.errors import ToolDefinitionError
from toolrail._runtime import clock
from toolrail.stores._base import ANY, FORMAT_VERSION, CallQuery, CallRow, CallWrite, Charge, Store
from toolrail.stores._common import (
    CACHE_BYTES,
    CACHE_ENTRIES,
    StoreNotFound,
    allowing_outage,
    decode,
    encode,
    may_create,
    namespace,
    require_positive,
    wrong_format,
)
from toolrail.stores._postgres_pool import Connection, PostgresPool, Rows, Statement, read_url
from toolrail.stores._postgres_schema import EXISTS, schema_sql

_WRITES_BETWEEN_SWEEPS = 256
_ROWS_A_SWEEP = 2048
_MOST_LOCKS = 256
"""A larger batch locks the whole store, since the server has room for only a few thousand locks."""

_SELECT_CALLS = (
    "SELECT id, version, created, tool, body, tenant, user_id, run_id, status, approval, match, overlapping, "
    "once, due, notify_at, keep_until, pinned_until FROM @.calls "
    "WHERE (keep_until IS NULL OR keep_until > $1)"
)
_LIVE = "digest = $1 AND expires > @.clock()"


class PostgresStore(Store):
    """Keeps everything in one schema (default "toolrail"), which it creates if need be.

    The URL may give the schema, as in `postgresql://host/shop?schema=tools`. `timeout` is how many seconds to
    wait for a connection, a lock or a reply. Each process opens at most `connections`.
    """

    def __init__(
        self,
        url: str,
        schema: str | None = None,
        *,
        timeout: float = 10.0,
        connections: int = 8,
        cache_entries: int = CACHE_ENTRIES,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        require_positive(
            timeout=timeout, connections=connections, cache_entries=cache_entries, cache_bytes=cache_bytes
        )
        options, in_url = read_url(url)
        self.schema = namespace("Postgres schemas", schema, in_url)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,63}", self.schema):
            raise ToolDefinitionError(
                f"A Postgres schema is named with up to 63 letters, digits, _ and -, not {self.schema!r}."
            )
        self._lock_timeout = str(min(ceil(timeout * 1000), 2**31 - 1))
        self._lock_space = _lock_key(f"toolrail {self.schema}")
        self._cache_bounds = (ceil(cache_entries), ceil(cache_bytes))
        self._until_sweep = 0
        on_connect = partial(_create_schema, self.schema, may_create.get())
        self._pool = PostgresPool(options, ceil(connections), timeout, on_connect)
        with allowing_outage(), self._pool.connection():
            pass

    def __repr__(self) -> str:
        return f"PostgresStore({self._pool.address!r}, schema={self.schema!r})"

    def _run(
        self, sql: str, *values: object, locks: Iterable[str] = (), durable: bool = True, writes: int = 0
    ) -> Rows:
        """Run a statement in a transaction of its own. `writes` counts toward the next sweep."""
        keys = sorted({_lock_key(name) for name in locks})
        held = "{" + ",".join(map(str, keys)) + "}" if len(keys) <= _MOST_LOCKS else None
        enter = f"SELECT FROM @.enter('{self._lock_timeout}', {durable}, {self._lock_space}, $1)"
        statements: list[Statement] = [(enter, (held,)), (sql, values)]
        self._until_sweep -= writes
        if self._until_sweep < 0:
            self._until_sweep = _WRITES_BETWEEN_SWEEPS
            statements.append(("SELECT @.sweep($1, $2)", (clock.now(), max(_ROWS_A_SWEEP, 2 * writes))))
        with self._pool.connection() as connection:
            return _transact(connection, self.schema, *statements)[1]

    def get_call(self, id: str) -> CallRow | None:
        rows = self._run(f"{_SELECT_CALLS} AND id = $2", clock.now(), id)
        return CallRow._make(rows[0]) if rows else None

    def find_calls(self, query: CallQuery) -> list[CallRow]:
        sql, values = _select(query)
        return list(map(CallRow._make, self._run(sql, *values)))

    def write_calls(self, writes: Sequence[CallWrite]) -> list[bool]:
        locks, batch = [], []
        for row, check_match, ignore, _ in writes:
            # Floats go as text, since JSON has no infinity.
            fields: dict[str, object] = {
                name: repr(value) if type(value) is float else value
                for name, value in zip(row._fields, row, strict=True)
                if value is not None
            }
            locks.append(row.id)
            if row.once is not None:
                locks.append(row.once)
            if check_match and row.match is not None:
                locks.append(row.match)
                fields.update(check_match=True, ignore=list(ignore))
            batch.append(fields)
        rows = self._run(
            "SELECT @.write_calls($1, $2)",
            orjson.dumps(batch).decode(),
            clock.now(),
            locks=locks,
            durable=any(write.durable for write in writes),
            writes=len(writes),
        )
        return [accepted for (accepted,) in rows]

    def renew_calls(self, versions: Sequence[tuple[str, int]], due: float) -> list[bool]:
        ids = [id for id, _ in versions]
        renewed = self._run(
            "UPDATE @.calls SET due = $3 WHERE id = ANY ($1) AND (keep_until IS NULL OR keep_until > $4) "
            "AND (id, version) IN (SELECT * FROM unnest($1::text[], $2::bigint[])) RETURNING id, version",
            ids,
            [version for _, version in versions],
            due,
            clock.now(),
            locks=ids,
            durable=False,
        )
        found = set(renewed)
        return [(id, version) in found for id, version in versions]

    def delete_calls(self, before: float, tenant: str | None = None) -> int:
        total = 0
        scope = "to_timestamp(created) <= to_timestamp($4)" if tenant is None else "tenant = $4"
        while True:  # In batches, so that no transaction is long.
            [(gone, live)] = self._run(
                "WITH gone AS (DELETE FROM @.calls WHERE ctid = ANY (ARRAY("
                f"SELECT ctid FROM @.calls WHERE {scope} AND created < $1 AND keep_until IS NOT NULL "
                "AND (pinned_until IS NULL OR pinned_until <= $2) "
                f"ORDER BY {'to_timestamp(created)' if tenant is None else 'created'} "
                "LIMIT $3 FOR UPDATE SKIP LOCKED)) RETURNING keep_until) "
                "SELECT count(*), count(*) FILTER (WHERE keep_until > $2) FROM gone",
                before,
                clock.now(),
                _ROWS_A_SWEEP,
                _in_calendar(before) if tenant is None else tenant,
            )
            if not gone:
                return total
            total += live

    def add_members(self, key: str, members: Collection[str], limit: int, ttl: float) -> None:
        texts = list(map(encode, dict.fromkeys(members)))
        self._run("SELECT FROM @.add_members($1, $2, $3, $4)", _digest(key), texts, limit, ttl, writes=1)

    def has_members(self, key: str, members: Sequence[str]) -> list[bool]:
        texts = list(map(encode, members))
        sql = f"SELECT member FROM @.sets JOIN @.members USING (digest) WHERE {_LIVE} AND member = ANY ($2)"
        found = {member for (member,) in self._run(sql, _digest(key), texts)}
        return [text in found for text in texts]

    def get(self, key: str) -> str | None:
        return self._read("entries", key)

    def _read(self, table: str, key: str) -> str | None:
        rows = self._run(f"SELECT value FROM @.{table} WHERE {_LIVE}", _digest(key))
        return decode(rows[0][0]) if rows else None

    def swap(self, key: str, old: str | None, new: str | None, ttl: float | None = None) -> bool:
        if new is None:
            if old is None:
                return self.get(key) is None
            sql = f"DELETE FROM @.entries WHERE {_LIVE} AND value = $2 RETURNING true"
            return bool(self._run(sql, _digest(key), encode(old)))
        if old is None:
            sql = (
                "INSERT INTO @.entries AS old VALUES ($1, $2, $3, @.clock() + $4) ON CONFLICT (digest) "
                "DO UPDATE SET value = excluded.value, expires = excluded.expires "
                "WHERE old.expires <= @.clock()"
            )
        else:
            sql = f"UPDATE @.entries SET value = $3, expires = @.clock() + $4 WHERE {_LIVE} AND value = $2"
        values = (
            _digest(key),
            encode(key if old is None else old),
            encode(new),
            inf if ttl is None else ttl,
        )
        return bool(self._run(f"{sql} RETURNING true", *values, writes=1))

    def scan(self, prefix: str) -> Iterator[tuple[str, str]]:
        start = encode(prefix)
        rows = self._run(
            "SELECT key, value FROM @.entries WHERE substr(key, 1, 200) BETWEEN $2 AND $3 "
            "AND substr(key, 1, length($1)) = $1 AND expires > @.clock()",
            start,
            start[:200],
            start[:200] + b"\xff",  # UTF-8 never holds that byte.
        )
        return ((decode(key), decode(text)) for key, text in rows)

    def charge(self, charges: Sequence[Charge]) -> int | None:
        wanted = [
            {
                "digest": "\\x" + _digest(f"{window is None} {key}").hex(),
                "amount": amount,
                "most": limit,
                "span": None if window is None else repr(window),
                "ttl": repr(window or idle_ttl or inf),
            }
            for key, amount, limit, window, idle_ttl in charges
        ]
        locks = [charge.key for charge in charges]
        rows = self._run("SELECT @.charge($1)", json.dumps(wanted), locks=locks, writes=len(charges))
        refused: int | None = rows[0][0]
        return refused

    def cached(self, key: str) -> str | None:
        return self._read("cache", key)

    def cache(self, key: str, text: str, ttl: float) -> None:
        data = encode(text)
        self._write_cache(_digest(key), data if len(data) <= self._cache_bounds[1] else None, ttl)

    def _write_cache(self, *entry: object) -> int:
        sql = "SELECT @.write_cache($1, $2, $3, $4, $5)"
        return int(self._run(sql, *entry, *self._cache_bounds, durable=False)[0][0])

    def prune(self) -> int:
        total = self._write_cache(None, None, None)
        while gone := self._run("SELECT @.sweep($1, $2)", clock.now(), _ROWS_A_SWEEP, durable=False)[0][0]:
            total += gone
        return total

    def epoch(self) -> str:
        """Changes when a standby takes over or a backup is restored, but not at a restart or a crash."""
        [parts] = self._run(
            "SELECT system_identifier, greatest(timeline_id, min_recovery_end_timeline), "
            "'@.calls'::regclass::oid "
            "FROM pg_control_system(), pg_control_checkpoint(), pg_control_recovery()"
        )
        return ".".join(map(str, parts))

    def close(self) -> None:
        self._pool.close()


def _transact(connection: Connection, schema: str, *statements: Statement) -> list[Rows]:
    qualifier = f'"{schema}".'
    return connection.transact(*[(sql.replace("@.", qualifier), values) for sql, values in statements])


def _create_schema(schema: str, creates: bool, connection: Connection) -> None:
    """Create the store unless it exists, and check its format."""
    [[(exists,)]] = connection.transact((f"SELECT {EXISTS.format(name='$1')}", (schema,)))
    if not exists:
        if not creates:
            raise StoreNotFound(f"There is no store at the schema {schema!r} of this Postgres database.")
        # Replicas that start together take turns, and all but the first find nothing left to do.
        lock = ("SELECT FROM pg_advisory_xact_lock($1, -2)", (_lock_key(f"toolrail {schema}"),))
        _transact(connection, schema, lock, (schema_sql(schema), ()))
    [[(version,)]] = _transact(connection, schema, ("SELECT max(version) FROM @.store_format", ()))
    if version != FORMAT_VERSION:
        raise wrong_format(f"The Postgres schema {schema!r}", version, "schema")


def _select(query: CallQuery) -> tuple[str, list[Any]]:
    values: list[Any] = [clock.now()]

    def bind(value: object) -> str:
        values.append(value)
        return f"${len(values)}"

    conditions = [_SELECT_CALLS]
    for column, test, value in (
        ("tool", "=", query.tool),
        ("tenant", "=", query.tenant),
        ("user_id", "=", query.user),
        ("run_id", "=", query.run_id),
        ("status", "=", None if query.status == ANY else query.status),
        ("approval", "=", None if query.approval == ANY else query.approval),
        ("once", "=", query.once),
        ("match", "=", query.match),
        ("due", "<=", query.due_by),
        ("notify_at", "<=", query.notify_by),
    ):
        if value is not None:
            conditions.append(f"{column} {test} {bind(value)}")
    if query.approval == ANY:
        conditions.append("approval IS NOT NULL")
    # The index of all rows starts with a timestamp. A filtered query does not mention that, which keeps the
    # planner from reading the whole history in the hope of an early match.
    unfiltered = len(conditions) == 1
    order = ["to_timestamp(created)", "created", "id"][0 if unfiltered else 1 :]
    if query.status == ANY:
        conditions.append("status IS NOT NULL")
    if query.match is not None:
        conditions.append("(NOT overlapping OR due <= $1)")
    for test, bound in (
        (">=", None if query.since is None else (query.since,)),
        ("<", None if query.until is None else (query.until,)),
        ("<" if query.newest_first else ">", query.after),
    ):
        if bound is not None:
            marks = [f"to_timestamp({bind(_in_calendar(bound[0]))})"] if unfiltered else []
            marks += map(bind, bound)
            conditions.append(f"({', '.join(order[: len(marks)])}) {test} ({', '.join(marks)})")
    direction = " DESC" if query.newest_first else ""
    ordering = ", ".join(column + direction for column in order)
    return f"{' AND '.join(conditions)} ORDER BY {ordering} LIMIT {bind(query.limit)}", values


def _in_calendar(seconds: float) -> float:
    """The nearest time that a timestamp can hold."""
    return min(max(seconds, -1e11), 1e12)


def _digest(key: str) -> bytes:
    return sha256(encode(key)).digest()


def _lock_key(name: str) -> int:
    """Two names may share a lock, which costs only a wait. Negative keys are kept for the store itself."""
    return crc32(encode(name)) >> 1
