"""Works out which keyword arguments a tool's `preview=` function receives."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.interface import EMPTY, Kind
from toolrail._tools.callables import read_callable
from toolrail._tools.tool_names import near_name_hint


class Preview:
    """A preview gets the arguments, injected values and context that it names. `**kwargs` gets arguments."""

    def __init__(self, fn: Callable[..., Any], schema: Mapping[str, Any], injected: Collection[str]) -> None:
        self.fn = fn
        interface = read_callable(fn, guesses=False)
        named = [each for each in interface.parameters if not each.is_variadic]
        self._takes_all = interface.kwargs is not None
        self._names = {each.name for each in named if each.kind is not Kind.POSITIONAL_ONLY}
        arguments = schema["properties"].keys()
        annotated = {each.name for each in named if each.is_context}
        self._contexts = self._names & (annotated | ({"ctx"} - {*arguments, *injected}))
        self._injected = self._names & (set(injected) - arguments)

        is_open = schema.get("additionalProperties", True) is not False
        known = [*arguments, *injected, "ctx"]
        for each in named:
            if each.default is not EMPTY or each.name in self._contexts:
                continue
            if each.kind is Kind.POSITIONAL_ONLY:
                raise ToolDefinitionError(
                    f"preview= is given keywords, but {each.name!r} is positional-only."
                )
            if each.name not in known and not is_open:
                raise ToolDefinitionError(
                    f"preview= needs {each.name!r}, which it would not be given."
                    f"{near_name_hint(each.name, known)} It can take any of: {', '.join(known)}."
                )

    def keywords(
        self, arguments: Mapping[str, Any], injected: Mapping[str, Any], ctx: ToolContext[Any]
    ) -> dict[str, Any]:
        chosen = {name: value for name, value in arguments.items() if self._takes_all or name in self._names}
        return chosen | {name: injected[name] for name in self._injected} | dict.fromkeys(self._contexts, ctx)
