"""The values and class names that can cross between a caller and a worker unchanged."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from toolrail._data.errors import ToolrailError
from toolrail._results.plain import SCALARS

_FROM_TEXT: dict[type, Callable[[str], Any]] = {
    UUID: UUID,
    Decimal: Decimal,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
}
_READERS = {cls.__name__: read for cls, read in _FROM_TEXT.items()}
MAX_DEPTH = 40


class CallRefused(ToolrailError):
    """Why a call cannot go to a worker, or why a worker will not start it."""


def is_json(value: Any, depth: int = MAX_DEPTH) -> bool:
    """Whether the value survives a round trip through JSON, types included."""
    if type(value) is dict and all(type(key) is str for key in value):
        value = list(value.values())
    if type(value) is not list:
        return type(value) in SCALARS
    return depth > 0 and all(type(item) in SCALARS or is_json(item, depth - 1) for item in value)


def portable(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values that can be sent unchanged, each with the name of its type."""
    return {
        name: [type(value).__name__, str(value) if type(value) in _FROM_TEXT else value]
        for name, value in values.items()
        if type(name) is str and (type(value) in _FROM_TEXT or is_json(value))
    }


def restored(values: Mapping[str, list[Any]]) -> dict[str, Any]:
    return {name: _READERS[cls](value) if cls in _READERS else value for name, (cls, value) in values.items()}


def class_names(classes: Iterable[type]) -> list[list[str]]:
    return [[cls.__module__, cls.__qualname__] for cls in classes]


def first_named(names: Iterable[list[str]], classes: list[type]) -> type | None:
    """The first of the named classes that is in `classes`. A script's module is `__main__` on one side."""
    for module, name in names:
        for cls in classes:
            modules = {module, cls.__module__}
            is_script = "__main__" in modules and "builtins" not in modules
            if cls.__qualname__ == name and (len(modules) == 1 or is_script):
                return cls
    return None
