"""Keeps a model that asks again from repeating a call whose outcome nobody knows."""

import threading
from dataclasses import replace
from typing import NamedTuple

from cachetools import TTLCache

from toolrail._data.calls import ToolResult
from toolrail._data.errors import OutcomeUnknown
from toolrail._policies.attempt import late_result
from toolrail._policies.failures import tool_failure
from toolrail._policies.fingerprint import Fingerprint
from toolrail._policies.identity import Caller, Identity, argument_digests
from toolrail._policies.invocation import Handler, Invocation

MOST_REMEMBERED = 10_000
REMEMBER_SECONDS = 86_400


class _Unknown(NamedTuple):
    call: Invocation
    caller: Caller


class UnknownOutcomes:
    """One executor's unanswered calls, by run and tool, then by person and arguments."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._mutex = threading.Lock()
        self._runs: TTLCache[tuple[str | None, str], dict[str, _Unknown]] | None = None

    def refusing_repeats(self, proceed: Handler) -> Handler:
        async def step(call: Invocation) -> ToolResult:
            record = call.record
            if record is not None and (record.runs or not record.automatic):  # a person has had their say
                return await proceed(call)
            if self._runs is not None and (result := self._answer_of_earlier(call)):
                return result
            try:
                return await proceed(call)
            except BaseException as error:
                if isinstance(error, OutcomeUnknown) or call.straggler is not None:  # a cancelled call too
                    self.remember(call)
                raise

        return step

    def remember(self, call: Invocation) -> None:
        key, unknown = self._key(call), _Unknown(call, self._identity.caller(call))
        with self._mutex:
            if self._runs is None:
                self._runs = TTLCache(MOST_REMEMBERED, REMEMBER_SECONDS)
            place = (call.run_id, call.name)
            self._runs[place] = self._runs.get(place, {}) | {key: unknown}

    def _answer_of_earlier(self, call: Invocation) -> ToolResult | None:
        assert self._runs is not None
        with self._mutex:
            of_tool = self._runs.get((call.run_id, call.name))
        if not of_tool or (earlier := of_tool.get(key := self._key(call))) is None:
            return None
        thread = earlier.call.straggler
        has_ended = thread is not None and thread.is_set and earlier.caller == self._identity.caller(call)
        result = late_result(earlier.call) if has_ended else None
        if thread is None or not has_ended or (result is None and thread.error is None):
            raise OutcomeUnknown(
                f"{call.name} was not run again: the same call was made earlier, and it is still not "
                "known whether that took effect. Check its effect in another way, or ask a person."
            )
        of_tool.pop(key, None)  # the model hears how it ended, and may then mean to call again
        if result is None:
            assert thread.error is not None
            raise tool_failure(call, thread.error)
        return replace(result, call=call.request, reused=True)

    def _key(self, call: Invocation) -> str:
        return Fingerprint(self._identity.person(call.ctx), argument_digests(call)).digest
