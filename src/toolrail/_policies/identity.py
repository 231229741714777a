"""Who a call is for, and when two calls are the same."""

import dataclasses
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

from toolrail._data.context import ToolContext
from toolrail._policies.fingerprint import Fingerprint
from toolrail._policies.invocation import Invocation

TenantOf = Callable[[ToolContext], Any]

_CONTEXT_FIELDS = {field.name for field in dataclasses.fields(ToolContext)}


class Caller(NamedTuple):
    digest: str
    """Of the user, the tenant, and the values that are set behind the model's back."""
    state: dict[str, str]
    """A digest of each entry of the context, where any of them may stand for the tenant."""
    exact: bool
    """False when two tenants might look alike."""


class Identity:
    def __init__(self, tenant_of: TenantOf | None) -> None:
        self._tenant_of = tenant_of

    @property
    def knows_tenants(self) -> bool:
        return self._tenant_of is not None

    def tenant(self, ctx: ToolContext) -> Any:
        return self._tenant_of(ctx) if self._tenant_of else None

    def person(self, ctx: ToolContext) -> str:
        """A digest of the user and the tenant."""
        return Fingerprint(ctx.user, self.tenant(ctx)).digest

    def caller(self, call: Invocation) -> Caller:
        ctx = call.ctx
        hidden = Fingerprint(ctx.user, self.tenant(ctx), _constants(call.spec.fixed), call.injected)
        if self.knows_tenants or (hidden.exact and not call.spec.takes_context):
            return Caller(hidden.digest, {}, True)
        # The tool reads the context itself, or gets an object made from it, so any of it may matter.
        entries = {str(name): Fingerprint(value) for name, value in _entries(ctx).items()}
        exact = hidden.exact and all(entry.exact for entry in entries.values())
        return Caller(hidden.digest, {name: entry.digest for name, entry in entries.items()}, exact)


def argument_digests(call: Invocation) -> dict[str, str]:
    """A digest of each argument that the function gets.

    What validation makes anew each time, such as a default UUID, shows up in a second reading and is
    left out. Otherwise no such call would ever equal itself.
    """
    request = call.request

    def read() -> dict[str, Any]:
        return call.spec.parser.parse(request.arguments, request.positional)[0]

    first, second = read() if call.started else call.sent, read()  # a tool may change its arguments
    revised = {name for revision in call.revisions for name in revision}
    return {
        name: Fingerprint(value).digest
        if name in revised or name not in first
        else Fingerprint(first[name]).digest_shared_with(Fingerprint(second.get(name)))
        for name, value in call.arguments.items()
    }


def _constants(fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Fixed containers and objects are often the tool's working state, so only plain values count."""
    return {name: value for name, value in fixed.items() if isinstance(value, str | int | UUID | Enum)}


def _entries(ctx: ToolContext) -> dict[Any, Any]:
    """The state, and whatever a subclass adds."""
    fields = {field.name: getattr(ctx, field.name, None) for field in dataclasses.fields(ctx)}
    added = {
        f".{k}": v for k, v in (fields | getattr(ctx, "__dict__", {})).items() if k not in _CONTEXT_FIELDS
    }
    return {**(ctx.state if isinstance(ctx.state, Mapping) else {".state": ctx.state}), **added}
