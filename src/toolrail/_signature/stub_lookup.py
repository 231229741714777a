"""Finds where stubs declare a callable, without loading the stub reader if there are none."""

import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from toolrail._signature.interface import Interface, Param


def overloads_in_stubs(interface: Interface) -> list[list[Param]]:
    for module, qualname in _places(interface):
        if _may_have_stubs(module.partition(".")[0]):
            from toolrail._signature.stubs import stub_overloads

            if overloads := stub_overloads(module, qualname):
                return overloads
    return []


def _places(interface: Interface) -> Iterator[tuple[str, str]]:
    """Yield each (module, qualified name) under which a stub may declare the callable."""
    target = interface.target
    module, qualname = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
    if not isinstance(qualname, str):
        return
    if isinstance(module, str):
        yield module, qualname
        yield module.partition(".")[0].lstrip("_"), qualname
    owner = getattr(target, "__self__", interface.owner)
    if owner is not None and not inspect.ismodule(owner):
        for cls in (owner if isinstance(owner, type) else type(owner)).__mro__:
            yield cls.__module__, f"{cls.__qualname__}.{qualname.rpartition('.')[2]}"


@lru_cache(maxsize=256)
def _may_have_stubs(package: str) -> bool:
    """A cheap test, so that most programs never import the stub reader."""
    if package in sys.stdlib_module_names:
        return True
    folders = getattr(sys.modules.get(package), "__path__", ())
    has_own = any(next(Path(folder).rglob("*.pyi"), None) for folder in folders)
    return has_own or any(Path(entry, f"{package}-stubs").is_dir() for entry in sys.path)
