"""Opens the store that a URL names."""

import re
from collections.abc import Callable
from importlib import import_module

from toolrail._data.errors import ToolDefinitionError
from toolrail.stores._base import Store
from toolrail.stores._memory import MemoryStore

_factories: dict[str, Callable[[str], Store]] = {}


def register_store(scheme: str, factory: Callable[[str], Store]) -> None:
    """Have `factory(url)` open the URLs that start with `scheme://` or `scheme+driver://`.

    It replaces any earlier factory of that scheme.
    """
    if not (isinstance(scheme, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*", scheme)):
        raise ToolDefinitionError('A store\'s scheme is the part of its URL before "://", such as "mysql".')
    if not callable(factory):
        raise ToolDefinitionError(f"The factory for {scheme}:// must take a URL and return a Store.")
    _factories[scheme.lower()] = factory


def open_store(store: str | Store) -> Store:
    """Open the store at a URL. A `Store` is returned as it is."""
    if isinstance(store, Store):
        return store
    scheme, separator, rest = (store.strip() if isinstance(store, str) else "").partition("://")
    scheme = scheme.lower()
    factory = _factories.get(scheme) or _factories.get(scheme.partition("+")[0])
    if not separator or factory is None:
        raise _bad_url()
    opened = factory(f"{scheme}://{rest}")
    if not isinstance(opened, Store):
        raise ToolDefinitionError(
            f"The factory for {scheme}:// returned a {type(opened).__name__}, not a Store."
        )
    return opened


def _bad_url() -> ToolDefinitionError:
    # The URL is not quoted, since it may hold a password.
    return ToolDefinitionError(
        "The store must be a Store or a URL, such as memory://, sqlite:///relative/path.db, "
        "sqlite:////absolute/path.db, postgresql://host/db or redis://host:port/db. "
        f"The known schemes are {', '.join(sorted(_factories))}."
    )


def _memory(url: str) -> Store:
    if url != "memory://":
        raise _bad_url()
    return MemoryStore()


def _sqlite(url: str) -> Store:
    from toolrail.stores._sqlite import SQLiteStore

    path = url.partition("://")[2]
    if not path.startswith("/"):
        raise _bad_url()
    return SQLiteStore(path[1:])


def _imported(module: str, name: str) -> Callable[[str], Store]:
    return lambda url: getattr(import_module(f"toolrail.stores.{module}"), name)(url)


register_store("memory", _memory)
register_store("sqlite", _sqlite)
for _scheme in ("redis", "rediss", "valkey", "valkeys", "unix"):
    register_store(_scheme, _imported("_redis", "RedisStore"))
for _scheme in ("postgresql", "postgres", "postgis"):
    register_store(_scheme, _imported("_postgres", "PostgresStore"))
