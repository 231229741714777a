"""Reads calls that a model wrote as Python text."""

import ast
import re
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from toolrail._function_tool.literals import dotted_name, unreadable, value_of, values_of
from toolrail._function_tool.views import Function

MAX_LENGTH = 250_000
SOURCE_NAME = "<tool call>"

_OPENING_FENCE = re.compile(r"(`{3,}|~{3,})(?:[\w+-]*[ \t]*\r?\n)?|(`{1,2})")
_MAY_HOLD_F_STRING = re.compile(r"""[fF][rR]?['"]""")
_STRING_OR_COMMENT = re.compile(
    r"""#[^\r\n]*|(\b(?:fr?|rf))?('{3}|"{3}|['"])(?:\\.|(?!\2).)*+\2?""", re.DOTALL | re.IGNORECASE
)
_THOUSANDS = re.compile(r",0\d\d")  # Python reads 1,000 as 1 and 0

# Do not warn the host's developer about an escape such as "\d" in a model's text.
warnings.filterwarnings("ignore", module=re.escape(SOURCE_NAME))


@dataclass(frozen=True, slots=True)
class FunctionExpression:
    """A call as text, such as `add(1, b=2)`. Parsing runs nothing, and raises only `ExpressionError`."""

    action: str
    _: KW_ONLY
    thought: str | None = None
    """Why the model chose this call, if it said."""

    def parse(self, variables: Mapping[str, Any] | None = None) -> Function:
        """The one call in the text. Its arguments may name `variables`."""
        nodes = self._nodes()
        if len(nodes) > 1 or type(nodes[0]) in (ast.List, ast.Tuple):
            raise unreadable("it must be one call, not several or a list")
        return _call(nodes[0], variables or {}, self.thought)

    def parse_many(self, variables: Mapping[str, Any] | None = None) -> list[Function]:
        """The calls in `[a(), b()]`, or in one call a line: all of them, or none."""
        nodes = self._nodes()
        if len(nodes) == 1 and isinstance(nodes[0], ast.List | ast.Tuple):
            nodes = nodes[0].elts
        return [_call(node, variables or {}, self.thought) for node in nodes]

    def source(self) -> str:
        """The text without its code fence."""
        if not isinstance(self.action, str):
            raise unreadable(f"it must be text, not a {type(self.action).__name__}")
        if len(self.action) > MAX_LENGTH:
            raise unreadable(f"it is longer than {MAX_LENGTH:,} characters")
        text = self.action.removeprefix("\ufeff").strip()
        if opening := _OPENING_FENCE.match(text):
            text, fence = text[opening.end() :], opening[1] or opening[2]
            if not text.endswith(fence):
                raise unreadable("it must end with its closing code fence. It may have been cut off")
            return text.removesuffix(fence).strip()
        return text

    def _nodes(self) -> list[ast.expr]:
        text = self.source()
        if "{" in text and _holds_f_string(text):
            raise unreadable("an f-string is not allowed. Write the value itself")
        if _THOUSANDS.search(text) and _THOUSANDS.search(_STRING_OR_COMMENT.sub("", text)):
            raise unreadable("numbers must be written without commas, as in 1000")
        try:
            statements = ast.parse(text, SOURCE_NAME).body
        except SyntaxError as error:
            raise unreadable(f"{error.msg:.200} (line {error.lineno or 1})") from None
        except ValueError:
            raise unreadable("it holds a null or a broken character") from None
        except (RecursionError, MemoryError):  # how Python's parser reports that its own stack is full
            raise unreadable("it is nested too deeply") from None
        nodes = [statement.value for statement in statements if isinstance(statement, ast.Expr)]
        if not nodes or len(nodes) < len(statements):
            raise _not_a_call()
        return nodes


def _holds_f_string(text: str) -> bool:
    """Python's parser takes quadratic time over an f-string's fields, so they are refused before parsing."""
    return bool(_MAY_HOLD_F_STRING.search(text)) and any(m[1] for m in _STRING_OR_COMMENT.finditer(text))


def _call(node: ast.expr, variables: Mapping[str, Any], thought: str | None) -> Function:
    if not isinstance(node, ast.Call) or (name := dotted_name(node.func)) is None:
        raise _not_a_call()
    args = values_of(node.args, variables)
    kwargs: dict[str, Any] = {}
    for keyword in node.keywords:
        if keyword.arg is None:
            raise unreadable("unpacking with ** is not allowed")
        if keyword.arg in kwargs:
            raise unreadable(f"it gives {keyword.arg[:80]!r} twice")
        kwargs[keyword.arg] = value_of(keyword.value, variables)
    return Function(name, args, kwargs, thought=thought)


def _not_a_call() -> Exception:
    return unreadable("it must have the form name(value, key=value), and nothing else")
