"""Turns a name from an imported tool into one that every provider accepts."""

import hashlib
import re
from collections.abc import Container

from toolrail._tools.tool_names import LEGAL_NAME

_MAX_LENGTH = 64


def legal_name(name: str, taken: Container[str]) -> str:
    """Replace illegal characters with `_`. A name that is then too long, ambiguous or taken gets a digest."""
    plain = _plain(name)
    if LEGAL_NAME.fullmatch(plain) and name.isascii() and plain not in taken:
        return plain
    return name_with_digest(name, name)


def name_with_digest(name: str, identity: str) -> str:
    """Return a legal form of `name` that ends in a digest of `identity`."""
    digest = hashlib.sha256(identity.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{_plain(name)[: _MAX_LENGTH - len(digest) - 1]}_{digest}"


def _plain(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return f"_{plain}" if plain[0].isdigit() else plain
