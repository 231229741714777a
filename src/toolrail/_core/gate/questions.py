"""Builds an approval request: the reason, the required approvers and the preview."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from toolrail._core.failures import log_failure
from toolrail._core.state import CallState
from toolrail._core.steps.injection import ScopedCall, loop_of
from toolrail._data.approvers import ALWAYS, BY_RULE, Approvers, NeedsApproval, is_specific
from toolrail._data.errors import CallDenied, ToolDefinitionError
from toolrail._results import to_plain
from toolrail._tools.function_type import FunctionType, detect_function_type
from toolrail._tools.scopes import Scope


async def ask_rule(call: CallState) -> NeedsApproval | None:
    """Evaluate the tool's `require_approval`. A rule that raises denies the call."""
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
    """Merge several approval requests into one that satisfies them all."""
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
    preview, runtime = call.spec.preview, call.runtime
    if preview is None:
        return None
    keywords = preview.keywords(call.spare_arguments(), {**call.injected, **call.scopes}, call.ctx)
    as_data = partial(to_plain, is_result=False)
    if not (scopes := [value for value in keywords.values() if type(value) is Scope]):
        return as_data(await runtime.call_slow(partial(preview.fn, **keywords)))
    scoped = ScopedCall(preview.fn, (), keywords, scopes, call.tools_context(), as_data)
    if detect_function_type(preview.fn) is FunctionType.ASYNC:
        return (await runtime.resolve(scoped.run()))[0]
    return (await runtime.offload(scoped.run_blocking, loop_of(runtime)))[0]
