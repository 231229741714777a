"""Opens the store that a URL names."""

from toolrail._data.errors import ToolDefinitionError
from toolrail.stores._base import Store
from toolrail.stores._memory import MemoryStore

_SQLITE = "sqlite:///"


def open_store(store: str | Store) -> Store:
    """Open the store at a URL. A `Store` is given back as it is."""
    if isinstance(store, Store):
        return store
    url = store.strip() if isinstance(store, str) else ""
    if url == "memory://":
        return MemoryStore()
    if url.startswith(_SQLITE):
        from toolrail.stores._sqlite import SQLiteStore

        return SQLiteStore(url.removeprefix(_SQLITE))
    if url.startswith(("redis://", "rediss://")):
        from toolrail.stores._redis import RedisStore

        return RedisStore(url)
    # The URL is not quoted, since it may hold a password.
    raise ToolDefinitionError(
        "The store must be a Store or one of these URLs: memory://, sqlite:///relative/path.db, "
        "sqlite:////absolute/path.db, redis://host:port/db, rediss://host:port/db."
    )
