"""Who a call belongs to: a tenant, a user and a run. The developer declares all three."""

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
"""A tenant's name, or a function that returns it."""

_CONTEXT_FIELDS = {field.name for field in dataclasses.fields(ToolContext)}


class CallerId(NamedTuple):
    tenant: str | None
    user: str | None
    run_id: str | None


def caller_of(tenant: Tenant | None, ctx: ToolContext[Any]) -> CallerId:
    named = tenant(ctx) if callable(tenant) else tenant
    return CallerId(
        as_name(named, "The tenant"), as_name(ctx.user, "ctx.user"), as_name(ctx.run_id, "ctx.run_id")
    )


def as_name(value: Any, what: str) -> str | None:
    """Convert an id to text, so that the number 7 and the string "7" name the same caller."""
    if value is None or type(value) is str:
        return value
    if not Canonical(value).is_json:  # different secrets or models can have the same text
        raise ToolDefinitionError(f"{what} must be text, a number or a UUID, not a {type(value).__name__}.")
    plain = to_plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain)


def context_entries(ctx: ToolContext[Any]) -> dict[str, Any]:
    """The context's values other than the caller: the entries of `state`, and a subclass's own fields."""
    state = ctx.state if isinstance(ctx.state, Mapping) else {"": ctx.state}
    entries = {f"state[{key!r}]": value for key, value in state.items()}
    if type(ctx) is not ToolContext:
        fields = {field.name: getattr(ctx, field.name, None) for field in dataclasses.fields(ctx)}
        added = fields | getattr(ctx, "__dict__", {})
        entries |= {name: value for name, value in added.items() if name not in _CONTEXT_FIELDS}
    return entries


def carries_state(fn: Any) -> bool:
    """Whether a callable holds data besides its code: a method, callable object, closure or partial."""
    if inspect.isfunction(fn):
        return fn.__closure__ is not None
    if inspect.isbuiltin(fn):
        return not (fn.__self__ is None or inspect.ismodule(fn.__self__))
    return not inspect.isclass(fn)


def fixed_values(spec: ToolSpec) -> dict[str, Any]:
    """The values of the fixed and hidden parameters."""
    hidden = spec.options.get("hide", ())
    defaults = {each.name: each.default for each in spec.interface.parameters if each.name in hidden}
    return defaults | dict(spec.fixed)


def why_stateful(spec: ToolSpec) -> str | None:
    """The reason why a tool may hold one tenant's data, or None."""
    if carries_state(spec.interface.fn):
        return "is a method, a callable object, a closure or a partial"
    if any(map(carries_state, spec.inject.values())):
        return "has an injector that is a method, a callable object, a closure or a partial"
    return None if Canonical(fixed_values(spec)).is_data else "has a fixed or hidden value with no JSON form"


def require_tenant(spec: ToolSpec) -> None:
    """Raise for a stateful tool. A shared store could not tell it from the same tool of another tenant."""
    if holder := why_stateful(spec):
        raise ToolDefinitionError(
            f"Tool {spec.name!r} {holder}, so it may be one tenant's, in records that others share. "
            'Name the tenant: Executor(tenant="main") if there is only one, or tenant=lambda ctx: ...'
        )
