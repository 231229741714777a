"""Replaces a tool's function in a test, and keeps its schema and policies."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from toolrail._core.executor import Executor
from toolrail._tools.function_type import FunctionType
from toolrail._tools.registry import Registry


@contextmanager
def stub(
    tools: Registry | Executor,
    name: str,
    fn: Callable[..., Any] | None = None,
    *,
    returns: Any = None,
    raises: BaseException | None = None,
) -> Iterator[list[dict[str, Any]]]:
    """Inside the block the tool calls `fn`, raises or returns, in every executor of this process.

    Yields a list of its calls, each as the keyword arguments that the real function would have received.
    """
    spec = (tools.registry if isinstance(tools, Executor) else tools).get(name)
    names = [parameter.name for parameter in spec.interface.parameters]
    calls: list[dict[str, Any]] = []

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        calls.append(dict(zip(names, args, strict=False)) | kwargs)
        if raises is not None:
            raise raises
        return returns if fn is None else fn(*args, **kwargs)

    async def async_stand_in(*args: Any, **kwargs: Any) -> Any:
        value = stand_in(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value

    before = spec.fn
    spec.fn = async_stand_in if spec.function_type is FunctionType.ASYNC else stand_in
    try:
        yield calls
    finally:
        spec.fn = before
