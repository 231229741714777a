"""The store of the replicas of a service."""

import logging
import re
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from toolrail._data.errors import StoreError
from toolrail.stores import _redis_scripts as scripts
from toolrail.stores._base import FORMAT_VERSION, Charge, Store
from toolrail.stores._options import CACHE_BYTES, CACHE_ENTRIES, require_positive
from toolrail.stores._redis_link import RedisLink, Unreachable, milliseconds
from toolrail.stores._redis_server import check_server, identify, is_durable

logger = logging.getLogger("toolrail")

_LARGEST_TOTAL = 2**63 - 1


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
        self._link = RedisLink(url, prefix, timeout, _greet)
        self._client = self._link.client
        self.prefix = self._link.prefix
        self._cache_bounds = (cache_entries, cache_bytes)
        self._cache_keys = (f"{self.prefix}:cache:texts", f"{self.prefix}:cache:expiry")
        self._epoch_key = f"{self.prefix}:epoch"
        self._seen: tuple[str, int] = ("", 0)
        self._swap = self._client.register_script(scripts.SWAP)
        self._charge = self._client.register_script(scripts.CHARGE)
        self._epoch = self._client.register_script(scripts.EPOCH)
        self._read_cache = self._client.register_script(scripts.READ_CACHE)
        self._write_cache = self._client.register_script(scripts.WRITE_CACHE)
        self._prune_cache = self._client.register_script(scripts.PRUNE_CACHE)
        try:
            with self._link.reaching():
                self._client.ping()
        except Unreachable as error:
            # A service must be able to start during an outage. Calls that need the store fail until it ends.
            logger.warning("%s", error)

    def __repr__(self) -> str:
        return f"RedisStore({self._link.address!r}, prefix={self.prefix!r})"

    def _record_key(self, key: str) -> str:
        return f"{self.prefix}:record:{key}"

    def get(self, key: str) -> str | None:
        with self._link.reaching():
            text: str | None = self._client.get(self._record_key(key))
        return text

    def swap(self, key: str, old: str | None, new: str | None, ttl: float | None = None) -> bool:
        texts = ("" if text is None else "=" + text for text in (old, new))
        with self._link.reaching():
            seen = self._swap(
                (self._epoch_key, self._record_key(key)), (*self._seen, *texts, milliseconds(ttl))
            )
        if seen:
            self._seen = tuple(seen)
        return bool(seen)

    def scan(self, prefix: str) -> Iterator[tuple[str, str]]:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._record_key(prefix)) + "*"
        found: dict[str, str | None] = {}
        cursor = None
        with self._link.reaching():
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
            arguments += (amount, room, milliseconds(window), milliseconds(window or idle_ttl))
        with self._link.reaching():
            refused: int | None = self._charge(keys, arguments)
        return refused

    def cached(self, key: str) -> str | None:
        with self._link.reaching():
            text: str | None = self._read_cache(self._cache_keys, ("=" + key,))
        return text

    def cache(self, key: str, text: str, ttl: float) -> None:
        with self._link.reaching():
            self._write_cache(self._cache_keys, ("=" + key, text, milliseconds(ttl), *self._cache_bounds))

    def prune(self) -> int:
        """Free expired cache entries. Redis frees records and counters by itself, so they are not counted."""
        total = 0
        with self._link.reaching():
            while gone := self._prune_cache(self._cache_keys):
                total += gone
        return total

    def epoch(self) -> str:
        """Stays the same across a restart only if the server was durable both before and after it.

        It also changes when Redis holds fewer writes than this object has seen, as after a restored backup.
        """
        with self._link.reaching():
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
        self._link.close()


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
