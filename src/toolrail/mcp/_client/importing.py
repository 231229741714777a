"""Builds a `ToolSpec` for each of a server's tools, and follows changes to its list."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from toolrail import Registry, ToolContext, ToolDefinitionError, ToolError, ToolSpec
from toolrail._data.checks import one_or_many
from toolrail._data.http_outcomes import TransientError
from toolrail._schema.refs import parts_of
from toolrail._signature.interface import Docstring, Interface, Kind, Param
from toolrail._signature.scopes import AnnotationScope
from toolrail._tools.building import spec_from
from toolrail._tools.declared import read_schema
from toolrail._tools.groups import BY_PARAMETER, GroupOptions, ImportedTools, Overrides
from toolrail._tools.legal_names import legal_name
from toolrail._tools.option_checks import overlay
from toolrail._tools.options import WITHHOLDING
from toolrail._tools.tool_names import naming_errors, near_name_hint
from toolrail.extend import logger
from toolrail.mcp._client.listing import RemoteTool, RemoteTools

DEFAULT_TIMEOUT = 60.0

_CONTEXT = "_toolrail_context"
_ADMIT_MORE_NAMES = (
    *("additionalProperties", "unevaluatedProperties", "patternProperties", "$ref", "$dynamicRef"),
    *("allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"),
)


@dataclass(slots=True)
class ToolEndpoint:
    """A tool on its server, and how its calls are made."""

    tool: RemoteTool
    timeout: float | None = DEFAULT_TIMEOUT
    supplied: tuple[str, ...] = ()
    """The names of its fixed and injected arguments."""
    withheld: frozenset[str] = frozenset()
    """The names of its fixed, injected and hidden arguments, casefolded."""

    def refuse_lookalikes(self, undeclared: Iterable[str]) -> None:
        """An open schema takes any name, and a server may ignore case in names, as Go's JSON decoder does."""
        for name in undeclared:
            if name not in self.supplied and name.casefold() in self.withheld:
                raise ToolError(f"The call was not run: it cannot have an argument named {name!r}.")


Send = Callable[[ToolEndpoint, dict[str, Any], ToolContext | None], Awaitable[Any]]


class ToolImport:
    """The state of one `import_tools` call."""

    def __init__(
        self,
        registry: Registry,
        include: str | Iterable[str] | None,
        prefix: str,
        overrides: Overrides,
        options: Mapping[str, Any],
        send: Send,
        takes_context: bool,
    ) -> None:
        with naming_errors(f"{prefix}*"):
            self._group = GroupOptions("tool", prefix, overrides, options)
        self._registry = registry
        self._include = None if include is None else list(one_or_many(include))
        self._prefix = prefix
        self._send = send
        self._takes_context = takes_context
        self._seen: RemoteTools = {}
        self._imported: RemoteTools = {}
        self._names: set[str] = set()

    def add(self, offered: RemoteTools) -> ImportedTools:
        """Add every tool that can be read. If an option is wrong, raise and add none."""
        chosen = offered if self._include is None else {name: _find(name, offered) for name in self._include}
        for name in self._group.overridden:
            _find(name, chosen)
        tools, read = ImportedTools({}), {}
        for name, tool in chosen.items():
            try:
                read[name] = self._read(tool)
            except ToolDefinitionError as error:
                if self._include is not None or name in self._group.overridden or self._registry.strict:
                    raise ToolDefinitionError(f"Tool {name!r}: {error}") from None
                tools.skipped[name] = str(error)
                logger.warning("The MCP tool %.80r is skipped: %s", name, error)
        with naming_errors(f"{self._prefix}*"):
            self._group.check_parameters([interface for interface, _ in read.values()])
        tools += [self._build(*parts) for parts in read.values()]
        self._registry._add_all(tools)
        self._seen, self._imported = offered, {name: offered[name] for name in read}
        return tools

    def follow(self, offered: RemoteTools) -> None:
        """Add new tools unless `include` was given, and log every change."""
        seen, self._seen = self._seen, offered
        for name in {**seen, **offered}:
            now, imported = offered.get(name), self._imported.get(name)
            if now == seen.get(name) or now == imported:
                continue
            if imported is not None:
                logger.warning("The MCP tool %.80r %s", name, _change(imported, now))
            elif now is not None and self._include is None:
                try:
                    self._registry.add(self._build(*self._read(now)))
                except ToolDefinitionError as error:
                    logger.warning("The new MCP tool %.80r is skipped: %s", name, error)
                else:
                    self._imported[name] = now
                    logger.warning("The MCP server has a new tool, %.80r, which was added.", name)
            elif name not in seen:
                logger.warning("The MCP server has a new tool, %.80r, which is not included.", name)

    def _read(self, tool: RemoteTool) -> tuple[Interface, ToolEndpoint]:
        if tool.flaw:
            raise ToolDefinitionError(tool.flaw)
        endpoint, send = ToolEndpoint(tool), self._send

        async def call_on_server(**arguments: Any) -> Any:
            ctx = arguments.pop(_CONTEXT, None)
            endpoint.refuse_lookalikes(arguments.keys() - declared)
            return await send(endpoint, arguments, ctx)

        interface = Interface(call_on_server, call_on_server, None, AnnotationScope(), Docstring())
        read_schema(interface, tool.schema)
        declared = {parameter.name for parameter in interface.parameters}
        interface.undeclared |= {name: Param(name, Kind.KEYWORD_ONLY) for name in _names_in_parts(interface)}
        # Only if needed, since a tool that takes the context shares fewer cached results.
        if self._takes_context:
            interface.parameters.append(Param(_CONTEXT, Kind.KEYWORD_ONLY, is_context=True))
        return interface, endpoint

    def _build(self, interface: Interface, endpoint: ToolEndpoint) -> ToolSpec:
        tool, group = endpoint.tool, self._group
        with naming_errors(tool.name):
            name = legal_name(self._prefix + tool.name, self._names)
            defaults = {"name": name, "description": tool.description or "", "timeout": DEFAULT_TIMEOUT}
            options = group.options_for([tool.name], interface, defaults)
            if options.get("remote") or options.get("isolation") == "process":
                raise ToolDefinitionError("it already runs on its MCP server. Drop remote= and isolation=.")
            if options.get("retries") and not options.get("retry_on"):
                options["retry_on"] = (TransientError,)
            # The executor could not tell a timeout while connecting from one after the call was sent.
            endpoint.timeout = options.pop("timeout", None)
            endpoint.supplied = (*options.get("fixed", ()), *options.get("inject", ()))
            interface.kwargs = Param("arguments", Kind.VAR_KEYWORD)
            is_open = any(tool.schema.get(keyword, False) is not False for keyword in _ADMIT_MORE_NAMES)
            if is_open or options.get("open_kwargs"):  # the model could pass an undeclared, withheld name
                unclaimed = _named_in(group.shared, WITHHOLDING) - _named_in(options, BY_PARAMETER)
                options = overlay(options, {"hide": tuple(unclaimed)})
            endpoint.withheld = frozenset(map(str.casefold, _named_in(options, WITHHOLDING)))
            self._names.add(name)
            return spec_from(interface, options)


def _change(imported: RemoteTool, now: RemoteTool | None) -> str:
    if now is None:
        return "is gone from its server. Its calls are refused."
    if now.schema != imported.schema:
        return "has other parameters on its server now. Its calls are refused until it is imported again."
    return "is described differently on its server now. The model still reads what was imported."


def _find(name: str, tools: RemoteTools) -> RemoteTool:
    if name not in tools:
        known = near_name_hint(str(name), tools) or f" There are: {', '.join(map(repr, tools)):.1000}."
        raise ToolDefinitionError(f"{name!r} is not among the MCP server's tools to import.{known}")
    return tools[name]


def _names_in_parts(interface: Interface) -> set[str]:
    """The names that are declared only in the schema's `$ref`, `allOf`, `anyOf` or `oneOf`."""
    root = interface.schema or {}
    names = ([*part.get("properties", ()), *part.get("required", ())] for part in parts_of([root], root))
    return set().union(*names).difference(root["properties"])


def _named_in(options: Mapping[str, Any], kinds: Iterable[str]) -> set[str]:
    return {name for option in kinds for name in options.get(option, ())}
