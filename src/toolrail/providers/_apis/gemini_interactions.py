"""Gemini Interactions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.media import Media
from toolrail.providers._apis.gemini import MEDIA, GeminiApi
from toolrail.providers._base import CallListener, Collector, Declaration, EchoedCall, mark_deferred
from toolrail.providers._media import PDF, MediaSorter, base64_of, family
from toolrail.providers._reply import Reply, ReplyError, stream_error
from toolrail.providers._streams.blocks import Block, BlockCollector
from toolrail.providers._streams.fragments import Fields
from toolrail.providers._wire import arguments_object, get, make_call, plain, without, without_nulls

_UNFINISHED = ("in_progress", "queued")
_INPUT_STEPS = ("user_input", "system_input", "function_result")


class GeminiInteractions(GeminiApi):
    name = "gemini-interactions"
    limits = replace(GeminiApi.limits, deferred_tools=GeminiApi.limits.tools)

    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        return [{"type": "function", **tool.entry()} for tool in declarations]

    def deferred_tools(
        self, search: Declaration, loaded: Sequence[Declaration], deferred: Sequence[Declaration]
    ) -> list[Any]:
        """The server searches the deferred tools itself, so `search` is not declared."""
        waiting = mark_deferred(self.tools(deferred))
        return self.tools(loaded) + ([*waiting, {"type": "tool_search"}] if waiting else [])

    def read(self, reply: Any) -> Reply:
        status = get(reply, "status")
        if not isinstance(sent := get(reply, "steps"), list):
            raise TypeError(f"it has no list of steps, and its status is {status!r}")
        if status == "failed" or status in _UNFINISHED:
            raise ReplyError(f"The interaction has status {status!r}, so it has no calls to answer.")
        steps: list[dict[str, Any]] = []
        served = set()
        for step in map(plain, sent):
            if step["type"] == "function_result" and _is_mcp_call(steps, step["call_id"]):
                served.add(step["call_id"])
            elif step["type"] in _INPUT_STEPS:
                steps.clear()  # a fetched interaction also lists earlier turns
                continue
            steps.append(without_nulls(step))
        said = [part for step in steps if step["type"] == "model_output" for part in step.get("content", ())]
        text = "".join(part.get("text") or "" for part in said)
        calls = [call for step in steps if (call := _call(step)) and call.id not in served]
        parsed = Reply(steps, calls, text)
        parsed.identify(get(reply, "id"), get(reply, "usage"))
        if environment := get(reply, "environment_id"):
            parsed.next_request["environment"] = environment
        parsed.end(status, ends_in_call=bool(steps) and steps[-1]["type"] == "function_call")
        if parsed.stop == "cut":
            while steps and steps[-1]["type"] == "thought" and not steps[-1].get("signature"):
                steps.pop()  # the thought was cut off before its signature
        return parsed

    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        steps, sorter = list(reply.echo), MediaSorter(MEDIA)
        for call_id, name, result in reply.answers(results):
            text, media = sorter.sort(result)
            content = [{"type": "text", "text": text}, *map(_media_part, media)] if media else text
            step = {"type": "function_result", "call_id": call_id, "name": name, "result": content}
            steps.append(step if result.status == "ok" else {**step, "is_error": True})
        return steps

    def collector(self, on_call: CallListener | None = None) -> Collector:
        return _InteractionsCollector(self, on_call)

    def echoed_calls(self, echo: list[Any]) -> Iterable[EchoedCall]:
        served = {step["call_id"] for step in echo if step["type"] == "function_result"}
        calls = [step for step in echo if step["type"] == "function_call" and step.get("id") not in served]
        return [EchoedCall(echo, step, step, step) for step in calls]

    def user_turn(self, text: str) -> list[Any]:
        return [{"type": "user_input", "content": [{"type": "text", "text": text}]}]

    def model_turn(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Any]:
        steps = [
            {"type": "function_call", "id": c.id, "name": c.name, "arguments": arguments_object(c)}
            for c in calls
        ]
        said = {"type": "model_output", "content": [{"type": "text", "text": text}]}
        return [said, *steps] if text else steps


def _call(step: dict[str, Any]) -> ToolCall | None:
    if step["type"] != "function_call":
        return None
    return make_call(step["name"], step.get("arguments"), step.get("id"))


def _is_mcp_call(steps: list[dict[str, Any]], call_id: str) -> bool:
    """The server runs an MCP server's tool as a function named "server:tool"."""
    return any(step.get("id") == call_id and ":" in step.get("name", "") for step in steps)


def _media_part(media: Media) -> dict[str, Any]:
    kind = "document" if media.mime_type == PDF else family(media)
    return {"type": kind, "mime_type": media.mime_type, "data": base64_of(media)}


class _InteractionsCollector(BlockCollector):
    def add(self, chunk: Any) -> bool:
        kind = get(chunk, "event_type")
        if kind != "step.delta":
            self.note(get(chunk, "interaction"), "id", "usage", "environment_id")
        if kind == "step.delta":
            self._add_delta(get(chunk, "index"), plain(get(chunk, "delta")))
        elif kind == "step.start":
            step = plain(get(chunk, "step"))
            call = _call(step)
            self.open(get(chunk, "index"), {"arguments": {}, **step} if call else step, call)
        elif kind == "step.stop":
            self.close(get(chunk, "index"))
        elif kind == "interaction.completed":
            self.reason = get(get(chunk, "interaction"), "status") or "completed"
        elif kind == "interaction.status_update" and get(chunk, "status") not in _UNFINISHED:
            self.reason = get(chunk, "status")
        elif kind == "error":
            raise stream_error(get(chunk, "error"))
        return kind is not None

    def _add_delta(self, index: int, delta: dict[str, Any]) -> None:
        kind, fields = delta["type"], self.by_index[index].fields
        if kind == "arguments_delta":
            self.add_arguments(index, delta.get("arguments") or "")
        elif kind == "thought_summary":
            fields.add("summary", [delta["content"]] if delta.get("content") else [])
        elif kind in ("text", "image", "audio", "document", "video"):
            fields.add("content", [delta])
        elif kind == "thought_signature":
            fields.add("signature", delta.get("signature"))
        elif not kind.endswith("annotation_delta"):  # a server-side tool's fields arrive whole
            fields.settled |= without_nulls(without(delta, ("type",)))

    def finish(self) -> Reply:
        return self.read_rebuilt({"status": self.reason, "steps": [_step(block) for block in self.blocks]})


def _step(block: Block) -> dict[str, Any]:
    step = block.joined("arguments")
    return step | {key: _with_text_joined(step[key]) for key in ("content", "summary") if step.get(key)}


def _with_text_joined(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    runs: list[Fields] = []
    for part in parts:
        if part["type"] == "text" and runs and runs[-1].settled["type"] == "text":
            runs[-1].add("text", part["text"])
        else:
            runs.append(Fields(part))
    return [run.joined() for run in runs]
