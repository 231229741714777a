"""The approvals in a store, and the moves between their states.

    pending -> approved -> running -> done
       |          |           `----> unknown -> (settled) done or approved
       `----------+--> denied or expired

Every move is a compare-and-swap on the whole record, so of any number of racing processes one makes it.
A running call also holds a lease; without it, the record reads as "unknown".
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from toolrail._core.lease import Lease
from toolrail._core.steps.approval.record import Approval, ApprovalStatus, Decision
from toolrail._core.steps.storage import pack_result
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.errors import ApprovalError
from toolrail._results import render, to_plain
from toolrail.stores import Store

KEEP_SECONDS = 30 * 86_400
"""How long a record stays after it has expired or ended. One whose outcome is open stays for good."""

_CLOSED = ("done", "denied", "expired")


class ApprovalBook:
    """Every method blocks on the store."""

    def __init__(self, store: Store, on_decision: Callable[[Approval], None] = lambda _: None) -> None:
        self.store = store
        self._on_decision = on_decision

    def find(self, approval_id: str) -> Approval | None:
        text = self.store.get(f"approval:{approval_id}")
        return None if text is None else self._current(Approval.from_text(text))

    def get(self, approval_id: str) -> Approval:
        approval = self.find(approval_id)
        if approval is None:
            raise ApprovalError(f"There is no approval {approval_id!r} in the store.")
        return approval

    def to_decide(self, approval_id: str) -> Approval:
        """The approval that a person decides: for a tool that paused, the call that it waits for."""
        approval = self.get(approval_id)
        if approval.waits_for and approval.status != "unknown":
            return self.get(approval.waits_for)
        return approval

    def list(self, status: ApprovalStatus | None = None) -> list[Approval]:
        if status is not None and status not in get_args(ApprovalStatus):
            raise ApprovalError(f"There is no status {status!r}. Choose from {get_args(ApprovalStatus)}.")
        found = (self._current(Approval.from_text(text)) for _, text in self.store.scan("approval:"))
        listed = (a for a in found if not a.automatic or a.status == "unknown")
        return sorted((a for a in listed if status in (None, a.status)), key=lambda a: a.created)

    def add(self, approval: Approval) -> Approval:
        added = self.change(approval, epoch=self.store.epoch())
        assert added is not None, "ids are random"
        return added

    def open_for(self, call_key: str) -> tuple[Approval | None, str | None]:
        """The approval that an equal call is still using, and the id that the index holds now."""
        indexed = self.store.get(f"open:{call_key}")
        approval = self.find(indexed) if indexed else None
        if approval is None or approval.status not in _CLOSED:
            return approval, indexed
        unheard = approval.status != "expired" and not approval.delivered and time.time() < approval.expires
        return approval if unheard else None, indexed

    def add_for(self, call_key: str, indexed: str | None, approval: Approval) -> Approval | None:
        """Add an approval that equal calls will share, unless one of them got there first."""
        added = self.add(approval)
        if self.store.swap(f"open:{call_key}", indexed, added.id, _time_to_live(added)):
            self._on_decision(added)
            return added
        self.store.swap(f"approval:{added.id}", added.stored, None)
        return None

    def change(self, approval: Approval, **changes: Any) -> Approval | None:
        """None if someone else changed the record first."""
        changed = replace(approval, **changes)
        text = changed.to_text()
        if self.store.swap(f"approval:{approval.id}", approval.stored, text, _time_to_live(changed)):
            return replace(changed, stored=text)
        return None

    def decide(self, approval_id: str, decision: Decision) -> Approval:
        """Record a decision. Repeating it changes nothing, and an approval can be denied until it runs."""
        status: ApprovalStatus = "approved" if decision.approved else "denied"
        while True:
            approval = self.to_decide(approval_id)
            edits = (approval.edits or {}) | (edits_of(approval, decision) or {}) or None
            repeated = approval.granted and edits == approval.edits and approval.status != "expired"
            if repeated if decision.approved else approval.status == "denied":
                return approval
            if approval.status != "pending" and (decision.approved or approval.status != "approved"):
                raise ApprovalError(f"Approval {approval_id} cannot be {status}: it is {approval.status}.")
            outcome = {"reason": decision.reason, "decided_by": decision.by, "edits": edits}
            if decided := self.change(approval, status=status, granted=decision.approved, **outcome):
                self._on_decision(decided)
                return decided

    def settle(self, approval_id: str, ran: bool, output: Any = None) -> Approval:
        """Say what became of a call whose outcome is unknown."""
        while True:
            approval = self.to_decide(approval_id)
            if approval.status != "unknown":
                raise ApprovalError(f"Approval {approval_id} needs no settling: it is {approval.status}.")
            if ran:
                output = f"{approval.tool} ran, as a person has confirmed." if output is None else output
                result = ToolResult(ToolCall(approval.tool), "ok", output, *render(output))
                settled = self.change(approval, status="done", result=pack_result(result))
            else:
                renewed = time.time() + approval.expires - approval.created
                status = "approved" if approval.granted else "pending"
                settled = self.change(approval, status=status, expires=renewed, epoch=self.store.epoch())
            if settled:
                return settled

    def claim(self, approval: Approval) -> tuple[Approval, Lease] | None:
        """Become the one process that runs the call."""
        lease = Lease(self.store, f"running:{approval.id}")
        if not lease.acquire():
            return None
        claimed = None
        try:
            epoch = self.store.epoch() if approval.status == "unknown" else approval.epoch
            running = self.change(approval, status="running", runs=approval.runs + 1, epoch=epoch)
            # Checked after the swap, since the store may have gone back to an older copy at any moment.
            claimed = running if running and self.store.epoch() == epoch else None
        finally:
            if claimed is None:
                lease.release()
        return None if claimed is None else (claimed, lease)

    def prune(self, older_than: float) -> int:
        """Delete the closed approvals made more than so many seconds ago, and whatever has expired."""
        cutoff, count = time.time() - older_than, 0
        for key, text in list(self.store.scan("approval:")):
            approval = self._current(Approval.from_text(text))
            # An automatic record may be the only copy of a finished call in a turn that is still paused.
            needed = approval.automatic and time.time() < approval.expires
            if approval.status in _CLOSED and approval.created < cutoff and not needed:
                count += self.store.swap(key, text, None)
        return count + self.store.prune()

    def _current(self, approval: Approval) -> Approval:
        """Add what the record cannot know of itself."""
        if approval.status in ("pending", "approved"):
            if approval.epoch != self.store.epoch():  # a run of it may be among the writes that were lost
                return replace(approval, status="unknown")
            if time.time() >= approval.expires:
                return replace(approval, status="expired")
        elif approval.status == "running" and self.store.get(f"running:{approval.id}") is None:
            if self.store.get(f"approval:{approval.id}") != approval.stored:  # it ended just now
                return self.get(approval.id)
            return replace(approval, status="unknown")
        return approval


def edits_of(approval: Approval, decision: Decision) -> dict[str, Any] | None:
    """The arguments that a decision really changes, as JSON."""
    if not decision.approved or not decision.arguments:
        return None
    shown = approval.arguments | (approval.edits or {}) if approval.granted else approval.arguments
    given: dict[str, Any] = to_plain(dict(decision.arguments), strict=True)
    written = partial(json.dumps, sort_keys=True)  # in which true is not 1
    differs = (k for k, v in given.items() if k not in shown or written(v) != written(shown[k]))
    return {name: given[name] for name in differs} or None


def _time_to_live(approval: Approval) -> float | None:
    if approval.status in ("running", "unknown"):
        return None
    return max(approval.expires - time.time(), 0) + KEEP_SECONDS
