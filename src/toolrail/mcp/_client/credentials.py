"""A connection's credentials: headers and `auth` for a URL, or the environment of a command."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx2

from toolrail import ToolContext, ToolDefinitionError
from toolrail._tools.grants import (
    HEADER_NAME,
    SECRET_HEADER,
    Grant,
    fixed_part,
    is_function,
    revealed,
    supplied,
)
from toolrail.extend import Canonical, digest

_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/\s]+)@")


@dataclass(frozen=True, slots=True)
class Login:
    key: Hashable
    """Calls share a connection only if this is equal."""
    grant: Grant
    """For a command, its `headers` are the environment."""


class ServerCredentials:
    """Each part is fixed, or a function of the `ToolContext`, as for `wrap_openapi`."""

    def __init__(self, option: str, values: Any, auth: Any) -> None:
        self._option = option
        self._values = dict(values) if isinstance(values, Mapping) else values
        self._auth = auth
        parts = self._values.values() if isinstance(self._values, dict) else [self._values]
        self.need_context = any(map(is_function, (*parts, auth)))
        self._fixed = self._fixed_login()

    def _fixed_login(self) -> Login:
        return Login(None, self._grant(fixed_part(self._values), fixed_part(self._auth)))

    async def of(self, ctx: ToolContext | None) -> Login:
        """With no context, this returns only the fixed parts."""
        if ctx is None or not self.need_context:
            # An `Auth` adds the secrets of each call to its grant.
            return self._fixed if self._fixed.grant.flow is None else self._fixed_login()
        grant = self._grant(await supplied(self._values, ctx), await supplied(self._auth, ctx))
        # The connection keeps its `Auth` alive, so no other can have that id meanwhile.
        return Login((digest(Canonical(ctx.user).text, grant.headers), id(grant.flow)), grant)

    def _grant(self, values: Any, auth: Any) -> Grant:
        if not isinstance(values or {}, Mapping):
            raise ToolDefinitionError(
                f"MCPClient: {self._option}= takes a mapping, or a function that returns one."
            )
        grant, is_header = Grant(), self._option == "headers"
        named = {name: revealed(value) for name, value in (values or {}).items() if value is not None}
        if isinstance(auth := revealed(auth), str):
            named["authorization"] = f"Bearer {auth}"
        elif isinstance(auth, httpx2.Auth):
            grant.flow = auth
        elif auth is not None:
            raise ToolDefinitionError("MCPClient: auth= takes a bearer token or an httpx2.Auth.")
        for name, value in named.items():  # error messages must not show a value
            if not (isinstance(name, str) and isinstance(value, str)):
                raise ToolDefinitionError(f"MCPClient: {name!r} in {self._option}= must be a string.")
            if is_header:
                name, value = name.lower(), value.strip()
                if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                    raise ToolDefinitionError(f"MCPClient: the header {name!r} must be printable ASCII.")
            grant.headers[name] = value
            grant.secrets += _URL_PASSWORD.findall(value)  # as in DATABASE_URL
            if (is_secret := bool(SECRET_HEADER.search(name))) or is_header:
                grant.note_header(name, value, is_secret)
        return grant
