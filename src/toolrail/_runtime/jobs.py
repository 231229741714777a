"""One-shot events and futures that any thread can set and either runtime can wait for.

`threading.Event` has no callbacks, and `concurrent.futures.Future` takes a lock at every step.
"""

from collections.abc import Callable
from contextvars import copy_context
from typing import Any


class Signal:
    """An event that is set once, from any thread."""

    __slots__ = ("_callbacks", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._callbacks: list[Callable[[], object]] = []

    def set(self) -> None:
        self.is_set = True
        # No lock: `pop` is atomic, so when this races with `when_set` each callback still runs once.
        while self._callbacks:
            try:
                callback = self._callbacks.pop()
            except IndexError:
                return
            callback()

    def when_set(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if self.is_set:
            self.set()


class Outcome(Signal):
    """A signal that carries a value or an exception."""

    __slots__ = ("error", "value")

    def __init__(self) -> None:
        self.is_set = False
        self._callbacks = []
        self.value: Any = None
        self.error: BaseException | None = None

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value

    def cancel(self) -> bool:
        """Try to stop the work, and return whether it is certain never to start."""
        return False


class Job(Outcome):
    """A blocking call for another thread, with the context variables of the code that made it."""

    __slots__ = ("_work",)

    def __init__(self, fn: Callable[..., Any], *args: Any) -> None:
        super().__init__()
        self._work = [(copy_context(), fn, args)]  # `run` and `cancel` race to pop it

    def run(self) -> None:
        """Do the work. The thread calls `set` afterwards, once it is ready for its next job."""
        try:
            context, fn, args = self._work.pop()
        except IndexError:
            return
        try:
            self.value = context.run(fn, *args)
        except BaseException as error:
            self.error = error

    def cancel(self) -> bool:
        try:
            self._work.pop()
        except IndexError:
            return False
        return True
