"""Ollama's own chat API."""

from collections.abc import Sequence
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail.providers._base import CallListener, Collector, Declaration, Provider
from toolrail.providers._fragments import ENDED_EARLY, Fields
from toolrail.providers._media import MEGABYTE, MediaSorter, base64_of, caption
from toolrail.providers._reply import Reply, stream_error
from toolrail.providers._rules import SchemaRules
from toolrail.providers._wire import get, make_call, plain, without, without_nulls

_MEDIA = dict.fromkeys(("image/png", "image/jpeg", "image/webp"), 15 * MEGABYTE)


class Ollama(Provider):
    name = "ollama"
    # The Python SDK silently drops every other keyword of a parameter.
    rules = SchemaRules(
        keywords=frozenset({"type", "enum", "items"}),
        root_keywords=frozenset({"type", "properties", "required"}),
        refs="none",
        any_items=True,
    )

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        return [{"type": "function", "function": tool.entry()} for tool in declarations]

    def read(self, reply: Any) -> Reply:
        message = without_nulls(plain(get(reply, "message")))
        calls = [_call(entry) for entry in message.get("tool_calls", ())]
        parsed = Reply([message], calls, str(message.get("content", "")))
        reason = ENDED_EARLY if get(reply, "done") is False else get(reply, "done_reason")
        if reason in ("length", ENDED_EARLY):
            parsed.cut_off(reason, ends_in_call=True)
        return parsed

    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        messages, attached, sorter = list(reply.echo), [], MediaSorter(_MEDIA)
        for call_id, name, result in reply.answers(results):
            text, media = sorter.sort(result)
            message = {"role": "tool", "tool_name": name, "content": text}
            messages.append({**message, "tool_call_id": call_id} if call_id else message)
            if media:  # many chat templates show images only in a user's message
                attached.append(
                    {"role": "user", "content": caption(name), "images": list(map(base64_of, media))}
                )
        return messages + attached

    def collector(self, on_call: CallListener | None = None) -> Collector:
        return _OllamaCollector(self, on_call)


def _call(entry: dict[str, Any]) -> ToolCall:
    return make_call(entry["function"]["name"], entry["function"].get("arguments"), entry.get("id"))


class _OllamaCollector(Collector):
    def __init__(self, provider: Provider, on_call: CallListener | None) -> None:
        super().__init__(on_call)
        self._provider = provider
        self._message = Fields({"role": "assistant"})
        self._call_count = 0
        self._reason: str | None = ENDED_EARLY

    def add(self, chunk: Any) -> bool:
        if isinstance(chunk, dict) and "error" in chunk:
            raise stream_error(chunk["error"])
        if get(chunk, "message") is None or get(chunk, "done") is None:
            return False
        if get(chunk, "done"):
            self._reason = get(chunk, "done_reason")
        message = plain(get(chunk, "message"))
        for key, piece in without(message, ("role",)).items():
            self._message.add(key, piece)
        for entry in message.get("tool_calls") or ():  # calls arrive whole
            if self.on_call and self._reason != "length":
                self.on_call(self._call_count, _call(entry))
            self._call_count += 1
        return True

    def finish(self) -> Reply:
        return self._provider.read({"message": self._message.joined(), "done_reason": self._reason})
