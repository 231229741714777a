"""Adds a gateway's sources to its registry, with the options from its `tools` tables."""

from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

from toolrail import Executor, Registry, ToolDefinitionError
from toolrail._cli.gateway.keys import SOURCES, TOOL
from toolrail._cli.gateway.tables import KeyPath, by_name, check_keys, read_table
from toolrail._tools.option_checks import check_options, overlay
from toolrail.extend import near_name_hint

_CLIENT_KEYS = ("env", "cwd", "headers", "auth", "on_elicit", "connect_timeout")


class ToolRules:
    """Tool options by name or pattern. Later patterns override earlier ones, and a name overrides all."""

    def __init__(self, given: Any, place: KeyPath) -> None:
        self._place = place
        self._tables = by_name(_read_options)(given, place)
        self._patterns = [key for key in self._tables if set(key) & set("*?[")]
        self._names: set[str] = set()
        self._matched: set[str] = set()

    def options_for(self, name: str) -> dict[str, Any]:
        keys = [pattern for pattern in self._patterns if fnmatchcase(name, pattern)]
        keys += [name] if name in self._tables else []
        self._names.add(name)
        self._matched.update(keys)
        return reduce(overlay, (self._tables[key] for key in keys), {})

    def check_all_matched(self) -> None:
        """A misspelt name would silently protect nothing."""
        for key in self._tables:
            if key not in self._matched:
                known = f" The tools are: {', '.join(sorted(self._names)):.1000}."
                hint = near_name_hint(key, self._names) or known
                raise (self._place / key).error(f"it matches no tool.{hint}")


def _read_options(given: Any, place: KeyPath) -> dict[str, Any]:
    with place.naming_errors():
        return check_options(read_table(given, place, TOOL))


class Source:
    def __init__(self, given: Any, place: KeyPath) -> None:
        """Read the table. Nothing is started or fetched before `add_to`."""
        self._place = place
        check_keys(given, place, {key: read for keys in SOURCES.values() for key, read in keys.items()})
        kinds = [kind for kind in SOURCES if kind in given]
        if len(kinds) != 1:
            raise place.error(f"a source needs exactly one of the keys {', '.join(SOURCES)}.")
        self._kind = kinds[0]
        self._options = read_table(given, place, SOURCES[self._kind])

    def add_to(self, registry: Registry, rules: ToolRules) -> None:
        add = {"python": self._add_python, "openapi": self._add_openapi, "mcp": self._add_mcp}[self._kind]
        options = dict(self._options)
        with self._place.naming_errors():
            add(registry, rules, options.pop(self._kind), options)

    def _add_python(self, registry: Registry, rules: ToolRules, found: Any, options: dict[str, Any]) -> None:
        if isinstance(found, Executor) or isinstance(getattr(found, "executor", None), Executor):
            raise ToolDefinitionError("an executor's own policies would be lost here. Name its registry.")
        include, prefix, own = options.pop("include", None), options.pop("prefix", ""), Registry()
        if isinstance(found, Registry):
            own = found.subset(include)
        elif include is not None:
            own.wrap_object(found, include, **options)
            options = {}
        elif callable(found):
            own.wrap(found)
        else:
            raise ToolDefinitionError("name a registry or a callable, or list the members in include.")
        for spec in own:
            name = prefix + spec.name
            registry.wrap(spec, **overlay(check_options({"name": name, **options}), rules.options_for(name)))

    def _add_openapi(self, registry: Registry, rules: ToolRules, spec: Any, options: dict[str, Any]) -> None:
        if isinstance(spec, str) and not spec.lower().startswith(("http://", "https://")):
            spec = self._place.folder / spec
        overrides: Any = rules.options_for
        registry.wrap_openapi(spec, overrides=overrides, **options)

    def _add_mcp(self, registry: Registry, rules: ToolRules, server: Any, options: dict[str, Any]) -> None:
        from toolrail.mcp import MCPClient

        settings = {key: options.pop(key) for key in _CLIENT_KEYS if key in options}
        if isinstance(server, list):
            settings["cwd"] = self._place.folder / settings.get("cwd", "")
        overrides: Any = rules.options_for
        MCPClient(server, **settings).import_tools_sync(registry, overrides=overrides, **options)
