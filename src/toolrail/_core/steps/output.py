"""Turns a function's return value into the call's output: awaits it, drains it and applies `result=`."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from inspect import isawaitable
from io import IOBase
from itertools import islice
from typing import Any, NamedTuple

from toolrail._core.failures import ResultLost
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._results import MAX_ITEMS, Truncated, holds_query, read_queries
from toolrail._runtime import django

READY_TYPES = frozenset({str, dict, list, int, float, bool, tuple, bytes, type(None)})
"""Values of these types are neither awaited nor drained."""

Transform = Callable[[Any], Any]


class Draining(NamedTuple):
    """Which kinds of iterator to read to their end."""

    iterators: bool = True
    async_iterators: bool = True


class Later(NamedTuple):
    """An output that needs an event loop."""

    output: Coroutine[Any, Any, Any]


def conclude(value: Any, transform: Transform | None, draining: Draining) -> Any:
    """Return the output, or `Later` if there is something to await first."""
    if type(value) not in READY_TYPES:
        if isawaitable(value) or (draining.async_iterators and isinstance(value, AsyncIterator)):
            return Later(_conclude_later(value, transform, draining))
        # A generator is the tool's own body. Another iterator, such as a cursor, goes to `result=` unread.
        must_drain = isinstance(value, Generator if transform else Iterator) and not isinstance(value, IOBase)
        if draining.iterators and must_drain:
            value = _drain(value)
    if transform is None:
        return value
    try:
        output = conclude(transform(value), None, draining)
    except Exception as error:
        raise ResultLost from error
    return Later(_transform_later(output)) if type(output) is Later else output


def keeping_committed_rows(attempt: Handler) -> Handler:
    """Lets the result show the SQLAlchemy rows that the tool commits, which the commit expires."""
    if "sqlalchemy.orm" not in sys.modules:
        return attempt
    from toolrail._results.commits import CommitWatch

    async def step(call: CallState) -> ToolResult:
        with CommitWatch():
            return await attempt(call)

    return step


async def with_queries_read(output: Any) -> Any:
    """Django refuses to run a QuerySet on an event loop, so read it where its async ORM would."""
    if not (django.is_loaded() and holds_query(output)):
        return output
    from asgiref.sync import sync_to_async

    return await sync_to_async(read_queries)(output)


async def _conclude_later(value: Any, transform: Transform | None, draining: Draining) -> Any:
    value = await (value if isawaitable(value) else _drain_async(value))
    output = conclude(value, transform, draining)
    return await output.output if type(output) is Later else output


async def _transform_later(later: Later) -> Any:
    try:
        return await later.output
    except Exception as error:
        raise ResultLost from error


def _drain(items: Iterator[Any]) -> list[Any]:
    try:
        return _bounded(list(islice(items, MAX_ITEMS + 1)))
    finally:
        if isinstance(items, Generator):
            items.close()


async def _drain_async(items: AsyncIterator[Any]) -> list[Any]:
    taken = []
    try:
        async for item in items:
            taken.append(item)
            if len(taken) > MAX_ITEMS:
                break
    finally:
        close: Callable[[], Awaitable[None]] | None = getattr(items, "aclose", None)
        if close is not None:
            await close()
    return _bounded(taken)


def _bounded(taken: list[Any]) -> list[Any]:
    return Truncated(taken[:MAX_ITEMS]) if len(taken) > MAX_ITEMS else taken
