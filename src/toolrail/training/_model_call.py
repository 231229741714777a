"""A call of a model, as a step of a trace."""

from collections.abc import Callable, Iterable
from typing import Any

from toolrail._data.calls import ToolCall
from toolrail._data.errors import ToolDefinitionError
from toolrail._definition.registry import Registry
from toolrail._executor.catalog import Catalog
from toolrail.providers import Provider, get_provider
from toolrail.training._allowance import ask
from toolrail.training._component import Component, GradComponent
from toolrail.training._parameter import Parameter


class ModelCall(GradComponent):
    """Calls `model(prompt, request)`, or when it has tools, `model(prompt, request, tools)`.

    `tools` reach the model as `provider` takes them. The output is linked to the prompt and to the
    descriptions of every tool offered, chosen or not.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        prompt: str | Parameter = "",
        tools: Registry | Iterable[Any] | None = None,
        provider: str | Provider = "openai-chat",
    ) -> None:
        if not callable(model):
            raise ToolDefinitionError(f"The model must be a function, not a {type(model).__name__}.")
        self.model = model
        self.prompt = prompt if isinstance(prompt, Parameter) else Parameter(prompt, role="prompt of a model")
        self.provider = get_provider(provider)
        self.registry = tools if isinstance(tools, Registry) else Registry()
        offered = [] if tools is None or isinstance(tools, Registry) else list(tools)
        for tool in offered:
            self.registry.wrap(tool)
        self.tools = [tool for tool in offered if isinstance(tool, Component)]
        self._catalog = None if tools is None else Catalog(self.registry)

    def call(self, request: Any) -> Any:
        """Ask the model, and give its reply."""
        if self._catalog is None:
            return ask(self.model, self.prompt.data, request)
        return ask(self.model, self.prompt.data, request, self._catalog.tools(self.provider))

    def calls_in(self, reply: Any) -> list[ToolCall]:
        """The tool calls in a reply: the provider's own, a `ToolCall`, a list of them, or text (none)."""
        if reply is None or isinstance(reply, str):
            return []
        calls = reply if isinstance(reply, list | tuple) else [reply]
        if all(isinstance(call, ToolCall) for call in calls):
            return list(calls)
        return list((self._catalog or Catalog(self.registry)).read(self.provider, reply).calls)
