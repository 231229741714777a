"""Turns a tool's value into the text that the model reads."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import orjson
from pydantic_core import to_json

from toolrail._data.media import Media
from toolrail._results.plain import MAX_ITEMS, SCALARS, NoJsonForm, Truncated, encodable, placeholder_of
from toolrail._results.quick_json import quick_json
from toolrail._results.result_types import register_result_type

__all__ = [
    "MAX_ITEMS",
    "NoJsonForm",
    "Truncated",
    "clip",
    "holds_query",
    "plain_arguments",
    "read_json",
    "read_queries",
    "register_result_type",
    "render",
    "render_keeping",
    "to_plain",
]

_QUERY_LIBRARIES = ("django", "sqlalchemy", "peewee", "polars")


def render(value: Any) -> tuple[str, tuple[Media, ...]]:
    """The value as text, and the images and files in it. A string is its own text and all else is JSON."""
    return render_keeping(value)[1:]


def render_keeping(value: Any) -> tuple[Any, str, tuple[Media, ...]]:
    """Return (value, text, media). A value that cannot be read twice is returned as plain data."""
    if type(value) is str:
        return value, (value if value.isascii() else encodable(value)), ()
    if not isinstance(value, str) and (written := quick_json(value)):
        return value, written, ()
    from toolrail._results.conversion import Conversion

    conversion = Conversion(strict=False)
    plain, media = conversion.plain(value), tuple(conversion.media)
    text = plain if isinstance(plain, str) and (media or isinstance(value, str)) else _dumps(plain)
    return (read_json(text, media) if conversion.is_used_up else value), text, media


def to_plain(value: Any, strict: bool = False, is_result: bool = True) -> Any:
    """The value as JSON-ready data. With `strict`, raise `NoJsonForm` rather than put in a placeholder.

    `is_result=False` keeps the fields that are declared with `repr=False`, and runs no query.
    """
    from toolrail._results.conversion import Conversion

    return Conversion(strict, is_result).plain(value)


def plain_arguments(value: Any, strict: bool = False) -> Any:
    """Like `to_plain`, but with every field that a call has set, since an approver must see all that runs."""
    from toolrail._results.conversion import Conversion

    return Conversion(strict, is_result=False, excludes=False).plain(value)


def holds_query(value: Any) -> bool:
    """Whether `read_queries` would change the value. Runs no query."""
    if type(value) in SCALARS or sys.modules.keys().isdisjoint(_QUERY_LIBRARIES):
        return False
    from toolrail._results.orm import query_reader
    from toolrail._results.walking import by_type

    return any(query_reader(cls) for cls, _ in by_type([value]))


def read_queries(value: Any) -> Any:
    """The value with each lazy query, such as a QuerySet, replaced by its rows. Blocks while they run."""
    if not holds_query(value):
        return value
    from toolrail._results.orm import with_rows

    return with_rows(value)


def read_json(text: str, media: Sequence[Media] = ()) -> Any:
    """The data that `render` wrote for any value but a string, with each of `media` back in its place."""
    by_placeholder = {placeholder_of(item, number): item for number, item in enumerate(media, 1)}

    def restored(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: restored(member) for key, member in data.items()}
        if isinstance(data, list):
            return [restored(item) for item in data]
        return by_placeholder.get(data, data)

    if not media:
        return json.loads(text)
    return by_placeholder.get(text) or restored(json.loads(text))


def clip(text: str, limit: int, hint: str = "") -> str:
    """The first `limit` characters, and a notice of how many are missing."""
    if len(text) <= limit:
        return text
    notice = f"Cut: {len(text) - limit:,} of {len(text):,} characters are not shown. {hint}"
    return f"{text[:limit]}\n[{notice.rstrip()}]"


def _dumps(plain: Any) -> str:
    try:
        return orjson.dumps(plain).decode()
    except orjson.JSONEncodeError:  # an integer past 64 bits
        return to_json(plain).decode()
