"""The messages that the model reads when the ledger stops a call or answers it from a record."""

import json

from toolrail._core.ledger.record import Record
from toolrail._data.approvers import is_specific
from toolrail._data.errors import ApprovalPending, CallDenied, OutcomeUnknown, ToolError

REPEATED = "This repeats an earlier call, and ran only once."
LATE = "The call was not run again. This is the late result of the same call, made earlier."
DONE_BEFORE = "The call was not run again, as it may run only once. This is the stored result of that run."


def edited(record: Record) -> str:
    changes = json.dumps(
        {name: record.arguments.get(name) for name in record.edits or ()}, ensure_ascii=False
    )
    return f"An approver changed the arguments, and the call ran with {changes}."


def awaiting(record: Record) -> ApprovalPending:
    because = f" {record.why}" if is_specific(record.why) else ""
    text = f"{record.tool} has not run yet: it is waiting for a person's approval (id {record.id}).{because}"
    return ApprovalPending(text, record.id)


def held_back(tool: str) -> ApprovalPending:
    return ApprovalPending(f"{tool} has not run yet: it follows a call that is waiting for approval.")


def skipped(tool: str) -> CallDenied:
    return CallDenied(f"{tool} was not run: an earlier call of this reply was not approved.")


def not_approved(record: Record) -> CallDenied:
    if record.state == "denied":
        held = f" {record.why}" if is_specific(record.why) else ""
        because = f" Reason: {record.reason}" if record.reason else ""
        return CallDenied(f"{record.tool} was not run: the approver denied it.{held}{because}", record.id)
    if record.waits_for:
        text = f"{record.tool} was paused for too long to go on. What it did before the pause was not undone."
        return CallDenied(text, record.id)
    why = "its approval expired" if record.was_asked else "it was left waiting for too long"
    return CallDenied(f"{record.tool} was not run: {why}.", record.id)


def may_have_run(record: Record) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"{record.tool} may have started earlier, and it is not known whether it took effect. "
        "It will not run again until a person has checked.",
        record.id,
    )


def repeats_unknown(tool: str, record_id: str | None) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"{tool} was not run again: the same call was made earlier, and it is still not known whether that "
        "took effect. Check its effect in another way, or ask a person.",
        record_id,
    )


def ran_before(tool: str) -> ToolError:
    return ToolError(f"{tool} was not run again: an earlier call has already done this. Check its effect.")
