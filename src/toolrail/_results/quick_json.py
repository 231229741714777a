"""Writes the common results as JSON without walking them in Python.

Neither library can be trusted alone. orjson writes NaN as null. pydantic-core drains any iterator that it
meets, an endless one too, and writes NaN in a model as null. Each covers for the other; any doubt gives None.
"""

import dataclasses
import datetime
import decimal
import pathlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
from pydantic_core import to_json

from toolrail._data.core_nodes import extra_of, fields_of, nodes_in
from toolrail._data.media import Media
from toolrail._results.result_types import converter_for, registered

_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_UTC_Z
_AS_TEXT = (decimal.Decimal, pathlib.PosixPath, pathlib.WindowsPath)
_PLAIN_NODES = frozenset(
    {"model", "model-fields", "model-field", "default", "nullable", "union", "list", "dict"}
    | {"str", "int", "float", "bool", "none", "literal", "enum", "decimal", "date", "datetime", "uuid"}
)


def quick_json(value: Any) -> str | None:
    if registered.overrides_builtins:
        return None
    try:
        text = orjson.dumps(value, None, _OPTIONS).decode()
    except orjson.JSONEncodeError:
        return _with_objects(value) or _with_other_keys(value)
    try:
        return text if "null" not in text or all_finite(to_json(value)) else None
    except Exception:
        return None


def _with_objects(value: Any) -> str | None:
    """Have orjson look through models and the like. If it cannot write them too, pydantic-core does."""
    openers = _Openers()
    try:
        seen = orjson.dumps(value, lambda item: openers[type(item)](item), _OPTIONS)
        has_null = b"null" in seen
        if has_null and not all_finite(to_json(openers.with_floats)):
            return None
        if openers.are_faithful:
            has_outer_null = has_null and b"null" in orjson.dumps(value, id, _OPTIONS)
            return None if has_outer_null and not all_finite(to_json(value, fallback=id)) else seen.decode()
        if openers.has_converted:
            return None
        encoded = to_json(value, by_alias=True)
    except Exception:
        return None
    return encoded.decode() if all_finite(encoded) else None


def _with_other_keys(value: Any) -> str | None:
    try:
        encoded = orjson.dumps(value, None, _OPTIONS | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError:
        return None
    # Keys such as 1 and "1" become one name, and only one of them would survive being read.
    is_whole = b"null" not in encoded and len(orjson.dumps(orjson.loads(encoded))) == len(encoded)
    return encoded.decode() if is_whole else None


class _Layout(NamedTuple):
    names: frozenset[str]
    is_plain: bool
    """Whether an instance's JSON is that of its attributes."""
    has_floats: bool = True
    inner_models: tuple[type, ...] = ()


class _Openers(dict[type, Callable[[Any], Any]]):
    """By type, what gives the values in an object of one result."""

    def __init__(self) -> None:
        self.are_faithful = True
        """Whether what they gave is the JSON of each object."""
        self.has_converted = False
        """Whether one was of a library type, which pydantic-core would write wrongly."""
        self.with_floats: list[Any] = []
        """What they gave that may hold NaN."""

    def __missing__(self, cls: type) -> Callable[[Any], Any]:
        return self.setdefault(cls, self._opener(cls))

    def _opener(self, cls: Any) -> Callable[[Any], Any]:
        if issubclass(cls, (Media, *registered.converters)):
            raise TypeError
        if cls in _AS_TEXT:
            return str
        if cls is datetime.timedelta:
            self.are_faithful = False
            return bool
        if convert := converter_for(cls):
            self.has_converted = True
            return lambda item: self._kept(convert(item))
        return self._record_opener(_layout_of(cls))

    def _kept(self, inside: Any) -> Any:
        self.with_floats.append(inside)
        return inside

    def _record_opener(self, layout: _Layout) -> Callable[[Any], Any]:
        names, is_plain, has_floats, inner_models = layout
        # pydantic writes a subclass's instance with the fields of the declared class only.
        self.are_faithful &= is_plain and not any(model.__subclasses__() for model in inner_models)

        def attributes(record: Any) -> Any:
            inside = record.__dict__
            if inside.keys() != names:
                self.are_faithful = False
            if has_floats:
                self.with_floats.append(inside)
            return inside

        return attributes


@lru_cache(maxsize=1024)
def _layout_of(cls: Any) -> _Layout:
    """Raises TypeError for a class whose attributes do not hold all that is written of it."""
    if not hasattr(cls, "__pydantic_core_schema__"):
        return _Layout(frozenset(field.name for field in dataclasses.fields(cls)), is_plain=True)
    nodes = list(nodes_in(cls.__pydantic_core_schema__))
    if any(node.get("computed_fields") or extra_of(node) == "allow" for node in nodes):
        raise TypeError
    is_plain = all(map(_is_plain, nodes))
    return _Layout(
        names=frozenset(fields_of(nodes[0])) if is_plain else frozenset(),
        is_plain=is_plain,
        has_floats=not is_plain or any(node["type"] == "float" for node in nodes),
        inner_models=tuple(node["cls"] for node in nodes[1:] if node["type"] == "model"),
    )


def _is_plain(node: dict[str, Any]) -> bool:
    has_own_format = any(key.startswith("ser_") for key in node.get("config", ()))
    has_rule = any(value for key, value in node.items() if key.startswith(("serialization", "root_model")))
    return node["type"] in _PLAIN_NODES and not (has_own_format or has_rule)


def all_finite(encoded: bytes) -> bool:
    """Whether JSON text is free of the words NaN and Infinity, in strings too."""
    # A search for one byte is many times quicker than a search for a word.
    return not ((b"N" in encoded and b"NaN" in encoded) or (b"I" in encoded and b"Infinity" in encoded))
