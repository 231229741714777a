"""The history as JSON Lines or CSV, for the `history` command and the console."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, Literal

from toolrail._core.terminal import escaped, is_visible
from toolrail._data.records import CallRecord

ExportFormat = Literal["jsonl", "csv"]

_PAGE = 500
_COLUMNS = tuple(field.name for field in fields(CallRecord))
# Text that a spreadsheet would run as a formula, or convert to a number or a date.
_NOT_TEXT = re.compile(r"\W|[\d.,:/ +\-eE%]+$")


def whole_history(
    history: Callable[..., list[CallRecord]], limit: int | None = None, **filters: Any
) -> Iterator[CallRecord]:
    """Iterate over every page of an executor's `history_sync`, up to `limit` records."""
    left = float("inf") if limit is None else limit
    while left:
        page = history(limit=min(left, _PAGE), **filters)
        yield from page
        if len(page) < _PAGE:
            return
        left, filters["after"] = left - _PAGE, page[-1].id


def export_history(records: Iterable[CallRecord], format: ExportFormat) -> Iterator[str]:
    """Lines of text, each with its line ending. CSV starts with a header."""
    if format == "jsonl":
        yield from (json.dumps(record_as_json(record)) + "\n" for record in records)
        return
    yield _csv_line(_COLUMNS)
    for record in records:
        yield _csv_line(map(_cell, record_as_json(record).values()))


def record_as_json(record: CallRecord) -> dict[str, Any]:
    """Every field of a record, with times in ISO 8601."""
    log = [
        {"at": iso_time(entry.at), "action": entry.action, "by": entry.by, "details": dict(entry.details)}
        for entry in record.log
    ]
    values = {name: getattr(record, name) for name in _COLUMNS}
    return values | {"created": iso_time(record.created), "log": log}


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _cell(value: Any) -> str | float | None:
    if value is None or isinstance(value, float | int):
        return value and round(value, 6)
    if not isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False)
        return text if is_visible(text) else json.dumps(value)
    text = escaped(value)
    return f"'{text}" if _NOT_TEXT.match(text) else text


def _csv_line(cells: Iterable[str | float | None]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue()
