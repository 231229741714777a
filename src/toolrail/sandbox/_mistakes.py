"""The mistakes that models often make in a program, and what to tell them."""

import ast
from collections.abc import Set

from toolrail.sandbox._steps import Failed

MODULES = (
    "asyncio, base64, collections, csv, dataclasses, datetime, decimal, functools, hashlib, itertools, json, "
    "math, random, re, statistics and typing"
)

_HINTS = {
    "ModuleNotFoundError": f"The listed functions need no import. The modules are {MODULES}.",
    "AttributeError: module 'asyncio'": "Use asyncio.gather, create_task, wait, sleep or run.",
    "AttributeError: 'dict' object": 'Records are dicts: write row["id"], not row.id.',
    "NotImplementedError: external function": "Call it in a loop or a list comprehension instead.",
}
_STOP_EARLY = frozenset({"any", "all", "next", "iter", "zip", "enumerate", "islice", "takewhile"})

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def hint_for(message: str) -> str:
    """A line to follow an error's message, or nothing."""
    return next((f"\n{hint}" for start, hint in _HINTS.items() if message.startswith(start)), "")


def refusal_of(tree: ast.Module, tools: Set[str]) -> Failed | None:
    """Refuse a program that would run without an error, and make other calls than its author meant."""
    for statement in tree.body:
        if isinstance(statement, _Function) and statement.name in tools and _is_stub(statement):
            return _refusal(statement, f"{statement.name} exists already, and this stub would hide it.")
    nodes = list(ast.walk(tree))
    if generators := _unfinished_generators(nodes):
        acting = _acting_names(tools, [node for node in nodes if isinstance(node, _Function)])
        for generator in generators:
            # Only the outermost iterable is worked out at once in Python too.
            at_once = set(ast.walk(generator.generators[0].iter))
            if _names_called([node for node in ast.walk(generator) if node not in at_once]) & acting:
                problem = "a generator makes all its calls at once here, and cannot stop early."
                return _refusal(generator, f"{problem} Write a for loop, or a list comprehension.")
    return None


def _refusal(node: ast.stmt | ast.expr, problem: str) -> Failed:
    return Failed(f"The program was not run: {problem}", [node.lineno])


def _is_stub(function: _Function) -> bool:
    return all(
        isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in function.body
    )


def _unfinished_generators(nodes: list[ast.AST]) -> list[ast.GeneratorExp]:
    """The generator expressions that Python might not read to their end. Monty always does."""
    read_whole: set[ast.expr] = set()
    for node in nodes:
        match node:
            case ast.Call(args=arguments) if _names_called([node]).isdisjoint(_STOP_EARLY):
                read_whole.update(arguments)
            case ast.Starred(value=value) | ast.Assign(targets=[ast.Tuple() | ast.List()], value=value):
                read_whole.add(value)
    return [node for node in nodes if isinstance(node, ast.GeneratorExp) and node not in read_whole]


def _acting_names(tools: Set[str], functions: list[_Function]) -> set[str]:
    """The tools, and the program's own functions that lead to one."""
    called_by = [(function.name, _names_called(list(ast.walk(function)))) for function in functions]
    acting = set(tools)
    while more := {name for name, called in called_by if name not in acting and called & acting}:
        acting |= more
    return acting


def _names_called(nodes: list[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        match node:
            case ast.Call(
                func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="itertools" | "self"), attr=name)
            ):
                names.add(name)
    return names
