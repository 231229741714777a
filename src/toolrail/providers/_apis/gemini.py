"""Gemini generateContent. Replies may be in snake or camel case; messages are written in camel case."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail.providers._base import CallListener, Collector, Declaration, EchoedCall, Provider
from toolrail.providers._media import MEGABYTE, PDF, MediaSorter, base64_of, caption
from toolrail.providers._reply import (
    ENDED_EARLY,
    Reply,
    ReplyError,
    classify_finish,
    refuse_as_cut,
    stream_error,
)
from toolrail.providers._rules import RequestLimits, SchemaRules
from toolrail.providers._streams.blocks import StreamCollector
from toolrail.providers._streams.fragments import Fields
from toolrail.providers._streams.gemini_call import PartialCall, either
from toolrail.providers._wire import arguments_object, get, make_call, plain, without_nulls

_KEYWORDS = (
    "type properties required additionalProperties items prefixItems anyOf enum "
    "minimum maximum minItems maxItems"
)
_TYPES = ("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif", "audio", "video", PDF)
MEDIA = dict.fromkeys(_TYPES, 15 * MEGABYTE)
_HEAD = (
    ("modelVersion", "model_version"),
    ("responseId", "response_id"),
    ("usageMetadata", "usage_metadata"),
)
_FITS_IN_RESPONSE = ("image/png", "image/jpeg", "image/webp", PDF)
_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\.")


class GeminiApi(Provider):
    """The rules that both Gemini APIs share."""

    rules = SchemaRules(
        keywords=frozenset(_KEYWORDS.split()),
        root_keywords=frozenset({"type", "properties", "required", "additionalProperties"}),
        enum_types=frozenset({"string", "integer", "number"}),
        refs="optional",
    )
    limits = RequestLimits(tools=512)
    parameter_names = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
    call_names = re.compile(r"[A-Za-z0-9_.:-]{1,128}")


class Gemini(GeminiApi):
    name = "gemini"
    needs_call_ids = False

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        functions = [tool.entry("parametersJsonSchema") for tool in declarations]
        return [{"functionDeclarations": functions}] if functions else []

    def read(self, reply: Any) -> Reply:
        _check_not_blocked(reply)
        candidate = get(reply, "candidates")[0]
        parts = _parts(candidate)
        parsed = Reply([{"role": "model", "parts": parts}] if parts else [], [])
        parsed.model = either(reply, "modelVersion", "model_version")
        parsed.identify(
            either(reply, "responseId", "response_id"), either(reply, "usageMetadata", "usage_metadata")
        )
        asked = None
        for part in parts:
            if asked := _function_call(part):
                parsed.calls.append(_call(asked))
            elif not part.get("thought"):
                parsed.text += part.get("text", "")
        reason = _finish_reason(candidate)
        parsed.end(reason, ends_in_call=asked is not None)
        if classify_finish(reason) == "unknown":  # nearly all of Gemini's reasons are filters
            parsed.discard(reason)
        return parsed

    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        parts, after, sorter = [], [], MediaSorter(MEDIA)
        for call_id, name, result in reply.answers(results):
            text, media = sorter.sort(result)
            # Sent as text, since the API reads any "$ref" key in a structured response as a pointer to media.
            response = {"name": name, "response": {"output" if result.status == "ok" else "error": text}}
            answer: dict[str, Any] = {"id": call_id, **response} if call_id else response
            for item in media:
                part = {"inlineData": {"mimeType": item.mime_type, "data": base64_of(item)}}
                if item.mime_type in _FITS_IN_RESPONSE and not _BEFORE_GEMINI_3.search(reply.model or ""):
                    answer.setdefault("parts", []).append(part)
                else:
                    after += [{"text": caption(name, call_id)}, part]
            parts.append({"functionResponse": answer})
        return [*reply.echo, {"role": "user", "parts": parts + after}] if parts else list(reply.echo)

    def collector(self, on_call: CallListener | None = None) -> Collector:
        return _GeminiCollector(self, on_call)

    def echoed_calls(self, echo: list[Any]) -> Iterable[EchoedCall]:
        parts = echo[0]["parts"]
        return [EchoedCall(parts, part, asked, asked) for part in parts if (asked := _function_call(part))]

    def user_turn(self, text: str) -> list[Any]:
        return [{"role": "user", "parts": [{"text": text}]}]

    def model_turn(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Any]:
        parts = [
            {"functionCall": without_nulls({"id": c.id, "name": c.name, "args": arguments_object(c)})}
            for c in calls
        ]
        return [{"role": "model", "parts": [{"text": text}, *parts] if text else parts}]


def _check_not_blocked(reply: Any) -> None:
    feedback = either(reply, "promptFeedback", "prompt_feedback")
    if feedback and (reason := either(feedback, "blockReason", "block_reason")):
        raise ReplyError(f"Gemini blocked the prompt: {reason}.")


def _parts(candidate: Any) -> list[dict[str, Any]]:
    return [without_nulls(plain(part)) for part in get(get(candidate, "content"), "parts") or ()]


def _finish_reason(candidate: Any) -> Any:
    reason = either(candidate, "finishReason", "finish_reason")
    return getattr(reason, "value", reason)


def _function_call(part: dict[str, Any]) -> Any:
    return part.get("functionCall") or part.get("function_call")


def _call(asked: dict[str, Any]) -> ToolCall:
    call = make_call(asked["name"], asked.get("args"), asked.get("id"))
    if either(asked, "willContinue", "will_continue"):
        refuse_as_cut(call, "more of the call was to follow")
    return call


class _GeminiCollector(StreamCollector):
    def __init__(self, provider: Provider, on_call: CallListener | None) -> None:
        super().__init__(provider, on_call)
        self._parts: list[Fields] = []
        self._text: Fields | None = None
        self._partial: PartialCall | None = None
        self._call_count = 0

    def add(self, chunk: Any) -> bool:
        if error := get(chunk, "error"):
            raise stream_error(error)
        _check_not_blocked(chunk)
        self.head |= {camel: value for camel, snake in _HEAD if (value := either(chunk, camel, snake))}
        candidates = get(chunk, "candidates")
        for candidate in candidates or ():
            if not get(candidate, "index"):
                self.reason = _finish_reason(candidate) or self.reason
                for part in _parts(candidate):
                    self._add_part(part)
        return candidates is not None

    def _add_part(self, part: dict[str, Any]) -> None:
        if "text" in part and part.keys() <= {"text", "thought"}:  # a signed part must not be merged
            self._add_text(part["text"], part.get("thought"))
            return
        self._text = None
        if "functionCall" in part or "function_call" in part:
            self._add_call(part)
        else:
            self._parts.append(Fields(part))

    def _add_text(self, text: str, thought: bool | None) -> None:
        if not text:
            return
        if self._text is None or self._text.settled.get("thought") != thought:
            self._text = Fields(without_nulls({"thought": thought}))
            self._parts.append(self._text)
        self._text.add("text", text)

    def _add_call(self, part: dict[str, Any]) -> None:
        asked = _function_call(part) or {}
        if self._partial is None or asked.get("name"):
            self._partial = PartialCall(part)
            self._parts.append(self._partial.part)
            self._call_count += 1
        if self._partial.add(part):
            whole, self._partial = _function_call(self._partial.part.settled), None
            if self.on_call and self.reason in ("STOP", ENDED_EARLY):
                self.on_call(self._call_count - 1, _call(whole))

    def finish(self) -> Reply:
        content = {"parts": [part.joined() for part in self._parts]}
        candidate = {"content": content, "finishReason": self.reason}
        return self.provider.read({**self.head, "candidates": [candidate]})
