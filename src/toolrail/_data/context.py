"""The context of a call: who is calling, and progress reporting."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

State = TypeVar("State", default=dict[str, Any])
ProgressListener = Callable[[float, float | None, str | None], None]

_listeners: ContextVar[tuple[ProgressListener, ...]] = ContextVar("toolrail_progress", default=())


class _Carrier:
    """Per-call state on a tool's copy of the context. These are not fields, so they are never compared."""

    __slots__ = ("_hold", "_key")
    _hold: Any
    _key: str


@dataclass(slots=True)
class ToolContext(_Carrier, Generic[State]):
    """The caller of a tool. A parameter with this annotation is injected and hidden from the model."""

    run_id: str | None = None
    """Names one conversation or job. Ordering and per-run budgets span the calls that share it."""
    user: str | None = None
    state: State = field(default_factory=dict, repr=False)  # type: ignore[assignment]
    """Whatever the application's tools, injectors and policies need. The model never sees it."""
    trusted: Sequence[str] = field(default=(), repr=False, kw_only=True)
    """What the user typed, or the application vouches for. A destination that it names needs no approval."""

    @property
    def idempotency_key(self) -> str | None:
        """The same for every attempt, resume and replay of a call. None outside a tool or an injector."""
        return getattr(self, "_key", None)

    def model_dump(self, **_: Any) -> dict[str, Any]:
        """The fields that are safe to save. The OpenAI Agents SDK calls this when it saves a paused run.

        `state` and a subclass's fields may hold secrets, so only the fact that they were left out is saved.
        """
        omitted = self.state != {} or type(self) is not ToolContext
        return {
            "run_id": self.run_id,
            "user": self.user,
            "trusted": list(self.trusted),
            "state_omitted": omitted,
        }

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report how far the running call has come. Does nothing when nobody listens."""
        for listener in _listeners.get():
            listener(done, total, message)


def for_call(ctx: ToolContext[State], key: str) -> ToolContext[State]:
    """A copy that knows its call's idempotency key, and shares the state with the original."""
    if type(ctx) is ToolContext:
        twin = ToolContext(ctx.run_id, ctx.user, ctx.state, trusted=ctx.trusted)
    else:
        twin = copy.copy(ctx)
        if hasattr(ctx, "__dict__"):
            # What a tool sets on a subclass reaches the caller.
            object.__setattr__(twin, "__dict__", vars(ctx))
    object.__setattr__(twin, "_key", key)
    return twin


@contextmanager
def hearing_progress(listener: ProgressListener) -> Iterator[None]:
    """Send the progress of calls started in this block to `listener`, on whichever thread they run."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
