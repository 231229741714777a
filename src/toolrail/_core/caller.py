"""Whose a call is: a tenant, a user and a run. All three are declared, and none is inferred."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from toolrail._core.digests import Canonical
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._results import to_plain
from toolrail._tools.spec import ToolSpec

Tenant = str | Callable[[ToolContext[Any]], Any]
"""A tenant's name, or a function that gives it."""

_CONTEXT_FIELDS = {field.name for field in dataclasses.fields(ToolContext)}


class Caller(NamedTuple):
    tenant: str | None
    user: str | None
    run_id: str | None


def caller_of(tenant: Tenant | None, ctx: ToolContext[Any]) -> Caller:
    named = tenant(ctx) if callable(tenant) else tenant
    return Caller(
        as_name(named, "The tenant"), as_name(ctx.user, "ctx.user"), as_name(ctx.run_id, "ctx.run_id")
    )


def as_name(value: Any, what: str) -> str | None:
    """A number or a UUID names the same caller as its text."""
    if value is None or type(value) is str:
        return value
    if not Canonical(value).is_json:  # two secrets, or two models, may be shown alike
        raise ToolDefinitionError(f"{what} must be text, a number or a UUID, not a {type(value).__name__}.")
    plain = to_plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain)


def context_entries(ctx: ToolContext[Any]) -> dict[str, Any]:
    """What a tool can read from the context besides the caller: the state, and what a subclass adds."""
    state = ctx.state if isinstance(ctx.state, Mapping) else {"": ctx.state}
    entries = {f"state[{key!r}]": value for key, value in state.items()}
    if type(ctx) is not ToolContext:
        fields = {field.name: getattr(ctx, field.name, None) for field in dataclasses.fields(ctx)}
        added = fields | getattr(ctx, "__dict__", {})
        entries |= {name: value for name, value in added.items() if name not in _CONTEXT_FIELDS}
    return entries


def carries_state(fn: Any) -> bool:
    """Whether a callable is more than its code: a method, a callable object, a closure or a partial."""
    if inspect.isfunction(fn):
        return fn.__closure__ is not None
    if inspect.isbuiltin(fn):
        return not (fn.__self__ is None or inspect.ismodule(fn.__self__))
    return not inspect.isclass(fn)


def fixed_values(spec: ToolSpec) -> dict[str, Any]:
    """What the developer chose for the parameters that the model does not see."""
    hidden = spec.options.get("hide", ())
    defaults = {each.name: each.default for each in spec.interface.parameters if each.name in hidden}
    return defaults | dict(spec.fixed)


def why_stateful(spec: ToolSpec) -> str | None:
    """Why a tool may have been made for one tenant, if it may."""
    if carries_state(spec.interface.fn):
        return "is a method, a callable object, a closure or a partial"
    if any(map(carries_state, spec.inject.values())):
        return "has an injector that is a method, a callable object, a closure or a partial"
    return None if Canonical(fixed_values(spec)).is_data else "has a fixed or hidden value with no JSON form"


def require_tenant(spec: ToolSpec) -> None:
    """Registries that were each made for one tenant look alike in a store, unless they name it."""
    if holder := why_stateful(spec):
        raise ToolDefinitionError(
            f"Tool {spec.name!r} {holder}, so it may be one tenant's, in a store that others share. "
            'Name the tenant: Executor(tenant="main") if there is only one, or tenant=lambda ctx: ...'
        )
