"""Which fields of a dataclass, an attrs class or a pydantic model a result shows."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Any

from toolrail._data.libraries import is_mapped, is_v1_model
from toolrail._data.media import Media
from toolrail._results.plain import SCALARS

Exclusions = dict[Any, Any]
"""In the form of pydantic's `exclude=`: a name or an index leads to True, or to the exclusions within it."""


def is_model(cls: type) -> bool:
    """Whether this is a pydantic 2 model or dataclass."""
    return hasattr(cls, "__pydantic_decorators__")


@lru_cache(maxsize=1024)
def declared_fields(cls: Any) -> Mapping[str, Any]:
    """The declaration of each field, by name. Empty for a class of any other kind."""
    if is_model(cls):
        computed = cls.__pydantic_decorators__.computed_fields
        return cls.__pydantic_fields__ | {name: each.info for name, each in computed.items()}  # type: ignore[no-any-return]
    if is_v1_model(cls):
        return {name: field.field_info for name, field in cls.__fields__.items()}
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else getattr(cls, "__attrs_attrs__", ())
    return {field.name: field for field in fields}


@lru_cache(maxsize=1024)
def hidden_fields(cls: Any) -> frozenset[str]:
    """The fields declared with `repr=False`, which is how people keep a secret out of sight."""
    fields = declared_fields(cls)
    if issubclass(cls, Media):  # Its data is left out of its repr for size, and does reach the model.
        return frozenset()
    return frozenset(name for name, field in fields.items() if field.repr is False)


@lru_cache(maxsize=1024)
def excluded_fields(cls: Any) -> Mapping[str, str]:
    """The key of each field that pydantic may leave out of a dump, by its name."""
    return {
        name: field.serialization_alias or name
        for name, field in (cls.__pydantic_fields__ if is_model(cls) else {}).items()
        if field.exclude or getattr(field, "exclude_if", None)
    }


def exclusions(value: Any, done: dict[int, tuple[Any, Exclusions]] | None = None) -> Exclusions:
    """Where the hidden fields are, at any depth of a value that pydantic is to write."""
    cls: type = type(value)
    if cls in SCALARS:
        return {}
    done = {} if done is None else done
    if id(value) not in done:
        done[id(value)] = (value, {})  # A cycle ends here. Holding the value keeps its id from being reused.
        inner = {key: exclusions(member, done) for key, member in _members(value).items()}
        found = {key: each for key, each in inner.items() if each} | dict.fromkeys(hidden_fields(cls), True)
        if getattr(cls, "__pydantic_root_model__", False):  # pydantic 2 applies its exclusions to the root
            found = inner["root"]
        done[id(value)] = (value, found)
    return done[id(value)][1]


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque | set | frozenset):
        return dict(enumerate(value))
    if isinstance(value, Enum):
        return {0: value.value}
    cls: type = type(value)
    if is_mapped(cls):  # Reading its attributes may run a query.
        return {}
    names = declared_fields(cls).keys() - hidden_fields(cls)
    members = {name: getattr(value, name, None) for name in names}
    return members | (value.__pydantic_extra__ or {}) if hasattr(cls, "model_extra") else members
