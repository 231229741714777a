"""What toolrail needs to know of a model API."""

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
    """What the provider's `tool_fields` adds for this tool."""

    def entry(self, schema_key: str = "parameters") -> dict[str, Any]:
        """The name, the description unless it is empty, the schema and the added fields."""
        description = {"description": self.description} if self.description else {}
        return {"name": self.name, **description, schema_key: self.parameters, **self.fields}


class FoundTools(list[Declaration]):
    """The `output` of a search, as `Provider.messages` gets it under deferred loading."""

    def __init__(self, tools: Iterable[Declaration] = ()) -> None:
        # The schemas are cached, and these go into messages that the caller may edit.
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


class Collector(ABC):
    """Gathers the chunks of one streamed reply."""

    def __init__(self, on_call: CallListener | None = None) -> None:
        self.on_call = on_call
        """Called with a call's index and the call, once its arguments are complete."""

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
    strict_by_default = True
    """Whether `tools()` uses `strict_rules` when the caller does not say."""
    limits = RequestLimits()
    tool_names: str | None = None
    """A regular expression for tool names, for an API that refuses some of `[A-Za-z_][A-Za-z0-9_]{0,63}`."""
    parameter_names: str | None = None
    """A regular expression for parameter names. Any other name is shown under an alias."""
    lists_deferred = True
    """Whether a request holds the deferred tools too. If not, the answer to a search declares them."""
    tool_fields: Mapping[str, Mapping[str, Any]] = {}
    """By tool name, fields to add to its declaration. "strict" sets that tool's mode."""
    call_names = re.compile(r"[A-Za-z0-9_-]{1,64}")
    """The call names that the API accepts in a history."""
    needs_call_ids = True

    @abstractmethod
    def tools(self, declarations: Sequence[Declaration]) -> list[Any]:
        """The value for the request's tool list."""

    @abstractmethod
    def read(self, reply: Any) -> Reply:
        """Parse an SDK object or a plain dict. A failed look-up in it is reported as a `ReplyError`."""

    @abstractmethod
    def messages(self, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        """The model's own turn (`reply.echo`), then one result message for each call."""

    def echoed_calls(self, echo: list[Any]) -> Iterable[EchoedCall]:
        """Where each of the reply's calls is in its echo. Without this, ids and names are not mended."""
        return ()

    def user_turn(self, text: str) -> list[Any]:
        """A user's message."""
        return [{"role": "user", "content": text}]

    def model_turn(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Any]:
        """A model's message with these calls, as `read` would echo it."""
        if calls:
            raise ToolDefinitionError(f"Provider {self.name!r} defines no model_turn() that takes calls.")
        return [{"role": "assistant", "content": text}]

    def split_thinking(self, message: dict[str, Any]) -> tuple[list[Any], dict[str, Any] | None]:
        """A message's thinking that is signed for one tool list, and the rest, or None if there is none."""
        return [], message

    def variant(self, name: str, **settings: Any) -> Self:
        """The same wire format under a new name, with other rules, limits, names or `tool_fields`."""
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
        """A new collector for one streamed reply."""
        raise ToolDefinitionError(f"Provider {self.name!r} cannot read streams: it defines no collector().")

    def deferred_tools(
        self, search: Declaration, loaded: Sequence[Declaration], deferred: Sequence[Declaration]
    ) -> list[Any]:
        """The tool list under the API's own deferred loading. Needed when `limits.deferred_tools` is set."""
        raise ToolDefinitionError(f"Provider {self.name!r} defines no deferred_tools().")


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
