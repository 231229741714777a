"""What travels to a worker: a tool's name, its JSON arguments, and the context that it needs."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from toolrail._core.failures import log_failure
from toolrail._core.invocation import Invocation
from toolrail._core.steps.fingerprint import Fingerprint
from toolrail._data.calls import ToolCall
from toolrail._data.context import ToolContext
from toolrail._data.errors import InvalidArguments
from toolrail._results import to_plain
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._tools.registry import Registry
from toolrail._tools.spec import ToolSpec
from toolrail.remote._context import Withheld, read_context, write_context
from toolrail.remote._values import Refusal, is_json, portable, restored

FORMAT_VERSION = 1

_digests: WeakKeyDictionary[ToolSpec, str] = WeakKeyDictionary()


def write_request(call: Invocation, state_keys: Collection[str] | None) -> str:
    spec = call.spec
    injected = portable(call.injected)
    remade = {name: value for name, value in call.injected.items() if name not in injected}
    request = {
        "format": FORMAT_VERSION,
        "tool": spec.name,
        "definition": _digest(spec),
        **_arguments(call),
        "injected": injected,
        "remade": {name: _digest_of_data(value) for name, value in remade.items()},
    }
    # The worker makes for itself the injected values that cannot travel, and needs the context to do so.
    if readers := [spec.fn] * spec.takes_context + [spec.inject[name] for name in remade]:
        request["context"] = write_context(call.ctx, readers, state_keys)
    return json.dumps(request)


def read_request(text: str, registry: Registry) -> Invocation:
    """Give the call, ready to run, or raise `Refusal`."""
    request = json.loads(text)
    if request["format"] != FORMAT_VERSION:
        raise Refusal(f"The caller writes format {request['format']}, and the worker reads {FORMAT_VERSION}.")
    spec = registry.specs.get(request["tool"])
    if spec is None or not spec.policy.remote:
        raise Refusal("The worker has no such tool marked remote=True.")
    if _digest(spec) != request["definition"]:
        raise Refusal("The worker's definition of it differs from the caller's. Deploy the same version.")
    ctx = read_context(request["context"]) if "context" in request else None
    try:
        call = _validated(spec, request, ctx)
    except InvalidArguments as error:
        raise Refusal(f"The worker's validation refused what the caller's accepted. {error}") from None
    call.injected = restored(request["injected"])
    for name, digest in request["remade"].items():
        call.injected[name] = _inject_again(call, name, digest)
    return call


def _inject_again(call: Invocation, name: str, digest: str | None) -> Any:
    try:
        value = run_blocking(BLOCKING.call(call.spec.inject[name], call.ctx))
    except Exception as error:
        log_failure(call, "An injector", error)
        reason = error if isinstance(error, Withheld) else "The details were logged."
        raise Refusal(f"A value that is injected into it could not be made. {reason}") from None
    # An injector that reads a global or a context variable could name another tenant here.
    if digest is not None and _digest_of_data(value) != digest:
        raise Refusal("A value that is injected into it differs on the worker. Make it from the context.")
    return value


def _digest_of_data(value: Any) -> str | None:
    """None for a secret or a live object, of which each process may have its own."""
    fingerprint = Fingerprint(value)
    return fingerprint.digest if fingerprint.exact and not hasattr(value, "get_secret_value") else None


def _digest(spec: ToolSpec) -> str:
    """Covers what gives a call its meaning. Training may reword a description, so those are left out."""
    if spec not in _digests:
        schema = spec.json_schema()
        for part in (schema, *schema.get("properties", {}).values()):
            if isinstance(part, dict):
                part.pop("description", None)
        hidden = (sorted(spec.fixed), sorted(spec.inject), spec.takes_context)
        _digests[spec] = Fingerprint(schema, spec.result_schema(), spec.llm_to_python, hidden).digest
    return _digests[spec]


def _arguments(call: Invocation) -> dict[str, Any]:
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
        if (
            Fingerprint(_validated(call.spec, parts, None).arguments).digest
            == Fingerprint(call.arguments).digest
        ):
            return parts
    raise Refusal("Its arguments would not be the same after a trip through JSON. Give them as JSON values.")


def _validated(spec: ToolSpec, parts: Mapping[str, Any], ctx: ToolContext | None) -> Invocation:
    call = Invocation(ToolCall(spec.name, parts["arguments"], None, parts["positional"]), ctx, BLOCKING)
    call.spec = spec
    call.sent = call.given = spec.parser.parse(parts["arguments"], parts["positional"])[0]
    for changes in parts["revisions"]:
        call.revise(changes)
    return call
