"""Anthropic Messages."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.media import Media
from toolrail.providers._base import (
    CallListener,
    Collector,
    Declaration,
    EchoedCall,
    FoundTools,
    Provider,
    mark_deferred,
    split_content,
)
from toolrail.providers._media import MAX_IMAGE_SIDE, MEGABYTE, PDF, WEB_IMAGES, MediaSorter, base64_of
from toolrail.providers._reply import ENDED_EARLY, Reply, stream_error
from toolrail.providers._rules import COMMON_FORMATS, RequestLimits, SchemaRules
from toolrail.providers._streams.blocks import BlockCollector
from toolrail.providers._wire import arguments_object, get, make_call, plain, without, without_nulls

_STRICT_KEYWORDS = "type properties required additionalProperties items anyOf enum const format minItems"
# The limits apply to the base64 text, which is a third larger.
_MEDIA = {**dict.fromkeys(WEB_IMAGES, 3_750_000), PDF: 20 * MEGABYTE}
_THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
# The API rejects a history whose turn ends in thinking, or in a server call with no result.
_NOT_LAST = {"cut": (*_THINKING, *_SERVER_CALLS), "paused": ()}


class Anthropic(Provider):
    name = "anthropic"
    strict_rules = SchemaRules(
        keywords=frozenset(_STRICT_KEYWORDS.split()),
        formats=COMMON_FORMATS | {"uri"},
        max_min_items=1,
        refs="none",
        closed=True,
    )
    # All strict tools of a request share one grammar, with an unpublished limit that a few tools can reach.
    strict_by_default = False
    call_names = re.compile(r"[A-Za-z0-9_-]{1,128}")
    limits = RequestLimits(
        deferred_tools=10_000, strict_tools=20, strict_optional_parameters=24, strict_union_parameters=16
    )
    parameter_names = r"[A-Za-z0-9_.-]{1,64}"

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        return [
            tool.entry("input_schema") | ({"strict": True} if tool.strict else {}) for tool in declarations
        ]

    def deferred_tools(
        self, search: Declaration, loaded: Sequence[Declaration], deferred: Sequence[Declaration]
    ) -> list[Any]:
        return self.tools([search, *loaded]) + mark_deferred(self.tools(deferred))

    def read(self, reply: Any) -> Reply:
        content = get(reply, "content")
        if not isinstance(content, list) or get(reply, "tool_calls") or get(reply, "role") == "user":
            raise TypeError("it is not an assistant message with a list of content blocks")
        blocks: list[dict[str, Any]] = []
        calls, text = [], ""
        for block in map(plain, content):
            if block["type"] == "tool_use":
                calls.append(_call(block))
                block = without_nulls(block)
            elif block["type"] == "text":
                text += block["text"]
                if not block["text"].strip():
                    continue  # the API sends blank text, but rejects it in a history
                block = without(block, ("parsed_output",))
            elif block["type"] == "fallback":  # this model declined, and its fallback may repeat the calls
                blocks, calls = _without_declined(blocks), []
            blocks.append(block)
        parsed = Reply([], calls, text)
        parsed.identify(get(reply, "id"), get(reply, "usage"))
        if container := get(get(reply, "container"), "id"):
            parsed.next_request["container"] = container
        # The reason is null in the SDK's snapshot of an unfinished stream, and absent in a bare message.
        reason = get(reply, "stop_reason") or (ENDED_EARLY if get(reply, "type") == "message" else None)
        parsed.end(reason, ends_in_call=bool(calls) and get(content[-1], "type") == "tool_use")
        while blocks and blocks[-1]["type"] in _NOT_LAST.get(parsed.stop, _THINKING):
            blocks.pop()
        if blocks:
            parsed.echo.append({"role": "assistant", "content": blocks})
        return parsed

    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        blocks, sorter = [], MediaSorter(_MEDIA, max_side=MAX_IMAGE_SIDE)
        uses = [use for turn in reply.echo for use in turn["content"] if use["type"] == "tool_use"]
        for use, result in zip(uses, results, strict=True):
            block: dict[str, Any] = {"type": "tool_result", "tool_use_id": use.get("id")}
            if "toolset_name" in use:  # the API refuses a result that does not repeat it
                block["toolset_name"] = use["toolset_name"]
            if result.status == "ok":
                block["content"] = _content(result, sorter)
            else:
                block.update(content=result.text or result.status, is_error=True)
            blocks.append(block)
        return [*reply.echo, {"role": "user", "content": blocks}] if blocks else list(reply.echo)

    def collector(self, on_call: CallListener | None = None) -> Collector:
        return _AnthropicCollector(self, on_call)

    def echoed_calls(self, echo: list[Any]) -> Iterable[EchoedCall]:
        blocks = echo[0]["content"]
        return [EchoedCall(blocks, block, block, block) for block in blocks if block["type"] == "tool_use"]

    def model_turn(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Any]:
        uses = [{"type": "tool_use", "id": c.id, "name": c.name, "input": arguments_object(c)} for c in calls]
        return [{"role": "assistant", "content": [{"type": "text", "text": text}, *uses] if text else uses}]

    def split_thinking(self, message: dict[str, Any]) -> tuple[list[Any], dict[str, Any] | None]:
        return split_content(message, _is_signed_thinking)


def _is_signed_thinking(block: dict[str, Any]) -> bool:
    return block.get("type") in _THINKING and bool(block.get("signature") or block.get("data"))


def _call(block: dict[str, Any]) -> ToolCall:
    return make_call(block["name"], block.get("input"), block.get("id"), block.get("toolset_name"))


def _without_declined(blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of the blocks before a fallback, returns those that the API accepts in a history."""
    answered = {block.get("tool_use_id") for block in blocks}
    return [
        block
        for block in blocks
        if block["type"] not in (*_THINKING, "connector_text", "tool_use")
        and (block["type"] not in _SERVER_CALLS or block["id"] in answered)
    ]


def _content(result: ToolResult, sorter: MediaSorter) -> str | list[dict[str, Any]]:
    if isinstance(result.output, FoundTools) and result.output:
        return [{"type": "tool_reference", "tool_name": tool.name} for tool in result.output]
    text, media = sorter.sort(result)
    return [{"type": "text", "text": text}, *map(_media_block, media)] if media else text


def _media_block(media: Media) -> dict[str, Any]:
    source = {"type": "base64", "media_type": media.mime_type, "data": base64_of(media)}
    return {"type": "document" if media.mime_type == PDF else "image", "source": source}


class _AnthropicCollector(BlockCollector):
    def add(self, chunk: Any) -> bool:
        kind = get(chunk, "type")
        if kind == "content_block_delta":
            self._add_delta(get(chunk, "index"), get(chunk, "delta"))
        elif kind == "content_block_start":
            self._open(get(chunk, "index"), plain(get(chunk, "content_block")))
        elif kind == "content_block_stop":
            self.close(get(chunk, "index"))
        elif kind == "message_delta":
            self.reason = get(get(chunk, "delta"), "stop_reason") or self.reason
            self.note(get(chunk, "delta"), "container")
            counts = [
                without_nulls(plain(each or {})) for each in (self.head.get("usage"), get(chunk, "usage"))
            ]
            self.head["usage"] = counts[0] | counts[1]  # only message_start has the input tokens
        elif kind == "message_start":
            message = get(chunk, "message")
            self.note(message, "id", "usage", "container")
            self.reason = get(message, "stop_reason") or self.reason
            for index, block in enumerate(get(message, "content") or ()):
                self._open(index, plain(block))
                self.close(index)
        elif kind == "error":
            raise stream_error(get(chunk, "error"))
        else:
            return False
        return True

    def _open(self, index: int, block: dict[str, Any]) -> None:
        if block["type"] == "fallback":
            self.on_call = None  # the earlier calls are dropped, so later indexes would be wrong
        self.open(index, block, _call(block) if block["type"] == "tool_use" else None)

    def _add_delta(self, index: int, delta: Any) -> None:
        kind, fields = get(delta, "type"), self.by_index[index].fields
        if kind == "input_json_delta":
            self.add_arguments(index, get(delta, "partial_json"))
        elif kind == "text_delta":
            fields.add("text", get(delta, "text"))
        elif kind == "citations_delta":
            fields.add("citations", [plain(get(delta, "citation"))])
        else:  # thinking, signature and compaction deltas are named after the fields that they fill
            for key, piece in without(plain(delta), ("type", "estimated_tokens")).items():
                fields.add(key, piece)

    def finish(self) -> Reply:
        content = [block.joined("input") for block in self.blocks]
        return self.read_rebuilt({"content": content, "stop_reason": self.reason})
