"""A parsed model reply, and its stored form."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolrail._data.calls import Stop, ToolCall, ToolResult, Turn
from toolrail._data.errors import InvalidArguments, StoreError, ToolrailError
from toolrail.providers._finish import ENDED_EARLY, classify_finish
from toolrail.providers._wire import json_object, plain, without_nulls

_FORMAT = 1
_PLAIN_FIELDS = ("text", "stop", "model", "written_names", "strict")
_OPTIONAL_FIELDS = ("id", "usage", "stop_reason", "next_request", "unanswered")

Path = list[str | int]


class ReplyError(ToolrailError):
    """A reply or stream is malformed, is another provider's, or reports that the request failed."""


@dataclass(slots=True)
class Reply:
    """A parsed model reply."""

    echo: list[Any]
    """The model's own turn, unchanged, as plain messages to append."""
    calls: list[ToolCall]
    text: str = ""
    """What the model said."""
    stop: Stop = "done"
    model: str | None = None
    """Set by a provider whose answers depend on the model."""
    written_names: list[str] | None = None
    """The names that the model called, when `calls` has other ones."""
    strict: bool | None = None
    """Whether the request's tool list was rendered with `strict`, if that is known."""
    made_ids: frozenset[str] = frozenset()
    """The call ids that toolrail made up. They are not stored."""
    id: str | None = None
    """The API's own id for the reply. This field and those below are handed on in the `Turn`."""
    usage: dict[str, Any] | None = None
    stop_reason: str | None = None
    next_request: dict[str, Any] = field(default_factory=dict)
    unanswered: list[Any] = field(default_factory=list)

    def turn(self, results: list[ToolResult], messages: list[Any], turn_id: str | None = None) -> Turn:
        """This reply with its calls answered. `turn_id` is set for a paused turn."""
        details = (self.id, self.usage, self.stop_reason, self.next_request, self.unanswered)
        return Turn(results, messages, self.text, self.stop, turn_id, *details)

    def answers(self, results: Sequence[ToolResult]) -> Iterator[tuple[str | None, str, ToolResult]]:
        """For each call: its id, the name that the model called, and its result."""
        names = self.written_names or [call.name for call in self.calls]
        return zip([call.id for call in self.calls], names, results, strict=True)

    def identify(self, reply_id: Any, usage: Any) -> None:
        """Keep the reply's id and its usage, which is a dict or an SDK object."""
        self.id = reply_id if reply_id and isinstance(reply_id, str) else None
        if isinstance(usage, dict) or hasattr(usage, "model_dump"):
            self.usage = without_nulls(plain(usage)) or None

    def end(self, reason: Any, ends_in_call: bool) -> None:
        """Apply the API's finish reason. `ends_in_call` says whether the reply's last part is a call."""
        self.stop_reason = reason if reason and reason != ENDED_EARLY else None
        finish = classify_finish(reason)
        if finish == "done" and reason != "stop_sequence":
            return
        # Whole JSON text shows that a call is complete. An object that the server parsed does not.
        unproven = ends_in_call and not (self.calls and isinstance(self.calls[-1].arguments, str))
        if finish == "cut":
            self.cut_off(reason, ends_in_call)
        elif finish == "paused":
            self.stop = "paused"
        elif finish in ("discarded", "malformed"):
            self.discard(reason)
            if finish == "malformed" and not self.calls:
                self.stop = "malformed"
        elif finish == "unknown" or unproven:
            self.cut_off(reason, unproven)

    def cut_off(self, reason: object, ends_in_call: bool) -> None:
        """Mark the reply as ended early, and refuse each call that may be incomplete.

        A call at the very end is never trusted, since SDKs and servers close half-written JSON.
        """
        self.stop = "cut"
        for call in self.calls:
            unfinished = isinstance(call.arguments, str) and json_object(call.arguments) is None
            if unfinished or (ends_in_call and call is self.calls[-1]):
                refuse_as_cut(call, reason)

    def discard(self, reason: object) -> None:
        """Mark the reply as rejected by the API, and refuse all of its calls."""
        self.stop = "cut"
        for call in self.calls:
            refuse_as_discarded(call, reason)

    def to_json(self) -> dict[str, Any]:
        """Plain JSON data that `from_json` turns back into this reply."""
        blobs: list[Path] = []
        return {
            "format": _FORMAT,
            "echo": _bytes_to_text(self.echo, [], blobs),
            "blobs": blobs,
            "calls": [_call_to_json(call) for call in self.calls],
            **{key: getattr(self, key) for key in (*_PLAIN_FIELDS, *_OPTIONAL_FIELDS)},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Reply":
        if data.get("format") != _FORMAT:
            raise StoreError(
                f"A stored reply has format {data.get('format')!r}; this version reads {_FORMAT}."
            )
        echo = _bytes_to_text(data["echo"], [], [])  # a copy, since the blobs are put back in place
        for *path, last in data["blobs"]:
            holder = echo
            for step in path:
                holder = holder[step]
            holder[last] = base64.b64decode(holder[last])
        calls = [_call_from_json(**call) for call in data["calls"]]
        optional = {key: data[key] for key in _OPTIONAL_FIELDS if key in data}
        return cls(echo, calls, **{key: data[key] for key in _PLAIN_FIELDS}, **optional)


def stream_error(error: object) -> ReplyError:
    return ReplyError(f"The stream reported an error: {error}")


def refuse_as_discarded(call: ToolCall, reason: object) -> None:
    call.refusal = InvalidArguments(f"The reply was stopped ({reason}), so this call did not run.")


def refuse_as_cut(call: ToolCall, reason: object) -> None:
    call.refusal = InvalidArguments(
        f"The reply was cut off ({reason}) and this call may be incomplete, so it did not run. "
        "Send it again, with shorter arguments or fewer calls at once."
    )


def _call_to_json(call: ToolCall) -> dict[str, Any]:
    return {
        "name": call.name,
        "arguments": call.arguments if isinstance(call.arguments, str) else dict(call.arguments),
        "id": call.id,
        "refusal": None if call.refusal is None else str(call.refusal),
    }


def _call_from_json(name: str, arguments: Any, id: str | None, refusal: str | None) -> ToolCall:
    return ToolCall(name, arguments, id, refusal=None if refusal is None else InvalidArguments(refusal))


def _bytes_to_text(value: Any, path: Path, blobs: list[Path]) -> Any:
    """Signatures are bytes in some SDKs. Their places are listed apart, where no model can forge one."""
    if isinstance(value, bytes):
        blobs.append(path)
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return {key: _bytes_to_text(item, [*path, key], blobs) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_bytes_to_text(item, [*path, index], blobs) for index, item in enumerate(value)]
    return value
