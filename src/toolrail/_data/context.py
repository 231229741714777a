"""Who is calling, and the channel that progress reports travel on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

ProgressListener = Callable[[float, float | None, str | None], None]

_listeners: ContextVar[tuple[ProgressListener, ...]] = ContextVar("toolrail_progress", default=())


class _Carrier:
    """Room for the locks of the call that was handed this context. Not a field, so never compared."""

    __slots__ = ("_hold",)
    _hold: Any


@dataclass(slots=True)
class ToolContext(_Carrier):
    """The caller of a tool. A parameter with this annotation is injected and hidden from the model."""

    run_id: str | None = None
    """Names one conversation or job. Ordering and per-run budgets span the calls that share it."""
    user: str | None = None
    state: dict[str, Any] = field(default_factory=dict, repr=False)
    """Whatever the application's tools, injectors and policies need. The model never sees it."""

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report how far the running call has come. Does nothing when nobody listens."""
        for listener in _listeners.get():
            listener(done, total, message)


@contextmanager
def hearing_progress(listener: ProgressListener) -> Iterator[None]:
    """Send the progress of calls started in this block to `listener`, on whichever thread they run."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
