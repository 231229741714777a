"""A `toolrail.toml` as a TARGET: the options of the Python API, written as tables."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from toolrail import Executor, Registry
from toolrail._cli.gateway.keys import CONSOLE, EXECUTOR, HTTP, SERVER
from toolrail._cli.gateway.sources import Source, ToolRules
from toolrail._cli.gateway.tables import KeyPath, Reader, check_keys, data, each, parse

_SECTIONS = dict.fromkeys(("sources", "tools", "serve", "console"), data)
_ABOUT_RECORDS = ("store", "tenant", "retention", "approval_ttl", "on_event")


class Gateway:
    """Each part is read when it is needed, so only `serve` asks for the server's own secrets."""

    def __init__(self, file: str) -> None:
        self._place = place = KeyPath(Path(file))
        self._tables = check_keys(parse(place), place, EXECUTOR | _SECTIONS)
        check_keys(self._tables.get("serve", {}), place / "serve", SERVER | HTTP)
        check_keys(self._tables.get("console", {}), place / "console", CONSOLE)

    def executor(self, with_tools: bool = True) -> Executor:
        """Without `with_tools`, no source is started, and the executor can only read and decide records."""
        place, registry = self._place, Registry()
        skipped = () if with_tools else EXECUTOR.keys() - _ABOUT_RECORDS
        settings = _read(self._tables, place, EXECUTOR, skipped)
        if "store" in settings and "tenant" not in settings:
            raise place.error('with a store it must name its tenant. If there is one, add tenant = "main".')
        if with_tools:
            self._add_tools(registry)
        with place.naming_errors():
            return Executor(registry, **settings)

    def _add_tools(self, registry: Registry) -> None:
        place = self._place
        rules = ToolRules(self._tables.get("tools", {}), place / "tools")
        sources = each(Source)(self._tables.get("sources", []), place / "sources")
        if not sources:
            raise place.error("it has no tools. Add a [[sources]] table.")
        for source in sources:
            source.add_to(registry, rules)
        rules.check_all_matched()

    def server_options(self, overridden: Collection[str]) -> dict[str, Any]:
        return _read(self._tables.get("serve", {}), self._place / "serve", SERVER, overridden)

    def http_options(self, overridden: Collection[str]) -> dict[str, Any]:
        return _read(self._tables.get("serve", {}), self._place / "serve", HTTP, overridden)

    def console_options(self) -> dict[str, Any]:
        return _read(self._tables.get("console", {}), self._place / "console", CONSOLE, ())


def _read(
    table: Mapping[str, Any], place: KeyPath, readers: Mapping[str, Reader], skipped: Collection[str]
) -> dict[str, Any]:
    wanted = [key for key in table if key in readers and key not in skipped]
    return {key: readers[key](table[key], place / key) for key in wanted}
