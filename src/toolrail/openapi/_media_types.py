"""The kinds of content that requests and replies have."""

from collections.abc import Iterable
from functools import lru_cache

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
TEXT = "text/plain"
BINARY = "application/octet-stream"

_PREFERRED = (JSON, FORM, MULTIPART, TEXT, BINARY)
_TEXT_ENDINGS = (
    "/xml",
    "+xml",
    "yaml",
    "ndjson",
    "jsonl",
    "json-seq",
    "/javascript",
    "/graphql",
    "/sql",
    "/csv",
)


def essence(media_type: str) -> str:
    """Without parameters such as the charset."""
    return media_type.partition(";")[0].strip().lower()


@lru_cache(256)
def kind_of(media_type: str) -> str:
    """Which of the five types above this one is written like."""
    plain = essence(media_type)
    if plain.endswith(("/json", "+json")) or plain in ("", "*/*", "application/*"):
        return JSON
    if plain in (FORM, MULTIPART):
        return plain
    return TEXT if plain.startswith("text/") or plain.endswith(_TEXT_ENDINGS) else BINARY


def best_of(media_types: Iterable[str]) -> str:
    """The one that a model can write most easily."""
    return min(media_types, key=lambda each: (_PREFERRED.index(kind_of(each)), essence(each) != JSON))


def concrete(media_type: str) -> str:
    """A type to send, where the document gives a range such as `text/*`, or several."""
    first = media_type.partition(",")[0].strip()
    return first if first and "*" not in first and first.isascii() and first.isprintable() else kind_of(first)
