"""Whether a callable is sync or async, and whether it is a generator."""

import enum
import functools
import inspect
from typing import Any

_SUSPENDING = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_GENERATOR


class FunctionType(enum.Enum):
    SYNC = 1
    ASYNC = 2
    SYNC_GENERATOR = 3
    ASYNC_GENERATOR = 4


def detect_function_type(fn: Any) -> FunctionType:
    """Look through partials and callable objects. A plain wrapper is SYNC, whatever it wraps."""
    if not callable(fn):
        raise ValueError(f"A {type(fn).__name__} is not callable.")
    if inspect.isfunction(fn) and not (fn.__code__.co_flags & _SUSPENDING or vars(fn)):
        return FunctionType.SYNC
    while isinstance(fn, functools.partial | staticmethod):
        fn = fn.func if isinstance(fn, functools.partial) else fn.__func__
    for candidate in (fn,) if inspect.isfunction(fn) else (fn, type(fn).__call__):
        if inspect.iscoroutinefunction(candidate):
            return FunctionType.ASYNC
        if inspect.isasyncgenfunction(candidate):
            return FunctionType.ASYNC_GENERATOR
        if inspect.isgeneratorfunction(candidate):
            return FunctionType.SYNC_GENERATOR
    return FunctionType.SYNC
