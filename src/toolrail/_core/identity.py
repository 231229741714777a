"""When two calls are the same call, and what a waiting call is bound to."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from toolrail._core.caller import context_entries
from toolrail._core.digests import Canonical, digest
from toolrail._core.state import CallState
from toolrail._data.errors import InvalidArguments
from toolrail._tools.spec import ToolSpec


class Identity(NamedTuple):
    """The digests of one validated call."""

    arguments: str
    """Of the tool and its arguments, in the order sent."""
    match: str
    """Of the caller, the tool and the arguments in any order. An unknown outcome blocks these calls."""
    likeness: str
    """Of all that the tool can see. Such a call may stand for a resume."""


def identity_of(call: CallState) -> Identity:
    values = dict(call.spec.defaults) | (call.parse_again() if call.started else call.sent)
    ordered = Canonical(values)
    if not (ordered.is_data and call.spec.parser.is_repeatable):
        # Validation may give other values each time, so the call counts as it was sent.
        with suppress(InvalidArguments):
            sent = call.spec.parser.unvalidated(call.request.arguments, call.request.positional)
            values = dict(sorted({**call.spec.defaults, **sent}.items()))
            ordered = Canonical(values)
    exact = ordered if ordered.is_data else Canonical(values, by_identity=True)
    arguments = digest(call.name, ordered.text)
    match = digest(call.caller, call.name, Canonical(values, sort_keys=True).text)
    return Identity(arguments, match, digest(exact.text, _hidden_values(call)))


def match_of(call: CallState) -> str:
    """As `Identity.match`, for the arguments after guards and edits."""
    match = (call.identity or identity_of(call)).match
    if not call.revisions:
        return match
    values = (
        call.arguments if call.spec.parser.is_repeatable else {**call.spec.defaults, **call.unvalidated()}
    )
    return digest(call.caller, call.name, Canonical(dict(values), sort_keys=True).text)


def sent_digest(call: CallState) -> str:
    """A digest of the request as it was spelled, which no deploy can change."""
    request = call.request
    arguments = request.arguments
    if type(arguments) is not str:
        arguments = Canonical(dict(arguments) if isinstance(arguments, Mapping) else arguments).text
    return digest(str(request.name), arguments, request.positional and Canonical(request.positional).text)


def _hidden_values(call: CallState) -> str:
    """All that the tool gets besides its arguments."""
    spec = call.spec
    if not (spec.fixed or spec.inject or spec.takes_context):
        return ""
    values = [dict(spec.fixed), dict(call.injected), _context(call) if call.reads_context else None]
    return _without_key(call, Canonical(values, by_identity=True).text)


def binding_of(call: CallState) -> dict[str, str]:
    """A digest, by name, of each value that must be the same when a call is resumed.

    These are the injected values. With no tenant named, the fixed values and the context may be all that
    tells tenants apart, so they count too.
    """
    spec = call.spec
    if not (spec.inject or spec.fixed or spec.takes_context or "hide" in spec.options):
        return {}
    values = {f"the injected {name}": value for name, value in call.injected.items()}
    if call.caller.tenant is None:
        values |= {f"the fixed {name}": value for name, value in _fixed(call.spec).items()}
        if call.reads_context or not Canonical(dict(call.injected)).is_data:
            values |= {f"ctx.{name}": value for name, value in context_entries(call.ctx).items()}
    forms = {name: Canonical(value, sort_keys=True) for name, value in values.items()}
    return {name: digest(_without_key(call, form.text)) for name, form in forms.items()}


def _fixed(spec: ToolSpec) -> dict[str, Any]:
    hidden = spec.options.get("hide", ())
    defaults = {each.name: each.default for each in spec.interface.parameters if each.name in hidden}
    return defaults | dict(spec.fixed)


def _context(call: CallState) -> list[Any]:
    return [call.caller.run_id, sorted(context_entries(call.ctx).items(), key=lambda entry: entry[0])]


def _without_key(call: CallState, text: str) -> str:
    """An injected idempotency key differs between any two calls, and says nothing about the caller."""
    return text.replace(call.id, "")
