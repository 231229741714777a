"""Lets a program call tools with or without `await`.

A call that is awaited, or passed to asyncio, is a coroutine as in Python: it runs when it is awaited. Any
other call runs where it is written. A variable might hold any call, so a program that awaits a variable must
await all its calls.
"""

import ast
from collections.abc import Iterator

from toolrail.sandbox._rewriting.source import ProgramSource, UnsupportedCode, name_called

DEFERRED = "_tr_later_"
"""With this prefix on a tool's name, the host answers with a future. Stored snapshots depend on it."""

_PLAIN, _ASYNC, _STARTED = "_tr_plain_", "_tr_async_", "_tr_started_"

_PRELUDE = """
import asyncio
import asyncio as _tr_asyncio

async def _tr_result(item):
    return await item

def _tr_create_task(item, name=None):
    return _tr_asyncio.create_task(_tr_result(item))

async def _tr_caught(item):
    try:
        return await item
    except Exception as error:
        return error

def _tr_gather(*items, return_exceptions=False, isinstance=isinstance, list=list):
    if [item for item in items if isinstance(item, list)]:
        raise TypeError("gather() takes each call as an argument: write gather(*calls)")
    # Monty's own gather starts nothing until it is awaited.
    settle = _tr_caught if return_exceptions else _tr_result
    return _tr_asyncio.gather(*[_tr_asyncio.create_task(settle(item)) for item in items])
"""

_REPLACED = ("gather", "create_task")
_TAKE_COROUTINES = (*_REPLACED, "wait", "run")


class Awaits:
    """Raises `UnsupportedCode` for a call that the program should await and does not."""

    def __init__(self, source: ProgramSource) -> None:
        self._source = source
        self._tools = source.tools - source.bound
        self._tool_calls = {call for call in source.calls if _function_of(call) in self._tools}
        self._asyncio = {
            call: name for call in source.calls if (name := source.name_in("asyncio", call.func))
        }
        self._awaits = [node for node in source.nodes if isinstance(node, ast.Await)]
        coroutines = _coroutine_calls(source, self._asyncio)
        # The last expression is awaited for the program, which would otherwise end with its work undone.
        self._last = [source.last] if source.last and source.last in coroutines else []

        given = [*self._last, *(node.value for node in self._awaits)]
        given += [
            arg for call, name in self._asyncio.items() if name in _TAKE_COROUTINES for arg in call.args
        ]
        self._awaited = {item for value in given for item in _items(value)}
        unknown = self._awaited - self._tool_calls - coroutines - self._asyncio.keys()
        self._awaits_all = bool(unknown)
        variables = {_variable_of(item) for item in unknown}
        self._awaited |= {
            item for name, value in _assignments(source) if name in variables for item in _items(value)
        }

        shadowed = source.tools & source.bound
        for call in source.calls:
            if call in self._awaited:
                if _function_of(call) in shadowed and call not in coroutines:
                    raise UnsupportedCode(
                        call, f"{name_called(call)} is a function. Give your variable another name."
                    )
            elif call in coroutines or (self._awaits_all and call in self._tool_calls):
                raise UnsupportedCode(call, _advice(call, call in self._tool_calls))

    def adapt(self, convert: str) -> str:
        """Edit the program, and return the definitions that it needs. Arguments pass through `convert`."""
        source = self._source
        prefixes = {call.func: _ASYNC for call in self._tool_calls & self._awaited}
        for last in self._last:
            source.wrap(last, "await ", "")
        for call, name in self._asyncio.items():
            if name in _REPLACED:
                source.replace(call.func, f"_tr_{name}")
            if name == "create_task":  # its call is queued at once, even if nothing awaits it
                prefixes |= {arg.func: _STARTED for arg in self._tool_calls.intersection(call.args)}
        plain = _PLAIN if convert else ""
        for node in self._awaits:
            if not self._asyncio and isinstance(node.value, ast.Call) and node.value in self._tool_calls:
                prefixes[node.value.func] = plain  # with no other tasks, a direct call is the same and faster
                source.replace(node, "(", length=len("await"))
                source.wrap(node, "", ")")
        needed = set()
        for mention in [
            node for node in source.nodes if isinstance(node, ast.Name) and node.id in self._tools
        ]:
            if prefix := prefixes.get(mention, _ASYNC if self._awaits_all else plain):
                source.replace(mention, prefix + mention.id)
                needed.add(_definition(prefix, mention.id, convert))
        return (_PRELUDE if self._asyncio else "") + "".join(sorted(needed))


def _coroutine_calls(source: ProgramSource, asyncio_calls: dict[ast.Call, str]) -> set[ast.Call]:
    """The calls, other than of tools, whose work is lost unless they are awaited."""
    own = {node.name for node in source.nodes if isinstance(node, ast.AsyncFunctionDef)}
    own -= {node.name for node in source.nodes if isinstance(node, ast.FunctionDef)}
    methods = {
        method.name
        for node in source.nodes
        if isinstance(node, ast.ClassDef)
        for method in node.body
        if isinstance(method, ast.AsyncFunctionDef)
    }
    found = {
        call
        for call in source.calls
        if name_called(call) in (own if isinstance(call.func, ast.Name) else own & methods)
    }
    return found | {
        call
        for call, name in asyncio_calls.items()
        if name in ("gather", "wait") or (name == "create_task" and not found.isdisjoint(call.args))
    }


def _items(value: ast.expr) -> Iterator[ast.expr]:
    """The items of a collection that is written out, or else the value itself."""
    match value:
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items) | ast.Dict(values=items):
            for item in items:
                yield from _items(item)
        case ast.Starred(value=item) | ast.DictComp(value=item):
            yield from _items(item)
        case ast.ListComp(elt=item) | ast.SetComp(elt=item) | ast.GeneratorExp(elt=item):
            yield from _items(item)
        case _:
            yield value


def _variable_of(value: ast.expr) -> str:
    """`tasks` in `tasks`, `tasks[:2]` and `tasks.values()`."""
    match value:
        case ast.Subscript(value=inner) | ast.Call(func=ast.Attribute(value=inner, attr="values" | "pop")):
            return _variable_of(inner)
    return value.id if isinstance(value, ast.Name) else ""


def _assignments(source: ProgramSource) -> Iterator[tuple[str, ast.expr]]:
    """Each variable's name, with a value that is assigned or appended to it."""
    for node in source.nodes:
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                pairs = zip(targets, values, strict=False)
                yield from ((name, value) for target, value in pairs if (name := _variable_of(target)))
            case (
                ast.Assign(targets=[target], value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.AugAssign(target=target, value=value)
                | ast.Call(func=ast.Attribute(value=target, attr="append" | "extend"), args=[value])
            ) if name := _variable_of(target):
                yield name, value


def _advice(call: ast.Call, is_tool: bool) -> str:
    name = name_called(call)
    why = "a program that awaits a variable must await all its calls" if is_tool else f"{name} is async"
    return f"{why}. Write await {name}(...), or put the call inside await asyncio.gather(...)."


def _function_of(call: ast.Call) -> str | None:
    return call.func.id if isinstance(call.func, ast.Name) else None


def _definition(prefix: str, tool: str, convert: str) -> str:
    """The source of a wrapper that calls the tool directly, as a coroutine or as a started task."""
    head = f"def {prefix}{tool}(*args, **kwargs): return"
    call = f"{tool}(*{convert}(args), **{convert}(kwargs))\n"
    if prefix == _PLAIN:
        return f"{head} {call}"
    return f"{head} {DEFERRED}{call}" if prefix == _STARTED else f"async {head} await {DEFERRED}{call}"
