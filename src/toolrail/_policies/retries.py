"""Running a call again on purpose, and keeping one whose outcome is unknown from running again."""

import random
import threading
from dataclasses import replace

from cachetools import TTLCache

from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, OutcomeUnknown, ToolTimeout
from toolrail._definition.options import PolicyOptions
from toolrail._policies.attempt import late_result
from toolrail._policies.failures import ResultLost, logger
from toolrail._policies.identity import Fingerprint, Identity
from toolrail._policies.invocation import Handler, Invocation

MAX_BACKOFF_SECONDS = 30
MAX_DOUBTS = 10_000
DOUBT_SECONDS = 86_400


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


class Doubts:
    """The calls whose outcome is unknown, so that a model which asks again does not repeat their effect."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._mutex = threading.Lock()
        self._calls: TTLCache[str, Invocation] = TTLCache(MAX_DOUBTS, DOUBT_SECONDS)
        self._any = False

    def refusing_repeats(self, proceed: Handler) -> Handler:
        async def step(call: Invocation) -> ToolResult:
            if call.run_id is None or call.record is not None:  # a record keeps its own outcome
                return await proceed(call)
            if self._any and (result := self._answer_of_earlier(call)):
                return result
            try:
                return await proceed(call)
            except OutcomeUnknown:
                key = self._key(call)
                with self._mutex:
                    self._calls[key], self._any = call, True
                raise

        return step

    def _answer_of_earlier(self, call: Invocation) -> ToolResult | None:
        key = self._key(call)
        with self._mutex:
            earlier = self._calls.get(key)
            if earlier is None:
                return None
            if earlier.straggler is None or not earlier.straggler.is_set:
                raise OutcomeUnknown(
                    f"{call.name} was not run again: the same call was made earlier, and it is still not "
                    "known whether that took effect. Check its effect in another way, or ask a person."
                )
            del self._calls[key]
        result = late_result(earlier)
        return result and replace(result, call=call.request, reused=True)

    def _key(self, call: Invocation) -> str:
        return Fingerprint(call.run_id, call.name, call.arguments, self._identity.caller(call).digest).digest
