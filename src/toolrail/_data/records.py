"""The public views of a call's record. They hold no secrets, hidden values or results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypedDict

from toolrail._data.approvers import Approvers
from toolrail._data.context import ToolContext

ApprovalStatus = Literal["pending", "approved", "denied", "expired", "running", "done", "unknown"]
RecordStatus = Literal["ok", "error", "denied", "pending", "unknown", "running", "disabled", "enabled"]
"""A result's status, or "running". "disabled" and "enabled" record the use of a tool's off switch."""


class Filters(TypedDict, total=False):
    """The keywords of `history` and `approvals`. None is the same as leaving one out."""

    tool: str | None
    tenant: str | None
    user: str | None
    run_id: str | None
    since: datetime | float | None
    """A `datetime`, or seconds since the epoch. `since` is included and `until` is not."""
    until: datetime | float | None
    limit: int | None
    after: str | None
    """The id of the last item on the previous page."""


@dataclass(frozen=True, slots=True)
class LogEntry:
    at: float
    """Seconds since the epoch."""
    action: str
    by: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """Such as the `reason` of a denial, or the arguments `before` and `after` an edit."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CallRecord:
    """One call in the history."""

    id: str
    """Also the call's `ctx.idempotency_key`."""
    tool: str
    arguments: dict[str, Any]
    """The arguments that ran, as JSON. Empty if they were not valid."""
    status: RecordStatus
    error: str | None
    """The class of the error, if it ended in one."""
    tenant: str | None
    user: str | None
    run_id: str | None
    created: float
    seconds: float | None
    """How long it took once it had started."""
    why: str | None
    """Why it needed approval, if it did."""
    call_id: str | None
    """The model's id for the call."""
    turn_id: str | None
    parent: str | None
    """The record of the program that made this call."""
    repeat_of: str | None
    """Set if this call did not run, and was answered from that record."""
    log: tuple[LogEntry, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Approval:
    """A call that needs a person's decision, and its current status."""

    id: str
    tool: str
    arguments: dict[str, Any]
    """What would run, as JSON: validated, with defaults and edits, without hidden values."""
    user: str | None
    tenant: str | None = None
    run_id: str | None
    why: str | None = None
    """Why the call needs approval."""
    preview: Any = None
    status: ApprovalStatus = "pending"
    version: int = 1
    """Goes up whenever the request changes, as after an edit. Pass it to `approve`."""
    attempt: int = 1
    """Goes up when an unknown call is settled or stops running. Pass it to `settle`."""
    approvers: Approvers | None = None
    """Who must approve. With None, one approval by anyone will do."""
    approved_by: tuple[str | None, ...] = ()
    """Who has approved this version."""
    reason: str | None = None
    decided_by: str | None = None
    edits: dict[str, Any] | None = None
    created: float
    expires: float
    """It must be decided and resumed by this time, in seconds since the epoch."""
    call_id: str | None = None
    turn_id: str | None = None
    """The paused turn that it belongs to, for `resume_turn`."""
    parent: str | None = None
    """The record of the program that waits for it."""
    ctx: ToolContext[Any] | None = field(default=None, repr=False, compare=False)
    """The live context, when an approver is asked. It is never stored."""
