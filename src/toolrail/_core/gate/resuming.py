"""Loads a recorded call, and checks that the same caller is resuming the same call.

The gate then decides whether it may run, as for a new call.
"""

from typing import Any

from toolrail._core.digests import Canonical, new_id
from toolrail._core.failures import logger, policy_failure
from toolrail._core.gate import format_1
from toolrail._core.gate.identity import binding_of, identity_of, sent_digest
from toolrail._core.ledger.ledger import Ledger
from toolrail._core.ledger.record import CLOSED, Record
from toolrail._core.state import CallState
from toolrail._data.calls import ToolCall
from toolrail._data.context import ToolContext
from toolrail._data.errors import ApprovalError, CallDenied, CallError, ToolError


async def load(call: CallState, ledger: Ledger, record_id: str, request: ToolCall | None = None) -> None:
    """Attach a record to `call`. If that fails, set `call.request.refusal` to the reason.

    `request` is the original call, if the caller still has it.
    """
    try:
        record = await ledger.offload(call.runtime, ledger.get, record_id)
        if call.known_ctx is None:
            call.known_ctx, call.run_id = ToolContext(record.run_id), record.run_id
        _check_caller(call, record)
    except (ApprovalError, CallError) as error:
        refusal = error if isinstance(error, CallError) else ToolError(f"{error} Nothing was run.")
        refusal.approval_id = record_id
        call.request = ToolCall(call.request.name, id=call.request.id, refusal=refusal)
    except Exception as error:
        call.request = ToolCall(call.request.name, id=call.request.id, refusal=policy_failure(call, error))
    else:
        call.id, call.record, call.resumes, call.joined = record.id, record, True, record.id != record_id
        call.request = request or request_of(record)
        call.is_rebuilt = request is None and "arguments" not in (record.request or {})


def request_of(record: Record) -> ToolCall:
    """The original request. If it was not stored, the displayed arguments are used."""
    stored: Any = record.request or {}
    arguments = stored.get("arguments", stored.get("unedited", record.arguments))
    return ToolCall(record.tool, arguments, record.call_id, stored.get("positional", ()))


def check_resume(call: CallState, record: Record) -> None:
    """Raise unless `call` may resume `record` or read its outcome."""
    _check_caller(call, record)
    # This run has already seen the outcome, so a changed injected value, such as a token, is harmless.
    is_own_run = (
        record.tenant is not None and record.run_id is not None and record.run_id == call.caller.run_id
    )
    if not (is_own_run and record.state == "done" and not record.was_asked):
        _check_bound(call, record)


def may_read(call: CallState, other: Record, is_once: bool, has_policies: bool) -> bool:
    """Whether `call` may be given the outcome of another call."""
    if is_once:  # a `once` value is shared by all of a tenant's users and runs
        is_bound_alike = binding_of(call) == other.binding
        if other.user is not None and other.user == call.caller.user:
            return other.tenant is not None or is_bound_alike
        is_same_run = (other.user, other.run_id) == call.caller[1:]
        sees_caller = has_policies or call.reads_context or not Canonical(dict(call.injected)).is_data
        return is_bound_alike and (is_same_run or not sees_caller)
    try:
        _check_caller(call, other)
        _check_bound(call, other)
    except CallError:
        return False
    return True


def _check_bound(call: CallState, record: Record) -> None:
    is_bound = _is_bound(call, record) if record.format_1 is None else format_1.is_bound_to(call, record)
    if not is_bound and record.has_run:
        raise CallDenied(f"{call.name} was not run again: this call ran earlier, in another context.")
    if not is_bound:
        raise not_the_callers()


def check_key(call: CallState, record: Record) -> None:
    """Raise if an idempotency key is reused with other arguments."""
    if record.sent == sent_digest(call):
        return
    if call.invalid is None and record.digest == (call.identity or identity_of(call)).arguments:
        return
    call.id = new_id()
    raise ToolError(f"{call.name} was not run: its key was already used for a call with other arguments.")


def _is_bound(call: CallState, record: Record) -> bool:
    if record.digest is None:  # it was refused before anything was injected
        return True
    now, then = binding_of(call), record.binding
    # A turn's earlier calls may have added to the context, which only an approved call must not see.
    is_exact = record.was_asked or record.turn_id is None or record.checkpoint is not None
    names = now.keys() | then.keys() if is_exact else now.keys() & then.keys()
    if changed := sorted(name for name in names if now.get(name) != then.get(name)):
        advice = "" if record.tenant else " If that says nothing of who is calling, name the tenant= instead."
        logger.warning(
            "%s was not resumed: it was made with another value of %s.%s", call.name, changed, advice
        )
    return not changed


def check_rebuilt(call: CallState, record: Record) -> None:
    """Raise if a call that was rebuilt from its record may differ from the original."""
    if call.is_rebuilt and (call.invalid is not None or identity_of(call).arguments != record.digest):
        raise CallDenied(
            f"{call.name} was not run: its record does not hold its arguments exactly, as they were secrets "
            "or Python objects. Make the same call again, in place of resuming it by id."
        )


def _check_caller(call: CallState, record: Record) -> None:
    caller = call.caller
    if record.format_1 is not None and format_1.is_callers(call, record):
        return
    # Keys are scoped to a user, so a later run may read the outcome. Only the original run may run it.
    is_other_run = caller.run_id != record.run_id and not (call.request.key and record.state in CLOSED)
    if (caller.tenant, caller.user) != (record.tenant, record.user) or is_other_run:
        raise not_the_callers()


def not_the_callers() -> CallDenied:
    return CallDenied("Nothing was run now: that call was made for another user, tenant, run or context.")
