"""A parsed model reply: its calls, why it ended, and its stored form."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from toolrail._data.calls import Stop, ToolCall, ToolResult, Turn
from toolrail._data.errors import InvalidArguments, StoreError, ToolrailError
from toolrail.providers._wire import json_object, plain, without_nulls

_FORMAT = 1
_PLAIN_FIELDS = ("text", "stop", "model", "written_names", "strict")
_OPTIONAL_FIELDS = ("id", "usage", "stop_reason", "next_request", "unanswered")

Path = list[str | int]
Finish = Literal["done", "paused", "cut", "malformed", "discarded", "unknown"]

ENDED_EARLY = "the stream ended early"

# One table for all APIs, since gateways and frameworks relay one API's reasons in another's format.
_REASONS: dict[Finish, str] = {
    "done": "stop end_turn stop_sequence eos eos_token end complete completed idle load unload "
    "tool_calls tool_call tool_use function_call requires_action finish_reason_unspecified",
    "paused": "pause_turn compaction",
    "cut": "length model_length max_tokens max_output_tokens model_context_window_exceeded server_timeout "
    "incomplete abort cancelled error network_error insufficient_system_resource budget_exceeded "
    "continuation requires_continuation",
    "malformed": "malformed_function_call unexpected_tool_call malformed_tool_use",
    "discarded": "content_filter content_filtered guardrail_intervened refusal sensitive error_toxic "
    "schema_enforcement_failed malformed_model_output malformed_response safety recitation language other "
    "blocklist prohibited_content spii image_safety image_prohibited_content image_recitation image_other "
    "no_image too_many_tool_calls missing_thought_signature escalation pup_limited_disabled model_armor",
}
_MEANINGS: dict[str, Finish] = {
    **{reason: finish for finish, reasons in _REASONS.items() for reason in reasons.split()},
    ENDED_EARLY: "cut",
}


def classify_finish(reason: object) -> Finish:
    """Classifies a finish reason of any API, given as text in either case, an SDK's enum or None.

    After "cut" the last call may be incomplete. After "malformed" or "discarded" no call may run.
    """
    if not reason:
        return "done"
    if type(reason) is str and reason in _MEANINGS:
        return _MEANINGS[reason]
    return _MEANINGS.get(str(getattr(reason, "value", reason)).lower(), "unknown")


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
    """The tool names as the model wrote them, if `calls` has different ones."""
    strict: bool | None = None
    """Whether the request's tool list was rendered with `strict`, if that is known."""
    made_ids: frozenset[str] = frozenset()
    """The call ids that toolrail generated. They are not stored."""
    id: str | None = None
    """The API's own id for the reply. This field and those below are copied to the `Turn`."""
    usage: dict[str, Any] | None = None
    stop_reason: str | None = None
    next_request: dict[str, Any] = field(default_factory=dict)
    unanswered: list[Any] = field(default_factory=list)

    def turn(self, results: list[ToolResult], messages: list[Any], turn_id: str | None = None) -> Turn:
        """Returns this reply with its results. `turn_id` is set for a paused turn."""
        details = (self.id, self.usage, self.stop_reason, self.next_request, self.unanswered)
        return Turn(results, messages, self.text, self.stop, turn_id, *details)

    def answers(self, results: Sequence[ToolResult]) -> Iterator[tuple[str | None, str, ToolResult]]:
        """Yields, for each call, its id, the name that the model called, and its result."""
        names = self.written_names
        for index, (call, result) in enumerate(zip(self.calls, results, strict=True)):
            yield call.id, names[index] if names else call.name, result

    def identify(self, reply_id: Any, usage: Any) -> None:
        """Set the reply's id and its usage, which is a dict or an SDK object."""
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
            call.refusal = InvalidArguments(f"The reply was stopped ({reason}), so this call did not run.")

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
        echo = _bytes_to_text(data["echo"], [], [])  # makes a copy, which the loop edits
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


def refuse_as_cut(call: ToolCall, reason: object) -> None:
    call.refusal = InvalidArguments(
        f"The reply was cut off ({reason}) and this call may be incomplete, so it did not run. "
        "Send it again, with shorter arguments or fewer calls at once."
    )


def _call_to_json(call: ToolCall) -> dict[str, Any]:
    arguments = call.arguments if isinstance(call.arguments, str) else dict(call.arguments)
    refusal = None if call.refusal is None else str(call.refusal)
    return {"name": call.name, "arguments": arguments, "id": call.id, "refusal": refusal}


def _call_from_json(name: str, arguments: Any, id: str | None, refusal: str | None) -> ToolCall:
    return ToolCall(name, arguments, id, refusal=None if refusal is None else InvalidArguments(refusal))


def _bytes_to_text(value: Any, path: Path, blobs: list[Path]) -> Any:
    """Encodes bytes, such as signatures. Their paths go in `blobs`, where a model cannot forge one."""
    if isinstance(value, bytes):
        blobs.append(path)
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return {key: _bytes_to_text(item, [*path, key], blobs) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_bytes_to_text(item, [*path, index], blobs) for index, item in enumerate(value)]
    return value
