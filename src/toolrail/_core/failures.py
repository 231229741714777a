"""What the model and the log are told about an exception."""

import logging
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from math import inf
from typing import Any

from pydantic_core import ValidationError

from toolrail._core.state import CallState
from toolrail._data.errors import (
    ApprovalPending,
    CallError,
    InvalidArguments,
    OutcomeUnknown,
    StoreError,
    ToolCrashed,
    ToolError,
    ToolPaused,
    UnknownTool,
)
from toolrail._data.http_outcomes import ReplyLost
from toolrail._data.libraries import is_secret
from toolrail._data.lost_answers import is_lost_answer
from toolrail._results import render_keeping

logger = logging.getLogger("toolrail")

# A short hidden value, such as a currency, is also an ordinary word. So it may stay in the log, and in a
# message that was written for the model. Other exceptions quote values by accident, and lose all of them.
SHORTEST_MASKED_IN_LOG = 4
SHORTEST_KEY = 8


class ResultLost(ToolCrashed):
    """The tool ran to its end, and what came after failed. It is never retried."""

    def __str__(self) -> str:
        return "The tool ran, but its result could not be prepared. Do not call it again for this."


class NotEntered(Exception):
    """A scoped injector raised `__cause__` on entering, so the tool was not called."""


def tool_failure(call: CallState, error: BaseException) -> CallError:
    """Turn what a tool raised into what the model may read."""
    failure: CallError
    if isinstance(error, ResultLost):
        log_failure(call, "Reading the result", error.__cause__ or error)
        return error
    if isinstance(error, NotEntered):
        call.started, cause = False, error.__cause__ or error
        return cause if isinstance(cause, CallError) else policy_failure(call, cause)
    if isinstance(error, ReplyLost):
        failure = error.if_idempotent if call.spec.policy.idempotent else OutcomeUnknown(str(error))
        failure.__cause__, error = error.__cause__, failure
    if isinstance(error, call.spec.policy.unknown_on):
        log_failure(call, "The tool", error)
        failure = outcome_unknown(call, "failed on its way")
    elif isinstance(error, CallError) and not isinstance(error, UnknownTool | InvalidArguments):
        text = _mask(call, str(error), SHORTEST_KEY) or f"{call.name} failed."
        may_pause = ToolPaused in call.spec.errors
        if error.tool in (None, call.name) and (may_pause or not isinstance(error, ApprovalPending)):
            return error.restated(text)
        # Another call's "was not run" is untrue of this one, which has run up to here.
        kind = OutcomeUnknown if isinstance(error, OutcomeUnknown) else ToolError
        failure = kind(f"{call.name} stopped partway, at a call that it made. {text}")
    elif refusal := _client_error(call, error) or _own_validation_error(call, error):
        return refusal
    elif isinstance(error, call.spec.errors):
        text = _mask(call, str(error), shortest=1)
        failure = ToolError(f"{type(error).__name__}: {text}" if text else type(error).__name__)
    else:
        log_failure(call, "The tool", error)
        policy = call.spec.policy
        if not (policy.idempotent or isinstance(error, policy.retry_on)) and is_lost_answer(error):
            failure = outcome_unknown(call, "timed out or lost its connection")
        else:
            failure = ToolCrashed(f"{call.name} failed with an internal error. The details were logged.")
    failure.__cause__ = error
    return failure


def outcome_unknown(call: CallState, why: str) -> OutcomeUnknown:
    advice = "It is safe to call again." if call.spec.policy.idempotent else "Do not repeat it: check first."
    return OutcomeUnknown(f"{call.name} {why}, so it is not known whether it took effect. {advice}")


def leaves_unknown(call: CallState, error: BaseException) -> bool:
    """Whether an error leaves it open if the tool took effect."""
    if isinstance(error, OutcomeUnknown):
        return call.started
    return call.abandoned_thread is not None or (call.started and not isinstance(error, Exception))


def misconfigured(call: CallState, problem: str) -> CallError:
    """Refuse a call for a mistake of the developer's that could not be seen at definition."""
    failure = ToolCrashed(f"{call.name} was not run. {problem}")
    logger.error("%s", failure)
    return failure


def _client_error(call: CallState, error: BaseException) -> ToolError | None:
    """FastAPI's or Starlette's `HTTPException` with a 4xx status, whose detail was written for a client."""
    http_exception: Any = getattr(sys.modules.get("starlette.exceptions"), "HTTPException", ())
    raised: Any = error
    if not (isinstance(error, http_exception) and 400 <= raised.status_code < 500):
        return None
    detail = raised.detail if isinstance(raised.detail, str) else render_keeping(raised.detail)[1]
    failure = ToolError(_mask(call, f"HTTP {raised.status_code}: {detail}", SHORTEST_KEY))
    failure.__cause__ = error
    return failure


def _own_validation_error(call: CallState, error: BaseException) -> ToolError | None:
    """A pydantic class that is itself the tool runs its validators when it is called."""
    cls: Any = call.spec.interface.target
    validator = getattr(cls, "__pydantic_validator__", None) if isinstance(cls, type) else None
    if validator is None or not isinstance(error, ValidationError) or error.title != validator.title:
        return None
    from toolrail._arguments.problems import ProblemsFound, first_errors, from_validator

    errors = first_errors(error)
    if any(each["loc"] and each["loc"][0] not in call.arguments for each in errors):
        return None  # A hidden value is at fault, and the model must not learn its name.
    problems = from_validator(errors, dict(call.arguments), ())
    failure = ToolError(_mask(call, str(ProblemsFound(problems).for_model(call.name)), shortest=1))
    failure.__cause__ = error
    return failure


def policy_failure(call: CallState, error: BaseException) -> CallError:
    """Turn what a policy, an injector or the store raised into what the model may read."""
    if not call.started and (refusal := _client_error(call, error)):  # as a FastAPI dependency refuses
        return refusal
    what = "its state store is unavailable" if isinstance(error, StoreError) else "of an internal error"
    log_failure(call, "The store" if isinstance(error, StoreError) else "A policy", error)
    name = call.request.name
    is_cut_short = call.effect == "unknown" or not isinstance(error, Exception)
    if call.started and is_cut_short and not call.spec.policy.idempotent:
        return outcome_unknown(call, "was cancelled from inside")
    if call.started:
        failure = ToolCrashed(f"{name} ran, but its result is missing because {what}.")
    else:  # with the store down, a replay cannot be told from a new call
        may_be_replay = call.is_keyed and isinstance(error, StoreError)
        earlier = " If this very call was sent before, it may have run then." if may_be_replay else ""
        failure = ToolCrashed(f"{name} was not run because {what}.{earlier}")
    failure.__cause__ = error
    return failure


def log_failure(call: CallState, who: str, error: BaseException) -> None:
    if not logger.isEnabledFor(logging.ERROR):
        return
    report = "".join(traceback.format_exception(error))
    masked = _mask(call, report, SHORTEST_MASKED_IN_LOG)
    if masked == report:
        logger.error("%s failed in a call of %s", who, call.request.name, exc_info=error)
    else:
        logger.error("%s failed in a call of %s\n%s", who, call.request.name, masked)


def _mask(call: CallState, text: str, shortest: int) -> str:
    """Hide pydantic's secrets, and the fixed and injected strings of at least `shortest` characters."""
    if not hasattr(call, "sent"):
        return text
    supplied = [*call.spec.fixed.values(), *call.injected.values(), *(s.value for s in call.scopes.values())]
    secrets = {*_strings(supplied, shortest), *_strings(call.given, inf)}
    secrets |= {repr(secret)[1:-1] for secret in secrets}  # as KeyError and many others quote it
    patterns = [
        re.escape(secret) if len(secret) >= SHORTEST_KEY else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
        for secret in sorted(secrets, key=len, reverse=True)
        if secret.strip() and secret in text
    ]
    return re.sub("|".join(patterns), "[hidden]", text) if patterns else text


def _strings(value: Any, shortest: float, depth: int = 3) -> Iterator[str]:
    """The strings in a value that are long enough, and the content of its pydantic secrets."""
    if is_secret(type(value)):
        value, shortest = value.get_secret_value(), 1
        value = str(value) if isinstance(value, int) else value
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        if len(value) >= shortest:
            yield value
    elif depth and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item, shortest, depth - 1)
