"""The mistakes that models often make in a program, and what to tell them."""

import ast
from collections.abc import Iterable, Set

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
_READ_TO_THE_END = (
    "sum min max sorted list tuple set frozenset dict join extend update "
    "Counter deque fsum prod reduce mean fmean median"
)
_ANY_VALUE = "*"
"""Stands for whatever function a variable or a collection holds."""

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
    if call := _never_awaited(nodes, tree.body[-1] if tree.body else None, tools):
        name = _name_called(call)
        return _refusal(call, f"{name} is async, and does nothing unless you write await {name}(...).")
    if generator := _acting_generator(nodes, tools):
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


def _unfinished_generators(nodes: list[ast.AST], tools: Set[str]) -> list[ast.GeneratorExp]:
    """The generator expressions that Python might not read to their end. Monty always does."""
    readers = {*_READ_TO_THE_END.split(), *tools}
    read_whole: set[ast.expr] = set()
    for node in nodes:
        match node:
            case ast.Call(args=arguments) if _name_called(node) in readers:
                read_whole.update(arguments)
            case ast.Starred(value=value) | ast.Assign(targets=[ast.Tuple() | ast.List()], value=value):
                read_whole.add(value)
    return [node for node in nodes if isinstance(node, ast.GeneratorExp) and node not in read_whole]


def _acting_generator(nodes: list[ast.AST], tools: Set[str]) -> ast.GeneratorExp | None:
    """An unfinished generator that may call a tool, by name or through the program's own functions."""
    if not (generators := _unfinished_generators(nodes, tools)):
        return None
    defined = [node for node in nodes if isinstance(node, _Function | ast.ClassDef)]
    own = {node.name for node in defined}
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    values = {node.id for node in nodes if isinstance(node, ast.Name) and node not in callees}
    variables = values | {node.arg for node in nodes if isinstance(node, ast.arg)}

    def called(within: Iterable[ast.AST]) -> set[str]:
        calls = [node for node in within if isinstance(node, ast.Call)]
        # `row.get(...)` is not a call of a tool named `get`.
        names = {
            _name_called(c) for c in calls if not isinstance(c.func, ast.Attribute) or c.func.attr in own
        }
        return names | {_ANY_VALUE} if names & variables else names

    leads = [(node.name, called(ast.walk(node))) for node in defined] + [(_ANY_VALUE, values)]
    leads += [(_ANY_VALUE, called(ast.walk(node))) for node in nodes if isinstance(node, ast.Lambda)]
    acting = set(tools)
    while more := {name for name, reached in leads if name not in acting and reached & acting}:
        acting |= more
    # Only the outermost iterable is worked out at once in Python too.
    return next(
        (g for g in generators if called({*ast.walk(g)} - {*ast.walk(g.generators[0].iter)}) & acting), None
    )


def _never_awaited(nodes: list[ast.AST], last: ast.stmt | None, tools: Set[str]) -> ast.Call | None:
    """A coroutine that is dropped, tested or sent to a tool. Tools need no `await`, so models slip."""
    names = {node.name for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
    if not names:
        return None
    names -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)} | tools
    used: list[ast.expr] = []
    for node in nodes:
        match node:
            case ast.Expr() if node is last:  # that one is awaited for the program
                pass
            case ast.Expr(value=value) | ast.If(test=value) | ast.UnaryOp(operand=value):
                used.append(value)
            case ast.Call(func=ast.Name(id=name)) if name in tools:
                used += [*node.args, *(keyword.value for keyword in node.keywords)]
    calls = (node for node in used if isinstance(node, ast.Call) and isinstance(node.func, ast.Name))
    return next((call for call in calls if _name_called(call) in names), None)


def _name_called(call: ast.Call) -> str:
    match call.func:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return _ANY_VALUE
