"""What tools and their parameters are called in Python, where `get-user` and `from` cannot be written."""

import keyword
import re
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from toolrail import Executor
from toolrail._data.calls import ToolCall
from toolrail._data.context import ToolContext
from toolrail._tools.registry import Registry
from toolrail._tools.spec import ToolSpec
from toolrail.extend import Front, logger

_Parameters = tuple[tuple[str, ...], dict[str, str]]
"""The positional names, and the declared name of each alias."""


def python_names(names: Iterable[str]) -> dict[str, str]:
    """A distinct identifier for each name. One that is already an identifier keeps it."""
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
    """An executor's tools by their Python names, whoever may see them."""

    def __init__(self, specs: list[ToolSpec]) -> None:
        self.name_of = python_names(spec.name for spec in specs)
        self.specs = {self.name_of[spec.name]: spec for spec in specs}
        self._parameters: dict[ToolSpec, _Parameters] = {}

    def request(self, spec: ToolSpec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
        """The call, under the names that the tool declares. What is given twice is left for validation."""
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
        return self._parameters.setdefault(spec, (positions_of(spec)[0], declared))


def positions_of(spec: ToolSpec) -> tuple[tuple[str, ...], str | None]:
    """The parameters that positional values fill, and the one that takes the rest."""
    return spec.positions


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
        if ctx is not None:  # a rule that reads the context cannot be expected to cope without one
            logger.exception("The `visible` rule failed for %s", spec.name)
        return False
