"""The mistakes that models often make in a program, and what to tell them."""

import ast

from toolrail.sandbox._syntax import ProgramSource, Refused, name_called

MODULES = (
    "asyncio, base64, collections, csv, dataclasses, datetime, decimal, functools, hashlib, itertools, json, "
    "math, random, re, statistics and typing"
)

_HINTS = {
    "ModuleNotFoundError": f"The listed functions need no import. The modules are {MODULES}.",
    "AttributeError: 'dict' object": 'Records are dicts: write row["id"], not row.id.',
    "NotImplementedError: external function": "Call it in a loop or a list comprehension instead.",
}
_TAKE_CALLBACKS = ("map", "filter", "reduce", "starmap", "takewhile", "dropwhile", "filterfalse")
# Monty ignores the others, some of them silently: an object with `__len__` is always true.
_SPECIAL_METHODS = (
    "init post_init repr str eq hash call contains getitem setitem iter next enter exit "
    "add radd sub mul truediv floordiv mod neg index"
)
_SUPPORTED_METHODS = {f"__{name}__" for name in _SPECIAL_METHODS.split()}


def hint_for(message: str) -> str:
    """A line to follow an error's message, or nothing."""
    return next((f"\n{hint}" for start, hint in _HINTS.items() if message.startswith(start)), "")


def check_definitions(source: ProgramSource) -> None:
    for node in source.nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            name = node.name
            if name in source.tools and node in source.body and all(map(_does_nothing, node.body)):
                raise Refused(node, f"{name} exists already, and this stub would hide it.")
            if name.startswith("__") and name.endswith("__") and name not in _SUPPORTED_METHODS:
                raise Refused(node, f"{name} would never be called here. Write an ordinary method.")


def check_callbacks(source: ProgramSource) -> None:
    """Monty cannot wait for a tool inside a built-in function, and would fail there after earlier calls."""
    tools = source.tools - source.bound
    for call in source.calls:
        if name_called(call) in source.tools:
            continue
        callbacks = [keyword.value for keyword in call.keywords if keyword.arg == "key"]
        callbacks += call.args[:1] if name_called(call) in _TAKE_CALLBACKS else []
        for callback in [node for node in callbacks if isinstance(node, ast.Name | ast.Lambda)]:
            for node in ast.walk(callback):
                if isinstance(node, ast.Name) and node.id in tools:
                    raise Refused(node, f"call {node.id} in a loop or a list comprehension instead.")


def _does_nothing(line: ast.stmt) -> bool:
    return isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
