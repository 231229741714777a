"""Who a call is for, and when two calls are the same."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from toolrail._core.invocation import Invocation
from toolrail._core.steps.fingerprint import Fingerprint
from toolrail._core.steps.provenance import Provenance, tenant_entries
from toolrail._data.calls import ToolCall
from toolrail._data.context import ToolContext
from toolrail._data.errors import InvalidArguments

TenantOf = Callable[[ToolContext], Any]

_CONSTANTS = (str, int, float, Decimal, UUID, Enum, PurePath)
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

    def named_tenant(self, ctx: ToolContext) -> dict[str, Any]:
        """The entries of the context that are named for a tenant, unless there is a rule for it."""
        return {} if self.knows_tenants else tenant_entries(_entries(ctx))

    def caller(self, call: Invocation) -> Caller:
        ctx = call.ctx
        hidden = Fingerprint(ctx.user, self.tenant(ctx), _constants(call.spec.fixed), call.injected)
        if self.knows_tenants or (hidden.exact and not call.spec.takes_context):
            return Caller(hidden.digest, {}, True)
        # The tool reads the context itself, or gets an object made from it, so any of it may matter.
        entries = {str(name): Fingerprint(value) for name, value in _entries(ctx).items()}
        exact = hidden.exact and all(entry.exact for entry in entries.values())
        return Caller(hidden.digest, {name: entry.digest for name, entry in entries.items()}, exact)

    def caller_anywhere(self, call: Invocation) -> Caller:
        """For a record in a store, which may be read through a registry that was made for another tenant."""
        caller = self.caller(call)
        if self.knows_tenants:
            return caller
        provenance = Provenance(call.spec)
        values = {f"the tool's {name}": label for name, label in provenance.labels.items()}
        if provenance.holds_objects:  # which may show nothing of whose they are
            values |= self.named_tenant(call.ctx)
        digests = {name: Fingerprint(value).digest for name, value in values.items()}
        return caller._replace(state=caller.state | digests)


def argument_digests(call: Invocation) -> dict[str, str]:
    """A digest of each argument that the function gets.

    A part that validation makes anew each time, or that cannot be compared, counts by the request that it
    came from. Otherwise such a call would never equal itself, or would equal a different one.
    """
    first = read_again(call) if call.started else call.sent  # a tool may change its arguments
    second, unrevised = read_again(call), _as_sent(call, first)
    digests = {}
    for name, value in call.arguments.items():
        one, other = (
            Fingerprint(read.get(name), are_arguments=True, opens=False) for read in (first, second)
        )
        given = one if name in unrevised else Fingerprint(value, are_arguments=True)
        if one.exact and one.digest == other.digest:
            digests[name] = given.digest
        else:
            digests[name] = Fingerprint(
                given.digest_where_equal(one, other), _request_digest(call.request)
            ).digest
    return digests


def spare_arguments(call: Invocation) -> dict[str, Any]:
    """The arguments, validated anew, for code that might change them or use up an iterator."""
    return {**call.arguments, **_as_sent(call, read_again(call))}


def _as_sent(call: Invocation, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not any(name in each for each in call.revisions)}


def read_again(call: Invocation) -> dict[str, Any]:
    try:
        return call.spec.parser.parse(call.request.arguments, call.request.positional)[0]
    except InvalidArguments:  # the call has changed what a validator checks, such as a file
        return call.sent


def _request_digest(request: ToolCall) -> str:
    arguments = request.arguments
    if isinstance(arguments, str):
        with suppress(ValueError):  # spacing and order mean nothing, and every digit does
            arguments = json.loads(arguments, parse_float=lambda digits: {"number": digits})
    return Fingerprint(arguments, request.positional, are_arguments=True).digest


def _constants(fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Fixed containers and objects are often the tool's working state, so only plain values count."""
    return {name: value for name, value in fixed.items() if isinstance(value, _CONSTANTS)}


def _entries(ctx: ToolContext) -> dict[Any, Any]:
    """The state, and whatever a subclass adds."""
    fields = {field.name: getattr(ctx, field.name, None) for field in dataclasses.fields(ctx)}
    added = {
        f".{k}": v for k, v in (fields | getattr(ctx, "__dict__", {})).items() if k not in _CONTEXT_FIELDS
    }
    return {**(ctx.state if isinstance(ctx.state, Mapping) else {".state": ctx.state}), **added}
