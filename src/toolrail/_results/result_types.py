"""The converters that users register for their own types."""

import datetime
import enum
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from toolrail._data.errors import ToolDefinitionError

T = TypeVar("T")
Converter = Callable[[Any], Any]

_JSON_TYPES = (type(None), bool, int, float, str, list, dict, object)
_WRITTEN_BY_ORJSON = (datetime.date, datetime.time, enum.Enum, uuid.UUID, tuple)


class _Registered:
    def __init__(self) -> None:
        self.converters: dict[type, Converter] = {}
        self.overrides_builtins = False
        """Whether one of them is for a type that orjson serializes natively."""


registered = _Registered()


def register_result_type(cls: type[T], to_json: Callable[[T], Any]) -> None:
    """Show instances of `cls` and its subclasses as `to_json(instance)`, anywhere in a tool's result.

    What `to_json` returns is converted in turn, so it may hold dates, models and the like.
    """
    if not isinstance(cls, type) or not callable(to_json):
        raise ToolDefinitionError("register_result_type takes a class, then a function of one instance.")
    if cls in _JSON_TYPES:
        raise ToolDefinitionError(
            f"The JSON form of {cls.__name__} is fixed. Use result= on the tool instead."
        )
    registered.converters[cls] = to_json
    registered.overrides_builtins |= issubclass(cls, _WRITTEN_BY_ORJSON)
