"""Retries a call on the errors that the developer names."""

import random
from contextlib import suppress
from copy import deepcopy
from dataclasses import is_dataclass
from typing import Any

from toolrail._core.failures import ResultLost, logger
from toolrail._core.state import CallState, Handler
from toolrail._core.steps.attempt import late_result
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, OutcomeUnknown, ToolTimeout
from toolrail._tools.options import PolicyOptions

MAX_BACKOFF_SECONDS = 30


def retrying(policy: PolicyOptions, attempt: Handler) -> Handler:
    async def step(call: CallState) -> ToolResult:
        retry, has_started = 0, False
        # An attempt may mutate its arguments. Validate them again for the next, or copy them if that could
        # differ.
        can_reread = call.spec.parser.is_repeatable and not call.revisions
        spare = None if can_reread else _copies(_data_in(call))
        while True:
            try:
                return await attempt(call)
            except CallError as error:
                if retry == policy.retries or not _may_retry(policy, error):
                    raise
                if call.abandoned_thread is not None:  # attempts never overlap
                    if not await call.runtime.wait(call.abandoned_thread, policy.timeout):
                        raise
                    result, call.abandoned_thread = late_result(call), None
                    if result is not None:
                        return result
                logger.info("Retrying %s after %s", call.name, type(error.__cause__ or error).__name__)
            finally:
                # The call has started if any attempt has.
                has_started = call.started = has_started or call.started
            pause = min(policy.backoff * 2 ** min(retry, 32), MAX_BACKOFF_SECONDS)
            await call.runtime.sleep(pause * random.uniform(1, 1.25))
            retry += 1
            call.given = call.given | (call.parse_again() if spare is None else _copies(spare))

    return step


def _data_in(call: CallState) -> dict[str, Any]:
    """The arguments to copy: those that validation built, not live objects such as database rows."""
    data = {name: value for name, value in call.given.items() if _is_data(value)}
    if not data:
        return data
    sent = call.unvalidated()
    return {name: value for name, value in data.items() if not _is_looked_up(value, sent.get(name))}


def _is_data(value: Any) -> bool:
    is_record = is_dataclass(value) or hasattr(type(value), "__pydantic_fields__")
    return is_record or isinstance(value, list | tuple | dict | set)


def _is_looked_up(value: Any, sent: Any) -> bool:
    """Whether a value is a live record, or a list of them: passed in, or looked up by a validator."""
    if type(sent) is list and isinstance(value, list | tuple):
        return any(map(_is_looked_up, value, sent))
    is_id = type(sent) is int or (type(sent) is str and not sent.lstrip().startswith(("{", "[")))
    return (is_id or value is sent) and _is_data(value) and not isinstance(value, list | tuple | set)


def _copies(arguments: dict[str, Any]) -> dict[str, Any]:
    copies = {}
    for name, value in arguments.items():
        with suppress(Exception):  # it holds something that cannot be copied
            copies[name] = deepcopy(value)
    return copies


def _may_retry(policy: PolicyOptions, error: CallError) -> bool:
    if isinstance(error, ResultLost) or error.status in ("denied", "pending"):
        return False
    if isinstance(error, OutcomeUnknown) and not policy.idempotent:
        return False
    if not policy.retry_on:
        return isinstance(error, ToolTimeout | OutcomeUnknown)
    return isinstance(error, policy.retry_on) or isinstance(error.__cause__, policy.retry_on)
