"""The keys of a gateway's file. Each is the Python keyword of the same name."""

import dataclasses
import inspect
import os
import re
from typing import Any

from toolrail import (
    Approvers,
    Budget,
    Executor,
    Guard,
    Registry,
    SlackWebhook,
    ToolOptions,
    ToolSearch,
    Webhook,
)
from toolrail._cli.gateway.tables import (
    KeyPath,
    Reader,
    built,
    by_name,
    data,
    each,
    flag,
    imported,
    number,
    numeric,
    read_table,
    text,
)


def _reader_of(annotation: Any) -> Reader:
    return numeric if annotation in (int, float, int | None, float | None) else data


def _fields(cls: Any, **special: Reader) -> dict[str, Reader]:
    return {field.name: _reader_of(field.type) for field in dataclasses.fields(cls)} | special


def _store(given: Any, place: KeyPath) -> Any:
    """A SQLite path is relative to the gateway's file, so that every command opens the same store."""
    url = data(given, place)
    if isinstance(url, str) and (sqlite := re.fullmatch(r"(?i)(sqlite(?:\+\w+)?:///)([^:].*)", url.strip())):
        return f"{sqlite[1]}{place.folder / os.path.expanduser(sqlite[2])}"
    return url


def _notify(given: Any, place: KeyPath) -> Any:
    shared = {"console_url": text, "include_arguments": flag}
    if not isinstance(given, dict) or list(given) == ["function"]:
        return imported(given, place)
    is_slack = "slack" in given
    own = {"slack": text} if is_slack else {"webhook": text, "slack": text, "secret": text}
    options = read_table(given, place, own | shared)
    if not is_slack and not {"webhook", "secret"} <= options.keys():
        raise place.error("give slack, or webhook and secret.")
    with place.naming_errors():
        return (
            SlackWebhook(options.pop("slack"), **options)
            if is_slack
            else Webhook(options.pop("webhook"), **options)
        )


def _port(given: Any, place: KeyPath) -> int:
    if type(port := number(given, place)) is not int or port > 65535:
        raise place.error("it must be a whole number from 0 to 65535.")
    return port


def _auth(given: Any, place: KeyPath) -> Any:
    value = data(given, place)
    if isinstance(value, dict):
        return {scheme: tuple(held) if isinstance(held, list) else held for scheme, held in value.items()}
    return tuple(value) if isinstance(value, list) else value


TOOL: dict[str, Reader] = {
    **{name: _reader_of(annotation) for name, annotation in ToolOptions.__annotations__.items()},
    **dict.fromkeys(("result", "once", "preview", "cost"), imported),
    **dict.fromkeys(("errors", "unknown_on", "retry_on"), each(imported)),
    "inject": by_name(imported),
    "require_approval": built(Approvers, _fields(Approvers)),
}
_SHARED = {key: read for key, read in TOOL.items() if key not in ("name", "description")}
_SHARED |= {"include": each(text), "prefix": text}
_OPENAPI = inspect.signature(Registry.wrap_openapi).parameters.values()

SOURCES: dict[str, dict[str, Reader]] = {
    "python": {"python": imported} | _SHARED,
    "openapi": {
        "openapi": data,
        **{
            each.name: data
            for each in _OPENAPI
            if each.kind is each.KEYWORD_ONLY and each.name != "overrides"
        },
        **{"headers": imported, "auth": _auth, "transport": imported},
        **_SHARED,
    },
    "mcp": {
        **{"mcp": data, "cwd": text, "connect_timeout": number, "auth": data},
        **dict.fromkeys(("env", "headers", "on_elicit", "ctx"), imported),
        **_SHARED,
    },
}

EXECUTOR = _fields(
    Executor,
    store=_store,
    notify=each(_notify),
    budget=each(built(Budget, _fields(Budget))),
    guards=each(built(Guard, _fields(Guard, before=imported, after=imported, redact=imported))),
    search=built(ToolSearch, _fields(ToolSearch, embed=imported, native=flag)),
    policies=each(imported),
    **dict.fromkeys(("approver", "visible", "on_event", "tracing", "remote"), imported),
    **{field.name: flag for field in dataclasses.fields(Executor) if field.type is bool},
)
del EXECUTOR["registry"]

SERVER: dict[str, Reader] = {
    **{"name": text, "instructions": text, "page_size": number},
    **{"client_approves": imported, "context": imported},
}
HTTP: dict[str, Reader] = {
    **{"host": text, "port": _port, "sessions": flag, "tokens": by_name(text)},
    **{"allowed_hosts": each(text), "allowed_origins": each(text)},
    **{"token_verifier": imported, "auth": imported},
}
CONSOLE: dict[str, Reader] = {
    **dict.fromkeys(("login_url", "switch_role", "try_role", "title"), text),
    **{"auth": imported, "context": imported, "people": by_name(each(text))},
}
