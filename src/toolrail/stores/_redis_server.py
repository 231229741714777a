"""Reads a Redis URL, and judges what the server there can promise."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from toolrail._data.errors import StoreError, ToolDefinitionError
from toolrail._data.extras import needs_extra

with needs_extra("redis"):
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

_URL_HELP = (
    "The Redis URL cannot be read. Write it as redis://[[user]:password@]host[:port][/db][?prefix=name], "
    "with any / ? # in the password percent-encoded. Other options are those of redis-py's connections."
)


def connection_options(url: str, timeout: float) -> dict[str, Any]:
    """Give the keywords of a `redis.ConnectionPool`, with `prefix` too if the URL has one."""
    # The error is raised outside any handler, since the parser's own would quote part of a password.
    with suppress(ValueError, TypeError, redis.RedisError):
        parts = urlsplit(url)
        parse_qsl(parts.query, strict_parsing=True)
        if parts.hostname and not parts.fragment and re.fullmatch(r"(/\d*)?", parts.path):
            options: dict[str, Any] = {
                "socket_timeout": timeout,
                "protocol": 2,
                "max_connections": 2**31,
                **redis.connection.parse_url(url),  # type: ignore[no-untyped-call]
                "decode_responses": True,
                "encoding_errors": "surrogatepass",
                # A command whose reply was lost may have been applied, so it is never sent again.
                "retry": Retry(NoBackoff(), 0),
            }
            options.setdefault("socket_connect_timeout", options["socket_timeout"])
            known = {name: value for name, value in options.items() if name != "prefix"}
            redis.ConnectionPool(**known).make_connection()
            return options
    raise ToolDefinitionError(_URL_HELP)


def check_server(info: Mapping[str, Any]) -> None:
    """Refuse a server, by its INFO, on which budgets and approvals would not hold."""
    if int(info.get("cluster_enabled", 0)):
        raise StoreError("Redis Cluster is not supported: one call's budgets must be on one server.")
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction" and int(info.get("maxmemory", 1)):
        raise StoreError(
            f"This Redis evicts keys when it is full (maxmemory-policy {policy}), which would reset budgets "
            "and lose approvals. Set maxmemory-policy to noeviction, or give the store a Redis of its own."
        )


def identify(info: Mapping[str, Any]) -> str:
    """Give a text that changes when the server restarts, is promoted or evicts a key."""
    if "run_id" not in info:
        raise StoreError("This Redis gives no run_id in INFO, so a restart that lost data cannot be seen.")
    return f"{info['run_id']} {info.get('master_replid2')} {info.get('evicted_keys')}"


def is_durable(info: Mapping[str, Any], config: Mapping[str, str]) -> bool:
    """Tell whether every confirmed write is on this server's disk, and no replica can take its place."""
    return (
        config.get("appendonly") == "yes"
        and config.get("appendfsync") == "always"
        and config.get("no-appendfsync-on-rewrite") == "no"
        and not info.get("repl_backlog_active", 1)
        and not str(info.get("master_replid2", "")).strip("0")
        and not info.get("evicted_keys")
    )
