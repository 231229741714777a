"""Finds names and evaluates types in stub files: typeshed's, a stub package's, or a package's own."""

import ast
import inspect
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

import typeshed_client as typeshed

from toolrail._signature.type_expressions import Unresolved, evaluate, union_of
from toolrail._signature.type_forms import types_with

Module = tuple[str, ...]
Definition = tuple[Module, typeshed.NameInfo]

SAME_AT_RUN_TIME = ("typing", "typing_extensions", "builtins")
_BY_NAME: dict[str, Any] = {"Buffer": bytes, "complex": float, "Self": Unresolved}


@lru_cache(maxsize=1)
def _resolver() -> typeshed.Resolver:
    return typeshed.Resolver(typeshed.get_search_context(search_path=[Path(entry) for entry in sys.path]))


def lookup(module: Module, name: str) -> Definition | Module | None:
    try:
        found = _resolver().get_name(typeshed.ModulePath(module), name)
    except (typeshed.InvalidStub, SyntaxError, OSError, RecursionError):
        return None
    return (module, found) if isinstance(found, typeshed.NameInfo) else found


def stub_type(module: str, name: str) -> Any:
    return StubReader(tuple(module.split("."))).type_of(ast.Name(name))


def is_definition(found: Any) -> bool:
    return bool(found) and isinstance(found[-1], typeshed.NameInfo)


class StubReader:
    """Evaluates the annotations of one stub module, without importing anything."""

    def __init__(self, module: Module, expanding: tuple[Any, ...] = ()) -> None:
        self._module = module
        self._expanding = expanding

    def type_of(self, node: ast.expr | None) -> Any:
        return Unresolved if node is None else evaluate(node, self._value_of)

    def find(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return lookup(self._module, name) or lookup(("builtins",), name)
            case ast.Attribute(holder, name) if (module := self.find(holder)) and not is_definition(module):
                return lookup(module, name) or (*module, name)
            case ast.Subscript(generic):
                return self.find(generic)
        return None

    def _value_of(self, node: ast.expr) -> Any:
        if not isinstance(node, ast.Name | ast.Attribute):
            return ast.literal_eval(node)
        module, info = self.find(node)
        if info.name in _BY_NAME:
            return _BY_NAME[info.name]
        loaded = vars(sys.modules[".".join(module)]) if ".".join(module) in sys.modules else {}
        if module[0] in SAME_AT_RUN_TIME:
            for names in (vars(sys.modules["typing"]), loaded):
                if info.name in names:
                    return names[info.name]
        if (module, info.name) in self._expanding:
            return Any
        reader = StubReader(module, (*self._expanding, (module, info.name)))
        return reader._definition(info, loaded.get(info.name))

    def _definition(self, info: typeshed.NameInfo, at_run_time: Any) -> Any:
        match getattr(info.ast, "value", info.ast):
            case ast.Call(ast.Name("TypeVar"), [_, *constraints], keywords):
                limits = constraints or [each.value for each in keywords if each.arg == "bound"]
                return union_of(map(self.type_of, limits)) if limits else Any
            case ast.Call(ast.Name("NewType"), [_, base]):
                return self.type_of(base)
            case ast.expr() as alias:
                return self.type_of(alias)
            case ast.ClassDef(bases=bases):
                names = [ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in bases]
                if "TypedDict" in names:
                    return dict[str, Any]
                if "Protocol" in names and info.child_nodes and info.name != "PathLike":
                    return types_with(info.child_nodes) or type(info.name, (), {})
        return at_run_time if inspect.isclass(at_run_time) else Unresolved
