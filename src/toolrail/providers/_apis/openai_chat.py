"""OpenAI Chat Completions, and the servers that imitate it."""

from collections.abc import Iterable, Sequence
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.errors import InvalidArguments
from toolrail._data.media import Media
from toolrail.providers._base import CallListener, Collector, Declaration, EchoedCall, Provider
from toolrail.providers._media import MEGABYTE, PDF, WEB_IMAGES, MediaSorter, caption, data_url, file_name
from toolrail.providers._reply import Reply, ReplyError, refuse_as_cut
from toolrail.providers._rules import COMMON_FORMATS, RequestLimits, SchemaRules
from toolrail.providers._streams.chat import ChatCollector, finish_reason
from toolrail.providers._streams.fragments import without_repeats
from toolrail.providers._wire import (
    arguments_text,
    get,
    json_object,
    json_text,
    make_call,
    plain,
    readable_arguments,
    without,
    without_nulls,
)

_STRICT_KEYWORDS = (
    "type properties required additionalProperties items anyOf enum const pattern format "
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems"
)
MEDIA = dict.fromkeys((*WEB_IMAGES, PDF), 15 * MEGABYTE)


class OpenAIChat(Provider):
    name = "openai-chat"
    strict_rules = SchemaRules(
        keywords=frozenset(_STRICT_KEYWORDS.split()),
        formats=COMMON_FORMATS,
        refused_patterns=r"\(\?<?[=!]",
        closed=True,
        refused_literals=r'["\n]',
        all_required=True,
        max_depth=10,
        max_properties=5_000,
        max_enum_values=1_000,
        max_characters=120_000,
        max_long_enum_characters=15_000,
    )
    limits = RequestLimits(tools=128)

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        return [
            {"type": "function", "function": tool.entry() | ({"strict": True} if tool.strict else {})}
            for tool in declarations
        ]

    def read(self, reply: Any) -> Reply:
        if (choices := get(reply, "choices")) is None:
            return _read_message(_bare_message(reply))
        parsed, reason = _read_message(plain(get(choices[0], "message"))), finish_reason(choices[0])
        parsed.identify(get(reply, "id"), get(reply, "usage"))
        parsed.end(parsed.stop_reason or reason, ends_in_call=True)
        if parsed.calls and not reason and not arguments_text(parsed.calls[-1]).strip():
            refuse_as_cut(parsed.calls[-1], "no finish_reason")  # only whole JSON would prove it complete
        elif reason == "tool_calls" and not parsed.echo:  # the server's parser lost the call
            parsed.stop = "malformed"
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
        # A tool message holds only text, and no other message may come between the tool messages.
        return [*messages, {"role": "user", "content": attached}] if attached else messages

    def collector(self, on_call: CallListener | None = None) -> Collector:
        return ChatCollector(self, on_call)

    def echoed_calls(self, echo: list[Any]) -> Iterable[EchoedCall]:
        entries = echo[0]["tool_calls"]
        return [
            EchoedCall(entries, e, e["custom" if e["type"] == "custom" else "function"], e) for e in entries
        ]

    def model_turn(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Any]:
        functions = [{"name": call.name, "arguments": arguments_text(call)} for call in calls]
        entries = [
            {"id": c.id, "type": "function", "function": f} for c, f in zip(calls, functions, strict=True)
        ]
        message = {"role": "assistant", "content": text}
        return [{**message, "content": text or None, "tool_calls": entries} if entries else message]

    def split_thinking(self, message: dict[str, Any]) -> tuple[list[Any], dict[str, Any] | None]:
        """Only Claude's thinking, as LiteLLM and OpenRouter relay it. Other models require theirs to stay."""
        details = message.get("reasoning_details") or ()
        claudes = [part for part in details if str(get(part, "format")).startswith("anthropic")]
        if not (thinking := message.get("thinking_blocks") or claudes):
            return [], message
        return thinking, without(message, ("thinking_blocks", "reasoning_details"))


def _bare_message(reply: Any) -> dict[str, Any]:
    message = plain(reply)
    if message["role"] != "assistant" or "type" in message or isinstance(message.get("content"), list):
        raise TypeError("it is neither a completion nor an assistant message")
    return message


def _read_message(message: dict[str, Any]) -> Reply:
    if message.get("function_call"):
        raise ReplyError("The reply has a legacy function_call. Send tools= in place of functions=.")
    if "parsed" in message:  # the SDK's parsing helpers fill in every field, and add their own
        message = without_nulls(without(message, ("parsed",)))
        message["tool_calls"] = [without(entry, ("index",)) for entry in message.get("tool_calls", ())]
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    refusal = message.get("refusal")
    if message.get("tool_calls"):
        entries = [_repaired(plain(entry)) for entry in message["tool_calls"]]
        parsed = Reply([{**message, "tool_calls": entries}], [_call(entry) for entry in entries], text)
    else:  # the API refuses an empty list of calls, and a message with nothing in it
        said = content or refusal or message.get("audio")
        parsed = Reply([without(message, ("tool_calls",))] if said else [], [], text)
    if container := get(get(message.get("provider_specific_fields"), "container"), "id"):
        parsed.next_request["container"] = container  # LiteLLM relays Anthropic's container
    if refusal:
        parsed.text += refusal
        parsed.end("refusal", ends_in_call=False)
    return parsed


def _repaired(entry: dict[str, Any]) -> dict[str, Any]:
    """Returns the entry if it is well formed, or else a copy that the API accepts in a history."""
    if entry.get("type") == "custom":
        return entry
    function = without(entry["function"], ("parsed_arguments",))
    if not isinstance(arguments := function.get("arguments"), str):
        function = {**function, "arguments": "{}" if arguments is None else json_text(arguments)}
    elif arguments.find("{", 1) > 0 and "}{" in arguments:  # the first search is much quicker
        # A gateway may have concatenated duplicate stream chunks.
        function = {**function, "arguments": without_repeats(arguments)}
    if function is entry["function"] and entry.get("type"):
        return entry
    return {**entry, "type": "function", "function": function}


def may_be_broken(result: ToolResult) -> bool:
    """False if the result proves that its arguments were valid JSON, which saves parsing them again."""
    return result.status != "ok" or bool(result.repairs) or result.reused or not result.call.arguments


def with_readable_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """vLLM and llama.cpp parse the calls in a history, and fail every later request if one is not JSON."""
    text = call.get("arguments")
    if not isinstance(text, str) or json_object(text) is not None:
        return call
    return {**call, "arguments": json_text(readable_arguments(text))}


def _readable(entry: dict[str, Any]) -> dict[str, Any]:
    if entry["type"] == "custom":
        return entry
    return {**entry, "function": with_readable_arguments(entry["function"])}


def _call(entry: dict[str, Any]) -> ToolCall:
    if entry["type"] == "custom":
        refusal = InvalidArguments("Only function tools can be called here.")
        return ToolCall(entry["custom"]["name"], "", entry.get("id"), refusal=refusal)
    return make_call(entry["function"]["name"], entry["function"]["arguments"], entry.get("id"))


def _media_part(media: Media) -> dict[str, Any]:
    if media.mime_type == PDF:
        return {"type": "file", "file": {"filename": file_name(media), "file_data": data_url(media)}}
    return {"type": "image_url", "image_url": {"url": data_url(media)}}
