"""What a person is asked: why a call is held, who must approve it, and its preview."""

from collections.abc import Sequence
from typing import Any

from toolrail._core.failures import log_failure
from toolrail._core.state import CallState
from toolrail._data.approvers import Approvers, NeedsApproval
from toolrail._data.errors import CallDenied, ToolDefinitionError
from toolrail._results import to_plain

ALWAYS = "This tool always needs approval."
BY_RULE = "The tool's approval rule holds this call."


def is_specific(why: str | None) -> bool:
    """Whether a reason tells the model more than that the call needs approval."""
    return bool(why) and why not in (ALWAYS, BY_RULE)


async def ask_rule(call: CallState) -> NeedsApproval | None:
    """Put a call to its tool's `require_approval`. A rule that raises denies it."""
    try:
        return await evaluate_rule(call)
    except Exception as error:
        log_failure(call, "The approval rule", error)
        raise CallDenied(f"{call.name} was not run: its approval rule failed.") from error


async def evaluate_rule(call: CallState) -> NeedsApproval | None:
    rule = call.spec.policy.require_approval
    verdict = await call.runtime.call(rule, call.arguments, call.ctx) if callable(rule) else rule
    if isinstance(verdict, NeedsApproval):
        return verdict
    why = BY_RULE if callable(rule) else ALWAYS
    return NeedsApproval(why, verdict if isinstance(verdict, Approvers) else None) if verdict else None


def strictest(questions: Sequence[NeedsApproval]) -> NeedsApproval:
    """One question that meets all of them."""
    reasons = list(dict.fromkeys(question.why for question in questions))
    why = " ".join(filter(is_specific, reasons)) or reasons[0]
    rules = [question.approvers for question in questions if question.approvers]
    if not rules:
        return NeedsApproval(why)
    listed = [rule.roles for rule in rules if rule.roles]
    roles = [role for role in listed[0] if all(role in each for each in listed)] if listed else []
    if listed and not roles:
        raise ToolDefinitionError(f"A call needs approvers of roles that have none in common: {listed}.")
    count, allow_self = max(rule.count for rule in rules), all(rule.allow_self for rule in rules)
    return NeedsApproval(why, Approvers(count, roles, allow_self))


async def preview_of(call: CallState) -> Any:
    show = call.spec.policy.preview
    if show is None:
        return None
    return to_plain(await call.runtime.call_slow(lambda: show(**call.spare_arguments())), is_result=False)
