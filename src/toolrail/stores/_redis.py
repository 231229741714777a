"""The store of the replicas of a service."""

import logging
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from typing import Any

from toolrail._data.errors import StoreError, ToolDefinitionError
from toolrail._data.extras import needs_extra
from toolrail.stores import _redis_scripts as scripts
from toolrail.stores._base import FORMAT_VERSION, Charge, Store
from toolrail.stores._limits import CACHE_BYTES, CACHE_ENTRIES
from toolrail.stores._redis_server import check_server, connection_options, identify, is_durable

with needs_extra("redis"):
    import redis

logger = logging.getLogger("toolrail")

_LARGEST_TOTAL = 2**63 - 1
_CENTURY = 100 * 365 * 86_400


class _Unreachable(StoreError):
    """Redis is down, hung or still starting."""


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
        options = connection_options(url, timeout)
        in_url = options.pop("prefix", None)
        if prefix and in_url and prefix != in_url:
            raise ToolDefinitionError(f"The Redis store is given two prefixes, {prefix!r} and {in_url!r}.")
        self.prefix = (prefix or in_url or "toolrail").removesuffix(":")
        self._address = f"{options['host']}:{options.get('port', 6379)}/{options.get('db', 0)}"
        self._password = options.get("password")
        self._cache_bounds = (cache_entries, cache_bytes)
        self._cache_keys = (f"{self.prefix}:cache:texts", f"{self.prefix}:cache:expiry")
        self._epoch_key = f"{self.prefix}:epoch"
        self._seen: tuple[str, int] = ("", 0)
        self._pool = redis.ConnectionPool(redis_connect_func=partial(_greet, self.prefix), **options)
        self._client: Any = redis.Redis(connection_pool=self._pool)
        self._swap = self._client.register_script(scripts.SWAP)
        self._charge = self._client.register_script(scripts.CHARGE)
        self._epoch = self._client.register_script(scripts.EPOCH)
        self._read_cache = self._client.register_script(scripts.READ_CACHE)
        self._write_cache = self._client.register_script(scripts.WRITE_CACHE)
        self._prune_cache = self._client.register_script(scripts.PRUNE_CACHE)
        try:
            with self._reaching():
                self._client.ping()
        except _Unreachable as error:
            # A service must be able to start during an outage. Calls that need the store fail until it ends.
            logger.warning("%s", error)

    def __repr__(self) -> str:
        return f"RedisStore({self._address!r}, prefix={self.prefix!r})"

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError, UnicodeError) as error:
            # After a failover the idle connections are stale too, and each would fail a call of its own.
            self._pool.disconnect(inuse_connections=False)
            down = isinstance(error, redis.ConnectionError | redis.TimeoutError)
            kind = _Unreachable if down and not isinstance(error, redis.AuthenticationError) else StoreError
            # Redis quotes the arguments of a command that it does not know, even those of AUTH.
            reason = str(error).replace(self._password, "***") if self._password else error
            raise kind(f"The Redis store at {self._address} cannot be used: {reason}") from None

    def _record_key(self, key: str) -> str:
        return f"{self.prefix}:record:{key}"

    def get(self, key: str) -> str | None:
        with self._reaching():
            text: str | None = self._client.get(self._record_key(key))
        return text

    def swap(self, key: str, old: str | None, new: str | None, ttl: float | None = None) -> bool:
        texts = ("" if text is None else "=" + text for text in (old, new))
        with self._reaching():
            seen = self._swap(
                (self._epoch_key, self._record_key(key)), (*self._seen, *texts, _milliseconds(ttl))
            )
        if seen:
            self._seen = tuple(seen)
        return bool(seen)

    def scan(self, prefix: str) -> Iterator[tuple[str, str]]:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._record_key(prefix)) + "*"
        found: dict[str, str | None] = {}
        cursor = None
        with self._reaching():
            while cursor != 0:
                cursor, keys = self._client.scan(cursor or 0, match=pattern, count=1000)
                if keys:
                    found.update(zip(keys, self._client.mget(keys), strict=True))
        start = len(self._record_key(""))
        return ((key[start:], text) for key, text in found.items() if text is not None)

    def charge(self, charges: Sequence[Charge]) -> int | None:
        keys = []
        arguments: list[int | str] = []
        wanted: dict[str, int] = {}
        for name, amount, limit, window, idle_ttl in charges:
            key = f"{self.prefix}:{'counter' if window is None else 'window'}:{name}"
            wanted[key] = wanted.get(key, 0) + amount
            room = min(limit, _LARGEST_TOTAL) - wanted[key]
            keys.append(key)
            arguments += (amount, room, _milliseconds(window), _milliseconds(window or idle_ttl))
        with self._reaching():
            refused: int | None = self._charge(keys, arguments)
        return refused

    def cached(self, key: str) -> str | None:
        with self._reaching():
            text: str | None = self._read_cache(self._cache_keys, ("=" + key,))
        return text

    def cache(self, key: str, text: str, ttl: float) -> None:
        with self._reaching():
            self._write_cache(self._cache_keys, ("=" + key, text, _milliseconds(ttl), *self._cache_bounds))

    def prune(self) -> int:
        """Free expired cache entries. Redis frees records and counters by itself, so they are not counted."""
        total = 0
        with self._reaching():
            while gone := self._prune_cache(self._cache_keys):
                total += gone
        return total

    def epoch(self) -> str:
        """Stays the same across a restart only if the server was durable both before and after it.

        It also changes when Redis holds fewer writes than this object has seen, as after a restored backup.
        """
        with self._reaching():
            info, config = (
                self._client.pipeline(transaction=False).info().config_get("*append*").execute(False)
            )
            if isinstance(info, Exception):
                raise info
            check_server(info)
            # Where CONFIG is disabled, nothing shows that the server is durable.
            durable = not isinstance(config, Exception) and is_durable(info, config)
            arguments = (*self._seen, identify(info), int(durable), secrets.token_hex(8))
            self._seen = seen = tuple(self._epoch((self._epoch_key,), arguments))
        return str(seen[0])

    def close(self) -> None:
        self._pool.disconnect()


def _greet(prefix: str, connection: Any) -> None:
    """Check each new connection, since the server behind an address can change."""

    def ask(*command: object) -> Any:
        connection.send_command(*command)
        return connection.read_response()

    try:
        connection.on_connect()
        check_server(dict(line.split(":", 1) for line in ask("INFO").splitlines() if ":" in line))
        key = f"{prefix}:format"
        if ask("GET", key) is None:
            ask("SET", key, FORMAT_VERSION, "NX")
        if (version := ask("GET", key)) != str(FORMAT_VERSION):
            raise StoreError(
                f"The Redis keys under {prefix!r} are of format {version!r:.20}, and this toolrail reads "
                f"format {FORMAT_VERSION}. Upgrade toolrail, or use another prefix."
            )
    except BaseException:
        connection.disconnect()
        raise


def _milliseconds(seconds: float | None) -> int | str:
    return "" if seconds is None else ceil(min(seconds, _CENTURY) * 1000)
