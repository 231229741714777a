"""Where calls, budgets and cached results are kept."""

from typing import TYPE_CHECKING

from toolrail._data.exports import export_lazily

if TYPE_CHECKING:
    from toolrail.stores._base import ANY as ANY
    from toolrail.stores._base import FORMAT_VERSION as FORMAT_VERSION
    from toolrail.stores._base import CallQuery as CallQuery
    from toolrail.stores._base import CallRow as CallRow
    from toolrail.stores._base import CallWrite as CallWrite
    from toolrail.stores._base import Charge as Charge
    from toolrail.stores._base import Store as Store
    from toolrail.stores._common import StoreNotFound as StoreNotFound
    from toolrail.stores._common import existing_only as existing_only
    from toolrail.stores._memory import MemoryStore as MemoryStore
    from toolrail.stores._postgres import PostgresStore as PostgresStore
    from toolrail.stores._redis import RedisStore as RedisStore
    from toolrail.stores._sqlite import SQLiteStore as SQLiteStore
    from toolrail.stores._urls import open_store as open_store
    from toolrail.stores._urls import register_store as register_store
else:
    export_lazily(
        globals(),
        {
            "stores._base": "ANY FORMAT_VERSION CallQuery CallRow CallWrite Charge Store",
            "stores._common": "StoreNotFound existing_only",
            "stores._memory": "MemoryStore",
            "stores._postgres": "PostgresStore",
            "stores._redis": "RedisStore",
            "stores._sqlite": "SQLiteStore",
            "stores._urls": "open_store register_store",
        },
    )
