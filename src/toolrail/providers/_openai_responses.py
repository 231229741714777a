"""OpenAI Responses."""

from collections.abc import Sequence
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.media import Media
from toolrail.providers._base import SEARCH_TOOL, CallListener, Collector, Declaration, FoundTools, Provider
from toolrail.providers._blocks import Block, BlockCollector
from toolrail.providers._fragments import ENDED_EARLY
from toolrail.providers._media import PDF, MediaSorter, data_url, file_name
from toolrail.providers._openai_rules import MEDIA, STRICT_RULES, may_be_broken, with_readable_arguments
from toolrail.providers._reply import Reply, ReplyError, refuse_as_cut, stream_error
from toolrail.providers._rules import UNLIMITED, RequestLimits
from toolrail.providers._wire import get, make_call, plain, without, without_nulls

_OUTPUT_ONLY = ("parsed_arguments", "created_by")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponses(Provider):
    name = "openai-responses"
    strict_rules = STRICT_RULES
    limits = RequestLimits(deferred_tools=UNLIMITED)
    lists_deferred = False

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        # Left out, `strict` would mean "strict if possible", with rewrites that we could not undo.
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
        parsed, call = Reply([], [], id=get(reply, "id")), None
        for item in map(_echoed, output):
            parsed.echo.append(item)
            if call := _call(item):
                parsed.calls.append(call)
                if item.get("status") in ("incomplete", "in_progress"):
                    refuse_as_cut(call, "the call is unfinished")
            elif item["type"] == "message":
                parsed.text += "".join(part.get("text", "") for part in item["content"])
        if status in ("incomplete", "cancelled"):
            reason = get(get(reply, "incomplete_details"), "reason") or status
            while parsed.echo and parsed.echo[-1]["type"] == "reasoning":
                parsed.echo.pop()  # the API refuses reasoning without the item that was to follow it
            if reason == "content_filter":
                parsed.discard(reason)
            else:
                parsed.cut_off(reason, ends_in_call=call is not None)
        return parsed

    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        items, sorter = list(reply.echo), MediaSorter(MEDIA)
        if any(map(may_be_broken, results)):
            items = [
                with_readable_arguments(item) if item["type"] == "function_call" else item for item in items
            ]
        for asked, result in zip(filter(_is_call, reply.echo), results, strict=True):
            if asked["type"] == "tool_search_call":
                found = self.tools(result.output) if isinstance(result.output, FoundTools) else []
                tools = [tool | {"defer_loading": True} for tool in found]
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


def _echoed(sent: Any) -> dict[str, Any]:
    """An output item as an input item: less what the SDK's parsing helpers add, which the API refuses."""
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
    namespace = item.get("namespace")  # the API puts a deferred tool in one of the tool's own name
    return make_call(
        name, item.get("arguments", ""), item["call_id"], None if namespace == name else namespace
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
        """Some compatible servers name items only by id."""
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
        response = self._response
        if get(response, "output") or get(response, "status") == "failed":
            return self.provider.read(response)
        output = [item for block in self.blocks if (item := _item(block))]
        if response is None:
            response = {"status": "incomplete", "incomplete_details": {"reason": ENDED_EARLY}}
        details = {key: get(response, key) for key in ("id", "status", "incomplete_details")}
        return self.provider.read({**details, "output": output})


def _item(block: Block) -> dict[str, Any] | None:
    """A finished item, or as much of an unfinished one as can be sent back."""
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
