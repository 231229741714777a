"""Applies a person's decision to a record. Every route, such as the console or the CLI, uses these rules."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from toolrail._core.ledger.ledger import NEW_EPOCH
from toolrail._core.ledger.record import Record, approvers_of
from toolrail._core.outcomes import pack_result
from toolrail._data.approvers import Approvers, Decision, NeedsApproval
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.checks import one_or_many
from toolrail._data.errors import ApprovalError
from toolrail._results import plain_arguments, render
from toolrail._runtime import clock
from toolrail._schema.json_tree import MASK

EditCheck = Callable[[Record, Mapping[str, Any]], Record]
"""Takes an edited record and all of its edits. Raises `ApprovalError` if they are not valid."""


def decided(
    record: Record, decision: Decision, version: int | None, check: EditCheck | None
) -> Record | None:
    """Return the record after a decision, or None if that decision is already recorded."""
    if not record.was_asked:
        raise ApprovalError(f"The call {record.id} of {record.tool} needs no approval.")
    if not decision.approved:
        if version not in (None, record.revision) and record.state != "denied":
            raise _changed(record)
        return _denied(record, decision)
    vote: list[Any] = [decision.by, list(one_or_many(decision.roles))]
    edits = _changes(record, decision.arguments or {})
    has_voted = any(_same_person(name, decision.by) for name, _ in record.votes)
    if version not in (None, record.revision) and not (has_voted and not edits):
        raise _changed(record)
    approvers = approvers_of(record)
    if refusal := why_not_approver(approvers, record.user, *vote):
        raise ApprovalError(f"Approval {record.id} cannot be approved: {refusal}.")
    if record.state != "pending":
        if edits or record.state in ("denied", "expired") or not is_satisfied(record, approvers):
            raise ApprovalError(f"Approval {record.id} cannot be approved: it is {record.approval_status}.")
        return None
    if edits:
        record = _edited(record, edits, decision.by, check)
        # the edited call needs other approvers
        if why_not_approver(approvers_of(record), record.user, *vote):
            return record
    elif has_voted:
        return None
    record = record.changed(votes=[*record.votes, vote], decided_by=decision.by)
    return record.moved(
        "approved", "ready" if is_satisfied(record, approvers_of(record)) else "pending", decision.by
    )


def is_satisfied(record: Record, approvers: Approvers | None) -> bool:
    return len(valid_votes(record, approvers)) >= (approvers.count if approvers else 1)


def valid_votes(record: Record, approvers: Approvers | None) -> list[Sequence[Any]]:
    return [vote for vote in record.votes if not why_not_approver(approvers, record.user, *vote)]


def question_fields(question: NeedsApproval) -> dict[str, Any]:
    return {"why": question.why, "approvers": question.approvers and asdict(question.approvers)}


def settled(record: Record, ran: bool, output: Any, by: str | None, attempt: int | None) -> Record:
    if record.state != "unknown":
        raise ApprovalError(f"Approval {record.id} needs no settling: it is {record.approval_status}.")
    if attempt not in (None, record.attempt):
        raise ApprovalError(f"The call {record.id} has been running since you saw it. Check it again.")
    if ran:
        output = f"{record.tool} ran, as a person has confirmed." if output is None else output
        outcome = pack_result(ToolResult(ToolCall(record.tool), "ok", output, *render(output)))
        return record.moved(
            "settled", "done", by, {"ran": True}, status="ok", outcome=outcome, once=record.once
        )
    if record.due is not None:
        raise ApprovalError(
            f"The call {record.id} of {record.tool} is still running, so it may yet take effect. "
            "Its outcome is recorded when it ends."
        )
    expires = clock.now() + record.ttl
    state = "ready" if record.before in ("unknown", "held") else record.before
    return record.moved(
        "settled", state, by, {"ran": False}, expires=expires, epoch=NEW_EPOCH, was_unknown=None
    )


def shown_as(record: Record, validated: Mapping[str, Any]) -> Record:
    """Replace a record's latest edits with their validated values, in which only secrets are masked."""
    edits = {name: validated.get(name, value) for name, value in (record.edits or {}).items()}
    *earlier, (at, action, by, details) = record.log
    details = {**details, "after": {name: edits[name] for name in details["after"]}}
    log = [*earlier, [at, action, by, details]]
    return record.changed(arguments={**record.arguments, **edits}, edits=edits, log=log)


def _changed(record: Record) -> ApprovalError:
    return ApprovalError(f"Approval {record.id} has changed since you saw it. Look at it again.")


def _denied(record: Record, decision: Decision) -> Record | None:
    if record.state == "denied":
        return None
    if record.state not in ("pending", "ready"):
        raise ApprovalError(f"Approval {record.id} cannot be denied: it is {record.approval_status}.")
    details = decision.reason and {"reason": decision.reason}
    return record.moved(
        "denied", "denied", decision.by, details, reason=decision.reason, decided_by=decision.by
    )


def why_not_approver(
    approvers: Approvers | None, user: str | None, by: str | None, roles: Sequence[str]
) -> str | None:
    if approvers is None:
        return None
    if not (isinstance(by, str) and by.strip()):
        return "it needs the name of the person who approves, in by="
    if not approvers.allow_self and user is not None and _same_person(by, user):
        return "nobody may approve their own call"
    if approvers.roles and set(approvers.roles).isdisjoint(roles):
        return f"it needs someone with the role {' or '.join(approvers.roles)}"
    return None


def _same_person(one: object, other: object) -> bool:
    return str(one).strip().casefold() == str(other).strip().casefold()


def _changes(record: Record, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that a decision really changes, as JSON."""
    given: dict[str, Any] = plain_arguments(dict(arguments), strict=True)
    current = {**record.arguments, **(record.request or {}).get("edits", {})}
    # Compare as JSON text, since True == 1 in Python.
    return {k: v for k, v in given.items() if k not in current or json.dumps(v) != json.dumps(current[k])}


def _edited(record: Record, changes: dict[str, Any], by: str | None, check: EditCheck | None) -> Record:
    """Apply an edit. It makes a new version, with no approvals."""
    request = dict(record.request or {})
    request.setdefault("unedited", record.arguments)
    request.setdefault("unedited_question", {"approvers": record.approvers, "preview": record.preview})
    edits = request["edits"] = request.get("edits", {}) | changes
    shown = {k: MASK if k in record.secrets else v for k, v in changes.items()}
    edited = record.moved(
        "edited",
        "pending",
        by,
        {"before": {name: record.arguments.get(name) for name in changes}, "after": shown},
        request=request,
        arguments={**record.arguments, **shown},
        edits={**(record.edits or {}), **shown},
        preview=None,
        revision=record.revision + 1,
        votes=None,
    )
    return check(edited, edits) if check else edited


def assigned(record: Record, tenant: str, by: str | None) -> Record | None:
    """Return a migrated record with its tenant set by a person, or None if that was already done."""
    if record.format_1 is None or record.tenant not in (None, tenant):
        raise ApprovalError(
            f"Approval {record.id} cannot be assigned: its caller was declared when it was made."
        )
    if record.format_1.get("assigned"):
        return None
    bound = {**record.format_1, "assigned": True}
    return record.noted("assigned", by, {"tenant": tenant}).changed(tenant=tenant, format_1=bound)
