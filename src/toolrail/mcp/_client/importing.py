"""Another server's tools as specs."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from mcp.types import CallToolResult, Tool

from toolrail import OutcomeUnknown, ToolDefinitionError
from toolrail._tools.option_checks import (
    check_options,
    naming_errors,
    near_name_hint,
    one_or_many,
    overlay,
)
from toolrail._tools.registry import Registry
from toolrail._tools.spec import ToolSpec
from toolrail.mcp._client.results import output_of, wraps_result

Send = Callable[[str, dict[str, Any], float | None], Awaitable[CallToolResult]]

DEFAULT_TIMEOUT = 60.0

_WITHHOLDING = ("fixed", "inject", "hide")
_BY_PARAMETER = (*_WITHHOLDING, "rename")
_COMBINERS = ("allOf", "anyOf", "oneOf")
_ADMIT_MORE_NAMES = (
    *("additionalProperties", "unevaluatedProperties", "patternProperties", "$ref", "$dynamicRef"),
    *(*_COMBINERS, "if", "dependentSchemas", "dependencies"),
)


def specs_of(
    tools: Sequence[Tool],
    send: Send,
    include: str | Iterable[str] | None,
    prefix: str,
    overrides: Mapping[str, Mapping[str, Any]],
    options: Mapping[str, Any],
) -> list[ToolSpec]:
    """A tool's annotations are the server's own claims, so no policy is taken from them."""
    offered = {tool.name: tool for tool in tools}
    chosen = offered if include is None else {name: _find(name, offered) for name in one_or_many(include)}
    for name in overrides:
        _find(name, chosen)
    with naming_errors(f"{prefix}*"):
        shared = check_options(options)
        _check_shared(shared, list(chosen.values()))
    built = Registry()
    for name, tool in chosen.items():
        with naming_errors(name):
            own = _options_for(tool, shared, check_options(overrides.get(name, {})))
            if own.get("remote") or own.get("isolation") == "process":
                raise ToolDefinitionError("it already runs on its MCP server. Drop remote= and isolation=.")
        # The executor would report a timeout as a call that was stopped, which nobody here can promise.
        fn = _function_of(tool, send, own.pop("timeout", DEFAULT_TIMEOUT))
        own["errors"] = (*own.get("errors", ()), OutcomeUnknown)
        description = own.pop("description", tool.description or tool.title)
        built.wrap_schema(own.pop("name", prefix + name), description, tool.input_schema, fn, **own)
    return list(built)


def _function_of(tool: Tool, send: Send, timeout: float | None) -> Callable[..., Awaitable[Any]]:
    name, is_wrapped = tool.name, wraps_result(tool.output_schema)

    async def call_on_server(**arguments: Any) -> Any:
        return output_of(await send(name, arguments, timeout), is_wrapped)

    return call_on_server


def _find(name: str, tools: Mapping[str, Tool]) -> Tool:
    if name not in tools:
        known = near_name_hint(str(name), tools) or f" There are: {', '.join(map(repr, tools)):.1000}."
        raise ToolDefinitionError(f"{name!r} is not among the MCP server's tools to import.{known}")
    return tools[name]


def _parameters(tool: Tool) -> set[str]:
    """The names that its schema declares, at the top or in the parts that it is composed of."""
    root, names, followed = tool.input_schema, set[str](), set[str]()
    parts: list[Any] = [root]
    for part in parts:
        if not isinstance(part, dict):
            continue
        names.update(map(str, (*_members(part, "properties"), *_members(part, "required"))))
        parts += [inner for keyword in _COMBINERS for inner in _members(part, keyword)]
        match (reference := str(part.get("$ref"))).split("/"):
            case ["#", section, name] if reference not in followed and isinstance(root.get(section), dict):
                followed.add(reference)
                parts.append(root[section].get(name))
    return names


def _members(schema: Mapping[str, Any], keyword: str) -> Iterable[Any]:
    """Nothing if it is malformed: the schema is checked later, with a better message."""
    held = schema.get(keyword)
    return held if isinstance(held, dict | list) else ()


def _check_shared(shared: Mapping[str, Any], tools: Sequence[Tool]) -> None:
    for option in shared.keys() & {"name", "description"}:
        raise ToolDefinitionError(f"{option}= cannot be shared. Give it for one tool in overrides=.")
    known = {name for tool in tools for name in _parameters(tool)}
    for option in _BY_PARAMETER:
        for name in set(shared.get(option, ())) - known:
            hint = near_name_hint(name, known)
            raise ToolDefinitionError(f"{option}= names {name!r}, which no imported tool takes.{hint}")


def _options_for(tool: Tool, shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Its own options over the shared ones, less the parameters that it lacks."""
    options, parameters = dict(shared), _parameters(tool)
    for option in shared.keys() & _BY_PARAMETER:
        names = [name for name in shared[option] if name in parameters]
        options[option] = tuple(names) if option == "hide" else {name: shared[option][name] for name in names}
    options = overlay(options, own)
    is_open = any(tool.input_schema.get(keyword, False) is not False for keyword in _ADMIT_MORE_NAMES)
    if is_open or options.get("open_kwargs"):  # the model could pass a withheld name that is not declared
        unclaimed = _named_in(shared, _WITHHOLDING) - _named_in(options, _BY_PARAMETER)
        options = overlay(options, {"hide": tuple(unclaimed)})
    return options


def _named_in(options: Mapping[str, Any], kinds: Iterable[str]) -> set[str]:
    return {name for option in kinds for name in options.get(option, ())}
