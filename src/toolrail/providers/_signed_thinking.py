"""Keeps a history valid when its tool list changes.

Newer Claude models sign each thinking block for the tool list of its request, and refuse it under another.
"""

import threading
from typing import Any

import orjson

from toolrail.providers._base import Provider

MAX_REMEMBERED = 10_000


class SignedThinking:
    """Remembers, for the latest thinking of each conversation, which tool list it was signed for."""

    def __init__(self) -> None:
        self._tool_lists: dict[int, int] = {}
        self._lock = threading.Lock()

    def remember(self, provider: Provider, messages: list[Any], tools: int) -> None:
        """Record that these new messages came from a request whose tool list has the digest `tools`."""
        if (key := _last_thinking(provider, messages)) is not None:
            with self._lock:
                self._tool_lists[key] = tools
                if len(self._tool_lists) > MAX_REMEMBERED:
                    del self._tool_lists[next(iter(self._tool_lists))]

    def drop_stale(self, provider: Provider, messages: list[Any], tools: int) -> None:
        """Remove the signed thinking from a history, in place, if it was signed for another tool list."""
        key = _last_thinking(provider, messages)
        if key is not None and self._tool_lists.get(key, tools) != tools:
            rests = [
                provider.split_thinking(each)[1] if isinstance(each, dict) else each for each in messages
            ]
            messages[:] = [rest for rest in rests if rest is not None]


def digest(data: Any) -> int:
    try:
        return hash(orjson.dumps(data, repr, orjson.OPT_SORT_KEYS))
    except orjson.JSONEncodeError:  # a lone surrogate, or an integer over 64 bits
        return hash(repr(data))


def _last_thinking(provider: Provider, messages: list[Any]) -> int | None:
    for message in reversed(messages):
        if isinstance(message, dict) and (thinking := provider.split_thinking(message)[0]):
            return digest(thinking)
    return None
