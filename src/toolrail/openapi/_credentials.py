"""The developer's `headers=` and `auth=`: where they go in a request, and how they stay out of text."""

import base64
import inspect
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.credentials import CREDENTIAL_NAMES
from toolrail._tools.option_checks import near_name_hint
from toolrail.openapi._document import Document, listing, mapping
from toolrail.openapi._styles import fits_header

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HIDDEN = "[hidden]"

# Shorter values are also ordinary words and numbers, and a reply's data must not be spoilt.
_SHORTEST_IN_DATA = 8
_SHORTEST_IN_ERRORS = 4
_SECRET_HEADER = re.compile(r"auth|cookie|credential|key|passw|secret|session|signature|token", re.IGNORECASE)
_CREDENTIAL_NAME = re.compile(f"(x[-_])?({'|'.join(CREDENTIAL_NAMES).replace('_', '[-_]?')})", re.IGNORECASE)
_BEARER = {"type": "http", "scheme": "bearer"}

Requirements = tuple[tuple[str, ...], ...]
"""The sets of security schemes that an operation accepts. Any one set is enough."""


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

    def mask_data(self, text: str) -> str:
        return _masked(text, self.secrets, _SHORTEST_IN_DATA)

    def mask_error(self, text: str) -> str:
        return _masked(text, (*self.secrets, *self.private), _SHORTEST_IN_ERRORS)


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


def is_credential(name: str) -> bool:
    """Whether the name is on the published list, with or without the `X-` of a header."""
    return _CREDENTIAL_NAME.fullmatch(name) is not None


class Credentials:
    def __init__(self, headers: Any, auth: Any) -> None:
        if not (headers is None or callable(headers) or isinstance(headers, Mapping)):
            raise ToolDefinitionError(
                "headers= must be a mapping, or a function of the ToolContext that gives one."
            )
        self._headers = dict(headers) if isinstance(headers, Mapping) else headers or {}
        self._auth = dict(auth) if isinstance(auth, Mapping) else auth
        self._schemes: dict[str, Mapping[str, Any]] = {}
        self._default_security: Any = None
        self._keys: set[tuple[str, str]] = set()
        """The place and the lower-case name of each API key."""
        self.are_given = bool(headers or auth)
        self.need_context = any(
            _is_function(each) or (isinstance(each, dict) and any(map(_is_function, each.values())))
            for each in (self._headers, self._auth)
        )
        self._named_headers = (
            {str(name).lower() for name in headers} if isinstance(headers, Mapping) else set()
        )

    def read_schemes(self, document: Document) -> None:
        """Learn what the document says of security, and check what is fixed against it."""
        root = document.root
        written = root.get("securityDefinitions") or mapping(root.get("components"), "components").get(
            "securitySchemes"
        )
        for name, scheme in mapping(written, "the security schemes").items():
            try:
                self._schemes[str(name)] = scheme = document.resolved(scheme, "a security scheme")
            except ToolDefinitionError:  # it matters only if auth= names it
                continue
            if scheme.get("type") == "apiKey":
                self._keys.add((str(scheme.get("in")), str(scheme.get("name")).lower()))
        self._default_security = root.get("security")
        self.fixed(tuple((name,) for name in self._schemes))

    def owns(self, name: str, place: str) -> bool:
        """Whether a parameter is a credential, or a header that the developer sets."""
        return (place, name.lower()) in self._keys or (
            place == "header" and name.lower() in self._named_headers
        )

    def key_names(self) -> set[str]:
        return {name for _, name in self._keys}

    def requirements(self, operation: Mapping[str, Any]) -> Requirements | None:
        """None if the document does not say."""
        written = operation.get("security", self._default_security)
        if written is None:
            return None
        return tuple(tuple(map(str, mapping(each, "security"))) for each in listing(written, "security"))

    def fixed(self, requirements: Requirements | None) -> Grant:
        """The credentials that need no context."""
        return self._grant(_fixed_part(self._headers), _fixed_part(self._auth), requirements)

    def fixed_headers(self) -> dict[str, str]:
        """For fetching the document, before its security schemes are known."""
        auth = self._auth if isinstance(self._auth, str | tuple) else None
        return self._grant(_fixed_part(self._headers), auth, None).headers

    async def of(self, ctx: ToolContext, requirements: Requirements | None) -> Grant:
        return self._grant(
            await _supplied(self._headers, ctx), await _supplied(self._auth, ctx), requirements
        )

    def _grant(self, headers: Any, auth: Any, requirements: Requirements | None) -> Grant:
        grant = Grant()
        if not isinstance(headers or {}, Mapping):
            raise ToolDefinitionError(f"headers= must give a mapping, not a {type(headers).__name__}.")
        for name, value in (headers or {}).items():
            if value is not None:
                self._set_header(grant, name, value)
        if hasattr(auth, "async_auth_flow"):
            grant.flow = auth
        elif isinstance(auth, tuple):
            self._apply(grant, {"type": "basic"}, auth)
        elif isinstance(auth, Mapping):
            for name in self._satisfied(auth, requirements):
                self._apply(grant, self._schemes[name], auth[name])
        elif auth is not None and (scheme := self._scheme_for_token(requirements)):
            self._apply(grant, scheme, auth)
        return grant

    def _satisfied(self, auth: Mapping[str, Any], requirements: Requirements | None) -> Iterable[str]:
        for name in auth.keys() - self._schemes.keys():
            known = (
                near_name_hint(str(name), self._schemes) or f" It has: {', '.join(self._schemes) or 'none'}."
            )
            raise ToolDefinitionError(
                f"auth= names {name!r}, which is no security scheme of the document.{known}"
            )
        held = [name for name, value in auth.items() if value is not None]
        if requirements is None:
            return held
        # A set that is not complete here may be completed by headers=.
        options = [[name for name in names if name in held] for names in requirements]
        return next(
            (
                have
                for have, need in zip(options, requirements, strict=True)
                if have and len(have) == len(need)
            ),
            max(options, key=len, default=[]),
        )

    def _scheme_for_token(self, requirements: Requirements | None) -> Mapping[str, Any] | None:
        """The first scheme that takes a single secret, or None for an operation that needs none."""
        names = self._schemes if requirements is None else [name for each in requirements for name in each]
        if requirements is not None and not names:
            return None
        schemes = [self._schemes[name] for name in names if name in self._schemes]
        return next((each for each in schemes if not _is_basic(each)), schemes[0] if schemes else _BEARER)

    def _apply(self, grant: Grant, scheme: Mapping[str, Any], secret: Any) -> None:
        if isinstance(secret, tuple) or _is_basic(scheme):
            pair = secret if isinstance(secret, tuple) else (secret, "")  # a key as the user is common
            if len(pair) != 2:
                raise ToolDefinitionError("a tuple in auth= must be a user and a password.")
            user, password = (_text(each, "auth=") for each in pair)
            grant.private.append(password or user)
            self._set_header(
                grant, "Authorization", f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"
            )
            return
        text = _text(secret, "auth=")
        grant.secrets.append(text)
        if scheme.get("type") != "apiKey":
            word = str(scheme.get("scheme") or "bearer") if scheme.get("type") == "http" else "bearer"
            self._set_header(grant, "Authorization", f"{word.capitalize()} {text}")
        elif scheme.get("in") == "query":
            grant.query[str(scheme.get("name"))] = text
        elif scheme.get("in") == "cookie":
            if ";" in text:
                raise ToolDefinitionError("a cookie in auth= cannot contain a semicolon.")
            grant.cookies[str(scheme.get("name"))] = text
        else:
            self._set_header(grant, scheme.get("name"), text)

    def _set_header(self, grant: Grant, name: Any, value: Any) -> None:
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            raise ToolDefinitionError("a header's name must be letters, digits and hyphens.")
        name = name.lower()
        text = grant.headers[name] = _text(value, f"header {name!r}")
        grant.note_header(name, text, ("header", name) in self._keys or bool(_SECRET_HEADER.search(name)))


def _is_basic(scheme: Mapping[str, Any]) -> bool:
    return "basic" in (scheme.get("type"), str(scheme.get("scheme")).lower())


def _text(value: Any, what: str) -> str:
    """No message shows the value."""
    value = value.get_secret_value() if hasattr(value, "get_secret_value") else value
    if not isinstance(value, str):
        raise ToolDefinitionError(f"{what} must be a string, not a {type(value).__name__}.")
    if not fits_header(text := value.strip()):
        raise ToolDefinitionError(f"{what} cannot contain a line break or another control character.")
    return text


def _is_function(value: Any) -> bool:
    return callable(value) and not hasattr(value, "async_auth_flow")


def _fixed_part(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _fixed_part(value) for name, value in given.items()}
    return None if _is_function(given) else given


async def _supplied(given: Any, ctx: ToolContext) -> Any:
    if isinstance(given, dict):
        return {name: await _supplied(value, ctx) for name, value in given.items()}
    if not _is_function(given):
        return given
    value = given(ctx)
    return await value if inspect.isawaitable(value) else value
