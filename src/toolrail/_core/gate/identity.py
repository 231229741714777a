"""The digests by which calls are compared. A record stores these:

Field     Covers                                    Used to
id        the tenant, the user and the key          find the record of an idempotency key
sent      the raw request                           check that a reused key is for the same call
digest    the validated arguments, in order         do the same, if the request is spelled differently
match     the caller and the arguments, unordered   block equal calls after an unknown outcome
likeness  everything that the tool receives         let an equal call use an existing approval
binding   each injected value                       check that a resume has the same values
once      `match`, or the `once` rule's value       let only one call take effect
"""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from toolrail._core.caller import context_entries, fixed_values
from toolrail._core.digests import Canonical, Identity, digest
from toolrail._core.failures import log_failure
from toolrail._core.state import CallState
from toolrail._data.errors import CallDenied, InvalidArguments
from toolrail._tools.spec import ToolSpec


def identity_of(call: CallState) -> Identity:
    values = dict(call.spec.defaults) | (call.parse_again() if call.started else call.sent)
    ordered, loose = Canonical(values), values
    is_data = ordered.is_data
    if not (is_data and call.spec.parser.is_repeatable):
        # Validation may return different values each time, so compare the arguments as they were sent.
        with suppress(InvalidArguments):
            sent = call.spec.parser.unvalidated(call.request.arguments, call.request.positional)
            values, validated = dict(sorted({**call.spec.defaults, **sent}.items())), values
            ordered, loose = Canonical(values), _respelled(values, validated)
    arguments = digest(call.name, ordered.digest)
    exact = arguments if ordered.is_data else Canonical(values, by_identity=True).digest
    return Identity(arguments, _match(call, loose), digest(exact, _hidden_values(call)), is_data)


def match_of(call: CallState) -> str:
    """Like `Identity.match`, but for the arguments after guards and edits."""
    if not call.revisions:
        return (call.identity or identity_of(call)).match
    values = dict(call.arguments)
    if not call.spec.parser.is_repeatable:
        values = _respelled({**call.spec.defaults, **call.unvalidated()}, values)
    return _match(call, values)


def _match(call: CallState, values: dict[str, Any]) -> str:
    return digest(call.caller, call.name, Canonical(values, sort_keys=True).digest)


def _respelled(sent: Any, validated: Any) -> Any:
    """Normalize raw arguments: write each number one way, and drop fields that equal their default."""
    if type(validated) in (int, float, Decimal):
        with suppress(InvalidOperation):
            return Decimal(str(sent))
    if isinstance(sent, list | tuple) and isinstance(validated, list | tuple) and len(sent) == len(validated):
        return list(map(_respelled, sent, validated))
    if not isinstance(sent, dict):
        return sent
    if isinstance(validated, dict):
        return {name: _respelled(value, validated.get(name)) for name, value in sent.items()}
    fields = getattr(type(validated), "__pydantic_fields__", {})
    return {
        name: _respelled(value, getattr(validated, name, None)) if name in fields else value
        for name, value in sent.items()
        if name not in fields or value != fields[name].default
    }


def sent_digest(call: CallState) -> str:
    """A digest of the raw request. Unlike validated arguments, it cannot change with a deploy."""
    request = call.request
    return Canonical([request.name, request.arguments, request.positional]).digest


def _hidden_values(call: CallState) -> str:
    """Everything that the tool receives besides its arguments."""
    spec = call.spec
    if not _has_hidden_values(spec):
        return ""
    values = [fixed_values(spec), dict(call.injected), _context(call) if call.reads_context else None]
    return _without_key(call, Canonical(values, by_identity=True).text)


def binding_of(call: CallState) -> dict[str, str]:
    """A digest, by name, of each value that must be the same when a call is resumed.

    These are the injected values. With no tenant named, the fixed values and the context may be all that
    tells tenants apart, so they count too.
    """
    spec = call.spec
    if not _has_hidden_values(spec):
        return {}
    values = {f"the injected {name}": value for name, value in call.injected.items()}
    if call.caller.tenant is None:
        values |= {f"the fixed {name}": value for name, value in fixed_values(spec).items()}
        if call.reads_context or not Canonical(dict(call.injected)).is_data:
            values |= {f"ctx.{name}": value for name, value in context_entries(call.ctx).items()}
    forms = {name: Canonical(value, sort_keys=True) for name, value in values.items()}
    return {name: digest(_without_key(call, form.text)) for name, form in forms.items()}


def _has_hidden_values(spec: ToolSpec) -> bool:
    return bool(spec.inject or spec.fixed or spec.takes_context or "hide" in spec.options)


def _context(call: CallState) -> list[Any]:
    return [call.caller.run_id, sorted(context_entries(call.ctx).items(), key=lambda entry: entry[0])]


def _without_key(call: CallState, text: str) -> str:
    """Remove the idempotency key from injected values, since it differs between any two calls."""
    return text.replace(call.id, "")


async def once_value(call: CallState) -> str | None:
    """The call's `once` value, computed after edits so that none bypasses it. A failing rule denies."""
    rule = call.spec.policy.once
    if not callable(rule):
        return digest("once", match_of(call)) if rule else None
    try:
        value = await call.runtime.call(rule, call.arguments, call.ctx)
        if value is None or not Canonical(value).is_data:
            raise TypeError(f"The rule gave a {type(value).__name__}, not a value such as an id.")
    except Exception as error:
        log_failure(call, "The `once` rule", error)
        raise CallDenied(f"{call.name} was not run: its `once` rule failed.") from error
    return digest("once", call.caller.tenant, call.name, Canonical(value, sort_keys=True).text)
