"""What tools and their parameters are called in Python, where `get-user` and `from` cannot be written."""

import keyword
import re
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from toolrail._data.context import ToolContext
from toolrail._definition.registry import Registry
from toolrail._definition.spec import ToolSpec
from toolrail._executor.executor import Executor
from toolrail._policies.failures import logger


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
        self._parameters: dict[ToolSpec, dict[str, str]] = {}

    def keywords(self, spec: ToolSpec, given: dict[str, Any]) -> dict[str, Any]:
        """A call's keywords under the names that the tool declares."""
        declared = self._parameters.get(spec)
        if declared is None:
            aliases = python_names(spec.json_schema()["properties"])
            declared = self._parameters[spec] = {new: old for old, new in aliases.items() if new != old}
        if not declared:
            return given
        renamed = {declared.get(name, name): value for name, value in given.items()}
        return renamed if len(renamed) == len(given) else given  # given twice, which validation will refuse


_known: WeakKeyDictionary[Registry, tuple[object, Functions]] = WeakKeyDictionary()


def functions_of(executor: Executor) -> Functions:
    registry, builtins = executor.registry, executor._catalog.builtins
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
