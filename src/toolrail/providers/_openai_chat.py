"""OpenAI Chat Completions, and the servers that imitate it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.errors import InvalidArguments
from toolrail._data.media import Media
from toolrail.providers._base import CallListener, Collector, Declaration, Provider
from toolrail.providers._fragments import ENDED_EARLY, Fields, JsonFragments
from toolrail.providers._media import PDF, MediaSorter, caption, data_url, file_name
from toolrail.providers._openai_rules import MEDIA, STRICT_RULES, may_be_broken, with_readable_arguments
from toolrail.providers._reply import (
    CUT_REASONS,
    DISCARD_REASONS,
    Reply,
    ReplyError,
    refuse_as_cut,
    stream_error,
)
from toolrail.providers._rules import RequestLimits
from toolrail.providers._wire import get, json_text, make_call, plain, without, without_nulls

_FINISHED = ("tool_calls", "stop")


class OpenAIChat(Provider):
    name = "openai-chat"
    strict_rules = STRICT_RULES
    limits = RequestLimits(tools=128)

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        return [
            {"type": "function", "function": tool.entry() | ({"strict": True} if tool.strict else {})}
            for tool in declarations
        ]

    def read(self, reply: Any) -> Reply:
        if (choices := get(reply, "choices")) is None:
            return _read_message(_bare_message(reply), None)
        parsed = _read_message(plain(get(choices[0], "message")), reply)
        parsed.id, reason = get(reply, "id") or None, get(choices[0], "finish_reason")
        if reason in DISCARD_REASONS:
            parsed.discard(reason)
        elif reason in CUT_REASONS:
            parsed.cut_off(reason, ends_in_call=True)
        elif reason not in _FINISHED and parsed.calls:
            _distrust_blank(parsed.calls[-1], reason or "no finish_reason")
        return parsed

    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        messages, attached, sorter = list(reply.echo), [], MediaSorter(MEDIA)
        if any(map(may_be_broken, results)):
            messages[0] = {**messages[0], "tool_calls": list(map(_readable, messages[0]["tool_calls"]))}
        for call_id, name, result in reply.answers(results):
            text, media = sorter.sort(result)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
            if media:
                attached += [{"type": "text", "text": caption(name, call_id)}, *map(_media_part, media)]
        # A tool message holds only text, and nothing may come between the answers.
        return [*messages, {"role": "user", "content": attached}] if attached else messages

    def collector(self, on_call: CallListener | None = None) -> Collector:
        return _ChatCollector(self, on_call)


def _bare_message(reply: Any) -> dict[str, Any]:
    message = plain(reply)
    if message["role"] != "assistant" or "type" in message or isinstance(message.get("content"), list):
        raise TypeError("it is neither a completion nor an assistant message")
    return message


def _distrust_blank(call: ToolCall, reason: str) -> None:
    """With no known finish reason, only whole JSON shows that a call is complete."""
    if isinstance(call.arguments, str) and not call.arguments.strip():
        refuse_as_cut(call, reason)


def _read_message(message: dict[str, Any], completion: Any) -> Reply:
    if message.get("function_call"):
        raise ReplyError("The reply has a legacy function_call. Send tools= in place of functions=.")
    if "parsed" in message:  # the SDK's parsing helpers fill in every field, and add their own
        message = without_nulls(without(message, ("parsed",)))
        message["tool_calls"] = [without(entry, ("index",)) for entry in message.get("tool_calls", ())]
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    if not message.get("tool_calls"):
        # The API refuses an empty list of calls, and a message with nothing in it.
        said = content or message.get("refusal") or message.get("audio")
        return Reply([without(message, ("tool_calls",))] if said else [], [], text)
    ids = _CallIds(completion)
    entries = [_mended(plain(entry), ids) for entry in message["tool_calls"]]
    return Reply([{**message, "tool_calls": entries}], [_call(entry) for entry in entries], text)


class _CallIds:
    """Gives a call that has no id, or has another's, one of its own."""

    def __init__(self, completion: Any) -> None:
        self._completion = completion
        self._seen: set[str] = set()

    def settle(self, call_id: Any) -> str:
        if not call_id or not isinstance(call_id, str) or call_id in self._seen:
            # The same reply gives the same ids when it is read again.
            source = get(self._completion, "id") or os.urandom(16).hex()
            seed = ascii((source, get(self._completion, "created"), len(self._seen)))
            call_id = f"call_{hashlib.sha256(seed.encode()).hexdigest()[:24]}"
        self._seen.add(call_id)
        return str(call_id)


def _mended(entry: dict[str, Any], ids: _CallIds) -> dict[str, Any]:
    """The entry itself when it is well formed; else a copy that the API will take back."""
    call_id = ids.settle(entry.get("id"))
    if entry.get("type") == "custom":
        return {**entry, "id": call_id}
    function = without(entry["function"], ("parsed_arguments",))
    if not isinstance(arguments := function.get("arguments"), str):
        function = {**function, "arguments": "{}" if arguments is None else json_text(arguments)}
    if function is entry["function"] and call_id == entry.get("id") and entry.get("type"):
        return entry
    return {**entry, "id": call_id, "type": "function", "function": function}


def _readable(entry: dict[str, Any]) -> dict[str, Any]:
    if entry["type"] == "custom":
        return entry
    return {**entry, "function": with_readable_arguments(entry["function"])}


def _call(entry: dict[str, Any]) -> ToolCall:
    if entry["type"] == "custom":
        refusal = InvalidArguments("Only function tools can be called here.")
        return ToolCall(entry["custom"]["name"], "", entry["id"], refusal=refusal)
    return make_call(entry["function"]["name"], entry["function"]["arguments"], entry["id"])


def _media_part(media: Media) -> dict[str, Any]:
    if media.mime_type == PDF:
        return {"type": "file", "file": {"filename": file_name(media), "file_data": data_url(media)}}
    return {"type": "image_url", "image_url": {"url": data_url(media)}}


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

    def gives_way(self, sent_id: str | None, name: str | None, piece: Any) -> bool:
        """Whether a fragment starts a new call. Some servers give all calls one index, or one id, or none."""
        if name and sent_id and self.sent_id and sent_id != self.sent_id:
            return True
        if not self.arguments.whole:
            return False
        if name and name != self.name:
            return True
        return bool(name or self.named_again) and piece not in (None, "")

    def entry(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments.text()}
        return {**self.extra, "id": self.id, "type": "function", "function": function}


class _ChatCollector(Collector):
    def __init__(self, provider: Provider, on_call: CallListener | None) -> None:
        super().__init__(on_call)
        self._provider = provider
        self._message = Fields({"role": "assistant", "content": None})
        self._calls: list[_StreamedCall] = []
        self._by_index: dict[int | None, _StreamedCall] = {}
        self._ids: _CallIds | None = None
        self._reason = ENDED_EARLY
        self._id = None

    def add(self, chunk: Any) -> bool:
        if (choices := get(chunk, "choices")) is None:
            if error := get(chunk, "error"):
                raise stream_error(error)
            # The SDK's `stream()` helper wraps each chunk in an event.
            return get(chunk, "type") == "chunk" and self.add(get(chunk, "chunk"))
        self._id = self._id or get(chunk, "id")
        for choice in choices:
            if get(choice, "index"):
                continue
            if (delta := get(choice, "delta")) is None and get(choice, "message") is not None:
                return False
            for key, piece in plain(delta or {}).items():
                if key == "tool_calls":
                    for fragment in piece or ():
                        self._add_fragment(fragment, chunk)
                elif key != "role":
                    self._message.add(key, piece)
            self._reason = get(choice, "finish_reason") or self._reason
        return True

    def _add_fragment(self, fragment: dict[str, Any], chunk: Any) -> None:
        function = fragment.get("function") or {}
        name, piece = function.get("name"), function.get("arguments")
        index, sent_id = fragment.get("index"), fragment.get("id")
        call = self._by_index.get(index)
        if call is None or call.gives_way(sent_id, name, piece):
            name = name or (call and call.name)
            self._ids = self._ids or _CallIds(chunk)
            call = _StreamedCall(len(self._calls), sent_id, self._ids.settle(sent_id))
            self._calls.append(call)
            self._by_index[index] = self._by_index[None] = call
        call.named_again = bool(name) and call.arguments.whole
        if name and name != call.name:  # some servers repeat the name in every fragment
            call.name += name
        if piece is not None:
            call.arguments.add(piece if isinstance(piece, str) else json_text(piece))
        call.extra.update(without_nulls(without(fragment, ("index", "id", "type", "function"))))
        if self.on_call and call.arguments.whole and not call.announced:
            call.announced = True
            self.on_call(call.position, _call(call.entry()))

    def finish(self) -> Reply:
        message = self._message.joined() | {"tool_calls": [call.entry() for call in self._calls]}
        choice = {"message": message, "finish_reason": self._reason}
        return self._provider.read({"id": self._id, "choices": [choice]})
