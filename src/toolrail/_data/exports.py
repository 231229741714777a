"""Public names that load on first use, so that a program pays only for the parts that it touches."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def export_lazily(namespace: dict[str, Any], exports: Mapping[str, str]) -> None:
    """Make a module load its names on first use. `exports` maps a toolrail module to names in it."""
    module_of = {name: module for module, names in exports.items() for name in names.split()}

    def load(name: str) -> Any:
        if name not in module_of:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        value = namespace[name] = getattr(import_module(f"toolrail.{module_of[name]}"), name)
        return value

    namespace.update(__all__=sorted(module_of), __getattr__=load, __dir__=lambda: sorted(module_of))
