"""The request that a caller sends to a worker.

A worker runs what the caller validated, or refuses the call. Python objects cannot be sent, so the worker
rebuilds them from the JSON arguments and its own definition of the tool. It then compares each value that
the function will get with the caller's digest of that value.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from toolrail._core.caller import fixed_values
from toolrail._core.digests import Canonical, digest
from toolrail._core.failures import log_failure, logger
from toolrail._core.state import CallState
from toolrail._data.calls import ToolCall
from toolrail._data.context import ToolContext
from toolrail._data.errors import InvalidArguments
from toolrail._results import plain_arguments
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._tools.registry import Registry
from toolrail._tools.scopes import Scope
from toolrail._tools.spec import ToolSpec
from toolrail.remote._context import NotSent, read_context, write_context
from toolrail.remote._generated import generated_values, set_generated_values
from toolrail.remote._values import CallRefused, is_json, portable, restored

FORMAT_VERSION = 2

_ADVICE = {
    "argument": "Its arguments differ on the worker. A validator must give the same value on both sides.",
    "fixed": "A value that is fixed in it differs on the worker. Deploy the same, or use a scoped injector.",
    "injected": "A value that is injected into it differs on the worker. Make it from the context, or use a "
    "scoped injector.",
}

_definitions: WeakKeyDictionary[ToolSpec, str] = WeakKeyDictionary()
_fixed: WeakKeyDictionary[ToolSpec, dict[str, str]] = WeakKeyDictionary()


def write_request(call: CallState, state_keys: Collection[str]) -> str:
    spec = call.spec
    injected = portable(call.injected)
    request = {
        "format": FORMAT_VERSION,
        "tool": spec.name,
        "definition": _definition_digest(spec),
        "key": call.id,
        **_arguments(call),
        "generated": generated_values(call),
        "injected": injected,
        "scoped": list(call.scopes),
        "digests": _value_digests(call),
    }
    # The worker runs the injectors whose values cannot be sent, and they need the context.
    if spec.takes_context or len(injected) < len(spec.inject):
        request["context"] = write_context(call.ctx, state_keys)
    return json.dumps(request)


def read_request(text: str, registry: Registry) -> CallState:
    """Return the call, ready to run, or raise `CallRefused`."""
    request = json.loads(text)
    if request["format"] != FORMAT_VERSION:
        raise CallRefused(
            f"The caller writes format {request['format']}, and the worker reads {FORMAT_VERSION}."
        )
    spec = registry.specs.get(request["tool"])
    if spec is None or not spec.policy.remote:
        raise CallRefused("The worker has no such tool marked remote=True.")
    if _definition_digest(spec) != request["definition"]:
        raise CallRefused("The worker's definition of it differs from the caller's. Deploy the same version.")
    ctx = read_context(request["context"]) if "context" in request else None
    try:
        call = _validated(spec, request, ctx)
    except InvalidArguments as error:
        raise CallRefused(f"The worker's validation refused what the caller's accepted. {error}") from None
    call.id = request["key"]
    set_generated_values(call, request["generated"])
    call.scopes = {name: Scope(spec.inject[name]) for name in request["scoped"]}
    call.injected = injected = restored(request["injected"])
    injected |= {name: _inject(call, name) for name in spec.inject if name not in (*injected, *call.scopes)}
    _require_same(call, request["digests"])
    return call


def _value_digests(call: CallState) -> dict[str, str]:
    """A digest of each value that the function will get, salted by the call's id, as it may be a secret."""
    digests = {f"argument {name}": Canonical(value).digest for name, value in call.arguments.items()}
    digests |= {f"injected {name}": _hidden_digest(value) for name, value in call.injected.items()}
    return {label: digest(call.id, each) for label, each in (digests | fixed_digests(call.spec)).items()}


def fixed_digests(spec: ToolSpec) -> dict[str, str]:
    """Computed once in each process, since a fixed value may be large, or a cache that its tool fills."""
    if spec not in _fixed:
        _fixed[spec] = {f"fixed {name}": _hidden_digest(value) for name, value in fixed_values(spec).items()}
    return _fixed[spec]


def _hidden_digest(value: Any) -> str:
    """A value that holds a live object, such as a client, is each process's own, so only its type counts."""
    form = Canonical(value, sort_keys=True)
    return form.digest if form.is_data else type(value).__name__


def _require_same(call: CallState, callers: Mapping[str, str]) -> None:
    if differing := sorted({label for label, _ in _value_digests(call).items() ^ callers.items()}):
        # Only the log gets the names, since the model must not learn of a hidden parameter.
        logger.error("In a call of %s, these differ from the caller's: %s", call.name, ", ".join(differing))
        raise CallRefused(_ADVICE[differing[0].partition(" ")[0]])


def _definition_digest(spec: ToolSpec) -> str:
    """Covers all that gives a call its meaning. Training may reword descriptions, so those are left out."""
    if spec not in _definitions:
        schema = spec.json_schema()
        for part in (schema, *schema.get("properties", {}).values()):
            if isinstance(part, dict):
                part.pop("description", None)
        hidden = (sorted(spec.fixed), sorted(spec.inject), spec.takes_context)
        # The worker decides by these whether an exception makes the outcome unknown.
        policy = spec.policy
        raised = [sorted(cls.__qualname__ for cls in each) for each in (policy.unknown_on, policy.retry_on)]
        parts = [schema, spec.result_schema(), spec.llm_to_python, hidden, policy.idempotent, raised]
        _definitions[spec] = Canonical(parts, sort_keys=True).digest
    return _definitions[spec]


def _inject(call: CallState, name: str) -> Any:
    try:
        return run_blocking(BLOCKING.call(call.spec.inject[name], call.tools_context()))
    except Exception as error:
        log_failure(call, "An injector", error)
        reason = error if isinstance(error, NotSent) else "The details were logged."
        raise CallRefused(f"A value that is injected into it could not be made. {reason}") from None


def _arguments(call: CallState) -> dict[str, Any]:
    """The arguments and edits before validation, since a validator that converts must not convert twice."""
    request = call.request
    parts: dict[str, Any] = {
        "arguments": request.arguments if isinstance(request.arguments, str) else dict(request.arguments),
        "positional": list(request.positional),
        "revisions": [dict(changes) for changes in call.revisions],
    }
    if is_json(parts):
        return parts
    parts = dict(plain_arguments(parts))
    with suppress(InvalidArguments):
        again = _validated(call.spec, parts, None)
        set_generated_values(again, generated_values(call))
        form = Canonical(dict(again.arguments))
        if form.is_data and form.text == Canonical(dict(call.arguments)).text:
            return parts
    raise CallRefused(
        "Its arguments would not be the same after a trip through JSON. Give them as JSON values."
    )


def _validated(spec: ToolSpec, parts: Mapping[str, Any], ctx: ToolContext | None) -> CallState:
    call = CallState(ToolCall(spec.name, parts["arguments"], None, parts["positional"]), ctx, BLOCKING)
    call.spec = spec
    call.sent = call.given = spec.parser.parse(parts["arguments"], parts["positional"])[0]
    for changes in parts["revisions"]:
        call.revise(changes)
    return call
