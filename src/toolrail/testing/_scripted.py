"""A stand-in for a model, which plays a script in any built-in provider's format."""

import copy
import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from toolrail._data.calls import ToolCall
from toolrail._data.errors import ToolDefinitionError
from toolrail.providers import PROVIDER_NAMES, Provider, ProviderName, get_provider
from toolrail.providers._call_ids import make_call_id

Step = str | ToolCall | Sequence[str | ToolCall] | BaseException


class ModelRequest(NamedTuple):
    messages: list[Any]
    tools: list[Any]


class ScriptedModel:
    """Returns one reply for each step, as the API's JSON. Pass it to `run_turns` as `ask`, or iterate over
    it.

    A step is text, a `ToolCall`, a list of those, or an exception to raise.
    """

    def __init__(self, provider: ProviderName | Provider, steps: Iterable[Step]) -> None:
        self._provider = get_provider(provider)
        self._format = getattr(type(self._provider), "name", None)  # a variant keeps its class
        if self._format not in PROVIDER_NAMES:
            raise ToolDefinitionError("ScriptedModel takes a built-in provider, or a variant of one.")
        if isinstance(steps, str | ToolCall):
            raise ToolDefinitionError("ScriptedModel takes a list of steps.")
        self._steps = deque(map(_checked, steps))
        self.requests: list[ModelRequest] = []
        """What it was asked, in order."""

    def __call__(self, messages: Sequence[Any] = (), tools: Sequence[Any] = ()) -> dict[str, Any]:
        self.requests.append(ModelRequest(copy.deepcopy(list(messages)), list(tools)))
        if not self._steps:
            raise AssertionError(f"The script has no step left for request {len(self.requests)}.")
        return next(self)

    def __iter__(self) -> "ScriptedModel":
        return self

    def __next__(self) -> dict[str, Any]:
        if not self._steps:
            raise StopIteration
        step = self._steps.popleft()
        if isinstance(step, BaseException):
            raise step
        reply_id = uuid.uuid4().hex
        text = "".join(part for part in step if isinstance(part, str))
        calls = [
            replace(part, id=part.id or make_call_id(reply_id, place), arguments=part.arguments or {})
            for place, part in enumerate(step)
            if isinstance(part, ToolCall)
        ]
        return _reply(str(self._format), reply_id, self._provider.model_turn(text, calls), bool(calls))


def _checked(step: Step) -> list[str | ToolCall] | BaseException:
    if isinstance(step, BaseException):
        return step
    parts: list[Any] = list(step) if isinstance(step, list | tuple) else [step]
    if not all(isinstance(part, str | ToolCall) for part in parts):
        raise ToolDefinitionError(
            f"A step is text, a ToolCall, a list of those or an exception, not {step!r:.80}."
        )
    return parts


def _reply(provider: str, id: str, turn: list[Any], has_calls: bool) -> dict[str, Any]:
    """The model's turn inside the response body that the API would send."""
    head = {"id": id, "model": "scripted"}
    stop_reason = "tool_use" if has_calls else "end_turn"
    match provider:
        case "openai-chat":
            choice = {"index": 0, "message": turn[0], "finish_reason": "tool_calls" if has_calls else "stop"}
            return {**head, "object": "chat.completion", "created": 0, "choices": [choice]}
        case "openai-responses":
            output = [_output_message(id, item) if item["type"] == "message" else item for item in turn]
            return {**head, "object": "response", "status": "completed", "output": output}
        case "anthropic":
            usage = {"input_tokens": 0, "output_tokens": 0}
            return {**head, "type": "message", **turn[0], "stop_reason": stop_reason, "usage": usage}
        case "gemini":
            return {"responseId": id, "candidates": [{"content": turn[0], "finishReason": "STOP"}]}
        case "gemini-interactions":
            return {**head, "status": "requires_action" if has_calls else "completed", "steps": turn}
        case "bedrock":
            metadata = {"RequestId": id}
            return {"ResponseMetadata": metadata, "output": {"message": turn[0]}, "stopReason": stop_reason}
        case _:
            return {"model": "scripted", "created_at": id, "message": turn[0], "done": True}


def _output_message(id: str, item: dict[str, Any]) -> dict[str, Any]:
    content = [{"type": "output_text", "text": item["content"], "annotations": []}]
    return {**item, "id": f"msg_{id}", "status": "completed", "content": content}
