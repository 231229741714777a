"""Credentials for an outside server, fixed or from the context, and their redaction from its replies."""

import inspect
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from toolrail._data.context import ToolContext

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HIDDEN = "[hidden]"

# A shorter value may also be an ordinary word or number, and redacting it would corrupt the data.
_SHORTEST_IN_DATA = 8
_SHORTEST_IN_ERRORS = 4
SECRET_HEADER = re.compile(r"auth|cookie|credential|key|passw|secret|session|signature|token", re.IGNORECASE)


@dataclass(slots=True, repr=False)
class Grant:
    """What is added to one request."""

    headers: dict[str, str] = field(default_factory=dict)
    """By lower-case name."""
    query: dict[str, str] = field(default_factory=dict)
    cookies: dict[str, str] = field(default_factory=dict)
    flow: Any = None
    """An `httpx2.Auth`."""
    secrets: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)
    """Other values, which are kept out of errors but may be in data, as a tenant's id is."""

    def note_header(self, name: str, value: str, is_secret: bool) -> None:
        if name == "cookie":
            self.secrets += [cookie.partition("=")[2].strip() for cookie in value.split(";")]
        elif is_secret:
            self.secrets += value.split(maxsplit=1)[1:] or [value]  # without a word such as "Bearer"
        else:
            self.private.append(value)

    def note_added(self, request: Any, before: set[tuple[str, str]]) -> None:
        """Whatever an `httpx2.Auth` has added to a request is a secret."""
        for name, value in header_and_query_items(request) - before:
            self.note_header(name, value, is_secret=True)

    def mask_data(self, text: str) -> str:
        return _masked(text, self.secrets, _SHORTEST_IN_DATA)

    def mask_error(self, text: str) -> str:
        return _masked(text, (*self.secrets, *self.private), _SHORTEST_IN_ERRORS)


def header_and_query_items(request: Any) -> set[tuple[str, str]]:
    return {*request.headers.multi_items(), *request.url.params.multi_items()}


def _masked(text: str, secrets: Iterable[str], shortest: int) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) < shortest:
            break
        in_json = json.dumps(secret)[1:-1]
        for spelling in {secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="")}:
            if len(secret) >= _SHORTEST_IN_DATA:
                text = text.replace(spelling, HIDDEN)
            elif spelling in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", HIDDEN, text)
    return text


def is_function(value: Any) -> bool:
    return callable(value) and not hasattr(value, "async_auth_flow")


def fixed_part(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: fixed_part(value) for name, value in given.items()}
    return None if is_function(given) else given


async def supplied(given: Any, ctx: ToolContext) -> Any:
    if isinstance(given, dict):
        return {name: await supplied(value, ctx) for name, value in given.items()}
    if not is_function(given):
        return given
    value = given(ctx)
    return await value if inspect.isawaitable(value) else value
