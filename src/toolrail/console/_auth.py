"""Who is using the console."""

import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from enum import Enum

from starlette.requests import Request

from toolrail import ToolDefinitionError


class AllTenants(Enum):
    ALL_TENANTS = "ALL_TENANTS"


ALL_TENANTS = AllTenants.ALL_TENANTS
"""The `tenant` of a person who may see every call that the executor can."""


@dataclass(frozen=True, slots=True, init=False)
class Person:
    """Someone who is signed in."""

    name: str
    """Recorded with each decision. Spell it as in `ctx.user`, or self-approval is not recognised."""
    roles: tuple[str, ...]
    tenant: str | AllTenants

    def __init__(self, name: str, roles: str | Iterable[str] = (), *, tenant: str | AllTenants) -> None:
        names = (roles,) if isinstance(roles, str) else tuple(roles)
        if not (isinstance(name, str) and name.strip()):
            raise ToolDefinitionError(f"Person({name!r}): give the person's name, as text.")
        if not all(isinstance(role, str) for role in names):
            raise ToolDefinitionError(f"Person(roles={roles!r}): give a string or a list of strings.")
        if not (tenant is ALL_TENANTS or (isinstance(tenant, str) and tenant)):
            raise ToolDefinitionError(
                f"Person(tenant={tenant!r}): give the tenant's name, or ALL_TENANTS to show them all."
            )
        for field, value in ("name", name), ("roles", names), ("tenant", tenant):
            object.__setattr__(self, field, value)


Auth = Callable[[Request], Person | Awaitable[Person | None] | None]
"""Returns the person behind a request, or None if nobody is signed in."""


class TokenAuth:
    """An `auth` that gives each person a random token, valid until the process ends.

    A browser signs in at `/sign-in?token=...`. A program sends `Authorization: Bearer ...`.
    """

    def __init__(self, *people: Person) -> None:
        self.tokens = {person: secrets.token_urlsafe(24) for person in people}
        # Browsers share cookies between ports, so two consoles on one host need two names.
        self.cookie = f"toolrail-{secrets.token_hex(4)}"

    def __call__(self, request: Request) -> Person | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return self.holder_of(token if scheme.lower() == "bearer" else request.cookies.get(self.cookie, ""))

    def holder_of(self, token: str) -> Person | None:
        given = token.encode("ascii", "replace")
        return next(
            (p for p, own in self.tokens.items() if secrets.compare_digest(given, own.encode())), None
        )
