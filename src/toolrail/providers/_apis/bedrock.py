"""Amazon Bedrock Converse."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.media import Media
from toolrail.providers._apis.anthropic import Anthropic
from toolrail.providers._base import CallListener, Collector, Declaration, EchoedCall, Provider, split_content
from toolrail.providers._media import MAX_IMAGE_SIDE, PDF, WEB_IMAGES, MediaSorter
from toolrail.providers._reply import Reply, stream_error
from toolrail.providers._rules import SchemaRules
from toolrail.providers._streams.blocks import Block, BlockCollector
from toolrail.providers._wire import arguments_object, make_call

_DOCUMENT_FORMATS = {
    PDF: "pdf",
    "text/csv": "csv",
    "application/msword": "doc",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
_MEDIA = {**dict.fromkeys(WEB_IMAGES, 3_750_000), **dict.fromkeys(_DOCUMENT_FORMATS, 4_500_000)}
_MEDIA_COUNTS = {"image": 20, "file": 5}


class Bedrock(Provider):
    name = "bedrock"
    # Nova accepts no other keyword at the top level, not even `$defs`.
    rules = SchemaRules(root_keywords=frozenset({"type", "properties", "required"}), refs="none")
    strict_rules = Anthropic.strict_rules
    strict_by_default = False  # several models reject the field, and Claude limits the grammar's size
    limits = replace(Anthropic.limits, deferred_tools=0)
    parameter_names = Anthropic.parameter_names

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        tools: list[Any] = []
        for tool in declarations:
            spec = tool.entry("inputSchema") | {"inputSchema": {"json": tool.parameters}}
            cache_point = spec.pop("cachePoint", None)  # it goes in a separate entry after the tool
            tools.append({"toolSpec": spec | ({"strict": True} if tool.strict else {})})
            if cache_point:
                tools.append({"cachePoint": cache_point})
        return tools

    def read(self, reply: Any) -> Reply:
        message = reply["output"]["message"]
        blocks, calls, text, call = [], [], "", None
        for block in message["content"]:
            if "toolUse" not in block:
                text, call = text + _text(block), None
            elif call := _call(block["toolUse"]):
                calls.append(call)
            if block.get("text", "-").strip():  # the API rejects blank text in a history
                blocks.append(block)
        parsed = Reply([], calls, text)
        parsed.identify(reply.get("ResponseMetadata", {}).get("RequestId"), reply.get("usage"))
        parsed.end(reply.get("stopReason"), ends_in_call=call is not None)
        if parsed.stop == "cut" and call is None and blocks and "toolUse" in message["content"][-1]:
            blocks.pop()  # a server-side call that was cut off before its result
        while blocks and "reasoningContent" in blocks[-1]:
            blocks.pop()  # Claude rejects a turn that ends in reasoning
        if blocks:
            parsed.echo.append({**message, "content": blocks})
        return parsed

    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        blocks, sorter = [], MediaSorter(_MEDIA, _MEDIA_COUNTS, MAX_IMAGE_SIDE)
        for call_id, _, result in reply.answers(results):
            text, media = sorter.sort(result)
            content = [{"text": text if text.strip() else "(empty)"}]  # blank text is refused
            if media:
                content += [_media_block(item, f"{call_id} {index}") for index, item in enumerate(media)]
            answer = {"toolUseId": call_id, "content": content}
            blocks.append({"toolResult": answer if result.status == "ok" else {**answer, "status": "error"}})
        return [*reply.echo, {"role": "user", "content": blocks}] if blocks else list(reply.echo)

    def collector(self, on_call: CallListener | None = None) -> Collector:
        return _BedrockCollector(self, on_call)

    def echoed_calls(self, echo: list[Any]) -> Iterable[EchoedCall]:
        blocks = echo[0]["content"]
        uses = [(block, block["toolUse"]) for block in blocks if "toolUse" in block]
        return [EchoedCall(blocks, block, use, use, "toolUseId") for block, use in uses if _call(use)]

    def user_turn(self, text: str) -> list[Any]:
        return [{"role": "user", "content": [{"text": text}]}]

    def model_turn(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Any]:
        uses = [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": arguments_object(c)}} for c in calls]
        return [{"role": "assistant", "content": [{"text": text}, *uses] if text else uses}]

    def split_thinking(self, message: dict[str, Any]) -> tuple[list[Any], dict[str, Any] | None]:
        return split_content(message, _is_signed_reasoning)


def _is_signed_reasoning(block: dict[str, Any]) -> bool:
    reasoning = block.get("reasoningContent", {})
    return "redactedContent" in reasoning or "signature" in reasoning.get("reasoningText", ())


def _call(use: dict[str, Any]) -> ToolCall | None:
    if use.get("type") == "server_tool_use":
        return None
    return make_call(use["name"], use.get("input"), use.get("toolUseId"))


def _text(block: dict[str, Any]) -> str:
    if "citationsContent" in block:
        return "".join(map(_text, block["citationsContent"].get("content", ())))
    return str(block.get("text", ""))


def _media_block(media: Media, place: str) -> dict[str, Any]:
    source = {"bytes": media.data}
    if media.mime_type in WEB_IMAGES:
        return {"image": {"format": media.mime_type.removeprefix("image/"), "source": source}}
    # Names must be unique in a conversation, and the model could read a file's own name as an instruction.
    name = f"document-{hashlib.sha256(place.encode()).hexdigest()[:12]}"
    return {"document": {"format": _DOCUMENT_FORMATS[media.mime_type], "name": name, "source": source}}


class _BedrockCollector(BlockCollector):
    """Each block's fields hold its content, plus its Bedrock type under "kind"."""

    def add(self, chunk: Any) -> bool:
        if not isinstance(chunk, dict):
            return False
        if event := chunk.get("contentBlockDelta"):
            self._add_delta(event["contentBlockIndex"], event["delta"])
        elif event := chunk.get("contentBlockStart"):
            for kind, start in event["start"].items():
                call = _call(start) if kind == "toolUse" else None
                self.open(event["contentBlockIndex"], {"kind": kind, **start}, call)
        elif event := chunk.get("contentBlockStop"):
            self.close(event["contentBlockIndex"])
        elif event := chunk.get("messageStop"):
            self.reason = event["stopReason"]
        elif "metadata" in chunk or "ResponseMetadata" in chunk:
            self.note(chunk.get("metadata", chunk), "usage", "ResponseMetadata")
            return False
        elif any(key.endswith("Exception") for key in chunk):
            raise stream_error(chunk)
        else:
            return "messageStart" in chunk
        return True

    def _add_delta(self, index: int, delta: dict[str, Any]) -> None:
        for kind, piece in delta.items():
            if kind == "toolUse":
                self.add_arguments(index, piece["input"])
                continue
            block = self.by_index.get(index) or self.open(
                index, {"kind": "text" if kind == "citation" else kind}
            )
            if kind == "citation":
                piece = {"citations": [piece]}
            elif not isinstance(piece, dict):
                piece = {"text" if kind == "text" else "content": piece}
            for key, value in piece.items():
                block.fields.add(key, value)

    def finish(self) -> Reply:
        message = {"role": "assistant", "content": [_content_block(block) for block in self.blocks]}
        return self.read_rebuilt({"output": {"message": message}, "stopReason": self.reason})


def _content_block(block: Block) -> dict[str, Any]:
    fields = block.joined("input")
    kind = fields.pop("kind")
    if kind == "toolUse":
        return {kind: {"input": {}, **fields}}
    if "citations" in fields:
        content = [{"text": fields.get("text", "")}]
        return {"citationsContent": {"content": content, "citations": fields["citations"]}}
    if kind == "reasoningContent" and "redactedContent" not in fields:
        return {kind: {"reasoningText": {"text": "", **fields}}}
    return fields if kind == "text" else {kind: fields}
