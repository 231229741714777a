"""Connections to a Redis that fail quickly, never repeat a command and never show a password."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from math import ceil
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from toolrail._data.errors import StoreError, ToolDefinitionError
from toolrail._data.extras import needs_extra
from toolrail.stores._common import Unreachable, namespace
from toolrail.stores._limiter import ConnectionLimiter

with needs_extra("redis"):
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

MOST_CONNECTIONS = 32

_CENTURY = 100 * 365 * 86_400
_URL_HELP = (
    "The Redis URL cannot be read. Write it as redis://[[user]:password@]host[:port][/db][?prefix=name], "
    "with any / ? # in the password percent-encoded, or as unix:///path/to/socket[?db=0]. "
    "Other options are those of redis-py's connections."
)
# Valkey's and Celery's names for redis-py's schemes.
_SCHEMES = {"valkey": "redis", "valkeys": "rediss", "redis+socket": "unix"}


class RedisPool:
    """Use `client` inside `in_use()`. `on_connect(prefix, connection)` sets up each new connection.

    `options` are keywords of a `redis.ConnectionPool`, and override the URL's. Any `ssl_*` one turns TLS on.
    """

    def __init__(
        self,
        url: str,
        prefix: str | None,
        timeout: float,
        on_connect: Callable[[str, Any], None] | None = None,
        least_timeout: float = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        options = _connection_options(url, timeout, options or {})
        options["socket_timeout"] = max(options["socket_timeout"], least_timeout)
        self.prefix = namespace("Redis key prefixes", prefix, options.pop("prefix", None)).removesuffix(":")
        place = options.get("path") or f"{options['host']}:{options.get('port', 6379)}"
        self.address = f"{place}/{options.get('db', 0)}"
        self._password = options.get("password")
        self._limiter = ConnectionLimiter(MOST_CONNECTIONS, options["socket_timeout"])
        self._connections = redis.ConnectionPool(
            redis_connect_func=on_connect and partial(on_connect, self.prefix), **options
        )
        self.client: Any = redis.Redis(connection_pool=self._connections)
        self._script = cache(self.client.register_script)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Wait for a free connection, and turn redis-py's errors into `StoreError`."""
        try:
            with self._limiter:
                yield
        except (redis.RedisError, OSError, UnicodeError) as error:
            # After a failover the idle connections are stale too, and each would fail a call of its own.
            self._connections.disconnect(inuse_connections=False)
            down = isinstance(error, redis.ConnectionError | redis.TimeoutError)
            kind = Unreachable if down and not isinstance(error, redis.AuthenticationError) else StoreError
            # Redis quotes the arguments of a command that it does not know, even those of AUTH.
            reason = str(error).replace(self._password, "***") if self._password else error
            raise kind(f"Redis at {self.address} cannot be used: {reason}") from None

    def run(self, source: str, keys: Sequence[str], *arguments: Any) -> Any:
        """Run a Lua script."""
        with self.in_use():
            return self._script(source)(keys, arguments)

    def scan(self, prefix: str) -> dict[str, str]:
        """Read every string whose key starts with `prefix`."""
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
        found: dict[str, str | None] = {}
        cursor = None
        with self.in_use():
            while cursor != 0:
                cursor, keys = self.client.scan(cursor or 0, match=pattern, count=1000)
                if keys:
                    found.update(zip(keys, self.client.mget(keys), strict=True))
        return {key: text for key, text in found.items() if text is not None}

    def close(self) -> None:
        self._connections.disconnect()


def milliseconds(seconds: float | None) -> int | str:
    """A duration as a script's argument, where '' stands for none."""
    return "" if seconds is None else ceil(min(seconds, _CENTURY) * 1000)


def _connection_options(url: str, timeout: float, extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords of a `redis.ConnectionPool`, with `prefix` too if the URL has one."""
    # The error is raised outside any handler, since the parser's own would quote part of a password.
    with suppress(ValueError, TypeError, redis.RedisError):
        parts = urlsplit(url)
        parse_qsl(parts.query, strict_parsing=True)
        scheme = _SCHEMES.get(parts.scheme, parts.scheme)
        if scheme == "unix":
            path = None if parts.hostname else parts.path or None
        else:  # Celery's URLs often end in two slashes.
            path = (
                parts.path.rstrip("/") if parts.hostname and re.fullmatch(r"(/\d*)?/?", parts.path) else None
            )
        if path is not None and not parts.fragment:
            query = re.sub(r"(^|&)virtual_host=", r"\1db=", parts.query)  # Celery's name, on a socket.
            options: dict[str, Any] = {
                "socket_timeout": timeout,
                "protocol": 2,
                **redis.connection.parse_url(f"{scheme}://{parts.netloc}{path}?{query}"),  # type: ignore[no-untyped-call]
                **extra,
                "max_connections": MOST_CONNECTIONS,
                "decode_responses": True,
                "encoding_errors": "surrogatepass",
                # A command whose reply was lost may have been applied, so it is never sent again.
                "retry": Retry(NoBackoff(), 0),
            }
            options.setdefault("socket_connect_timeout", options["socket_timeout"])
            if any(name.startswith("ssl_") for name in extra):
                options["connection_class"] = redis.SSLConnection
            if isinstance(options.get("ssl_cert_reqs"), str):  # A Celery app's URL spells it CERT_REQUIRED.
                options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
            known = {name: value for name, value in options.items() if name != "prefix"}
            redis.ConnectionPool(**known).make_connection()
            return options
    raise ToolDefinitionError(_URL_HELP)
