"""The tools that a program can call, under Python names: `get-user` is `get_user`, and `from` is `from_`."""

import keyword
import re
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from toolrail import Executor, Registry, ToolCall, ToolContext, ToolSearch, ToolSpec
from toolrail.extend import SEARCH_TOOL, Front, logger

_Parameters = tuple[tuple[str, ...], dict[str, str]]
"""The positional names, and the declared name of each alias."""


def python_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct identifier. A name that is already an identifier is unchanged."""
    chosen = {name: name for name in names}
    taken = set(chosen)
    for name in chosen:
        if not name.isidentifier() or keyword.iskeyword(name):
            alias = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|$)", "_", name)
            while alias in taken or keyword.iskeyword(alias):
                alias += "_"
            taken.add(alias)
            chosen[name] = alias
    return chosen


class Functions:
    """All of an executor's tools by their Python names, before the `visible` rule is applied."""

    def __init__(self, specs: list[ToolSpec]) -> None:
        self.name_of = python_names(spec.name for spec in specs)
        self.specs = {self.name_of[spec.name]: spec for spec in specs}
        self._parameters: dict[ToolSpec, _Parameters] = {}

    def request(self, spec: ToolSpec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
        """Build the call with the tool's declared names. An argument given twice is left for validation."""
        positional, declared = self._parameters.get(spec) or self._read_parameters(spec)
        if declared:
            renamed = {declared.get(name, name): value for name, value in kwargs.items()}
            kwargs = renamed if len(renamed) == len(kwargs) else kwargs
        if not args:
            return ToolCall(spec.name, kwargs)
        named = dict(zip(positional, args))  # noqa: B905 (the keyword is slow, and lengths may differ)
        named.update(kwargs)
        if len(named) == len(args) + len(kwargs):
            return ToolCall(spec.name, named)
        return ToolCall(spec.name, kwargs, None, args)

    def _read_parameters(self, spec: ToolSpec) -> _Parameters:
        aliases = python_names(spec.json_schema()["properties"])
        declared = {alias: name for name, alias in aliases.items() if alias != name}
        return self._parameters.setdefault(spec, (spec.positions[0], declared))


_known: WeakKeyDictionary[Registry, tuple[object, Functions]] = WeakKeyDictionary()


def functions_of(executor: Executor) -> Functions:
    registry, builtins = executor.registry, Front(executor).builtins
    version = (len(registry), *builtins.values())  # a registry only grows
    known = _known.get(registry)
    if known is None or known[0] != version:
        known = _known[registry] = (version, Functions([*registry, *builtins.values()]))
    return known[1]


def may_see(executor: Executor, spec: ToolSpec, ctx: ToolContext | None) -> bool:
    if executor.visible is None or spec not in executor.registry:
        return True
    try:
        return bool(executor.visible(spec, ctx or ToolContext()))
    except Exception:
        if ctx is not None:  # with no context, a rule that reads one is expected to fail
            logger.exception("The `visible` rule failed for %s", spec.name)
        return False


def shown_tools(executor: Executor, ctx: ToolContext | None, everything: bool = False) -> dict[str, ToolSpec]:
    """The tools that get stubs, by Python name. With tool search, the `always` ones unless `everything`."""
    listed = None
    if executor.search and not everything:
        listed = {*(executor.search.always if isinstance(executor.search, ToolSearch) else ()), SEARCH_TOOL}
    return {
        name: spec
        for name, spec in functions_of(executor).specs.items()
        if (listed is None or spec.name in listed)
        and (spec.name == SEARCH_TOOL or spec in executor.registry)
        and may_see(executor, spec, ctx)
    }
