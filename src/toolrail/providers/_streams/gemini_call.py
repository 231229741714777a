"""Rebuilds a Gemini call whose arguments are streamed by JSON path, as Vertex AI can send them."""

import re
from typing import Any

from toolrail.providers._streams.fragments import Fields
from toolrail.providers._wire import get, without

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\['(.*?)'\]|\["(.*?)"\]""")
_STREAMING_KEYS = ("partialArgs", "partial_args", "willContinue", "will_continue")
_VALUE_KEYS = (("stringValue", "string_value"), ("numberValue", "number_value"), ("boolValue", "bool_value"))


def either(holder: Any, camel: str, snake: str) -> Any:
    """Returns a field by its REST name or its SDK name."""
    if not isinstance(holder, dict):  # a missing attribute is slow on an SDK object
        return get(holder, snake)
    return holder[camel] if camel in holder else holder.get(snake)


class PartialCall:
    """One streamed call. Most calls are complete in their first part."""

    def __init__(self, first: dict[str, Any]) -> None:
        self._key = "functionCall" if "functionCall" in first else "function_call"
        self._call = without(first[self._key], _STREAMING_KEYS)
        self._values: dict[str, list[Any]] = {}
        self.part = Fields({**first, self._key: {**self._call, "willContinue": True}})

    def add(self, part: dict[str, Any]) -> bool:
        """Add one part. Returns whether the call is now complete."""
        asked = part[self._key]
        self.part.settled.update(without(part, (self._key,)))  # any part may carry the signature
        for piece in either(asked, "partialArgs", "partial_args") or ():
            values = (either(piece, *keys) for keys in _VALUE_KEYS)
            value = next((value for value in values if value is not None), None)
            self._values.setdefault(either(piece, "jsonPath", "json_path"), []).append(value)
        if either(asked, "willContinue", "will_continue"):
            return False
        self.part.settled[self._key] = (
            {**self._call, "args": self._arguments()} if self._values else self._call
        )
        return True

    def _arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for path, values in self._values.items():
            texts = [value for value in values if isinstance(value, str)]
            value = "".join(texts) if texts else values[-1]
            is_whole_number = isinstance(value, float) and value.is_integer()
            _put(arguments, _steps(path), int(value) if is_whole_number else value)
        return arguments


def _steps(path: str) -> list[str | int]:
    return [int(index) if index else name or one or two for name, index, one, two in _STEP.findall(path)]


def _put(holder: Any, steps: list[str | int], value: Any) -> None:
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        child = value if following is None else [] if isinstance(following, int) else {}
        if isinstance(step, str):
            holder.setdefault(step, child)
        elif step == len(holder):
            holder.append(child)
        holder = holder[step]
