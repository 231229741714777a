"""Reads a callable's parameters from stub files."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import typeshed_client as typeshed

from toolrail._signature.interface import EMPTY, UNKNOWN, Kind, Param
from toolrail._signature.stub_types import SAME_AT_RUN_TIME, StubReader, is_definition, lookup


@lru_cache(maxsize=256)
def stub_overloads(module: str, qualname: str) -> list[list[Param]]:
    """Return the parameters of each overload of a function, a method or a class's constructor."""
    first, *rest = qualname.split(".")
    found: Any = lookup(tuple(module.split(".")), first)
    if not is_definition(found):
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
    reader = StubReader(home)
    return [list(_parameters(reader, node, is_method=bool(rest) or is_class)) for node in functions]


def _parameters(
    reader: StubReader, function: ast.FunctionDef | ast.AsyncFunctionDef, is_method: bool
) -> Iterator[Param]:
    written = function.args
    positional: list[tuple[ast.arg, Kind]] = [(arg, Kind.POSITIONAL_ONLY) for arg in written.posonlyargs]
    positional += [(arg, Kind.POSITIONAL_OR_KEYWORD) for arg in written.args]
    required = len(positional) - len(written.defaults)
    takes_self = is_method and "staticmethod" not in map(ast.unparse, function.decorator_list)
    for index, (arg, kind) in enumerate(positional):
        if index or not takes_self:
            yield _parameter(reader, arg, kind, index < required)
    if written.vararg:
        yield _parameter(reader, written.vararg, Kind.VAR_POSITIONAL, True)
    for arg, default in zip(written.kwonlyargs, written.kw_defaults, strict=True):
        yield _parameter(reader, arg, Kind.KEYWORD_ONLY, default is None)
    match written.kwarg:
        case ast.arg(annotation=ast.Subscript(ast.Name("Unpack"), record)):
            yield from _fields(reader, record)
        case ast.arg():
            yield _parameter(reader, written.kwarg, Kind.VAR_KEYWORD, True)


def _parameter(reader: StubReader, arg: ast.arg, kind: Kind, is_required: bool) -> Param:
    return Param(arg.arg, kind, reader.type_of(arg.annotation), EMPTY if is_required else UNKNOWN)


def _fields(reader: StubReader, record: ast.expr) -> Iterator[Param]:
    found = reader.find(record)
    if not is_definition(found) or not isinstance(found[1].ast, ast.ClassDef):
        return
    home = StubReader(found[0])
    for base in found[1].ast.bases if found[0][0] not in SAME_AT_RUN_TIME else ():
        yield from _fields(home, base)
    for name, member in (found[1].child_nodes or {}).items():
        if isinstance(member.ast, ast.AnnAssign):
            yield Param(name, Kind.KEYWORD_ONLY, home.type_of(member.ast.annotation), UNKNOWN)
