"""A call's record, and the table of its legal moves.

    (new) ──► pending ──► ready ──► running ──► done
      │          └──► denied          │ ▲ ├───► unknown ──► done, or back to where it was
      ├─────► held ───────────────────┘ │ └───► paused
      └─────────────────────────────────┘

A record that waits (pending, ready, held or paused) expires in the end.
"""

import json
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, Self, cast

from toolrail._core.digests import json_bytes
from toolrail._data.approvers import Approvers
from toolrail._data.context import ToolContext
from toolrail._data.errors import StoreError
from toolrail._data.records import Approval, ApprovalStatus, CallRecord, LogEntry, RecordStatus
from toolrail._runtime import clock
from toolrail.stores import FORMAT_VERSION, CallRow
from toolrail.stores._base import ONLY_TENANT, column

State = Literal[
    "new", "pending", "ready", "held", "paused", "running", "unknown", "done", "denied", "expired", "alias"
]
"""
pending   waits for a person's decision
ready     may run when it is resumed
held      waits for an earlier call of its reply
paused    has run in part, and waits for a call that it made
running   one process holds a lease on it
unknown   may have taken effect
done      has its outcome, which may be an error
alias     is a second key, or a second `match`, for the record in `repeat_of`, or holds `links`
"""

WAITING: tuple[State, ...] = ("pending", "ready", "held", "paused")
CLOSED: tuple[State, ...] = ("done", "denied", "expired")
_RUNNABLE: tuple[State, ...] = ("ready", "held", "paused", "unknown")

MOVES: dict[str, tuple[tuple[State, ...], tuple[State, ...]]] = {
    # Each action: (the states it may start from, the states it may lead to).
    "asked": (("new", "pending", "ready", "held", "unknown"), ("pending",)),
    "held": (("new",), ("held",)),
    "joined": (("new",), ("alias",)),
    "answered": (("new", "pending", "ready", "held"), ("done",)),
    "edited": (("pending",), ("pending",)),
    "approved": (("pending",), ("pending", "ready")),
    "denied": (("pending", "ready"), ("denied",)),
    "expired": (WAITING, ("expired",)),
    "started": (("new", *_RUNNABLE), ("running",)),
    "released": (("running", *_RUNNABLE), _RUNNABLE),
    "paused": (("running", *_RUNNABLE), ("paused",)),
    "finished": (("new", "running", *_RUNNABLE, *CLOSED), ("done",)),  # a late result always wins
    "interrupted": (("new", "running", *_RUNNABLE), ("unknown",)),
    "lost": (("running", *WAITING), ("unknown",)),
    "rolled back": (("done",), ("unknown",)),
    "retaken": (_RUNNABLE, ("running", "unknown")),
    "settled": (("unknown",), ("done", *WAITING)),
    "disabled": (("new",), ("done",)),
    "enabled": (("new",), ("done",)),
}

_STATUS: dict[State, str | None] = {**dict.fromkeys(WAITING, "pending"), "expired": "denied", "alias": None}
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Record:
    """Immutable. Fields that have their default are not stored."""

    id: str
    version: int = 0
    """The number of writes so far, which each compare-and-swap checks."""
    state: State = "new"
    created: float
    log: Sequence[Sequence[Any]] = ()
    """Entries of [time, action, person, details]."""

    # The call and its caller
    tool: str
    arguments: Mapping[str, Any] = _NOTHING
    """Validated JSON with defaults, and with secrets masked. Once the call starts, those that ran."""
    tenant: str | None = None
    user: str | None = None
    run_id: str | None = None
    call_id: str | None = None
    turn_id: str | None = None
    parent: str | None = None
    idempotent: bool = False
    runs_alone: bool = False
    """Whether an equal call of its run, in any process, must wait for its outcome."""
    request: Mapping[str, Any] | None = None
    """The raw request and any edits. Dropped when the record closes, as it may hold secrets."""

    # Digests for comparing calls. See `gate.identity`.
    sent: str | None = None
    digest: str | None = None
    match: str | None = None
    likeness: str | None = None
    binding: Mapping[str, str] = _NOTHING
    once: str | None = None
    format_1: Mapping[str, Any] | None = None
    """For a migrated record: the digests by which store format 1 identified its caller."""

    # The approval request, if any
    why: str | None = None
    approvers: Mapping[str, Any] | None = None
    preview: Any = None
    revision: int = 0
    """The public `Approval.version`. 0 if the call never needed approval."""
    votes: Sequence[Sequence[Any]] = ()
    """The name and roles of each person who approved this revision."""
    edits: Mapping[str, Any] | None = None
    """The edited arguments, with secrets masked."""
    secrets: Sequence[str] = ()
    """The arguments whose edits are masked."""
    reason: str | None = None
    decided_by: str | None = None

    # Running, and the outcome
    holder: str | None = None
    """The id of the latest claim."""
    before: State = "ready"
    """The state to return to if the call turns out not to have run."""
    epoch: str = ""
    waits_for: str | None = None
    checkpoint: str | None = None
    status: str | None = None
    error: str | None = None
    outcome: Mapping[str, Any] | None = None
    """The result or error, before any guard. Stored only if someone can ask for it again."""
    seconds: float | None = None
    was_unknown: bool = False
    stops_reply: bool = False
    """Whether this call or a nested one was not approved, which stops the later calls of the reply."""
    repeat_of: str | None = None
    links: Mapping[str, Any] = _NOTHING
    """For an alias with no `repeat_of`: the keys or ids of a reply's calls. See `Recorder.link`."""

    # Times
    ttl: float
    retention: float
    due: float | None = None
    """When a waiting record expires, or when a running record's lease lapses."""
    expires: float | None = None
    pinned_until: float | None = None
    notifies: bool = False
    outbox: Sequence[Mapping[str, Any]] = ()
    """The notifications still to be sent, in order. See `outbox`."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def __repr__(self) -> str:
        return f"<Record {self.id} of {self.tool}: {self.state}>"

    @property
    def was_asked(self) -> bool:
        return self.revision > 0

    @property
    def is_running_unasked(self) -> bool:
        return self.state == "running" and not self.was_asked and self.before != "paused"

    @property
    def has_run(self) -> bool:
        """Whether its tool has begun, or may have."""
        if self.state == "done":
            return self.status == "ok" or self.seconds is not None or self.was_unknown
        return self.state in ("running", "unknown")

    @property
    def listed_under(self) -> str | None:
        """The tenant to list it under. Migrated records with no tenant belong to the default one."""
        return ONLY_TENANT if self.tenant is None and self.format_1 is not None else self.tenant

    @property
    def attempt(self) -> int:
        """Counts from 1. It goes up at each event that outdates a person's check of an unknown call."""
        return 1 + sum(entry[1] in ("settled", "stopped", "retaken") for entry in self.log)

    @property
    def needs_settling(self) -> bool:
        """An idempotent call may simply run again, unless it holds an approval or a `once` value."""
        return self.state == "unknown" and bool(self.was_asked or self.once or not self.idempotent)

    @property
    def changed_at(self) -> float:
        return float(self.log[-1][0])

    def changed(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. None resets a field to its default."""
        fields = self.__dict__ | changes
        for name, value in changes.items():
            if value is None:
                del fields[name]
        twin = object.__new__(type(self))
        twin.__dict__ = fields
        return twin

    def noted(self, action: str, by: str | None, details: Any) -> Self:
        """Return a copy with one more log entry, in the same state."""
        return self.changed(log=[*self.log, [clock.now(), action, by, details]])

    def stopped(self) -> Self:
        """Return a copy of an unknown record whose tool has stopped running, with no outcome."""
        return self.noted("stopped", None, {}).changed(due=None) if self.due is not None else self

    def moved(
        self, action: str, state: State, by: str | None = None, details: Any = None, **changes: Any
    ) -> Self:
        """Return a copy after a move. It is not written yet."""
        sources, targets = MOVES[action]
        assert self.state in sources and state in targets, f"{action}: {self.state} to {state}"
        now = clock.now()
        entry = [now, action, by, details] if details else [now, action, by] if by else [now, action]
        if state in CLOSED:
            changes = {"request": None, "checkpoint": None, "due": None, "once": None, **changes}
        elif state in WAITING:
            expires = changes.get("expires") or self.expires or now + self.ttl
            changes = {"once": None, **changes, "expires": expires, "due": expires}
        if self.notifies and (topic := _topic(self, action, state)):
            changes["outbox"] = [*self.outbox, {"topic": topic, "entry": len(self.log), "at": now}]
        return self.changed(state=state, log=[*self.log, entry], **changes)

    @property
    def result_status(self) -> str | None:
        return self.status if self.state == "done" else _STATUS.get(self.state, self.state)

    @property
    def approval_status(self) -> str:
        return "approved" if self.state in ("ready", "held", "paused") else self.state

    def to_row(self) -> CallRow:
        is_open = self.needs_settling or self.due is not None or bool(self.outbox)
        return CallRow(
            self.id,
            self.version,
            self.created,
            column(self.tool) or "",
            json_bytes({"format": FORMAT_VERSION, **self.__dict__}).decode(),
            column(self.listed_under),
            column(self.user),
            column(self.run_id),
            self.result_status,
            self.approval_status if self.was_asked or self.needs_settling else None,
            self.match,
            self.is_running_unasked and not self.runs_alone,
            self.once,
            self.due,
            self.outbox[0]["at"] if self.outbox else None,
            None if is_open else max(self.changed_at + self.retention, self.pinned_until or 0),
            self.pinned_until,
        )

    @classmethod
    def from_row(cls, row: CallRow) -> Self:
        try:
            fields = json.loads(row.body)
            version = fields.pop("format")
        except (ValueError, LookupError, AttributeError, TypeError) as error:
            raise StoreError(f"The record {row.id} in the store is damaged.") from error
        if version != FORMAT_VERSION:
            raise StoreError(f"A record in the store has format {version}. Upgrade toolrail to read it.")
        # the store updates these columns itself
        return cls(**fields).changed(version=row.version, due=row.due)


def _topic(record: Record, action: str, state: State) -> str | None:
    """The notification that a move causes, if any."""
    if action == "asked" or action == "edited":
        return "pending"
    if action == "approved" and state == "ready":
        return "approved"
    if state == "unknown" and record.state != "unknown" and (record.once or not record.idempotent):
        return "unknown"
    return action if action in ("denied", "expired") and record.was_asked else None


_SHARED = ("id", "tool", "tenant", "user", "run_id", "created", "why", "call_id", "turn_id", "parent")


def _shared(record: Record) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _SHARED} | {"arguments": dict(record.arguments)}


def call_record_of(record: Record) -> CallRecord:
    return CallRecord(
        **_shared(record),
        status=cast(RecordStatus, record.result_status),
        error=record.error,
        seconds=record.seconds,
        repeat_of=record.repeat_of,
        log=tuple(LogEntry(*entry) for entry in record.log),
    )


def approval_of(record: Record, ctx: ToolContext[Any] | None = None) -> Approval:
    return Approval(
        **_shared(record),
        preview=record.preview,
        status=cast(ApprovalStatus, record.approval_status),
        version=record.revision,
        attempt=record.attempt,
        approvers=approvers_of(record),
        approved_by=tuple(name for name, _ in record.votes),
        reason=record.reason,
        decided_by=record.decided_by,
        edits=dict(record.edits) if record.edits else None,
        expires=record.expires or record.created + record.ttl,
        ctx=ctx,
    )


def approvers_of(record: Record) -> Approvers | None:
    return Approvers(**record.approvers) if record.approvers else None
