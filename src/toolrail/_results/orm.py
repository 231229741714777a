"""Converters for database rows, and readers for lazy queries.

A row shows its own loaded columns. Converting it follows no relationship and runs no query.
"""

import copy
import logging
import sys
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

from toolrail._data.credentials import is_credential
from toolrail._data.libraries import LibraryName, library_name
from toolrail._results.commits import committed_values
from toolrail._results.plain import MAX_ITEMS, Truncated
from toolrail._results.result_types import Converter

NOT_LOADED = "[not loaded]"

logger = logging.getLogger("toolrail")


class Detached(dict[str, Any]):
    """The columns of an expired row that has no session. Reading the row itself would raise."""


def by_name(members: Iterable[tuple[str, Any]]) -> Any:
    """An object, or a list of pairs if a name repeats, as it may in a join or a query string."""
    pairs = list(members)
    return named if len(named := dict(pairs)) == len(pairs) else pairs


def _shown(names: Iterable[str]) -> list[str]:
    return [name for name in names if not is_credential(name)]


def mapped_converter(cls: Any, hidden: Collection[str]) -> Converter:
    """The converter for a class that SQLAlchemy maps."""
    inspect = sys.modules["sqlalchemy"].inspect
    mapped = _shown(inspect(cls).column_attrs.keys())
    names = [name for name in mapped if not name.startswith("_") and name not in hidden]
    is_model = hasattr(cls, "model_dump")

    def convert(row: Any) -> dict[str, Any]:
        loaded = vars(row)
        try:
            columns = {name: loaded[name] for name in names}
        except KeyError:
            state = inspect(row)
            columns = _partly_loaded(state, names)
            columns = _as_model_dumps(with_committed_values(row), columns) if is_model else columns
            return Detached(columns) if state.detached and state.expired else columns
        return _as_model_dumps(row, columns) if is_model else columns

    return convert


def _partly_loaded(state: Any, names: list[str]) -> dict[str, Any]:
    if not state.has_identity:  # It is unsaved, and lacks the columns that were never set.
        return {name: state.dict.get(name) for name in names}
    key_names = (state.mapper.get_property_by_column(column).key for column in state.mapper.primary_key)
    known = {**dict(zip(key_names, state.identity, strict=False)), **committed_values(state), **state.dict}
    # A column that is not known was either expired or deferred, and a deferred one is left out.
    expired = {each.key for each in state.mapper.column_attrs if not each.deferred} & state.expired_attributes
    shown = [name for name in names if name in known or name in expired]
    if missing := [name for name in shown if name not in known]:
        logger.warning(
            "A tool's result holds an expired %s, so the model does not see %s. Refresh it first.",
            state.class_.__qualname__,
            ", ".join(missing),
        )
    return {name: known.get(name, NOT_LOADED) for name in shown}


def with_committed_values(table: Any) -> Any:
    """A SQLModel table, or a copy for reading that has the values which its commit expired."""
    if values := committed_values(sys.modules["sqlalchemy"].inspect(table)):
        table = copy.copy(table)
        vars(table).update({**values, **vars(table)})
    return table


def _as_model_dumps(table: Any, columns: dict[str, Any]) -> dict[str, Any]:
    """The columns of a SQLModel table, with its exclusions, aliases and serializers."""
    fields = type(table).model_fields
    shown = {
        name: fields[name].serialization_alias or name
        for name in columns
        if name in fields and not fields[name].exclude
    }
    # pydantic would skip a column that is not loaded, and refuse bytes that are not text.
    raw = {name for name in shown if name not in vars(table) or isinstance(columns[name], bytes)}
    dumped = table.model_dump(mode="json", include=shown.keys() - raw, by_alias=True, warnings=False)
    dumped |= {shown[name]: columns[name] for name in raw}
    return {**{alias: dumped[alias] for alias in shown.values() if alias in dumped}, **dumped}


def _django_columns(row: Any) -> dict[str, Any]:
    loaded = vars(row)
    names = _shown(field.attname for field in row._meta.concrete_fields)
    return {name: loaded[name] for name in names if name in loaded}


def _peewee_columns(row: Any) -> dict[str, Any]:
    fields = row._meta.fields
    return {
        fields[name].safe_name: row.__data__[name]
        for name in _shown(row._meta.sorted_field_names)
        if name in row.__data__
    }


CONVERTERS: dict[LibraryName, Converter] = {
    ("sqlite3", "Row"): lambda row: by_name(zip(row.keys(), row, strict=True)),
    ("sqlalchemy", "Row"): lambda row: by_name(zip(row._fields, row, strict=True)),
    ("django", "Model"): _django_columns,
    ("django", "FieldFile"): lambda file: file.name,
    ("peewee", "Model"): _peewee_columns,
}

# Each returns at most `count` rows, and has the database apply that limit where the query allows it.
_QUERIES: dict[LibraryName, Callable[[Any, int], Iterable[Any]]] = {
    ("django", "QuerySet"): lambda query, count: query[:count],
    ("django", "RawQuerySet"): lambda query, count: islice(query.iterator(), count),
    ("sqlalchemy", "Query"): lambda query, count: islice(
        query.limit(count) if query._limit_clause is None else query, count
    ),
    ("peewee", "SelectBase"): lambda query, count: query.limit(
        min(count, count if query._limit is None else query._limit)
    ),
    ("polars", "LazyFrame"): lambda query, count: query.head(count).collect().to_dicts(),
}


@lru_cache(maxsize=1024)
def query_reader(cls: type) -> Callable[[Any], list[Any]] | None:
    """For a lazy query's class, the function that runs one and returns its first `MAX_ITEMS` rows."""
    take = next(filter(None, (_QUERIES.get(library_name(base)) for base in cls.__mro__)), None)
    if take is None:
        return None

    def read(query: Any) -> list[Any]:
        rows = list(take(query, MAX_ITEMS + 1))
        return Truncated(rows[:MAX_ITEMS]) if len(rows) > MAX_ITEMS else rows

    return read


def with_rows(value: Any, done: dict[int, Any] | None = None) -> Any:
    """A copy of the value's plain dicts, lists and tuples, with each query in them read."""
    cls: Any = type(value)
    done = {} if done is None else done
    if id(value) not in done:
        done[id(value)] = value  # a cycle leads back to the original
        if cls is dict:
            done[id(value)] = {key: with_rows(item, done) for key, item in value.items()}
        elif cls is list or cls is tuple:
            done[id(value)] = cls(with_rows(item, done) for item in value)
        elif read := query_reader(cls):
            done[id(value)] = read(value)
    return done[id(value)]
