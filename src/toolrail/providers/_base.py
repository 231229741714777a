"""The interface that each model API implements."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import copy_json
from toolrail.providers._reply import Reply
from toolrail.providers._rules import RequestLimits, SchemaRules

SEARCH_TOOL = "search_tools"
_SETTINGS = ("rules", "strict_rules", "limits", "tool_names", "parameter_names", "tool_fields")

CallListener = Callable[[int, ToolCall], None]


@dataclass(frozen=True, slots=True)
class Declaration:
    """One tool, with its schema already fitted to a provider's rules."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = False
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The extra fields from the provider's `tool_fields`."""

    def entry(self, schema_key: str = "parameters") -> dict[str, Any]:
        """Returns the name, the description (unless it is empty), the schema and the extra fields."""
        description = {"description": self.description} if self.description else {}
        return {"name": self.name, **description, schema_key: self.parameters, **self.fields}


class FoundTools(list[Declaration]):
    """A tool search's `output`, as passed to `Provider.messages` under deferred loading."""

    def __init__(self, tools: Iterable[Declaration] = ()) -> None:
        # The schemas are cached, and these copies go into messages that the caller may edit.
        super().__init__(
            replace(tool, parameters=copy_json(tool.parameters), fields=copy_json(tool.fields))
            for tool in tools
        )


class EchoedCall(NamedTuple):
    """The position of one call in `Reply.echo`, so that it can be edited or removed."""

    siblings: list[Any]
    """The list that holds all of the reply's calls."""
    item: dict[str, Any]
    """The element of `siblings` that holds the call."""
    name_holder: dict[str, Any]
    id_holder: dict[str, Any]
    id_key: str = "id"

    def to_call(self) -> ToolCall:
        """The call as a message history holds it, after any repair."""
        holder = self.name_holder
        return ToolCall(
            holder.get("name", ""), holder.get("arguments") or holder.get("input") or holder.get("args") or {}
        )


class Collector(ABC):
    """Assembles one reply from the chunks of a stream."""

    def __init__(self, on_call: CallListener | None = None) -> None:
        self.on_call = on_call
        """Called with a call's index and the call, once its arguments are complete."""

    @abstractmethod
    def add(self, chunk: Any) -> bool:
        """Add one chunk. Returns whether the chunk is in this API's format."""

    @abstractmethod
    def finish(self) -> Reply:
        """Returns the reply. It counts as cut off unless the stream reported its end."""


class Provider(ABC):
    """One API's wire format, as pure functions."""

    name: str
    rules = SchemaRules()
    strict_rules: SchemaRules | None = None
    strict_by_default = True
    """Whether `tools()` uses `strict_rules` when the caller passes no `strict`."""
    limits = RequestLimits()
    tool_names: str | None = None
    """A regular expression for tool names, for an API that refuses some of `[A-Za-z_][A-Za-z0-9_]{0,63}`."""
    parameter_names: str | None = None
    """A regular expression for parameter names. Any other name is shown under an alias."""
    lists_deferred = True
    """Whether the request lists the deferred tools too. If not, each search result declares them."""
    tool_fields: Mapping[str, Mapping[str, Any]] = {}
    """Extra fields for each tool's declaration, by tool name. "strict" sets that tool's mode."""
    call_names = re.compile(r"[A-Za-z0-9_-]{1,64}")
    """The call names that the API accepts in a history."""
    needs_call_ids = True

    @abstractmethod
    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        """Returns the request's tool list."""

    @abstractmethod
    def read(self, reply: Any) -> Reply:
        """Parse an SDK object or a plain dict. A failed lookup in it becomes a `ReplyError`."""

    @abstractmethod
    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        """Returns the model's own turn (`reply.echo`), followed by the results of its calls."""

    def echoed_calls(self, echo: list[Any]) -> Iterable[EchoedCall]:
        """Locates each call in `Reply.echo`. Without this, bad ids and names are not repaired."""
        return ()

    def user_turn(self, text: str) -> list[Any]:
        """Returns a user message."""
        return [{"role": "user", "content": text}]

    def model_turn(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Any]:
        """Returns a model message with these calls, as `read` would echo it."""
        if calls:
            raise ToolDefinitionError(f"Provider {self.name!r} defines no model_turn() that takes calls.")
        return [{"role": "assistant", "content": text}]

    def split_thinking(self, message: dict[str, Any]) -> tuple[list[Any], dict[str, Any] | None]:
        """Returns a message's signed thinking, and the rest of the message (None if it is empty)."""
        return [], message

    def variant(self, name: str, **settings: Any) -> Self:
        """Returns the same wire format under a new name, with other rules, limits, names or `tool_fields`."""
        if unknown := settings.keys() - _SETTINGS:
            raise ToolDefinitionError(
                f"variant() has no setting {min(unknown)!r}. It has: {', '.join(_SETTINGS)}."
            )
        fields = settings.get("tool_fields", {})
        if not isinstance(fields, Mapping) or not all(isinstance(each, Mapping) for each in fields.values()):
            raise ToolDefinitionError("variant(tool_fields=) takes a mapping from tool names to mappings.")
        changed = copy.copy(self)
        vars(changed).update(settings, name=name)
        return changed

    def collector(self, on_call: CallListener | None = None) -> Collector:
        """Returns a new collector for one streamed reply."""
        raise ToolDefinitionError(f"Provider {self.name!r} cannot read streams: it defines no collector().")

    def deferred_tools(
        self, search: Declaration, loaded: Sequence[Declaration], deferred: Sequence[Declaration]
    ) -> list[Any]:
        """Returns the tool list for deferred loading. Required if `limits.deferred_tools` is set."""
        raise ToolDefinitionError(f"Provider {self.name!r} defines no deferred_tools().")


def mark_deferred(tools: list[Any]) -> list[Any]:
    return [tool | {"defer_loading": True} for tool in tools]


def split_content(
    message: dict[str, Any], is_thinking: Callable[[dict[str, Any]], bool]
) -> tuple[list[Any], dict[str, Any] | None]:
    """`Provider.split_thinking`, for a message whose content is a list of blocks."""
    thinking: list[Any] = []
    rest: list[Any] = []
    if isinstance(content := message.get("content"), list):
        for block in content:
            (thinking if isinstance(block, dict) and is_thinking(block) else rest).append(block)
    if not thinking:
        return [], message
    return thinking, {**message, "content": rest} if rest else None
