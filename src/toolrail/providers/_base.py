"""What toolrail needs to know of a model API."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.errors import ToolDefinitionError
from toolrail.providers._reply import Reply
from toolrail.providers._rules import RequestLimits, SchemaRules

SEARCH_TOOL = "search_tools"
_SETTINGS = ("rules", "strict_rules", "limits", "tool_names", "parameter_names")

CallListener = Callable[[int, ToolCall], None]


@dataclass(frozen=True, slots=True)
class Declaration:
    """One tool, with its schema already fitted to a provider's rules."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = False

    def entry(self, schema_key: str = "parameters") -> dict[str, Any]:
        """The name, the description unless it is empty, and the schema."""
        description = {"description": self.description} if self.description else {}
        return {"name": self.name, **description, schema_key: self.parameters}


class FoundTools(list[Declaration]):
    """The `output` of a search, as `Provider.messages` gets it under deferred loading."""


class Collector(ABC):
    """Gathers the chunks of one streamed reply."""

    def __init__(self, on_call: CallListener | None = None) -> None:
        self.on_call = on_call
        """To be told of a call, with its place among the reply's calls, once its arguments are complete."""

    @abstractmethod
    def add(self, chunk: Any) -> bool:
        """Take one chunk, and say whether it is one of this API's."""

    @abstractmethod
    def finish(self) -> Reply:
        """The whole reply. It is cut off unless the stream said that it had ended."""


class Provider(ABC):
    """One API's wire format, as pure functions."""

    name: str
    rules = SchemaRules()
    strict_rules: SchemaRules | None = None
    limits = RequestLimits()
    tool_names: str | None = None
    """A regular expression for tool names, for an API that refuses some of `[A-Za-z_][A-Za-z0-9_]{0,63}`."""
    parameter_names: str | None = None
    """A regular expression for parameter names. Any other name is shown under an alias."""
    lists_deferred = True
    """Whether a request holds the deferred tools too. If not, the answer to a search declares them."""

    @abstractmethod
    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        """What the request's tool list takes."""

    @abstractmethod
    def read(self, reply: Any) -> Reply:
        """Take apart an SDK object or a plain dict. A failed look-up in it is reported as a `ReplyError`."""

    @abstractmethod
    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        """The echo, then one answer for each call."""

    def variant(self, name: str, **settings: Any) -> Self:
        """The same wire format under a new name, with other `rules`, `strict_rules`, `limits` or names."""
        if unknown := settings.keys() - _SETTINGS:
            raise ToolDefinitionError(
                f"variant() has no setting {min(unknown)!r}. It has: {', '.join(_SETTINGS)}."
            )
        changed = copy.copy(self)
        vars(changed).update(settings, name=name)
        return changed

    def collector(self, on_call: CallListener | None = None) -> Collector:
        """A new collector for one streamed reply."""
        raise ToolDefinitionError(f"Provider {self.name!r} cannot read streams: it defines no collector().")

    def deferred_tools(
        self, search: Declaration, loaded: Sequence[Declaration], deferred: Sequence[Declaration]
    ) -> list[Any]:
        """The tool list under the API's own deferred loading. Needed when `limits.deferred_tools` is set."""
        raise ToolDefinitionError(f"Provider {self.name!r} defines no deferred_tools().")
