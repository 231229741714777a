"""What `Executor(notify=)` and `Executor(on_event=)` receive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

Topic = Literal["pending", "approved", "denied", "expired", "unknown"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Notification:
    """Something happened to a call that concerns a person. It is delivered at least once."""

    id: str
    """The same at each delivery, so that a receiver can drop repeats."""
    type: Topic
    at: float
    """When it happened, in seconds since the epoch."""
    approval_id: str
    tool: str
    tenant: str | None
    user: str | None
    run_id: str | None
    turn_id: str | None
    by: str | None
    """Who decided or edited, if anyone did."""
    arguments: dict[str, Any]
    """With secrets masked. A webhook sends these, and `why`, only if it is asked to."""
    why: str | None


Notify = Callable[[Notification], Any]
"""Sync or async. If it raises, the notification is sent again later."""


@dataclass(frozen=True, slots=True)
class Event:
    type: Literal["start", "progress", "approval", "end"]
    tool: str
    call_id: str | None
    run_id: str | None
    user: str | None
    status: str | None = None
    """At the end, the result's status or "cancelled". For an approval: pending, approved or denied."""
    error_type: str | None = None
    seconds: float | None = None
    approval_id: str | None = None
    done: float | None = None
    total: float | None = None
    message: str | None = None
