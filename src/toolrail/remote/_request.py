"""What travels to a worker: a tool's name, its JSON arguments, and the context that it needs."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from toolrail._core.digests import Canonical, digest
from toolrail._core.failures import log_failure
from toolrail._core.state import CallState
from toolrail._data.calls import ToolCall
from toolrail._data.context import ToolContext
from toolrail._data.errors import InvalidArguments
from toolrail._results import to_plain
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._tools.registry import Registry
from toolrail._tools.scopes import Scope
from toolrail._tools.spec import ToolSpec
from toolrail.remote._context import NotSent, read_context, write_context
from toolrail.remote._values import CallRefused, is_json, portable, restored

FORMAT_VERSION = 2

_digests: WeakKeyDictionary[ToolSpec, str] = WeakKeyDictionary()


def write_request(call: CallState, state_keys: Collection[str]) -> str:
    spec = call.spec
    injected = portable(call.injected)
    remade = {name: value for name, value in call.injected.items() if name not in injected}
    request = {
        "format": FORMAT_VERSION,
        "tool": spec.name,
        "definition": _digest(spec),
        "key": call.id,
        **_arguments(call),
        "injected": injected,
        "remade": {name: _digest_of_data(value) for name, value in remade.items()},
        "scoped": list(call.scopes),
    }
    # The worker makes for itself the injected values that cannot travel, and needs the context to do so.
    if spec.takes_context or remade or call.scopes:
        request["context"] = write_context(call.ctx, state_keys)
    return json.dumps(request)


def read_request(text: str, registry: Registry) -> CallState:
    """Give the call, ready to run, or raise `CallRefused`."""
    request = json.loads(text)
    if request["format"] != FORMAT_VERSION:
        raise CallRefused(
            f"The caller writes format {request['format']}, and the worker reads {FORMAT_VERSION}."
        )
    spec = registry.specs.get(request["tool"])
    if spec is None or not spec.policy.remote:
        raise CallRefused("The worker has no such tool marked remote=True.")
    if _digest(spec) != request["definition"]:
        raise CallRefused("The worker's definition of it differs from the caller's. Deploy the same version.")
    ctx = read_context(request["context"]) if "context" in request else None
    try:
        call = _validated(spec, request, ctx)
    except InvalidArguments as error:
        raise CallRefused(f"The worker's validation refused what the caller's accepted. {error}") from None
    call.id = request["key"]
    call.injected = injected = restored(request["injected"])
    for name, expected in request["remade"].items():
        injected[name] = _inject_again(call, name, expected)
    call.scopes = {name: Scope(spec.inject[name]) for name in request["scoped"]}
    return call


def _inject_again(call: CallState, name: str, expected: str | None) -> Any:
    try:
        value = run_blocking(BLOCKING.call(call.spec.inject[name], call.tools_context()))
    except Exception as error:
        log_failure(call, "An injector", error)
        reason = error if isinstance(error, NotSent) else "The details were logged."
        raise CallRefused(f"A value that is injected into it could not be made. {reason}") from None
    # An injector that reads a global or a context variable could name another tenant here.
    if expected is not None and _digest_of_data(value) != expected:
        raise CallRefused("A value that is injected into it differs on the worker. Make it from the context.")
    return value


def _digest_of_data(value: Any) -> str | None:
    """None for a secret or a live object, of which each process may have its own."""
    form = Canonical(value, sort_keys=True)
    return digest(form.text) if form.is_data and not form.has_secret else None


def _digest(spec: ToolSpec) -> str:
    """Covers what gives a call its meaning. Training may reword a description, so those are left out."""
    if spec not in _digests:
        schema = spec.json_schema()
        for part in (schema, *schema.get("properties", {}).values()):
            if isinstance(part, dict):
                part.pop("description", None)
        hidden = (sorted(spec.fixed), sorted(spec.inject), spec.takes_context)
        # The worker decides by these whether an exception makes the outcome unknown.
        policy = spec.policy
        raised = [sorted(cls.__qualname__ for cls in each) for each in (policy.unknown_on, policy.retry_on)]
        parts = [schema, spec.result_schema(), spec.llm_to_python, hidden, policy.idempotent, raised]
        _digests[spec] = digest(Canonical(parts, sort_keys=True).text)
    return _digests[spec]


def _arguments(call: CallState) -> dict[str, Any]:
    """The arguments and edits as they first came, since a validator that converts must not convert twice."""
    request = call.request
    parts: dict[str, Any] = {
        "arguments": request.arguments if isinstance(request.arguments, str) else dict(request.arguments),
        "positional": list(request.positional),
        "revisions": [dict(changes) for changes in call.revisions],
    }
    if is_json(parts):
        return parts
    parts = dict(to_plain(parts))
    with suppress(InvalidArguments):
        again = Canonical(dict(_validated(call.spec, parts, None).arguments))
        if again.is_data and again.text == Canonical(dict(call.arguments)).text:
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
