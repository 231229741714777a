"""Decides which default values a model may see."""

import enum
import os
import re
from pathlib import PurePath
from typing import Any

from toolrail._data.credentials import is_listed
from toolrail._schema.json_tree import SCALAR_TYPES, copy_json, is_plain_data
from toolrail._signature.type_forms import is_sentinel

MAX_DEFAULT_LENGTH = 200

_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|passcode|credential|authoriz|bearer|cookie|webhook|connection_?string"
    r"|(api|access|private|signing|license|account|auth)[_-]?(key|token)"
    r"|(^|[_-])(token|key|pwd|pw|pass|pin|auth|dsn|salt|otp|jwt|signature)($|[_-])"
)
_SECRET_NUMBER_NAME = re.compile(r"(^|_)(secret|password|passcode|pin|otp)$", re.IGNORECASE)
_SECRET_TEXT = re.compile(
    r"://[^/\s]*@|(?i:(secret|password|pwd|token|key|sig)=|\b(bearer|basic) )"
    r"|(?<![\w+])(?=[\w+]*\d)(?=[\w+]*[A-Za-z])[\w+]{16}|^(sk|pk|rk|xox.|gh.)[-_]"
)
_SHORTEST_ENVIRONMENT_SECRET = 8


def shown_default(name: str, value: Any) -> Any:
    """Return the default as JSON, or None when it is null, long, not JSON, or may be a secret."""
    kind = type(value)
    if value is None or kind is bool:
        return value
    if kind is str:
        return None if len(repr(value)) > MAX_DEFAULT_LENGTH or may_be_secret(name, value) else value
    try:
        plain = value if kind is int or kind is float else _as_json(value)
        if not is_plain_data(plain) or len(repr(plain)) > MAX_DEFAULT_LENGTH or may_be_secret(name, plain):
            return None
    except (RecursionError, ValueError):  # it contains itself, or has too many digits to print
        return None
    return copy_json(plain)


def _as_json(value: Any) -> Any:
    if isinstance(value, enum.Enum) and not is_sentinel(type(value)):
        is_by_value = all(type(member.value) in SCALAR_TYPES for member in type(value))
        return value.value if is_by_value else value.name
    if type(value) in (list, tuple):
        return [_as_json(item) for item in value]
    if type(value).__module__ == "datetime" and hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, PurePath) or type(value).__module__ in ("decimal", "uuid"):
        return str(value)
    return value


def may_be_secret(name: str, value: Any) -> bool:
    if type(value) is int:
        return _SECRET_NUMBER_NAME.search(name) is not None
    if isinstance(value, str):
        return bool(value and (_SECRET_NAME.search(name.lower()) or _SECRET_TEXT.search(value))) or (
            len(value) >= _SHORTEST_ENVIRONMENT_SECRET and value in os.environ.values()
        )
    if isinstance(value, dict):
        return any(
            is_listed(str(key)) or may_be_secret(name, item) or may_be_secret(str(key), item)
            for key, item in value.items()
        )
    if isinstance(value, list | tuple | set | frozenset):
        match value:
            case (str(key), item) if may_be_secret(key, item):  # as in a list of headers
                return True
        return any(may_be_secret(name, item) for item in value)
    return isinstance(value, bytes) and may_be_secret(name, value.decode(errors="replace"))
