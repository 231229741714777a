"""Keeps a model that asks again from repeating a call whose outcome nobody knows."""

import threading
from dataclasses import replace
from typing import Any, NamedTuple

from cachetools import TLRUCache

from toolrail._core.failures import tool_failure
from toolrail._core.invocation import Handler, Invocation
from toolrail._core.steps.attempt import late_result
from toolrail._core.steps.fingerprint import Fingerprint
from toolrail._core.steps.identity import Caller, Identity, argument_digests
from toolrail._data.calls import ToolResult
from toolrail._data.errors import OutcomeUnknown

MOST_REMEMBERED = 10_000
REMEMBER_SECONDS = 86_400
REMEMBER_SECONDS_WITHOUT_RUN = 900
"""Long enough for a model to ask again. Later, an equal call is likely to be another conversation's."""


class _Unknown(NamedTuple):
    call: Invocation
    caller: Caller


class UnknownOutcomes:
    """One executor's unanswered calls, by run, tool, person and arguments."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._mutex = threading.Lock()
        self._calls: TLRUCache[tuple[str | None, str, str], _Unknown] = TLRUCache(MOST_REMEMBERED, _expiry)
        self._places: TLRUCache[tuple[str | None, str], bool] = TLRUCache(MOST_REMEMBERED, _expiry)
        """The runs and tools that have any, which spares all others the digest."""
        self.tools: set[str] = set()
        """The tools that ever had one."""

    def refusing_repeats(self, proceed: Handler) -> Handler:
        async def step(call: Invocation) -> ToolResult:
            record = call.record
            if record is not None and (record.runs or not record.automatic):  # a person has had their say
                return await proceed(call)
            if call.name in self.tools and (result := self._answer_of_earlier(call)):
                return result
            try:
                return await proceed(call)
            except BaseException as error:
                if is_unknown(call, error):
                    self.remember(call)
                raise

        return step

    def remember(self, call: Invocation) -> None:
        key, unknown = self._key(call), _Unknown(call, self._identity.caller(call))
        with self._mutex:
            self._calls[key] = unknown
            self._places[call.run_id, call.name] = True
            self.tools.add(call.name)

    def _answer_of_earlier(self, call: Invocation) -> ToolResult | None:
        with self._mutex:
            if (call.run_id, call.name) not in self._places:
                return None
        key = self._key(call)
        with self._mutex:
            if (earlier := self._calls.get(key)) is None:
                return None
        thread = earlier.call.straggler
        has_ended = thread is not None and thread.is_set and earlier.caller == self._identity.caller(call)
        result = late_result(earlier.call) if has_ended else None
        if thread is None or not has_ended or (result is None and thread.error is None):
            raise OutcomeUnknown(
                f"{call.name} was not run again: the same call was made earlier, and it is still not "
                "known whether that took effect. Check its effect in another way, or ask a person."
            )
        with self._mutex:
            self._calls.pop(key, None)  # the model hears how it ended, and may then mean to call again
        if result is None:
            assert thread.error is not None
            raise tool_failure(call, thread.error)
        return replace(result, call=call.request, reused=True)

    def _key(self, call: Invocation) -> tuple[str | None, str, str]:
        # Outside a run, tenants that name no users would otherwise hold up each other's calls.
        tenant = None if call.run_id is not None else self._identity.named_tenant(call.ctx)
        digest = Fingerprint(self._identity.person(call.ctx), tenant, argument_digests(call)).digest
        return call.run_id, call.name, digest


def is_unknown(call: Invocation, error: BaseException) -> bool:
    return isinstance(error, OutcomeUnknown) or call.straggler is not None  # a cancelled call too


def _expiry(key: tuple[Any, ...], _: object, now: float) -> float:
    return now + (REMEMBER_SECONDS_WITHOUT_RUN if key[0] is None else REMEMBER_SECONDS)
