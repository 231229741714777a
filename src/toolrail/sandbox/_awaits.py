"""Lets a program call tools with or without `await`.

A tool call gives its value at once, and `await` and `asyncio.gather` are made to accept plain values. Only
a call that is bound for `gather` or a task, or is awaited in a program that has those, gives a future.
The source is edited within its lines, so that tracebacks keep their numbers.
"""

import ast
import re
from collections.abc import Iterator, Set
from itertools import accumulate
from typing import NamedTuple

from toolrail.sandbox._origins import origins

DEFERRED = "_tr_later_"
"""A tool that is called with this before its name gives a future."""

ADAPTED_WORDS = ("async", "asyncio", "await", "next")
_VIEW_METHODS = ("keys", "values", "items")
_VIEW_FUNCTIONS = ("range", "map", "filter")

PRELUDE = """
import asyncio
import asyncio as _tr_asyncio

async def _tr_value(value):
    return value

def _tr_waits(item, type=type):
    return type(item).__name__ in ("coroutine", "Task")

def _tr_ready(item):
    return item if _tr_waits(item) else _tr_value(item)

async def _tr_caught(item):
    try:
        return await _tr_ready(item)
    except Exception as error:
        return error

def _tr_gather(*items, return_exceptions=False, isinstance=isinstance, list=list):
    if [part for item in items if isinstance(item, list) for part in item[:1] if _tr_waits(part)]:
        raise TypeError("gather() takes each call as an argument: write gather(*calls)")
    return _tr_asyncio.gather(*[_tr_caught(item) if return_exceptions else _tr_ready(item) for item in items])

def _tr_create_task(item, name=None):
    return _tr_asyncio.create_task(_tr_ready(item))

def _tr_run(item):
    return _tr_asyncio.run(_tr_ready(item))

def _tr_next(items, *default, next=next, iter=iter):
    return next(iter(items), *default)
"""

_REPLACED = ("gather", "create_task", "run")
_CONCURRENT = ("gather", "create_task", "wait")
_ESCAPE = re.compile(rb"""\\(?!\n)[\\"']?""")
_F_STRING = re.compile(
    rb"""\b(?:[fF][rR]?|[rR][fF])(["'])(?!\1)(?:\\.|\{\{|\{(?:[^{}\n]|\{[^{}\n]*+\})*+\}|(?!\1)[^\n{])*+\1"""
)


class Adapted(NamedTuple):
    source: str
    prelude: str
    """What must run first, if anything."""


class _Edit(NamedTuple):
    start: int
    end: int
    text: bytes


def parse(code: str) -> ast.Module | None:
    source = code.encode()
    # Python 3.11 cannot read an f-string that reuses its own quotes, and the sandbox can.
    return _parse(source) or _parse(_F_STRING.sub(lambda found: b'"%*s"' % (len(found[0]) - 2, b""), source))


def adapt(code: str, tree: ast.Module, words: Set[str], tools: Set[str]) -> Adapted:
    if words.isdisjoint(ADAPTED_WORDS) and not _views_sent(list(ast.walk(tree)), tools):
        return Adapted(code, "")
    source = code.encode()
    code = _apply(source, _Planner(tree, source, tools).edits()).decode()
    return Adapted(code, PRELUDE if "asyncio" in words or "_tr_" in code else "")


def _parse(source: bytes) -> ast.Module | None:
    try:
        # Escapes are blanked, or the host would warn of each "\d" that a model writes.
        return ast.parse(_ESCAPE.sub(lambda found: b"_" * len(found[0]), source).decode())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # the sandbox will say what is wrong


def _apply(source: bytes, edits: Iterator[_Edit]) -> bytes:
    parts, done = [], 0
    for edit in sorted(edits):
        parts += [source[done : edit.start], edit.text]
        done = edit.end
    return b"".join([*parts, source[done:]])


class _Planner:
    def __init__(self, tree: ast.Module, source: bytes, tools: Set[str]) -> None:
        self._source = source
        self._line_starts = [0, 0, *accumulate(len(line) + 1 for line in source.split(b"\n"))]
        self._nodes = list(ast.walk(tree))
        bound = {name for node in self._nodes if (name := _name_bound_by(node))}
        self._tools = tools - bound
        self._views = _views_sent(self._nodes, tools)
        self._has_builtin_next = "next" not in bound | tools
        self._modules = {"asyncio"}
        self._imported: dict[str, str] = {}
        for node in self._nodes:
            if isinstance(node, ast.Import):
                self._modules |= {
                    alias.asname or "asyncio" for alias in node.names if alias.name == "asyncio"
                }
            elif isinstance(node, ast.ImportFrom) and node.module == "asyncio":
                self._imported |= {alias.asname or alias.name: alias.name for alias in node.names}
        if "*" in self._imported:
            self._imported |= {name: name for name in (*_REPLACED, *_CONCURRENT)}
        self._last = tree.body[-1] if tree.body else None

    def edits(self) -> Iterator[_Edit]:
        calls = [(node, self._asyncio_name(node.func)) for node in self._nodes if isinstance(node, ast.Call)]
        concurrent = [node for node, name in calls if name in _CONCURRENT]
        deferred = origins([item for node in concurrent for item in node.args], self._nodes)
        for node in self._nodes:
            if isinstance(node, ast.Await) and self._begins_with(node, "await"):
                start, end = self._span(node)
                if self._is_tool_call(node.value) and concurrent:
                    deferred.add(node.value)
                    continue
                opening = b"(" if self._is_tool_call(node.value) else b"await _tr_ready("
                yield _Edit(start, start + len("await"), opening)
                yield _Edit(end, end, b")")
        if isinstance(self._last, ast.Expr) and self._gives_coroutine(self._last.value):
            start, _ = self._span(self._last.value)  # or the program would end with its work undone
            yield _Edit(start, start, b"await ")
        for call, name in calls:
            start, end = self._span(call.func)
            if call in deferred and self._is_tool_call(call):
                yield _Edit(start, start, DEFERRED.encode())
            elif name in _REPLACED and self._source[start:end].decode() == ast.unparse(call.func):
                yield _Edit(start, end, f"_tr_{name}".encode())
            elif self._is_next_of_generator(call):
                yield _Edit(start, start, b"_tr_")
            elif call in self._views and self._source.endswith(self._views[call].encode(), 0, end):
                start, end = self._span(call)
                yield _Edit(start, start, b"[*")
                yield _Edit(end, end, b"]")

    def _asyncio_name(self, function: ast.expr) -> str | None:
        match function:
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in self._modules:
                return name
            case ast.Name(id=name):
                return self._imported.get(name)
        return None

    def _gives_coroutine(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Call):
            return False
        name = node.func.id if isinstance(node.func, ast.Name) else None
        definitions = [other for other in self._nodes if name and _name_bound_by(other) == name]
        is_async = bool(definitions) and all(isinstance(one, ast.AsyncFunctionDef) for one in definitions)
        return is_async or self._asyncio_name(node.func) == "gather"

    def _is_tool_call(self, node: ast.expr) -> bool:
        match node:
            case ast.Call(func=ast.Name(id=name) as function) if name in self._tools:
                return self._begins_with(function, name)
        return False

    def _is_next_of_generator(self, call: ast.Call) -> bool:
        """To Monty a generator expression is a list, which `next` refuses."""
        match call:
            case ast.Call(func=ast.Name(id="next") as function, args=[ast.GeneratorExp(), *_]):
                return self._has_builtin_next and self._begins_with(function, "next")
        return False

    def _begins_with(self, node: ast.expr, text: str) -> bool:
        """Python 3.11 misplaces some of what is inside f-strings, and that is left as it is."""
        return self._source.startswith(text.encode(), self._span(node)[0])

    def _span(self, node: ast.expr) -> tuple[int, int]:
        starts = self._line_starts
        return starts[node.lineno] + node.col_offset, starts[node.end_lineno or 0] + (
            node.end_col_offset or 0
        )


def _views_sent(nodes: list[ast.AST], tools: Set[str]) -> dict[ast.Call, str]:
    """The calls like `d.keys()` that give a tool's argument, by name. Monty would send their repr."""
    views, given = {}, []
    for call in [node for node in nodes if isinstance(node, ast.Call)]:
        match call.func:
            case ast.Name(id=name) if name in tools:
                given += [*call.args, *(keyword.value for keyword in call.keywords)]
            case ast.Name(id=name) if name in _VIEW_FUNCTIONS:
                views[call] = name
            case ast.Attribute(attr=name) if name in _VIEW_METHODS:
                views[call] = name
    looped = {node.iter for node in nodes if isinstance(node, ast.For | ast.comprehension)}
    if not views.keys() - looped:  # as in most programs, which are spared the tracing
        return {}
    sent, own = origins(given, nodes), {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return {call: name for call, name in views.items() if call in sent and name not in own}


def _name_bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.alias():
            return node.asname or node.name
    return None
