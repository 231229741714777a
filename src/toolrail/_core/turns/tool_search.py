"""Lets a model start with a few tools and find the rest."""

from collections.abc import Callable, Iterable
from typing import Any

from toolrail._core.settings import ToolSearch
from toolrail._data.calls import ToolCall
from toolrail._data.context import ToolContext
from toolrail._data.errors import InvalidArguments, ToolDefinitionError
from toolrail._tools.registry import Registry
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import near_name_hint
from toolrail.providers._base import SEARCH_TOOL
from toolrail.providers._wire import close_arguments, make_call, open_arguments

CALL_TOOL = "call_tool"

Visibility = Callable[[ToolSpec, ToolContext], bool]


def check_names(setting: str, names: Iterable[str], registry: Registry) -> None:
    for name in names:
        if name not in registry:
            hint = near_name_hint(name, registry.specs)
            raise ToolDefinitionError(f"{setting} names {name!r}, which is not a tool.{hint}")


def search_spec(search: ToolSearch, registry: Registry, visible: Visibility | None) -> ToolSpec:
    """Returns the search tool, which finds only the tools that are visible to the caller."""
    listed = frozenset(search.always)

    def search_tools(query: str, ctx: ToolContext) -> list[dict[str, Any]]:
        def allowed(spec: ToolSpec) -> bool:
            return spec.name not in listed and (visible is None or visible(spec, ctx))

        return [
            {"name": spec.name, "description": spec.description, "parameters": spec.json_schema()}
            for spec in registry.search(query, search.limit, search.embed, allowed)
        ]

    spec = Registry().wrap(search_tools, name=SEARCH_TOOL, parallel_safe=True, idempotent=True)
    spec.describe(
        "Find more tools. Many tools exist that are not listed, so search before you decide that a task "
        "cannot be done. If nothing fits, try other words.",
        {"query": "A few words for what the tool should do."},
    )
    return spec


def call_spec() -> ToolSpec:
    """Returns `call_tool`, for calling the tools that a search found. It never runs: see `unwrap_call`."""
    parameters = {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The tool's name."},
            "arguments": {
                "type": "object",
                "additionalProperties": True,
                "description": "Its arguments, which must fit the parameters that the search gave.",
            },
        },
        "required": ["name", "arguments"],
    }
    description = f"Call a tool that {SEARCH_TOOL} found."
    return Registry().wrap_schema(CALL_TOOL, description, parameters, lambda name, arguments: None)


def unwrap_call(call: ToolCall) -> ToolCall:
    """Returns the call inside a call of `call_tool`, so that every policy sees the real tool."""
    outer = open_arguments(call.arguments) if isinstance(call.arguments, str) else call.arguments
    if outer and isinstance(outer.get("name"), str) and outer.keys() <= {"name", "arguments"}:
        arguments = outer.get("arguments")
        if isinstance(call.arguments, str) and isinstance(arguments, dict):
            arguments = close_arguments(arguments)
        return make_call(outer["name"], arguments, call.id)
    usage = f'{CALL_TOOL} takes exactly {{"name": "<a tool\'s name>", "arguments": {{<its arguments>}}}}.'
    return ToolCall(call.name, call.arguments, call.id, refusal=InvalidArguments(usage))
