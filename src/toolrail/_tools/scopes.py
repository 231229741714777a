"""Injectors that are context managers, such as a database session: entered and exited around the tool."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import lru_cache, partial
from inspect import isawaitable
from typing import Any

from toolrail._data.context import ToolContext

Injector = Callable[[ToolContext[Any]], Any]

_MANAGERS = (AbstractContextManager, AbstractAsyncContextManager)


class Scope:
    """A placeholder in a call's arguments, until its injector's context manager is entered."""

    __slots__ = ("injector", "value")

    def __init__(self, injector: Injector) -> None:
        self.injector = injector
        self.value: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scope, (self.injector,)


async def inject_each(
    injectors: Mapping[str, Injector], ctx: ToolContext[Any], settle: Callable[[Any], Any]
) -> tuple[dict[str, Any], dict[str, Scope]]:
    """Return the plain injectors' values, and a `Scope` for each context manager. Nothing is entered."""
    values, scopes = {}, {}
    for name, injector in injectors.items():
        if _is_manager_class(injector):
            scopes[name] = Scope(injector)
            continue
        value = injector(ctx)
        cls: type = type(value)
        # If the injector returns the same object twice, that object is shared and must not be entered.
        if _is_only_for_entering(cls) and injector(ctx) is not value:
            scopes[name] = Scope(injector)
        else:
            values[name] = await settle(value) if isawaitable(value) else value
    return values, scopes


def _is_manager_class(injector: object) -> bool:
    return isinstance(injector, type) and issubclass(injector, _MANAGERS)


@lru_cache(maxsize=256)
def _is_only_for_entering(cls: type) -> bool:
    """Whether this is a generator, or a context manager with no public methods, unlike a client."""
    if issubclass(cls, Generator | AsyncGenerator):
        return True
    if not issubclass(cls, _MANAGERS) or hasattr(cls, "__getattr__") or hasattr(cls, "__getitem__"):
        return False
    return not any(callable(getattr(cls, name, None)) for name in dir(cls) if not name.startswith("_"))


async def enter_each(
    stack: AsyncExitStack,
    scopes: Iterable[Scope],
    ctx: ToolContext[Any],
    as_blocking: Callable[[Any], AbstractContextManager[Any]] | None = None,
) -> None:
    """Enter each scope's manager. With `as_blocking`, which adapts async managers, this never suspends."""
    for scope in scopes:
        manager = _manager_of(scope.injector(ctx))
        if as_blocking is None and isinstance(manager, AbstractAsyncContextManager):
            scope.value = await enter_async(stack, manager)
            continue
        if as_blocking is not None and not isinstance(manager, AbstractContextManager):
            manager = as_blocking(manager)
        scope.value = manager.__enter__()
        stack.push(partial(_leave, manager))


async def enter_async(stack: AsyncExitStack, manager: AbstractAsyncContextManager[Any]) -> Any:
    value = await manager.__aenter__()
    stack.push_async_exit(partial(_leave_async, manager))
    return value


def _manager_of(made: Any) -> Any:
    if isinstance(made, Generator):
        return contextmanager(lambda: made)()
    return asynccontextmanager(lambda: made)() if isinstance(made, AsyncGenerator) else made


# These ignore what `__exit__` returns, so that a manager cannot swallow the tool's exception.
def _leave(manager: Any, *raised: Any) -> None:
    manager.__exit__(*raised)


async def _leave_async(manager: Any, *raised: Any) -> None:
    await manager.__aexit__(*raised)


def value_of(argument: Any) -> Any:
    return argument.value if type(argument) is Scope else argument
