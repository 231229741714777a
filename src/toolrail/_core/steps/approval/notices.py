"""What the model reads about a call that an approval keeps from running."""

from toolrail._core.invocation import Invocation
from toolrail._core.steps.approval.record import Approval
from toolrail._data.errors import ApprovalPending, CallDenied, CallError, OutcomeUnknown


def refusal_of(call: Invocation, approval: Approval) -> CallError | None:
    """Why the call cannot go on from this record, if it cannot."""
    if approval.status == "denied":
        return denied(call, approval.reason, approval.id)
    if approval.status == "expired" and approval.waits_for:
        text = f"{call.name} was paused for too long to go on. What it did before the pause was not undone."
        return CallDenied(text, approval.id)
    if approval.status == "expired":
        return CallDenied(f"{call.name} was not run: its approval expired.", approval.id)
    if approval.status == "unknown" and not (approval.granted and call.spec.policy.idempotent):
        return OutcomeUnknown(
            f"{call.name} may have started earlier, and it is not known whether it took effect. "
            "It will not run again until a person has checked.",
            approval.id,
        )
    return None


def awaiting(call: Invocation, approval_id: str) -> ApprovalPending:
    text = f"{call.name} has not run yet: it is waiting for a person's approval (id {approval_id})."
    return ApprovalPending(text, approval_id)


def held_back(call: Invocation) -> ApprovalPending:
    return ApprovalPending(f"{call.name} has not run yet: it follows a call that is waiting for approval.")


def denied(call: Invocation, reason: str | None, approval_id: str | None = None) -> CallDenied:
    because = f" Reason: {reason}" if reason else ""
    return CallDenied(f"{call.name} was not run: the approver denied it.{because}", approval_id)
