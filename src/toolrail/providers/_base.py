"""What toolrail needs to know of a model API."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from toolrail._data.calls import ToolCall, ToolResult


@dataclass(slots=True)
class Reply:
    """A model's reply, taken apart."""

    echo: list[Any]
    """The model's own turn, unchanged, as plain messages to append."""
    calls: list[ToolCall]


class Provider(ABC):
    """One API's wire format, as pure functions."""

    name: str

    @abstractmethod
    def read(self, reply: Any) -> Reply:
        """Take apart an SDK object or a plain dict."""

    @abstractmethod
    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        """The echo, then one answer for each call."""
