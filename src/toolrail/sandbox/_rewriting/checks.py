"""Refuses code that Monty cannot run as Python does, and adds advice to common errors."""

import ast

from toolrail.sandbox._rewriting.source import ProgramSource, UnsupportedCode, name_called

MODULES = (
    "asyncio, base64, collections, csv, dataclasses, datetime, decimal, functools, hashlib, itertools, json, "
    "math, random, re, statistics and typing"
)

_HINTS = {
    "ModuleNotFoundError": f"The listed functions need no import. The modules are {MODULES}.",
    "AttributeError: 'dict' object": 'Records are dicts: write row["id"], not row.id.',
    "NotImplementedError: external function": "Call it in a loop or a list comprehension instead.",
}
_ASYNCIO_FUNCTIONS = ("gather", "create_task", "wait", "run", "sleep")
_ASYNCIO_NAMES = (*_ASYNCIO_FUNCTIONS, "Task", "ALL_COMPLETED", "FIRST_COMPLETED", "FIRST_EXCEPTION")
_TAKE_CALLBACKS = ("map", "filter", "reduce", "starmap", "takewhile", "dropwhile", "filterfalse")
# Monty never calls any other special method. For example, an object with `__len__` is always true.
_SPECIAL_METHODS = (
    "init post_init repr str eq hash call contains getitem setitem iter next enter exit "
    "add radd sub mul truediv floordiv mod neg index"
)
_SUPPORTED_METHODS = {f"__{name}__" for name in _SPECIAL_METHODS.split()}


def hint_for(message: str) -> str:
    """A line to follow an error's message, or nothing."""
    return next((f"\n{hint}" for start, hint in _HINTS.items() if message.startswith(start)), "")


def check(source: ProgramSource) -> None:
    """Raises `UnsupportedCode`."""
    _check_definitions(source)
    _check_asyncio(source)
    _check_callbacks(source)


def _check_definitions(source: ProgramSource) -> None:
    for node in source.nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            name = node.name
            if name in source.tools and node in source.body and all(map(_does_nothing, node.body)):
                raise UnsupportedCode(node, f"{name} exists already, and this stub would hide it.")
            if name.startswith("__") and name.endswith("__") and name not in _SUPPORTED_METHODS:
                raise UnsupportedCode(node, f"{name} would never be called here. Write an ordinary method.")


def _check_asyncio(source: ProgramSource) -> None:
    """The AttributeError for a missing function might be caught, and taken for a failed call."""
    for node in source.nodes:
        name = source.name_in("asyncio", node)
        if name is not None and name not in _ASYNCIO_NAMES:
            raise UnsupportedCode(
                node, f"there is no asyncio.{name}. Use asyncio.{', '.join(_ASYNCIO_FUNCTIONS)}."
            )
        if isinstance(node, ast.ImportFrom) and node.module == "asyncio" and node.names[0].name == "*":
            raise UnsupportedCode(node, "write `import asyncio`, or name what you import from it.")


def _check_callbacks(source: ProgramSource) -> None:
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
                    raise UnsupportedCode(node, f"call {node.id} in a loop or a list comprehension instead.")


def _does_nothing(line: ast.stmt) -> bool:
    return isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
