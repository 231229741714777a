"""Credentials for an outside server, fixed or from the context, and their redaction from its replies."""

import asyncio
import inspect
import json
import logging
import re
from collections.abc import Awaitable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import quote

from toolrail._data.context import ToolContext
from toolrail._data.credentials import is_credential
from toolrail._data.errors import CallError, ToolError

T = TypeVar("T")

logger = logging.getLogger("toolrail")

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HIDDEN = "[hidden]"

_LONG = 8
"""A shorter value may also be an ordinary word or number, so it is not masked inside other text."""
_SHORTEST = 4
_WHOLE_WORD = r"(?<![^\W_]){}(?![^\W_])"
# All of a JSON string that is not a key, or the value in "Bearer ..." or "name=...".
_WHOLE_VALUE = r'(?<="){0}(?=\\*"(?!\s*:))|(?:(?<==)|(?<=[Bb]earer )){0}(?![\w-])'
SECRET_HEADER = re.compile(r"auth|cookie|credential|key|passw|secret|session|signature|token", re.IGNORECASE)


@dataclass(slots=True, repr=False)
class Grant:
    """The credentials that are added to one request."""

    headers: dict[str, str] = field(default_factory=dict)
    """By lower-case name."""
    query: dict[str, str] = field(default_factory=dict)
    cookies: dict[str, str] = field(default_factory=dict)
    flow: Any = None
    """An `httpx2.Auth`."""
    secrets: list[str] = field(default_factory=list)
    """Values that are masked in errors, and in results if they are long."""
    tokens: list[str] = field(default_factory=list)
    """The secrets that authenticate the request. These are masked in results even if they are short."""
    private: list[str] = field(default_factory=list)
    """Values such as a tenant's id, which are masked in errors but not in results."""
    unset: list[str] = field(default_factory=list)
    """The configured headers that have no value for this request."""

    def hiding(self, secrets: list[str]) -> "Grant":
        """Return a copy that also masks these secrets."""
        return replace(self, secrets=[*self.secrets, *secrets]) if secrets else self

    def note_header(self, name: str, value: str, is_secret: bool) -> None:
        if name == "cookie":
            self.secrets += [cookie.partition("=")[2].strip() for cookie in value.split(";")]
        elif is_secret:
            bare = value.split(maxsplit=1)[1:] or [value]  # without a word such as "Bearer"
            self.secrets += bare
            self.tokens += bare if is_credential(name) else ()
        else:
            self.private.append(value)

    def note_added(self, request: Any, before: set[tuple[str, str]]) -> None:
        """Record each header and query value that an `httpx2.Auth` added to the request as a secret."""
        for name, value in header_and_query_items(request) - before:
            self.note_header(name, value, is_secret=True)

    def mask_data(self, text: str) -> str:
        masked = [each for each in self.secrets if len(each) >= _LONG or each in self.tokens]
        return _masked(text, masked, _WHOLE_VALUE)

    def mask_error(self, text: str) -> str:
        return _masked(text, (*self.secrets, *self.private), _WHOLE_WORD)


def header_and_query_items(request: Any) -> set[tuple[str, str]]:
    return {*request.headers.multi_items(), *request.url.params.multi_items()}


def _masked(text: str, secrets: Iterable[str], short_form: str) -> str:
    """`short_form` is the pattern in which a short secret is masked."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) < _SHORTEST:
            break
        in_json = json.dumps(secret)[1:-1]
        for spelling in {secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="")}:
            if len(secret) >= _LONG:
                text = text.replace(spelling, HIDDEN)
            elif spelling in text:
                text = re.sub(short_form.format(re.escape(spelling)), HIDDEN, text)
    return text


def revealed(value: Any) -> Any:
    """Unwrap a `SecretStr` or the like, which the server would otherwise receive as asterisks."""
    return value.get_secret_value() if hasattr(type(value), "get_secret_value") else value


def secrets_in(arguments: Mapping[str, Any], supplied: Container[str]) -> list[str]:
    """Return the fixed and injected values that are of a secret type, or have a credential's name."""
    return [
        text
        for name, value in arguments.items()
        if name in supplied
        and isinstance(text := revealed(value), str)
        and (text is not value or is_credential(name))
    ]


async def before_sending(credentials: Awaitable[T], timeout: float | None) -> T:
    """Await the developer's credentials. Any failure, even a timeout, means that the call was not sent."""
    try:
        async with asyncio.timeout(timeout):
            return await credentials
    except CallError:
        raise
    except Exception:
        logger.exception("The credentials for a call could not be had")
    raise ToolError("The call was not run: its credentials could not be had. The details were logged.")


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
