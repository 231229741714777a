"""Turns a name from an outside catalogue into one that every provider accepts."""

import hashlib
import re
from collections.abc import Container

from toolrail._tools.option_checks import LEGAL_NAME

_MAX_LENGTH = 64


def legal_name(name: str, taken: Container[str]) -> str:
    """`name` with underscores for illegal characters, plus a digest of it where that is not enough."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
    plain = f"_{plain}" if plain[0].isdigit() else plain
    if LEGAL_NAME.fullmatch(plain) and name.isascii() and plain not in taken:
        return plain
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{plain[: _MAX_LENGTH - len(digest) - 1]}_{digest}"
