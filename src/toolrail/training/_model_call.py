"""A call of a model, as a step of a trace."""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Self

from toolrail import Registry, ToolCall, ToolDefinitionError, ToolSpec
from toolrail._tools.building import build_spec
from toolrail.extend import Catalog
from toolrail.providers import Provider, get_provider
from toolrail.training._budget import CallBudget, ask
from toolrail.training._component import Component, GradComponent
from toolrail.training._copying import Memo, rebound
from toolrail.training._parameter import Parameter


class ModelCall(GradComponent):
    """Calls `model(prompt, request)`, or when it has tools, `model(prompt, request, tools)`.

    `tools` reach the model as `provider` takes them. The output is linked to the prompt and to the
    descriptions of every tool offered, chosen or not.
    """

    _budget: CallBudget | None = None
    """Set by `optimize`, so that calls count even on a thread without the context variables."""

    def __init__(
        self,
        model: Callable[..., Any],
        prompt: str | Parameter = "",
        tools: Registry | Iterable[Any] | None = None,
        provider: str | Provider = "openai-chat",
    ) -> None:
        if not callable(model):
            raise ToolDefinitionError(f"The model must be a function, not a {type(model).__name__}.")
        if not isinstance(tools, Iterable | None):
            raise ToolDefinitionError(f"tools= takes a Registry or a list of tools, not {tools!r:.80}.")
        self.model = model
        self.prompt = prompt if isinstance(prompt, Parameter) else Parameter(prompt, role="prompt of a model")
        self.provider = get_provider(provider)
        self._offered = tools if tools is None or isinstance(tools, Registry) else [*map(_as_offered, tools)]
        self._catalog  # noqa: B018  (raises now if a tool is invalid)

    def __deepcopy__(self, memo: Memo) -> Self:
        if isinstance(self._offered, Registry):
            raise TypeError("A ModelCall over a Registry cannot be copied. Give it a list of tools.")
        clone = memo[id(self)] = copy.copy(self)
        vars(clone).pop("_catalog", None)
        clone.model = rebound(self.model, memo)
        clone._offered = self._offered and [rebound(tool, memo) for tool in self._offered]
        rest = {name: value for name, value in vars(self).items() if name not in _NOT_DEEP_COPIED}
        vars(clone).update(copy.deepcopy(rest, memo))
        return clone

    @cached_property
    def _catalog(self) -> Catalog:
        """Only for showing tools. Its registry lacks their guards and budgets, so it must never run them."""
        if isinstance(self._offered, Registry):
            return Catalog(self._offered)
        registry = Registry()
        for tool in self._offered or ():
            registry.add(tool if isinstance(tool, ToolSpec) else tool._shown_spec())
        return Catalog(registry)

    def call(self, request: Any) -> Any:
        """Ask the model, and return its reply."""
        tools = () if self._offered is None else (self._catalog.tools(self.provider),)
        return ask(self._budget, self.model, self.prompt.data, request, *tools)

    def calls_in(self, reply: Any) -> list[ToolCall]:
        """The tool calls in a reply: the provider's own, a `ToolCall`, a list of them, or text (none)."""
        if reply is None or isinstance(reply, str):
            return []
        calls = reply if isinstance(reply, list | tuple) else [reply]
        if all(isinstance(call, ToolCall) for call in calls):
            return list(calls)
        return list(self._catalog.read(self.provider, reply).calls)


_NOT_DEEP_COPIED = ("model", "provider", "_offered", "_catalog", "_budget")


def _as_offered(tool: Any) -> Any:
    """A `FunctionTool` as it is, so that its component trains too, and anything else as a spec."""
    return tool if isinstance(tool, Component) and hasattr(tool, "_shown_spec") else build_spec(tool, {})
