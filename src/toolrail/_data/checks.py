"""Checks the options that a developer passes to a tool, an executor, a store or a server."""

from collections.abc import Callable, Iterable
from inspect import iscoroutinefunction
from math import inf
from typing import Any, NamedTuple

from toolrail._data.errors import ToolDefinitionError


class Check(NamedTuple):
    """A test of an option's value, and the words that complete "must be"."""

    passes: Callable[[Any], object]
    expected: str
    shows_value: bool = True
    """False for an option that may hold credentials, which must stay out of logs."""

    def or_none(self) -> "Check":
        return Check(
            lambda value: value is None or self.passes(value), f"{self.expected}, or None", self.shows_value
        )

    def require(self, label: str, value: Any) -> None:
        """Raise `ToolDefinitionError` if the value fails. `label` is such as "Executor(retention=)"."""
        if not self.passes(value):
            raise self.error(label, value)

    def error(self, label: str, value: Any) -> ToolDefinitionError:
        shown = f"{value!r:.80}" if self.shows_value else f"this {type(value).__name__}"
        return ToolDefinitionError(f"{label} must be {self.expected}, not {shown}.")


def is_amount(value: Any) -> bool:
    """Whether this is a finite number of 0 or more. A bool is not."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < inf


def is_async(function: Any) -> bool:
    """Whether this is an async function, or an object whose `__call__` is one."""
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


def one_or_many(value: Any) -> tuple[Any, ...]:
    """Return an option that takes one value or several as a tuple. A string is one value."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else (value,)


FLAG = Check(lambda value: isinstance(value, bool), "True or False")
TEXT = Check(lambda value: isinstance(value, str), "a string")
FUNCTION = Check(callable, "a function")
SYNC_FUNCTION = Check(lambda value: callable(value) and not is_async(value), "a sync function")
COUNT = Check(lambda value: type(value) is int and value > 0, "a whole number above 0")
SECONDS = Check(lambda value: is_amount(value) and value > 0, "a number of seconds above 0")
