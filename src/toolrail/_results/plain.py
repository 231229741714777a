"""The limits, markers and placeholders that every way of writing a result shares."""

from typing import Any

from toolrail._data.errors import ToolrailError
from toolrail._data.media import Media

MAX_ITEMS = 10_000
"""How many items are taken from one iterator or query."""


class NoJsonForm(ToolrailError):
    """A value cannot be written as JSON."""


class Truncated(list[Any]):
    """The first items of an iterator or a query that had more."""


def encodable(text: str) -> str:
    """The text with each lone surrogate spelled out, since no request can carry one."""
    return text.encode(errors="backslashreplace").decode()


def placeholder_of(media: Media, number: int) -> str:
    name = f" {media.name}," if media.name else ""
    return encodable(f"[attachment {number}:{name} {media.mime_type}, {len(media.data):,} bytes]")
