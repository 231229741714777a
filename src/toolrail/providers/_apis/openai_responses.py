"""OpenAI Responses."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.media import Media
from toolrail.providers._apis.openai_chat import MEDIA, OpenAIChat, may_be_broken, with_readable_arguments
from toolrail.providers._base import (
    SEARCH_TOOL,
    CallListener,
    Collector,
    Declaration,
    EchoedCall,
    FoundTools,
    Provider,
    mark_deferred,
)
from toolrail.providers._media import PDF, MediaSorter, data_url, file_name
from toolrail.providers._reply import (
    ENDED_EARLY,
    Reply,
    ReplyError,
    classify_finish,
    refuse_as_cut,
    stream_error,
)
from toolrail.providers._rules import UNLIMITED, RequestLimits
from toolrail.providers._streams.blocks import Block, BlockCollector
from toolrail.providers._wire import arguments_text, get, make_call, plain, without, without_nulls

_OUTPUT_ONLY = ("parsed_arguments", "created_by")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponses(Provider):
    name = "openai-responses"
    strict_rules = OpenAIChat.strict_rules
    limits = RequestLimits(deferred_tools=UNLIMITED)
    lists_deferred = False
    call_names = re.compile(r"[A-Za-z0-9_-]{1,128}")

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        # An omitted `strict` would mean "strict if possible", with rewrites that we could not undo.
        return [{"type": "function", **tool.entry(), "strict": tool.strict} for tool in declarations]

    def deferred_tools(
        self, search: Declaration, loaded: Sequence[Declaration], deferred: Sequence[Declaration]
    ) -> list[Any]:
        entry = without(search.entry(), ("name",))
        return [*self.tools(loaded), {"type": "tool_search", "execution": "client", **entry}]

    def read(self, reply: Any) -> Reply:
        status, output = get(reply, "status"), get(reply, "output")
        if not isinstance(output, list):
            raise TypeError("it has no list of output items")
        if status in ("failed", "queued", "in_progress"):
            raise ReplyError(
                f"The response has status {status!r}: {get(reply, 'error') or 'it is not finished'}."
            )
        parsed, call = Reply([], []), None
        parsed.identify(get(reply, "id"), get(reply, "usage"))
        reason = get(get(reply, "incomplete_details"), "reason") or status
        for item in map(_echoed, output):
            parsed.echo.append(item)
            if call := _call(item):
                parsed.calls.append(call)
                if item.get("status") in ("incomplete", "in_progress"):
                    refuse_as_cut(call, "the call is unfinished")
            elif item["type"] == "message":
                for part in item["content"]:
                    parsed.text += part.get("text") or part.get("refusal") or ""
                    reason = "refusal" if part.get("refusal") else reason
        parsed.end(reason, ends_in_call=call is not None)
        if status in ("incomplete", "cancelled"):
            if classify_finish(reason) != "discarded":
                parsed.cut_off(reason, ends_in_call=call is not None)
            while parsed.echo and parsed.echo[-1]["type"] == "reasoning":
                parsed.echo.pop()  # the API refuses reasoning without the item that was to follow it
        parsed.unanswered = _unanswered(parsed.echo)
        if parsed.unanswered and parsed.stop == "done":
            parsed.stop = "unanswered"
        return parsed

    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        items, sorter = list(reply.echo), MediaSorter(MEDIA)
        if any(map(may_be_broken, results)):
            items = [
                with_readable_arguments(item) if item["type"] == "function_call" else item for item in items
            ]
        for asked, result in zip(filter(_is_call, reply.echo), results, strict=True):
            if asked["type"] == "tool_search_call":
                tools = (
                    mark_deferred(self.tools(result.output)) if isinstance(result.output, FoundTools) else []
                )
                answer: dict[str, Any] = {"type": "tool_search_output", "execution": "client", "tools": tools}
            else:
                text, media = sorter.sort(result)
                output = [{"type": "input_text", "text": text}, *map(_media_part, media)] if media else text
                answer = {"type": "function_call_output", "output": output}
            answer["call_id"] = asked["call_id"]
            if "caller" in asked:
                answer["caller"] = asked["caller"]
            items.append(answer)
        return items

    def collector(self, on_call: CallListener | None = None) -> Collector:
        return _ResponsesCollector(self, on_call)

    def echoed_calls(self, echo: list[Any]) -> Iterable[EchoedCall]:
        return [EchoedCall(echo, item, item, item, "call_id") for item in echo if _is_call(item)]

    def model_turn(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Any]:
        items = [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": arguments_text(c)}
            for c in calls
        ]
        return [{"type": "message", "role": "assistant", "content": text}, *items] if text else items


def _unanswered(items: list[dict[str, Any]]) -> list[Any]:
    """The items that the application must answer. The server answers its own calls in the same response."""
    waiting = [item for item in items if item["type"] != "function_call" and _is_for_client(item)]
    answered = waiting and {item.get("call_id") for item in items if item["type"].endswith("_output")}
    return [item for item in waiting if not item.get("call_id") or item["call_id"] not in answered]


def _is_for_client(item: dict[str, Any]) -> bool:
    kind: str = item["type"]
    if not kind.endswith("_call") or _is_call(item):
        return kind == "mcp_approval_request"
    return bool(item.get("call_id")) and item.get("execution") != "server" and kind != "clock_call"


def _echoed(sent: Any) -> dict[str, Any]:
    """Turns an output item into an input item. The API rejects the fields that the SDK's parsers add."""
    item = without(plain(sent), _OUTPUT_ONLY)
    if item["type"] == "message":
        return without_nulls({**item, "content": [without(part, ("parsed",)) for part in item["content"]]})
    return without_nulls(item) if item["type"] in ("function_call", "reasoning") else item


def _is_call(item: dict[str, Any]) -> bool:
    kind = item["type"]
    return bool(kind == "function_call" or (kind == "tool_search_call" and item.get("execution") == "client"))


def _call(item: dict[str, Any]) -> ToolCall | None:
    if not _is_call(item):
        return None
    name = item["name"] if item["type"] == "function_call" else SEARCH_TOOL
    namespace = item.get("namespace")  # the API gives a deferred tool a namespace of the same name
    return make_call(
        name, item.get("arguments", ""), item.get("call_id"), None if namespace == name else namespace
    )


def _media_part(media: Media) -> dict[str, Any]:
    if media.mime_type == PDF:
        return {"type": "input_file", "filename": file_name(media), "file_data": data_url(media)}
    return {"type": "input_image", "image_url": data_url(media)}


class _ResponsesCollector(BlockCollector):
    _response: Any = None

    def add(self, chunk: Any) -> bool:
        kind = get(chunk, "type")
        if kind == "response.function_call_arguments.delta":
            self.add_arguments(self._key(chunk), get(chunk, "delta"))
        elif kind == "response.function_call_arguments.done":
            if (block := self.by_index.get(self._key(chunk))) and not block.written():
                block.arguments.add(get(chunk, "arguments") or "")
        elif kind == "response.created":
            self.note(get(chunk, "response"), "id")
        elif kind == "response.output_text.delta":
            if block := self.by_index.get(self._key(chunk)):
                block.fields.add("text", get(chunk, "delta"))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._add_item(get(chunk, "output_index"), plain(get(chunk, "item")), kind.endswith("done"))
        elif kind in _LAST_EVENTS:
            self._response = get(chunk, "response")
        elif kind == "error":
            raise stream_error(get(chunk, "message") or get(chunk, "error"))
        return isinstance(kind, str) and kind.startswith("response.")

    def _key(self, event: Any) -> object:
        """Some compatible servers identify items only by id."""
        index = get(event, "output_index")
        return get(event, "item_id") if index is None else index

    def _add_item(self, index: int | None, item: dict[str, Any], done: bool) -> None:
        key = item.get("id", item.get("call_id")) if index is None else index
        block = self.by_index.get(key) or self.open(key, item, _call(item))
        if done:
            block.fields.settled, block.closed = item, True
            block.call = _call(item)
            if item.get("status") != "incomplete":
                self.close(key)

    def finish(self) -> Reply:
        response = self._response or {"status": "incomplete", "incomplete_details": {"reason": ENDED_EARLY}}
        self.note(response, "id", "usage", "status", "incomplete_details", "error")
        output = get(response, "output") or [item for block in self.blocks if (item := _item(block))]
        # Some compatible servers send the arguments only in deltas.
        streamed = {block.call.id: block.written() for block in self.blocks if block.call}
        for place, item in enumerate(output := list(map(plain, output))):
            if not item.get("arguments") and (arguments := streamed.get(item.get("call_id", ""))):
                output[place] = {**item, "arguments": arguments}
        return self.provider.read({**self.head, "output": output})


def _item(block: Block) -> dict[str, Any] | None:
    """Returns a finished item, or the part of an unfinished one that the API accepts in a history."""
    item = block.fields.settled
    if block.closed:
        return item
    if block.call is not None:
        arguments = block.arguments.text() or item.get("arguments", "")
        return {**item, "arguments": arguments, "status": "incomplete"}
    if text := block.fields.joined().get("text"):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {**item, "content": content, "status": "incomplete"}
    return None
