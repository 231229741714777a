"""Reads parameters from stub files: typeshed's, a stub package's, or a package's own."""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import typeshed_client as typeshed

from toolrail._signature.interface import EMPTY, UNKNOWN, Kind, Param
from toolrail._signature.type_expressions import Unresolved, evaluate, union_of
from toolrail._signature.type_forms import types_with

Module = tuple[str, ...]
Definition = tuple[Module, typeshed.NameInfo]

_SAME_AT_RUN_TIME = ("typing", "typing_extensions", "builtins")
_BY_NAME: dict[str, Any] = {"Buffer": bytes, "complex": float, "Self": Unresolved}


@lru_cache(maxsize=1)
def _resolver() -> typeshed.Resolver:
    return typeshed.Resolver(typeshed.get_search_context(search_path=[Path(entry) for entry in sys.path]))


def _lookup(module: Module, name: str) -> Definition | Module | None:
    try:
        found = _resolver().get_name(typeshed.ModulePath(module), name)
    except (typeshed.InvalidStub, SyntaxError, OSError, RecursionError):
        return None
    return (module, found) if isinstance(found, typeshed.NameInfo) else found


@lru_cache(maxsize=256)
def stub_overloads(module: str, qualname: str) -> list[list[Param]]:
    """The parameters of each overload of a function, a method or a class's constructor."""
    first, *rest = qualname.split(".")
    found: Any = _lookup(tuple(module.split(".")), first)
    if not _is_definition(found):
        return []
    home, info = found
    for name in rest:
        if (info := (info.child_nodes or {}).get(name)) is None:
            return []
    is_class = isinstance(info.ast, ast.ClassDef)
    if is_class:
        members = info.child_nodes or {}
        if (info := members.get("__init__") or members.get("__new__")) is None:
            return []
    nodes = info.ast.definitions if isinstance(info.ast, typeshed.OverloadedName) else [info.ast]
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    reader = _Reader(home)
    return [list(reader.parameters(node, is_method=bool(rest) or is_class)) for node in functions]


def stub_type(module: str, name: str) -> Any:
    return _Reader(tuple(module.split("."))).type_of(ast.Name(name))


def _is_definition(found: Any) -> bool:
    return bool(found) and isinstance(found[-1], typeshed.NameInfo)


class _Reader:
    """Evaluates the annotations of one stub module, without importing anything."""

    def __init__(self, module: Module, expanding: tuple[Any, ...] = ()) -> None:
        self._module = module
        self._expanding = expanding

    def type_of(self, node: ast.expr | None) -> Any:
        return Unresolved if node is None else evaluate(node, self._value_of)

    def parameters(
        self, function: ast.FunctionDef | ast.AsyncFunctionDef, is_method: bool
    ) -> Iterator[Param]:
        written = function.args
        positional: list[tuple[ast.arg, Kind]] = [(arg, Kind.POSITIONAL_ONLY) for arg in written.posonlyargs]
        positional += [(arg, Kind.POSITIONAL_OR_KEYWORD) for arg in written.args]
        required = len(positional) - len(written.defaults)
        takes_self = is_method and "staticmethod" not in map(ast.unparse, function.decorator_list)
        for index, (arg, kind) in enumerate(positional):
            if index or not takes_self:
                yield self._parameter(arg, kind, index < required)
        if written.vararg:
            yield self._parameter(written.vararg, Kind.VAR_POSITIONAL, True)
        for arg, default in zip(written.kwonlyargs, written.kw_defaults, strict=True):
            yield self._parameter(arg, Kind.KEYWORD_ONLY, default is None)
        match written.kwarg:
            case ast.arg(annotation=ast.Subscript(ast.Name("Unpack"), record)):
                yield from self._fields(record)
            case ast.arg():
                yield self._parameter(written.kwarg, Kind.VAR_KEYWORD, True)

    def _parameter(self, arg: ast.arg, kind: Kind, is_required: bool) -> Param:
        return Param(arg.arg, kind, self.type_of(arg.annotation), EMPTY if is_required else UNKNOWN)

    def _fields(self, record: ast.expr) -> Iterator[Param]:
        found = self._find(record)
        if not _is_definition(found) or not isinstance(found[1].ast, ast.ClassDef):
            return
        reader = _Reader(found[0])
        for base in found[1].ast.bases if found[0][0] not in _SAME_AT_RUN_TIME else ():
            yield from reader._fields(base)
        for name, member in (found[1].child_nodes or {}).items():
            if isinstance(member.ast, ast.AnnAssign):
                yield Param(name, Kind.KEYWORD_ONLY, reader.type_of(member.ast.annotation), UNKNOWN)

    def _find(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return _lookup(self._module, name) or _lookup(("builtins",), name)
            case ast.Attribute(holder, name) if (module := self._find(holder)) and not _is_definition(module):
                return _lookup(module, name) or (*module, name)
            case ast.Subscript(generic):
                return self._find(generic)
        return None

    def _value_of(self, node: ast.expr) -> Any:
        if not isinstance(node, ast.Name | ast.Attribute):
            return ast.literal_eval(node)
        module, info = self._find(node)
        if info.name in _BY_NAME:
            return _BY_NAME[info.name]
        loaded = vars(sys.modules[".".join(module)]) if ".".join(module) in sys.modules else {}
        if module[0] in _SAME_AT_RUN_TIME:
            for names in (vars(sys.modules["typing"]), loaded):
                if info.name in names:
                    return names[info.name]
        if (module, info.name) in self._expanding:
            return Any
        reader = _Reader(module, (*self._expanding, (module, info.name)))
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
