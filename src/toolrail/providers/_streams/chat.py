"""Collects a Chat Completions stream, in the many forms that compatible servers and gateways send."""

from dataclasses import dataclass, field
from typing import Any

from toolrail.providers._base import CallListener, Provider
from toolrail.providers._call_ids import make_call_id
from toolrail.providers._reply import Reply, classify_finish, stream_error
from toolrail.providers._streams.blocks import StreamCollector
from toolrail.providers._streams.fragments import Fields, JsonFragments
from toolrail.providers._wire import get, json_text, make_call, plain, without, without_nulls

_PART_LISTS = ("reasoning_details", "thinking_blocks")
_CALL_KEYS = frozenset({"index", "id", "type", "function"})
_TEXT_KEYS = ("text", "thinking", "summary")


def finish_reason(choice: Any) -> Any:
    """OpenRouter and LiteLLM report some failures as "stop", with the real reason in another field."""
    key = "native_finish_reason"
    native = get(choice, key) or get(get(choice, "provider_specific_fields"), key)
    if native and classify_finish(native) not in ("done", "unknown"):
        return native
    return get(choice, "finish_reason")


@dataclass(slots=True)
class _StreamedCall:
    position: int
    sent_id: str | None
    id: str
    name: str = ""
    arguments: JsonFragments = field(default_factory=JsonFragments)
    extra: dict[str, Any] = field(default_factory=dict)
    announced: bool = False
    named_again: bool = False

    def is_ended_by(self, sent_id: str | None, name: str | None, piece: Any) -> bool:
        """Whether a fragment starts a new call. Some servers give all calls one index, or one id, or none."""
        if name and sent_id and self.sent_id and sent_id != self.sent_id:
            return True
        if not self.arguments.whole:
            return False
        if name and name != self.name:
            return True
        if self.sent_id and (self.arguments.is_empty_object or (piece == "{}" and not sent_id)):
            return False  # `{}` was a placeholder
        return bool(name or self.named_again) and piece not in (None, "")

    def entry(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments.text()}
        return {**self.extra, "id": self.id, "type": "function", "function": function}


class ChatCollector(StreamCollector):
    def __init__(self, provider: Provider, on_call: CallListener | None) -> None:
        super().__init__(provider, on_call)
        self._message = Fields({"role": "assistant"})
        self._content: list[Any] = []
        self._calls: list[_StreamedCall] = []
        self._by_index: dict[int | None, _StreamedCall] = {}
        self._id = self._usage = None

    def add(self, chunk: Any) -> bool:
        if (choices := get(chunk, "choices")) is None:
            if error := get(chunk, "error"):
                raise stream_error(error)
            # OpenAI's `stream()` helper and Mistral's SDK wrap each chunk in an event.
            inner = get(chunk, "chunk") if get(chunk, "type") == "chunk" else get(chunk, "data")
            return inner is not None and self.add(inner)
        self._id = self._id or get(chunk, "id")
        self._usage = get(chunk, "usage") or self._usage
        for choice in choices:
            if get(choice, "index"):
                continue
            if (delta := get(choice, "delta")) is None and get(choice, "message") is not None:
                return False
            self._add_delta(plain(delta or {}))
            if get(choice, "finish_reason"):
                self.reason = finish_reason(choice)
        return True

    def _add_delta(self, delta: dict[str, Any]) -> None:
        for key, piece in delta.items():
            if key == "tool_calls":
                for fragment in piece or ():
                    self._add_fragment(fragment)
            elif key == "content":
                if piece:
                    self._content += piece if isinstance(piece, list) else [piece]
            elif key == "provider_specific_fields":  # LiteLLM repeats each fragment of thinking here
                self._message.add(key, without(piece or {}, _PART_LISTS) or None)
            elif key not in ("role", "index"):
                self._message.add(key, piece)

    def _add_fragment(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        name, piece = function.get("name"), function.get("arguments")
        index, sent_id = fragment.get("index"), fragment.get("id")
        call = self._by_index.get(index)
        if call is None or call.is_ended_by(sent_id, name, piece):
            if self._calls:
                self._announce(self._calls[-1])
            name = name or (call and call.name)
            # A call with no id inherits the previous id at its index, so an exact duplicate is dropped.
            call_id = sent_id or (call and call.id) or make_call_id(self._id, len(self._calls))
            call = _StreamedCall(len(self._calls), sent_id, call_id)
            self._by_index[index] = self._by_index[None] = call
            self._calls.append(call)
        call.named_again = bool(name) and call.arguments.whole
        if name and name != call.name:  # some servers repeat the name in every fragment
            call.name += name
        if piece is not None:
            call.arguments.add(piece if isinstance(piece, str) else json_text(piece))
        if not _CALL_KEYS.issuperset(fragment):
            call.extra |= without_nulls(without(fragment, _CALL_KEYS))
        if self.on_call and not call.arguments.is_empty_object:
            self._announce(call)

    def _announce(self, call: _StreamedCall) -> None:
        if self.on_call and call.arguments.whole and not call.announced:
            call.announced = True
            self.on_call(call.position, make_call(call.name, call.arguments.text(), call.id))

    def finish(self) -> Reply:
        message = self._message.joined()
        message |= {key: _merge_parts(message[key]) for key in _PART_LISTS if key in message}
        message |= {"content": self._joined_content(), "tool_calls": [call.entry() for call in self._calls]}
        choice = {"message": message, "finish_reason": self.reason}
        reply = self.provider.read({"id": self._id, "usage": self._usage, "choices": [choice]})
        sent_ids = {call.sent_id for call in self._calls}
        reply.made_ids = frozenset(call.id for call in self._calls if call.id not in sent_ids)
        return reply

    def _joined_content(self) -> str | list[dict[str, Any]] | None:
        """Mistral streams its reasoning as lists of parts, and then the answer as strings."""
        pieces = self._content
        if all(isinstance(piece, str) for piece in pieces):
            return "".join(pieces) or None
        return _merge_parts([{"type": "text", "text": p} if isinstance(p, str) else p for p in pieces])


def _merge_parts(fragments: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join the fragments of each block. A signature is valid only for the whole text of its block."""
    blocks: list[list[dict[str, Any]]] = []
    by_index: dict[object, list[dict[str, Any]]] = {}
    for fragment in fragments:
        index = fragment.get("index")
        key = (index, fragment.get("type"))
        block = by_index.get(key) if index is not None else blocks[-1] if blocks else None
        if block is None or not _continues(block[-1], fragment):
            blocks.append(block := [])
            by_index[key] = block
        block.append(fragment)
    return [_joined_part(block) for block in blocks]


def _continues(last: dict[str, Any], fragment: dict[str, Any]) -> bool:
    ids = {last.get("id"), fragment.get("id")} - {None}
    if last.get("type") != fragment.get("type") or len(ids) > 1:
        return False
    if any(map(fragment.get, _TEXT_KEYS)):
        return not last.get("signature")  # a signature ends a block, and some gateways number every block 0
    return "signature" in fragment or not fragment.keys().isdisjoint(_TEXT_KEYS)  # others arrive whole


def _joined_part(fragments: list[dict[str, Any]]) -> dict[str, Any]:
    fields = Fields()
    for fragment in fragments:
        for key, piece in without_nulls(fragment).items():
            if key not in (*_TEXT_KEYS, "signature"):
                fields.settled[key] = piece
            elif not (fragment.get("signature") and piece == fields.joined().get(key)):
                fields.add(key, piece)  # a signed fragment may repeat all that came before it
    part = fields.joined()
    if isinstance(part.get("thinking"), list):
        part["thinking"] = _merge_parts(part["thinking"])
    return part
