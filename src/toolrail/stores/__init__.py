"""Where calls, budgets and cached results are kept."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from toolrail.stores._base import ANY, FORMAT_VERSION, CallQuery, CallRow, CallWrite, Charge, Store
from toolrail.stores._common import StoreNotFound, existing_only
from toolrail.stores._memory import MemoryStore
from toolrail.stores._urls import open_store, register_store

if TYPE_CHECKING:
    from toolrail.stores._postgres import PostgresStore
    from toolrail.stores._redis import RedisStore
    from toolrail.stores._sqlite import SQLiteStore

__all__ = [
    "ANY",
    "FORMAT_VERSION",
    "CallQuery",
    "CallRow",
    "CallWrite",
    "Charge",
    "MemoryStore",
    "PostgresStore",
    "RedisStore",
    "SQLiteStore",
    "Store",
    "StoreNotFound",
    "existing_only",
    "open_store",
    "register_store",
]

_LAZY = {"PostgresStore": "_postgres", "RedisStore": "_redis", "SQLiteStore": "_sqlite"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
