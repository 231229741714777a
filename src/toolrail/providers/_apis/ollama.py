"""Ollama's own chat API."""

from collections.abc import Iterable, Sequence
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail.providers._base import CallListener, Collector, Declaration, EchoedCall, Provider
from toolrail.providers._media import MEGABYTE, MediaSorter, base64_of, caption
from toolrail.providers._reply import ENDED_EARLY, Reply, stream_error
from toolrail.providers._rules import SchemaRules
from toolrail.providers._streams.blocks import StreamCollector
from toolrail.providers._streams.fragments import Fields
from toolrail.providers._wire import arguments_object, get, make_call, plain, without, without_nulls

_MEDIA = dict.fromkeys(("image/png", "image/jpeg", "image/webp"), 15 * MEGABYTE)
_COUNTS = ("prompt_eval_count", "eval_count")


class Ollama(Provider):
    name = "ollama"
    # The Python SDK silently drops every other keyword of a parameter.
    rules = SchemaRules(
        keywords=frozenset({"type", "enum", "items"}),
        root_keywords=frozenset({"type", "properties", "required"}),
        refs="none",
        any_items=True,
    )
    needs_call_ids = False

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        return [{"type": "function", "function": tool.entry()} for tool in declarations]

    def read(self, reply: Any) -> Reply:
        message = without_nulls(plain(get(reply, "message")))
        calls = [_call(entry) for entry in message.get("tool_calls", ())]
        parsed = Reply([message], calls, str(message.get("content", "")))
        reason = ENDED_EARLY if get(reply, "done") is False else get(reply, "done_reason")
        # Ollama's replies have no id, so the timestamp in nanoseconds serves as one.
        parsed.identify(get(reply, "created_at"), {key: get(reply, key) for key in _COUNTS})
        parsed.end(reason, ends_in_call=True)
        return parsed

    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        messages, attached, sorter = list(reply.echo), [], MediaSorter(_MEDIA)
        for call_id, name, result in reply.answers(results):
            text, media = sorter.sort(result)
            message = {"role": "tool", "tool_name": name, "content": text}
            messages.append({**message, "tool_call_id": call_id} if call_id else message)
            if media:  # many chat templates show images only in a user's message
                images = [base64_of(image) for image in media]
                attached.append({"role": "user", "content": caption(name), "images": images})
        return messages + attached

    def collector(self, on_call: CallListener | None = None) -> Collector:
        return _OllamaCollector(self, on_call)

    def echoed_calls(self, echo: list[Any]) -> Iterable[EchoedCall]:
        entries = echo[0]["tool_calls"]
        return [EchoedCall(entries, entry, entry["function"], entry) for entry in entries]

    def model_turn(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Any]:
        entries = [{"function": {"name": call.name, "arguments": arguments_object(call)}} for call in calls]
        return [{"role": "assistant", "content": text} | ({"tool_calls": entries} if entries else {})]


def _call(entry: dict[str, Any]) -> ToolCall:
    return make_call(entry["function"]["name"], entry["function"].get("arguments"), entry.get("id"))


class _OllamaCollector(StreamCollector):
    def __init__(self, provider: Provider, on_call: CallListener | None) -> None:
        super().__init__(provider, on_call)
        self._message = Fields({"role": "assistant"})
        self._call_count = 0
        self._last: Any = None

    def add(self, chunk: Any) -> bool:
        if isinstance(chunk, dict) and "error" in chunk:
            raise stream_error(chunk["error"])
        if get(chunk, "message") is None or get(chunk, "done") is None:
            return False
        self._last = chunk
        if get(chunk, "done"):
            self.reason = get(chunk, "done_reason")
        message = plain(get(chunk, "message"))
        for key, piece in without(message, ("role",)).items():
            self._message.add(key, piece)
        for entry in message.get("tool_calls") or ():  # calls arrive whole
            if self.on_call and self.reason != "length":
                self.on_call(self._call_count, _call(entry))
            self._call_count += 1
        return True

    def finish(self) -> Reply:
        head = {key: get(self._last, key) for key in ("created_at", *_COUNTS)}
        return self.provider.read({**head, "message": self._message.joined(), "done_reason": self.reason})
