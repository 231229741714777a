"""`FunctionTool`, which validates, beside AdalFlow's, which does not. Needs adalflow and openai."""

import ast
import asyncio
import sys
import threading
from unittest import mock

from timing import Targets, best_times, show

from toolrail import FunctionExpression, FunctionTool

with mock.patch("tiktoken.get_encoding"):  # AdalFlow downloads a tokenizer when it is imported
    from adalflow.core import func_tool
    from adalflow.core.functional import parse_function_call_expr


def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


async def add_later(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


def search(query: str, tags: list[str], limit: int = 10) -> list[str]:
    """Find articles."""
    return tags[:limit]


def compare(row, ours, theirs):
    times = best_times({"toolrail": ours, "AdalFlow": theirs})
    show(row, times)
    return times["AdalFlow"] / times["toolrail"]


def calls(targets):
    shapes = {
        "keywords": (add, (), {"a": 1, "b": 2}),
        "positions": (add, (1, 2), {}),
        "text and a list": (search, ("late parcel",), {"tags": ["shipping", "eu"], "limit": 1}),
    }
    for shape, (fn, args, kwargs) in shapes.items():
        ours, theirs = FunctionTool(fn), func_tool.FunctionTool(fn)
        assert ours.call(*args, **kwargs).output == theirs.call(*args, **kwargs).output == fn(*args, **kwargs)
        ratio = compare(f"call, {shape}", bound(ours.call, args, kwargs), bound(theirs.call, args, kwargs))
        targets.at_least(f"call with {shape}, times as fast", ratio, 2)


def bound(method, args, kwargs):
    return lambda: method(*args, **kwargs)


def others():
    ours, theirs = FunctionTool(add), func_tool.FunctionTool(add)
    compare("tool(...) in eval mode", lambda: ours(1, b=2), lambda: theirs(1, b=2))
    show(
        "the executor alone",
        best_times({"run_sync": lambda: ours.executor.run_sync("add", {"a": 1, "b": 2})}),
    )
    compare("building a tool", lambda: FunctionTool(add), lambda: func_tool.FunctionTool(add))
    ours_async, theirs_async = FunctionTool(add_later), func_tool.FunctionTool(add_later)

    async def our_acall():
        await ours_async.acall(1, b=2)

    async def their_acall():
        await theirs_async.acall(1, b=2)

    compare("acall of an async function", our_acall, their_acall)


def async_from_sync(targets):
    """AdalFlow patches asyncio with nest_asyncio, so that `asyncio.run` reuses a loop on the calling thread.

    toolrail runs every thread's async tools on one loop. Its floor is a bare round trip to that loop.
    """
    ours, theirs = FunctionTool(add_later), func_tool.FunctionTool(add_later)
    assert ours.call(1, b=2).output == theirs.call(1, b=2).output == 3
    loop, done = asyncio.new_event_loop(), threading.Lock()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    done.acquire()

    async def work():
        await add_later(1, b=2)
        done.release()

    def round_trip():
        loop.call_soon_threadsafe(loop.create_task, work())
        done.acquire()

    contenders = {"toolrail": lambda: ours.call(1, b=2), "AdalFlow": lambda: theirs.call(1, b=2)}
    times = best_times(contenders | {"bare round trip": round_trip})
    show("call of an async function", times)
    targets.at_least("call of an async function, times as fast", times["AdalFlow"] / times["toolrail"], 1)


def parsing(targets):
    def parse(text):
        return lambda: FunctionExpression(text).parse()

    short = "search('late parcel', tags=['shipping', 'eu'], limit=5)"
    compare("parsing a call", parse(short), lambda: parse_function_call_expr(short, {"search": search}))
    for count in (1_000, 10_000):
        text = f"f({list(range(count))})"
        times = best_times({"toolrail": parse(text), "ast.parse": bound(ast.parse, (text,), {})}, rounds=10)
        show(f"parsing {count:,} items", times)
        targets.at_most("times the cost of Python's own parser", times["toolrail"] / times["ast.parse"], 1.5)


if __name__ == "__main__":
    targets = Targets()
    calls(targets)
    others()
    async_from_sync(targets)
    parsing(targets)
    sys.exit(targets.verdict())
