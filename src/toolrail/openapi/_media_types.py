"""Sorts media types into the five kinds of content that can be written and read."""

import re
from collections.abc import Iterable
from functools import lru_cache

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
TEXT = "text/plain"
BINARY = "application/octet-stream"

_PREFERRED = (JSON, FORM, MULTIPART, TEXT, BINARY)
_TEXT_TYPE = re.compile(r"^text/|([/+]xml|yaml|ndjson|jsonl|json-seq|/(javascript|graphql|sql|csv))$")


def essence(media_type: str) -> str:
    """Returns the media type without parameters such as the charset."""
    return media_type.partition(";")[0].strip().lower()


@lru_cache(256)
def kind_of(media_type: str) -> str:
    """Returns JSON, FORM, MULTIPART, TEXT or BINARY."""
    plain = essence(media_type)
    if plain.endswith(("/json", "+json")) or plain in ("", "*/*", "application/*"):
        return JSON
    if plain in (FORM, MULTIPART):
        return plain
    return TEXT if _TEXT_TYPE.search(plain) else BINARY


def best_of(media_types: Iterable[str]) -> str:
    """Returns the media type that is easiest for a model to write."""
    return min(media_types, key=lambda each: (_PREFERRED.index(kind_of(each)), essence(each) != JSON))


def concrete(media_type: str) -> str:
    """Returns one type to send, where the document has a range such as `text/*`, or a list."""
    first = media_type.partition(",")[0].strip()
    return first if first and "*" not in first and first.isascii() and first.isprintable() else kind_of(first)
