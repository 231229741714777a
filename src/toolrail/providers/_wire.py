"""Helpers for SDK objects, plain dicts and the JSON text of arguments."""

from collections.abc import Iterable, Mapping
from typing import Any

import orjson
from pydantic_core import from_json, to_json

from toolrail._arguments.json_input import Unreadable, read_json
from toolrail._data.calls import ToolCall
from toolrail._data.errors import UnknownTool
from toolrail._results.plain import encodable
from toolrail._schema.json_tree import copy_json

_CONTAINERS = frozenset({dict, list})


def get(holder: Any, key: str) -> Any:
    """Returns a field of a dict or an SDK object, or None."""
    return holder.get(key) if isinstance(holder, dict) else getattr(holder, key, None)


def plain(value: Any) -> dict[str, Any]:
    """Returns an SDK object as the dict that its SDK would send. A dict is returned as it is."""
    if isinstance(value, dict):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    dumped: dict[str, Any] = value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    return dumped


def without(item: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Returns `item` without these keys. It is copied only if it has any of them."""
    if item.keys().isdisjoint(keys):
        return item
    return {key: value for key, value in item.items() if key not in keys}


def without_nulls(item: dict[str, Any]) -> dict[str, Any]:
    """Removes the nulls that `model_dump()` adds for unset fields, which APIs reject."""
    if None not in item.values():
        return item
    return {key: value for key, value in item.items() if value is not None}


def json_text(value: Any) -> str:
    return to_json(value).decode()


def json_object(text: str) -> dict[str, Any] | None:
    """Parses `text`. Returns None unless it is exactly one complete JSON object."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):  # TypeError: a lone surrogate
        return None
    return value if isinstance(value, dict) else None


def readable_arguments(text: str) -> dict[str, Any]:
    """Parses arguments as a message history holds them, where broken JSON is wrapped in an object."""
    if (value := json_object(text)) is not None:
        return value
    written = encodable(text).strip()
    return {"invalid_json": written} if written else {}


def open_arguments(text: str) -> dict[str, Any] | None:
    """Parses arguments without losing a digit. Returns None if they are invalid, so they stay as sent."""
    value = json_object(text)
    if value is None:
        return None
    rewritten = to_json(value)
    if rewritten.translate(None, b" ") == text.encode().translate(None, b" "):
        return value
    if rewritten.count(b"Infinity") > text.count("Infinity"):
        return None  # a number overflowed, and would be written back as null
    try:  # the slow reader keeps every digit of an amount, and refuses a key with two values
        exact: dict[str, Any] = read_json(text)
    except Unreadable:
        return None
    return exact


def close_arguments(arguments: Any, option: int = 0) -> Any:
    """Writes parsed arguments back as JSON text, which keeps long numbers exact. On failure, returns them."""
    try:
        return orjson.dumps(arguments, lambda number: orjson.Fragment(str(number)), option).decode()
    except orjson.JSONEncodeError:
        return arguments


def canonical_arguments(arguments: Mapping[str, Any] | str) -> str:
    """Returns the same text for equal arguments, whatever their spacing and order."""
    data = open_arguments(arguments) if isinstance(arguments, str) else dict(arguments)
    return str(arguments if data is None else close_arguments(data, orjson.OPT_SORT_KEYS))


def arguments_text(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else json_text(dict(call.arguments))


def arguments_object(call: ToolCall) -> dict[str, Any]:
    """For an API that accepts only an object. Broken arguments become `{}`."""
    return json_object(arguments_text(call)) or {}


def make_call(name: Any, arguments: Any, call_id: str | None, group: str | None = None) -> ToolCall:
    """Arguments that are not an object are passed on as JSON text, for the argument parser to refuse.

    toolrail declares no tool in a `group` (a namespace or toolset), so such a call is refused.
    """
    if not isinstance(name, str):
        raise TypeError(f"a call's name is {type(name).__name__}, not text")
    if isinstance(arguments, dict):
        if not _CONTAINERS.isdisjoint(map(type, arguments.values())):
            # A tool may change a list that it is given, and the echo must stay as the model wrote it.
            arguments = copy_json(arguments)
    elif not isinstance(arguments, str):
        arguments = {} if arguments is None else json_text(arguments)
    if group:
        name = f"{group}.{name}"
        return ToolCall(name, arguments, call_id, refusal=UnknownTool(f"{name:.80} cannot be called here."))
    return ToolCall(name, arguments, call_id)
