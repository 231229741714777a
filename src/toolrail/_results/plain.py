"""The limits, markers and placeholders that all the result writers share."""

from typing import Any

import orjson

from toolrail._data.errors import ToolrailError
from toolrail._data.media import Media

OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_UTC_Z

SCALARS = frozenset({str, int, float, bool, type(None)})

MAX_ITEMS = 10_000
"""How many items are taken from one iterator or query."""


class NoJsonForm(ToolrailError):
    """A value cannot be written as JSON."""


class Truncated(list[Any]):
    """The first items of an iterator or a query that had more."""


def encodable(text: str) -> str:
    """The text with each lone surrogate spelled out, since no request can carry one."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()
    return text


def placeholder_of(media: Media, number: int) -> str:
    name = f" {media.name}," if media.name else ""
    return encodable(f"[attachment {number}:{name} {media.mime_type}, {len(media.data):,} bytes]")


def all_finite(encoded: bytes) -> bool:
    """Whether JSON text is free of the words NaN and Infinity, in strings too."""
    # A search for one byte is many times quicker than a search for a word.
    return not ((b"N" in encoded and b"NaN" in encoded) or (b"I" in encoded and b"Infinity" in encoded))
