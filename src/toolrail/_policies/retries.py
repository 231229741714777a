"""Running a call again, for the errors that the developer names."""

import random

from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, OutcomeUnknown, ToolTimeout
from toolrail._definition.options import PolicyOptions
from toolrail._policies.attempt import late_result
from toolrail._policies.failures import ResultLost, logger
from toolrail._policies.invocation import Handler, Invocation

MAX_BACKOFF_SECONDS = 30


def retrying(policy: PolicyOptions, attempt: Handler) -> Handler:
    async def step(call: Invocation) -> ToolResult:
        for retry in range(policy.retries):
            try:
                return await attempt(call)
            except CallError as error:
                if not _may_retry(policy, error):
                    raise
                if call.straggler is not None:  # attempts never overlap
                    if not await call.runtime.wait(call.straggler, policy.timeout):
                        raise
                    if result := late_result(call):
                        call.straggler = None
                        return result
                    call.straggler = None
                logger.info("Retrying %s after %s", call.name, type(error.__cause__ or error).__name__)
            pause = min(policy.backoff * 2 ** min(retry, 32), MAX_BACKOFF_SECONDS)
            await call.runtime.sleep(pause * random.uniform(1, 1.25))
        return await attempt(call)

    return step


def _may_retry(policy: PolicyOptions, error: CallError) -> bool:
    if isinstance(error, ResultLost) or error.status in ("denied", "pending"):
        return False
    if isinstance(error, OutcomeUnknown) and not policy.idempotent:
        return False
    if not policy.retry_on:
        return isinstance(error, ToolTimeout | OutcomeUnknown)
    return isinstance(error, policy.retry_on) or isinstance(error.__cause__, policy.retry_on)
