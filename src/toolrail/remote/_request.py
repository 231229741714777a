"""What travels to a worker: a tool's name, its JSON arguments, and the context that it needs."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from toolrail._data.calls import ToolCall
from toolrail._data.context import ToolContext
from toolrail._data.errors import InvalidArguments, ToolrailError
from toolrail._definition.registry import Registry
from toolrail._definition.spec import ToolSpec
from toolrail._policies.fingerprint import Fingerprint
from toolrail._policies.invocation import Invocation
from toolrail._runtime.blocking import BLOCKING
from toolrail._schema.results import to_plain

FORMAT_VERSION = 1

_SCALARS = (str, int, float, bool, type(None))
_FROM_TEXT: dict[type, Callable[[str], Any]] = {
    UUID: UUID,
    Decimal: Decimal,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
}
_READERS = {cls.__name__: read for cls, read in _FROM_TEXT.items()}
_DEEPEST = 40

_digests: WeakKeyDictionary[ToolSpec, str] = WeakKeyDictionary()


class Refusal(ToolrailError):
    """Why a call cannot go to a worker, or why a worker will not start it."""


def write_request(call: Invocation, state_keys: Collection[str] | None) -> str:
    spec, ctx = call.spec, call.ctx
    injected = _portable(call.injected)
    request = {
        "format": FORMAT_VERSION,
        "tool": spec.name,
        "definition": _digest(spec),
        **_arguments(call),
        "injected": injected,
    }
    # The worker makes for itself the injected values that cannot travel, and needs the context to do so.
    if spec.takes_context or len(injected) < len(spec.inject):
        state = _portable({k: v for k, v in ctx.state.items() if state_keys is None or k in state_keys})
        caller = _portable({"run_id": ctx.run_id, "user": ctx.user})
        if len(caller) < 2:
            raise Refusal("ctx.user and ctx.run_id must be text, numbers or UUIDs to go to a worker.")
        withheld = [str(key) for key in ctx.state if key not in state]
        request["context"] = {"caller": caller, "state": state, "withheld": withheld}
    return json.dumps(request)


def read_request(text: str, registry: Registry) -> Invocation:
    """Give the call, with the injected values that came with it, or raise `Refusal`."""
    request = json.loads(text)
    if request["format"] != FORMAT_VERSION:
        raise Refusal(f"The caller writes format {request['format']}, and the worker reads {FORMAT_VERSION}.")
    spec = registry.specs.get(request["tool"])
    if spec is None or not spec.policy.remote:
        raise Refusal("The worker has no such tool marked remote=True.")
    if _digest(spec) != request["definition"]:
        raise Refusal("The worker's definition of it differs from the caller's. Deploy the same version.")
    ctx = ToolContext()
    if context := request.get("context"):
        ctx = ToolContext(**_restored(context["caller"]), state=_State(context))
    try:
        call = _validated(spec, request, ctx)
    except InvalidArguments as error:
        raise Refusal(f"The worker's validation refused what the caller's accepted. {error}") from None
    call.injected = _restored(request["injected"])
    return call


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
    if _is_json(parts):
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
    call.sent, _ = spec.parser.parse(parts["arguments"], parts["positional"])
    for changes in parts["revisions"]:
        call.revise(changes)
    return call


def _is_json(value: Any, depth: int = _DEEPEST) -> bool:
    """Whether JSON gives back exactly this, types included."""
    if type(value) is dict and all(type(key) is str for key in value):
        value = list(value.values())
    if type(value) is not list:
        return type(value) in _SCALARS
    return depth > 0 and all(type(item) in _SCALARS or _is_json(item, depth - 1) for item in value)


def _portable(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Those of the values that can travel unchanged, each with the name of its type."""
    return {
        name: [type(value).__name__, str(value) if type(value) in _FROM_TEXT else value]
        for name, value in values.items()
        if type(name) is str and (type(value) in _FROM_TEXT or _is_json(value))
    }


def _restored(values: Mapping[str, list[Any]]) -> dict[str, Any]:
    return {name: _READERS[cls](value) if cls in _READERS else value for name, (cls, value) in values.items()}


class _State(dict[str, Any]):
    """`ctx.state` on a worker. An entry that stayed with the caller must not pass for an absent one."""

    def __init__(self, context: Mapping[str, Any]) -> None:
        super().__init__(_restored(context["state"]))
        self._withheld = context["withheld"]

    def __contains__(self, key: object) -> bool:
        present = super().__contains__(key)
        if not present and key in self._withheld:
            raise ToolrailError(
                f"ctx.state[{key!r}] stayed with the caller: it is not JSON, or not in CeleryRemote(state=)."
            )
        return present

    def __missing__(self, key: str) -> Any:
        self.__contains__(key)
        raise KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)
