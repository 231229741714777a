"""The developer's `headers=` and `auth=`: where they go in a request, and which values to redact."""

import base64
from collections.abc import Mapping
from typing import Any

from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.grants import (
    HEADER_NAME,
    SECRET_HEADER,
    Grant,
    fixed_part,
    is_function,
    revealed,
    supplied,
)
from toolrail._tools.tool_names import near_name_hint
from toolrail.openapi._document import Document, listing, mapping
from toolrail.openapi._styles import fits_header, folded

_BEARER = {"type": "http", "scheme": "bearer"}

Requirements = tuple[tuple[str, ...], ...]
"""The sets of security schemes that an operation accepts. Any one set is enough."""


class Credentials:
    def __init__(self, headers: Any, auth: Any) -> None:
        if not (headers is None or callable(headers) or isinstance(headers, Mapping)):
            raise ToolDefinitionError(
                "headers= must be a mapping, or a function of the ToolContext that returns one."
            )
        self._headers = dict(headers) if isinstance(headers, Mapping) else headers or {}
        self._auth = dict(auth) if isinstance(auth, Mapping) else auth
        self._schemes: dict[str, Mapping[str, Any]] = {}
        self._default_security: Any = None
        self._keys: set[tuple[str, str]] = set()
        """The place and the folded name of each API key."""
        self.are_given = bool(headers or auth)
        self.need_context = any(
            is_function(each) or (isinstance(each, dict) and any(map(is_function, each.values())))
            for each in (self._headers, self._auth)
        )
        named = headers if isinstance(headers, Mapping) else ()
        self._named_headers = {folded(str(name)) for name in named}

    def read_schemes(self, document: Document) -> None:
        """Read the document's security schemes, and check the fixed credentials against them."""
        root = document.root
        components = mapping(root.get("components"), "components")
        written = root.get("securityDefinitions") or components.get("securitySchemes")
        for name, scheme in mapping(written, "the security schemes").items():
            try:
                self._schemes[str(name)] = scheme = document.resolved(scheme, "a security scheme")
            except ToolDefinitionError:  # a broken scheme matters only if auth= names it
                continue
            if scheme.get("type") == "apiKey":
                self._keys.add((str(scheme.get("in")), folded(str(scheme.get("name")))))
        self._default_security = root.get("security")
        self.fixed(tuple((name,) for name in self._schemes) or None)

    def owns(self, name: str, place: str) -> bool:
        """Whether a parameter is a credential, or a header that the developer sets."""
        name = folded(name)
        return (place, name) in self._keys or (place == "header" and name in self._named_headers)

    def key_names(self) -> set[str]:
        return {name for _, name in self._keys}

    def requirements(self, operation: Mapping[str, Any]) -> Requirements | None:
        """Returns None if the document declares no security for the operation."""
        written = operation.get("security", self._default_security)
        if written is None:
            return None
        return tuple(tuple(map(str, mapping(each, "security"))) for each in listing(written, "security"))

    def fixed(self, requirements: Requirements | None) -> Grant:
        """Returns the credentials that need no context."""
        return self._grant(fixed_part(self._headers), fixed_part(self._auth), requirements)

    def fixed_headers(self) -> dict[str, str]:
        """For fetching the document, before its security schemes are known."""
        auth = self._auth if isinstance(self._auth, str | tuple) else None
        return self._grant(fixed_part(self._headers), auth, None).headers

    async def for_context(self, ctx: ToolContext, requirements: Requirements | None) -> Grant:
        return self._grant(await supplied(self._headers, ctx), await supplied(self._auth, ctx), requirements)

    def _grant(self, headers: Any, auth: Any, requirements: Requirements | None) -> Grant:
        grant = Grant()
        if not isinstance(headers or {}, Mapping):
            raise ToolDefinitionError(f"headers= must give a mapping, not a {type(headers).__name__}.")
        for name, value in (headers or {}).items():
            if value is None:
                grant.unset.append(str(name))
            else:
                self._set_header(grant, name, value)
        if hasattr(auth, "async_auth_flow"):
            grant.flow = auth
        elif isinstance(auth, tuple):
            self._apply(grant, {"type": "basic"}, auth)
        elif isinstance(auth, Mapping):
            for name in self._schemes_to_send(auth, requirements):
                self._apply(grant, self._schemes[name], auth[name])
        elif auth is not None and (scheme := self._scheme_for_token(requirements)):
            self._apply(grant, scheme, auth)
        return grant

    def _schemes_to_send(self, auth: Mapping[str, Any], requirements: Requirements | None) -> list[str]:
        for name in auth.keys() - self._schemes.keys():
            listed = ", ".join(self._schemes) or "none"
            known = near_name_hint(str(name), self._schemes) or f" It has: {listed}."
            raise ToolDefinitionError(
                f"auth= names {name!r}, which is no security scheme of the document.{known}"
            )
        held = [name for name, value in auth.items() if value is not None]
        if requirements is None:
            return held
        # A set that is not complete here may be completed by headers=.
        options = [[name for name in names if name in held] for names in requirements]
        complete = [
            have for have, need in zip(options, requirements, strict=True) if len(have) == len(need) > 0
        ]
        return complete[0] if complete else max(options, key=len, default=[])

    def _scheme_for_token(self, requirements: Requirements | None) -> Mapping[str, Any] | None:
        """The first scheme that takes a single secret, or None for an operation that needs none."""
        names = self._schemes if requirements is None else [name for each in requirements for name in each]
        if requirements is not None and not names:
            return None
        schemes = [self._schemes[name] for name in names if name in self._schemes]
        return next((each for each in schemes if not _is_basic(each)), schemes[0] if schemes else _BEARER)

    def _apply(self, grant: Grant, scheme: Mapping[str, Any], secret: Any) -> None:
        if isinstance(secret, tuple) or _is_basic(scheme):
            # Many APIs take a key as the user name.
            pair = secret if isinstance(secret, tuple) else (secret, "")
            if len(pair) != 2:
                raise ToolDefinitionError("a tuple in auth= must be a user and a password.")
            user, password = (_text(each, "auth=") for each in pair)
            grant.private.append(password or user)
            encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
            self._set_header(grant, "Authorization", f"Basic {encoded}")
            return
        text = _text(secret, "auth=")
        grant.secrets.append(text)
        grant.tokens.append(text)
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
        is_key = ("header", folded(name)) in self._keys
        grant.note_header(name, text, is_key or bool(SECRET_HEADER.search(name)))
        grant.tokens += [text] if is_key else ()


def _is_basic(scheme: Mapping[str, Any]) -> bool:
    return "basic" in (scheme.get("type"), str(scheme.get("scheme")).lower())


def _text(value: Any, what: str) -> str:
    """Checks a credential. The error messages never show its value."""
    if not isinstance(value := revealed(value), str):
        raise ToolDefinitionError(f"{what} must be a string, not a {type(value).__name__}.")
    if not fits_header(text := value.strip()):
        raise ToolDefinitionError(f"{what} cannot contain a line break or another control character.")
    return text
