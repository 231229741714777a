"""Hashes for comparing values across processes. They cover data only, never an object's attributes."""

import dataclasses
import json
import os
import secrets
import threading
import weakref
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from hashlib import sha256
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

import orjson
from pydantic_core import to_json

from toolrail._data.libraries import inherits, is_secret
from toolrail._results.plain import SCALARS, all_finite

_IN_ORDER = (
    orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_SORTED = _IN_ORDER | orjson.OPT_SORT_KEYS
_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_CONTENTS: Any = ((str, str.__str__), (int, int.__int__), (float, float.__float__), (UUID, UUID.__str__))
"""How to get the value of a subclass of each type, since the subclass may override `__str__`."""
_TEXT_TYPES = (bytes, Decimal, PurePath, date, time, timedelta)

_in_order = json.JSONEncoder(check_circular=False).encode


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
    """A canonical text form of a value, which is equal only for equal data. Secrets compare by content.

    Any other object compares by its type, or with `by_identity` by its identity in this process. `sort_keys`
    ignores the order of keys and a decimal's trailing zeros.
    """

    is_json = True
    """Whether the value is plain JSON. Enums and UUIDs count as their values."""
    is_data = True
    has_secret = False

    def __init__(self, value: Any, *, sort_keys: bool = False, by_identity: bool = False) -> None:
        self._sort_keys = sort_keys
        self._by_identity = by_identity
        self._bytes = self._written(value)

    @property
    def text(self) -> str:
        return self._bytes.decode()

    @property
    def digest(self) -> str:
        return sha256(self._bytes).hexdigest()[:32]

    def _written(self, value: Any) -> bytes:
        try:
            written = orjson.dumps(value, self._form, _SORTED if self._sort_keys else _IN_ORDER)
            # orjson writes NaN as null. pydantic can find NaN quickly, but only plain JSON is passed to it,
            # so that no custom serializer runs.
            if b"null" not in written or (self.is_json and all_finite(to_json(value))):
                return written
            return json.dumps(value, default=self._form, sort_keys=self._sort_keys).encode()
        except (TypeError, ValueError):  # a key that is not text, a huge integer, a lone surrogate or a cycle
            pass
        try:
            return _in_order(self._paired(value)).encode()
        except (ValueError, RecursionError):
            return _in_order(self._opaque(value)).encode()

    def _paired(self, value: Any) -> Any:
        """Convert each dict to a list of pairs, so that its keys need not be strings."""
        if type(value) in SCALARS:
            return value
        if type(value) in (list, tuple):
            return list(map(self._paired, value))
        if type(value) is not dict:
            return self._paired(self._form(value))
        pairs = [self._paired(pair) for pair in value.items()]
        return {"\0map": sorted(pairs, key=_in_order) if self._sort_keys else pairs}

    def _form(self, value: Any) -> Any:
        """Convert the top level of a value that is not JSON. A NUL tag keeps it distinct from real JSON."""
        cls = type(value)
        if hasattr(cls, "__pydantic_fields_set__"):  # a pydantic model
            self.is_json = False
            fields = value.__dict__
            if len(fields) != len(cls.__pydantic_fields__):  # leave out cached properties
                fields = {name: fields.get(name) for name in cls.__pydantic_fields__}
            more = value.__pydantic_extra__ or 0, value.__pydantic_private__ or 0
            # Unset fields matter: a tool can tell them from fields that were given their default.
            given = value.__pydantic_fields_set__
            unset = () if self._sort_keys or given.issuperset(fields) else sorted(fields.keys() - given)
            return ["\0", cls.__name__, fields, more, unset]
        if issubclass(cls, Enum):
            return value.value
        if issubclass(cls, Mapping):
            return dict(value)
        if issubclass(cls, list | tuple):
            return list(value)
        for base, content_of in _CONTENTS:
            if issubclass(cls, base):
                return content_of(value)
        self.is_json = False
        if issubclass(cls, set | frozenset):
            return ["\0set", *sorted(self._written(item).decode() for item in value)]
        if is_secret(cls):
            self.has_secret = True
            return ["\0secret", value.get_secret_value()]
        if self._sort_keys and issubclass(cls, Decimal) and value.is_finite():
            value = value.normalize(_EXACT)
        if issubclass(cls, _TEXT_TYPES) or inherits(cls, "pydantic", "AnyUrl"):
            return ["\0", cls.__name__, str(value)]
        if dataclasses.is_dataclass(cls):
            fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(cls)}
            return ["\0", cls.__name__, fields]
        return self._opaque(value)

    def _opaque(self, value: Any) -> Any:
        self.is_data = self.is_json = False
        return ["\0object", _token_of(value) if self._by_identity else type(value).__name__]


_tokens: dict[int, str] = {}
_tokens_lock = threading.Lock()


def _token_of(value: object) -> str:
    """A token that is stable while the object lives. An object with no weak references gets a new one."""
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


class Identity(NamedTuple):
    arguments: str
    match: str
    likeness: str
    is_data: bool
    """Whether the validated arguments are all data."""


def new_id() -> str:
    return os.urandom(12).hex()
