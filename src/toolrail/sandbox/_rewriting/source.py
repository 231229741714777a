"""Parses a program on the host, and edits its text in place so that tracebacks keep their line numbers."""

import ast
import re
from bisect import bisect, bisect_left, insort, insort_left
from collections.abc import Set
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

_ESCAPE = re.compile(rb"""\\(?!\n)[\\"']?""")
_F_STRING = re.compile(
    rb"""\b(?:[fF][rR]?|[rR][fF])(["'])(?!\1)(?:\\.|\{\{|\{(?:[^{}\n]|\{[^{}\n]*+\})*+\}|(?!\1)[^\n{])*+\1"""
)
_FIELD = re.compile(rb"(?<=\{)[^{}]*")
_STRING = re.compile(rb"""(["']).*?\1""")


class UnsupportedCode(Exception):
    """The program would behave differently in Monty than in Python. The message says how to fix it."""

    def __init__(self, node: ast.AST, advice: str) -> None:
        super().__init__(advice)
        self.line: int = getattr(node, "lineno", 0)


class _Edit(NamedTuple):
    """Replaces the bytes from `start` to `end`."""

    start: int
    end: int
    text: str


_span_of = attrgetter("start", "end")


class ProgramSource:
    """A program's syntax tree, and the edits made so far. Raises `SyntaxError`."""

    def __init__(self, code: str, tools: Set[str]) -> None:
        self._text = code.encode()
        self._line_starts = [0, 0, *accumulate(len(line) + 1 for line in self._text.split(b"\n"))]
        self._edits: list[_Edit] = []  # sorted by span
        tree = _parse(self._text)
        self.body = tree.body
        self.last = tree.body[-1].value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        self.nodes = list(ast.walk(tree))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.bound = {name for node in self.nodes if (name := _name_bound_by(node))}
        """The names that the program binds, in any scope."""
        self.tools = tools
        self._imported: dict[str, str] = {}
        for node in self.nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                self._imported |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
        self.bound -= self._imported.keys()

    def imports(self, module: str) -> bool:
        return any(name.partition(".")[0] == module for name in self._imported.values())

    def name_in(self, module: str, node: ast.AST) -> str | None:
        """The name in `module` that this expression refers to, however it was imported."""
        match node:
            case ast.Attribute(value=ast.Name(id=name)) if self._imported.get(name, name) == module:
                return node.attr
            case ast.Name(id=name) if self._imported.get(name, "").startswith(f"{module}."):
                return self._imported[name].removeprefix(f"{module}.")
        return None

    def replace(self, node: ast.expr, text: str, length: int | None = None) -> None:
        """Replace the expression, or its first `length` bytes."""
        start, end = self._span(node)
        insort(self._edits, _Edit(start, end if length is None else start + length, text), key=_span_of)

    def wrap(self, node: ast.expr, before: str, after: str) -> None:
        """Wrap inner expressions before outer ones."""
        start, end = self._span(node)
        insort_left(self._edits, _Edit(start, start, before), key=_span_of)
        insort(self._edits, _Edit(end, end, after), key=_span_of)

    def take(self, node: ast.expr) -> str:
        """Return the expression's edited text, and remove its edits. The caller must replace it."""
        start, end = self._span(node)
        first = bisect_left(self._edits, (start, start), key=_span_of)
        last = bisect(self._edits, (end, end), key=_span_of)
        inside, self._edits[first:last] = self._edits[first:last], []
        return self._apply(inside, start, end)

    def edited(self) -> str:
        return self._apply(self._edits, 0, len(self._text))

    def _apply(self, edits: list[_Edit], done: int, stop: int) -> str:
        parts = []
        for edit in edits:
            parts += [self._text[done : edit.start].decode(), edit.text]
            done = edit.end
        return "".join([*parts, self._text[done:stop].decode()])

    def _span(self, node: ast.expr) -> tuple[int, int]:
        start = self._line_starts[node.lineno] + node.col_offset
        end = self._line_starts[node.end_lineno or 0] + (node.end_col_offset or 0)
        # Python 3.11 reports wrong positions for some expressions inside f-strings.
        if node in self._in_f_strings and not _reads_as(self._text[start:end], node):
            raise UnsupportedCode(
                node, "this f-string is too intricate. Put its expressions in variables first."
            )
        return start, end

    @cached_property
    def _in_f_strings(self) -> set[ast.AST]:
        fields = [node.value for node in self.nodes if isinstance(node, ast.FormattedValue)]
        return {node for field in fields for node in ast.walk(field)}


def name_called(call: ast.Call) -> str | None:
    """The name of the function or method."""
    match call.func:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return None


def _parse(text: bytes) -> ast.Module:
    # Escapes are blanked, or the host would warn of each "\d" that a model writes.
    text = _ESCAPE.sub(lambda found: b"_" * len(found[0]), text)
    try:
        return ast.parse(text.decode())
    except SyntaxError:  # Python 3.11 cannot read an f-string that reuses its own quotes, and Monty can
        return ast.parse(_F_STRING.sub(_without_inner_strings, text).decode())


def _without_inner_strings(f_string: re.Match[bytes]) -> bytes:
    return _FIELD.sub(lambda field: _STRING.sub(lambda inner: b"_" * len(inner[0]), field[0]), f_string[0])


def _reads_as(text: bytes, node: ast.expr) -> bool:
    def size(tree: ast.AST) -> int:
        return sum(isinstance(part, ast.expr) for part in ast.walk(tree))

    try:
        same_name = not isinstance(node, ast.Name) or text == node.id.encode()
        return same_name and size(_parse(b"(%s)" % text)) == size(node)
    except (SyntaxError, ValueError):
        return False


def _name_bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name
    return None
