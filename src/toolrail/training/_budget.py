"""The budget of model calls in one `optimize`."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any

from toolrail import BudgetExceeded
from toolrail.training._parameter import quote

_current: ContextVar["CallBudget | None"] = ContextVar("toolrail_call_budget", default=None)


class CallBudget:
    def __init__(self, limit: int, on_spend: Callable[[], object]) -> None:
        self.limit = limit
        self.spent = 0
        self.ran_out = False
        """Whether a call was refused. A tool catches `BudgetExceeded`, so the search may never see it."""
        self.failures: dict[str, Exception] = {}
        """Exceptions from models, by request. A tool would catch them, turning an outage into a low score."""
        self._on_spend = on_spend
        self._lock = threading.Lock()

    def spend(self) -> None:
        with self._lock:
            if self.spent >= self.limit:
                self.ran_out = True
                raise BudgetExceeded(f"The budget of {self.limit} model calls is spent.")
            self.spent += 1
            self._on_spend()

    @contextmanager
    def watching(self, request: Any) -> Iterator[None]:
        """Record a model's exception, until a retry of the same request succeeds."""
        try:
            yield
        except Exception as error:
            self.failures[quote(request)] = error
            raise
        if self.failures:
            self.failures.pop(quote(request), None)

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Count each `ModelCall` in the block."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def ask(own: CallBudget | None, model: Callable[..., Any], prompt: str, request: Any, *tools: Any) -> Any:
    """Call a model, and count the call if an `optimize` is running."""
    if (budget := own or _current.get()) is None:
        return model(prompt, request, *tools)
    budget.spend()
    with budget.watching(request):
        reply = model(prompt, request, *tools)
    return _watched(budget, request, reply) if isawaitable(reply) else reply


async def _watched(budget: CallBudget, request: Any, reply: Awaitable[Any]) -> Any:
    with budget.watching(request):
        return await reply
