"""Digests that say when two values are the same, in any process."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from inspect import CO_COROUTINE, CO_VARKEYWORDS
from types import FunctionType, MemberDescriptorType
from typing import Any
from uuid import UUID

from toolrail._results import NoJsonForm, to_plain

MAX_DEPTH = 210
"""Just past the deepest arguments."""
MOST_SETTINGS = 100
"""A bound mapping with more entries is data, and would make each digest slow to work out."""

_SCALARS = frozenset({str, int, float, bool, type(None)})
_NOT_CONTENT = frozenset({"__dict__", "__weakref__", "__pydantic_fields_set__"})


class Fingerprint:
    """A digest of values. Secrets count by their content, and none can be read back from it."""

    def __init__(self, *values: Any, are_arguments: bool = False, opens: bool = True) -> None:
        """In arguments, all of an object's attributes count, except what a model generated itself.

        Without `opens`, one that has no JSON form counts by its labels, as it does outside arguments.
        """
        self._are_arguments = are_arguments
        self._opens = are_arguments and opens
        self.exact = True
        """False when some object could be told apart only by its type and its labels."""
        self._visiting: dict[int, Any] = {}
        self._has_cycle = False
        self._form = [self._reduce(value, MAX_DEPTH) for value in values]

    @property
    def digest(self) -> str:
        return _digest(self._form)

    def digest_where_equal(self, one: "Fingerprint", other: "Fingerprint") -> str:
        """A digest that leaves out the places in which two like values differ."""
        return _digest(_where_equal(self._form, one._form, other._form))

    def _reduce(self, value: Any, depth: int) -> Any:
        if type(value) in _SCALARS:
            return value
        if id(value) in self._visiting:
            self._has_cycle = True
            return ["again"]
        self._visiting[id(value)] = value
        parts = self._parts(value, depth - 1) if depth else None
        if not self._has_cycle:  # a linked graph has countless paths, so there each object counts once
            del self._visiting[id(value)]
        if parts is None:
            self.exact = False
        return parts or labels_of(value)

    def _parts(self, value: Any, depth: int) -> list[Any] | None:
        if isinstance(value, list | tuple):
            return ["list", *[self._reduce(item, depth) for item in value]]
        if isinstance(value, Mapping):
            keyed = sorted([(self._reduce(k, depth), k) for k in value], key=lambda pair: repr(pair[0]))
            return ["map", *[[form, self._reduce(value[key], depth)] for form, key in keyed]]
        if isinstance(value, set | frozenset):
            return ["set", *sorted([self._reduce(item, depth) for item in value], key=repr)]
        if is_secret(type(value)):
            return ["secret", self._reduce(value.get_secret_value(), depth)]
        if hasattr(type(value), "__pydantic_fields__") or dataclasses.is_dataclass(type(value)):
            return self._object(value, depth)
        try:
            return None if isinstance(value, Iterator) else ["value", to_plain(value, strict=True)]
        except NoJsonForm:
            if not self._opens:
                return None
            self.exact = False
            return self._object(value, depth)

    def _object(self, value: Any, depth: int) -> list[Any]:
        attributes = attributes_of(value)
        if self._are_arguments and (sent := getattr(value, "__pydantic_fields_set__", None)) is not None:
            for name, field in type(value).__pydantic_fields__.items():
                if field.default_factory is not None and name not in sent:
                    attributes.pop(name, None)
        return [type(value).__qualname__, self._parts(attributes, depth)]


def labels_of(value: object) -> list[Any]:
    """An object's type, and those attributes that name it rather than count something: text and ids."""
    labels = [
        [name, str(attribute)]
        for name, attribute in attributes_of(value).items()
        if isinstance(attribute, str | UUID) or (isinstance(attribute, int) and f"_{name}".endswith("_id"))
    ]
    return [type(value).__qualname__, sorted(labels)]


def is_secret(cls: type) -> bool:
    """A vault's client has a method of the same name, which takes the secret's id."""
    for base in cls.__mro__:
        if type(reveal := vars(base).get("get_secret_value")) is FunctionType:
            code = reveal.__code__
            takes_more = code.co_argcount + code.co_kwonlyargcount > 1 or code.co_flags & CO_VARKEYWORDS
            if not (takes_more or code.co_flags & CO_COROUTINE):
                return True
    return False


def members_of(cls: type) -> dict[str, Any]:
    """What a class and its bases define, as it is written."""
    return {name: member for base in reversed(cls.__mro__) for name, member in list(vars(base).items())}


def attributes_of(value: object) -> dict[str, Any]:
    """All that an object holds, private or not. None of its code runs, so a lazy proxy stays asleep."""
    members = members_of(type(value))
    attributes = {}
    for name, member in members.items():
        is_slot = type(member) is MemberDescriptorType and "__slots__" in vars(member.__objclass__)
        if is_slot and name not in _NOT_CONTENT:
            with suppress(AttributeError):  # not set
                attributes[name] = member.__get__(value)
    if type(members.get("__dict__")) is not property:
        with suppress(AttributeError):
            attributes |= object.__getattribute__(value, "__dict__")
    # A cached property is there only once it has been read.
    return {k: v for k, v in attributes.items() if not issubclass(type(members.get(k)), cached_property)}


def _where_equal(form: Any, one: Any, other: Any) -> Any:
    if one == other:
        return form
    if type(form) is type(one) is type(other) is list and len(form) == len(one) == len(other):
        return list(map(_where_equal, form, one, other))
    return form if isinstance(form, list) and form != one else ["varies"]


def _digest(form: Any) -> str:
    return hashlib.sha256(json.dumps(form).encode()).hexdigest()
