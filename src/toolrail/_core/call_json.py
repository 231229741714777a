"""A call's arguments as JSON: for people to read, and for a store to keep."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from toolrail._core.digests import Canonical
from toolrail._core.state import CallState
from toolrail._data.calls import ToolCall
from toolrail._data.errors import InvalidArguments
from toolrail._results import plain_arguments
from toolrail._results.plain import SCALARS


def shown_arguments(call: CallState, convert: Callable[[Any], Any] = plain_arguments) -> dict[str, Any]:
    """The arguments for people to read: the ones sent, then the defaults, with secrets masked."""
    values = {**call.given, **call.arguments}
    is_flat = SCALARS.issuperset(map(type, values.values()))
    is_known_data = call.identity is not None and call.identity.is_data and not call.revisions
    # Converting an object may consume it, as with an iterator, so a copy is converted.
    if not (is_flat or is_known_data or Canonical(values).is_data):
        spare = call.spare_arguments() if _is_data(call.request) else {}
        for name, value in values.items():
            if not Canonical(value).is_data:
                copy = spare.get(name, value)
                values[name] = f"<{type(value).__name__}>" if copy is value else copy
    return call.spec.redact(convert(values), values)


def stored_request(call: CallState) -> dict[str, Any] | None:
    """The request as JSON, or None if JSON would change its meaning, as it would for a secret."""
    if not _is_data(call.request):
        return None
    original = _parts(call.request)
    arguments, positional = plain = plain_arguments(original)
    is_faithful = Canonical(original).is_json and plain == original
    with suppress(InvalidArguments):
        if not is_faithful:
            again = Canonical(call.spec.parser.parse(arguments, positional)[0])
            is_faithful = again.is_data and again.text == Canonical(call.sent).text
    return {"arguments": arguments, "positional": positional} if is_faithful else None


def _parts(request: ToolCall) -> list[Any]:
    arguments = request.arguments
    return [arguments if isinstance(arguments, str) else dict(arguments), list(request.positional)]


def _is_data(request: ToolCall) -> bool:
    return Canonical(_parts(request)).is_data
