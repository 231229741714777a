"""Digests that say when two values are the same. Only data is compared, never an object's insides."""

import dataclasses
import json
import secrets
import threading
import weakref
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from pathlib import PurePath
from typing import Any
from uuid import UUID

import orjson
from pydantic import AnyUrl, Secret, SecretBytes, SecretStr

SECRET_TYPES = (Secret, SecretBytes, SecretStr)

_SCALARS = frozenset({str, int, float, bool, type(None)})
_TEXT_TYPES = (str, int, float, bytes, Decimal, UUID, PurePath, date, time, timedelta, AnyUrl)

_in_order = json.JSONEncoder(check_circular=False).encode
_sorted = json.JSONEncoder(check_circular=False, sort_keys=True).encode


def digest(*parts: Any) -> str:
    """A digest of JSON values."""
    return sha256(json_bytes(parts)).hexdigest()[:32]


def json_bytes(value: Any) -> bytes:
    """Compact JSON, in ASCII."""
    try:
        if (written := orjson.dumps(value, default=_as_list)).isascii():
            return written
    except TypeError:  # a lone surrogate, or an integer past 64 bits
        pass
    return json.dumps(value, separators=(",", ":")).encode()


def _as_list(value: object) -> list[Any]:
    if isinstance(value, tuple):
        return list(value)
    raise TypeError


class Canonical:
    """A value as text that is equal only for equal data. A secret counts by its content.

    An object that is not data counts by its type alone. With `by_identity` it counts as itself, and equals
    nothing in another process.
    """

    is_json = True
    is_data = True
    has_secret = False

    def __init__(self, value: Any, *, sort_keys: bool = False, by_identity: bool = False) -> None:
        self._sort_keys = sort_keys
        self._by_identity = by_identity
        try:
            self.text = _sorted(value) if sort_keys else _in_order(value)
        except (TypeError, ValueError, RecursionError):
            self.is_json = False
            try:
                self.text = _in_order(self._form(value))
            except (ValueError, RecursionError):  # a cycle, or an integer too long to write
                self.text = _in_order(self._opaque(value))

    def _form(self, value: Any) -> Any:
        cls = type(value)
        if cls in _SCALARS:
            return value
        if issubclass(cls, list | tuple):
            return [self._form(item) for item in value]
        if issubclass(cls, Mapping):
            pairs = [[self._form(key), self._form(item)] for key, item in value.items()]
            return {"map": sorted(pairs, key=_in_order) if self._sort_keys else pairs}
        if issubclass(cls, set | frozenset):
            return {"set": sorted(map(self._form, value), key=_in_order)}
        if issubclass(cls, SECRET_TYPES):
            self.has_secret = True
            return {"secret": self._form(value.get_secret_value())}
        if issubclass(cls, Enum):
            return {cls.__name__: value.name}
        if issubclass(cls, _TEXT_TYPES):
            return {cls.__name__: str(value)}
        if hasattr(cls, "__pydantic_fields__") and not dataclasses.is_dataclass(cls):
            return {cls.__name__: self._form([dict(value), getattr(value, "__pydantic_private__", None)])}
        if dataclasses.is_dataclass(cls):
            fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(cls)}
            return {cls.__name__: self._form(fields)}
        return self._opaque(value)

    def _opaque(self, value: Any) -> Any:
        self.is_data = False
        return {"object": _token_of(value) if self._by_identity else type(value).__name__}


_tokens: dict[int, str] = {}
_tokens_lock = threading.Lock()


def _token_of(value: object) -> str:
    """The same text for as long as the object lives. A new one each time, if its end cannot be seen."""
    with _tokens_lock:
        if token := _tokens.get(id(value)):
            return token
        token = secrets.token_hex(12)
        try:
            weakref.finalize(value, _tokens.pop, id(value), None)
        except TypeError:
            return token
        _tokens[id(value)] = token
        return token
