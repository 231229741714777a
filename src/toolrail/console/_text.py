"""Values, times and statuses in words."""

import json
import re
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup, escape

from toolrail import CallRecord
from toolrail.extend import escaped, is_visible

STATUSES = {
    "ok": "Succeeded",
    "error": "Failed",
    "denied": "Denied",
    "unknown": "Unknown",
    "pending": "Waiting",
    "running": "Running",
    "disabled": "Switched off",
    "enabled": "Switched on",
}

ACTIONS = {
    "asked": "Held for approval",
    "held": "Held behind an earlier call",
    "answered": "Answered without running",
    "released": "Put back to wait",
    "paused": "Paused for a call that it made",
    "interrupted": "Interrupted, so its outcome is unknown",
    "lost": "Lost contact, so its outcome is unknown",
    "stopped": "Stopped running",
    "rolled back": "Its transaction was rolled back",
    "retaken": "Taken up again",
    "disabled": STATUSES["disabled"],
    "enabled": STATUSES["enabled"],
}

ERRORS = {
    "ToolError": "The tool reported an error",
    "ToolCrashed": "The tool crashed",
    "ToolTimeout": "It ran out of time",
    "InvalidArguments": "The arguments were not valid",
    "UnknownTool": "There is no such tool",
    "CallDenied": "A policy refused it",
    "BudgetExceeded": "It was over budget",
}

_MAX_SUMMARY_CHARS = 140


def marked(text: str) -> Markup:
    """HTML that keeps line breaks, and highlights each invisible character that it spells out."""
    html = str(escape(text))
    if hidden := "".join(c for c in set(html) - {"\n"} if not is_visible(c)):
        mark = '<mark title="Invisible characters">{}</mark>'.format
        html = re.sub(f"[{re.escape(hidden)}]+", lambda run: mark(escaped(run[0])), html)
    return Markup(html)


def readable_json(value: Any) -> str:
    """Valid JSON, with escapes only if it would otherwise hold an invisible character."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return text if is_visible(text.replace("\n", "")) else json.dumps(value, indent=2)


def label_of(name: str, schema: Mapping[str, Any] | None) -> str:
    """A readable label. With no schema, the model may have invented the name, so it is shown exactly."""
    if schema is None:
        return name
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).strip().capitalize()
    return schema.get("title") or re.sub(r"(?i)\b(id|url|iban|vat)\b", lambda m: m[0].upper(), words) or name


def summary(arguments: Mapping[str, Any]) -> str:
    parts = (f"{name}: {_brief(value)}" for name, value in arguments.items() if value is not None)
    return shortened(" · ".join(parts), _MAX_SUMMARY_CHARS)


def _brief(value: Any) -> str:
    if value and isinstance(value, dict) and all(isinstance(member, str) for member in value.values()):
        value = ", ".join(value.values())
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_MAX_SUMMARY_CHARS]


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def status_label(record: CallRecord) -> str:
    last = record.log[-1].action if record.log else None
    return "Expired" if last == "expired" else STATUSES.get(record.status, record.status)


def span(seconds: float) -> str:
    """A rough length of time, rounded down."""
    minutes = int(max(seconds, 0) // 60)
    if minutes < 60:
        return f"{minutes} min" if minutes else "under a minute"
    if minutes < 48 * 60:
        return f"{minutes // 60} h" + (f" {minutes % 60} min" if minutes % 60 and minutes < 600 else "")
    return f"{minutes // 1440} days"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.3g} s" if seconds < 120 else span(seconds)
