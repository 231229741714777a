"""The Redis store."""

import json
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

from toolrail._runtime import clock
from toolrail.stores import _redis_calls as calls
from toolrail.stores import _redis_scripts as scripts
from toolrail.stores._base import FORMAT_VERSION, CallQuery, CallRow, CallWrite, Charge, Store
from toolrail.stores._common import (
    CACHE_BYTES,
    CACHE_ENTRIES,
    StoreNotFound,
    allowing_outage,
    may_create,
    require_positive,
    wrong_format,
)
from toolrail.stores._redis_pool import RedisPool, milliseconds
from toolrail.stores._redis_server import check_server, identify, is_durable
from toolrail.stores._redis_upgrade import UNFINISHED, upgrade

_LARGEST_TOTAL = 2**63 - 1
_UPGRADE_TIMEOUT = 30


class RedisStore(Store):
    """Keeps everything in one Redis, under keys that start with `prefix` (default "toolrail").

    The URL may give the prefix, as in `redis://host/0?prefix=shop`. `timeout` is how many seconds to wait
    for a connection or a reply.
    """

    def __init__(
        self,
        url: str,
        *,
        prefix: str | None = None,
        timeout: float = 1.0,
        cache_entries: int = CACHE_ENTRIES,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        require_positive(timeout=timeout, cache_entries=cache_entries, cache_bytes=cache_bytes)
        self._pool = RedisPool(url, prefix, timeout, partial(_on_connect, url, may_create.get()))
        self._client = self._pool.client
        self.prefix = self._pool.prefix
        self._cache_bounds = (cache_entries, cache_bytes)
        self._cache_keys = (f"{self.prefix}:cache:texts", f"{self.prefix}:cache:expiry")
        self._epoch_key = f"{self.prefix}:epoch"
        self._seen: tuple[str, int] = ("", 0)
        self._run = self._pool.run
        with allowing_outage(), self._pool.in_use():
            self._client.ping()

    def __repr__(self) -> str:
        return f"RedisStore({self._pool.address!r}, prefix={self.prefix!r})"

    def _run_on_calls(self, source: str, *arguments: object) -> Any:
        return self._run(source, (self._epoch_key,), self.prefix, clock.now(), *arguments)

    def _run_query(self, source: str, query: CallQuery) -> list[Any]:
        found: list[Any] = []
        argument = calls.encode_query(query)
        while True:
            some, rest = self._run_on_calls(source, json.dumps(argument))
            found += some
            if not rest:
                return found
            argument["high" if query.newest_first else "low"] = rest
            if query.limit is not None:
                argument["limit"] -= len(some)

    def get_call(self, id: str) -> CallRow | None:
        fields = self._run_on_calls(calls.GET, id)
        return calls.decode_row(fields) if fields else None

    def find_calls(self, query: CallQuery) -> list[CallRow]:
        return [calls.decode_row(fields) for fields in self._run_query(calls.FIND, query)]

    def write_calls(self, writes: Sequence[CallWrite]) -> list[bool]:
        seen, accepted = self._run_on_calls(calls.WRITE, *self._seen, *calls.encode_writes(writes))
        self._seen = tuple(seen)
        return [bool(each) for each in accepted]

    def renew_calls(self, versions: Sequence[tuple[str, int]], due: float) -> list[bool]:
        return [bool(each) for each in self._run_on_calls(calls.RENEW, due, *chain.from_iterable(versions))]

    def delete_calls(self, before: float, tenant: str | None = None) -> int:
        return len(self._run_query(calls.DELETE, CallQuery(tenant=tenant, until=before)))

    def add_members(self, key: str, members: Collection[str], limit: int, ttl: float) -> None:
        self._run(scripts.ADD_MEMBERS, (f"{self.prefix}:set:{key}",), limit, milliseconds(ttl), *members)

    def has_members(self, key: str, members: Sequence[str]) -> list[bool]:
        return [
            bool(each) for each in self._run(scripts.HAS_MEMBERS, (f"{self.prefix}:set:{key}",), *members)
        ]

    def _entry_key(self, key: str) -> str:
        return f"{self.prefix}:entry:{key}"

    def get(self, key: str) -> str | None:
        with self._pool.in_use():
            text: str | None = self._client.get(self._entry_key(key))
        return text

    def swap(self, key: str, old: str | None, new: str | None, ttl: float | None = None) -> bool:
        texts = ("" if text is None else "=" + text for text in (old, new))
        keys = (self._epoch_key, self._entry_key(key))
        seen = self._run(scripts.SWAP, keys, *self._seen, *texts, milliseconds(ttl))
        if seen:
            self._seen = tuple(seen)
        return bool(seen)

    def scan(self, prefix: str) -> Iterator[tuple[str, str]]:
        start = len(self._entry_key(""))
        return ((key[start:], text) for key, text in self._pool.scan(self._entry_key(prefix)).items())

    def charge(self, charges: Sequence[Charge]) -> int | None:
        keys = []
        arguments: list[int | str] = []
        wanted: dict[str, int] = {}
        for name, amount, limit, window, idle_ttl in charges:
            key = f"{self.prefix}:{'counter' if window is None else 'window'}:{name}"
            wanted[key] = wanted.get(key, 0) + amount
            room = min(limit, _LARGEST_TOTAL) - wanted[key]
            keys.append(key)
            arguments += (amount, room, milliseconds(window), milliseconds(window or idle_ttl))
        refused: int | None = self._run(scripts.CHARGE, keys, *arguments)
        return refused

    def cached(self, key: str) -> str | None:
        text: str | None = self._run(scripts.READ_CACHE, self._cache_keys, "=" + key)
        return text

    def cache(self, key: str, text: str, ttl: float) -> None:
        self._run(
            scripts.WRITE_CACHE, self._cache_keys, "=" + key, text, milliseconds(ttl), *self._cache_bounds
        )

    def prune(self) -> int:
        """Free expired calls and cached results. Redis frees the rest by itself, so that is not counted."""
        total = 0
        while gone := self._run_on_calls(calls.PRUNE) + self._run(scripts.PRUNE_CACHE, self._cache_keys):
            total += gone
        return total

    def epoch(self) -> str:
        """Stays the same across a restart only if the server was durable both before and after it.

        It also changes when Redis holds fewer writes than this object has seen, as after a restored backup.
        While nothing has changed it takes one round trip.
        """
        seen = self._seen
        with self._pool.in_use():
            commands = self._client.pipeline(transaction=False)
            info, config, text = commands.info().config_get("*append*").get(self._epoch_key).execute(False)
            for reply in (info, text):
                if isinstance(reply, Exception):
                    raise reply
        check_server(info)
        # Where CONFIG is disabled, nothing shows that the server is durable.
        server, durable = identify(info), not isinstance(config, Exception) and is_durable(info, config)
        held = json.loads(text or "{}")
        if (
            held.get("label")
            and held["server"] == server
            and (durable or not held["durable"])
            and (held["label"] != seen[0] or held["writes"] >= seen[1])
        ):
            seen = (held["label"], held["writes"])
        else:
            arguments = (*seen, server, int(durable), secrets.token_hex(8))
            seen = tuple(self._run(scripts.EPOCH, (self._epoch_key,), *arguments))
        self._seen = seen
        return seen[0]

    def close(self) -> None:
        self._pool.close()


def _on_connect(url: str, creates: bool, prefix: str, connection: Any) -> None:
    """Check each new connection, since the server behind an address can change."""

    def ask(*command: object) -> Any:
        connection.send_command(*command)
        return connection.read_response()

    try:
        connection.on_connect()
        check_server(dict(line.split(":", 1) for line in ask("INFO").splitlines() if ":" in line))
        key = f"{prefix}:format"
        if (version := ask("GET", key)) is None:
            if not creates:
                raise StoreNotFound(f"There is no store at the prefix {prefix!r} of this Redis.")
            ask("SET", key, FORMAT_VERSION, "NX")
            version = ask("GET", key)
        if version in UNFINISHED:
            with closing(RedisPool(url, prefix, _UPGRADE_TIMEOUT, least_timeout=_UPGRADE_TIMEOUT)) as pool:
                upgrade(pool)
            version = ask("GET", key)
        if version != str(FORMAT_VERSION):
            raise wrong_format(f"The Redis prefix {prefix!r}", version, "prefix")
    except BaseException:
        connection.disconnect()
        raise
