"""Reads a Redis server's INFO and CONFIG, to tell whether it can lose confirmed writes."""

from collections.abc import Mapping
from typing import Any

from toolrail._data.errors import StoreError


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
    """Return a text that changes when the server restarts, is promoted or evicts a key."""
    if "run_id" not in info:
        raise StoreError("This Redis gives no run_id in INFO, so a restart that lost data cannot be seen.")
    return f"{info['run_id']} {info.get('master_replid2')} {info.get('evicted_keys')}"


def is_durable(info: Mapping[str, Any], config: Mapping[str, str]) -> bool:
    """Whether every confirmed write is on this server's disk, and no replica can take its place."""
    return (
        config.get("appendonly") == "yes"
        and config.get("appendfsync") == "always"
        and config.get("no-appendfsync-on-rewrite") == "no"
        and not info.get("repl_backlog_active", 1)
        and not str(info.get("master_replid2", "")).strip("0")
        and not info.get("evicted_keys")
    )
