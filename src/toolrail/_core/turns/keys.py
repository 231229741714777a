"""The idempotency keys of a reply's calls, so that a reply which is answered twice runs once."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from toolrail._core.caller import Tenant
from toolrail._core.digests import Canonical, digest, new_id
from toolrail._core.failures import policy_failure
from toolrail._core.gate.recorder import Recorder
from toolrail._core.state import CallState
from toolrail._data.calls import ToolCall
from toolrail._data.errors import StoreError
from toolrail.providers import Reply


class ReplyKeys:
    def __init__(
        self, recorder: Recorder, tenant: Tenant | None, may_repeat: Callable[[CallState], bool]
    ) -> None:
        self._recorder = recorder
        self._tenant = tenant
        self._may_repeat = may_repeat

    async def assign(self, reply: Reply, position: int | None, calls: list[CallState]) -> str:
        """Set each call's key, and return the turn's id. Both are the same each time a reply is answered."""
        ids = [call.id if isinstance(call.id, str) else None for call in reply.calls]
        sent_ids = [None if id in reply.made_ids else id for id in ids]
        has_ids = bool(reply.id) or any(sent_ids)
        caller: object = None
        with suppress(Exception):  # the tenant rule failed, and each call will fail with the reason
            calls[0].tenant = self._tenant
            caller = calls[0].caller
        # The calls count as well as the reply's id, which some servers reuse.
        content = [calls[0].run_id, *map(request_digest, reply.calls)]
        if caller is None or not (has_ids or calls[0].run_id is not None):
            key = new_id()  # with no id and no run, an equal reply may well be another conversation's
        else:
            key = Canonical([reply.id, position, sent_ids, content]).digest
            copys_key = Canonical([None, None, ids, content]).digest
            key = await self._shared_with_copy(key, copys_key, calls)
        turn_id = digest("turn", caller, key)[:24]
        for index, call in enumerate(calls):
            call.turn_id = turn_id
            if not has_ids and self._may_repeat(call):  # a model that polls sends equal replies
                call.request.key = new_id()
            elif call.request.refusal is None:
                call.request.key = f"{key}/{index}"
            else:  # a call that was cut off in a stream may still run when its reply is fetched whole
                call.request.key = f"{key}/{index}/refused"
        return turn_id

    async def _shared_with_copy(self, key: str, copys_key: str, calls: list[CallState]) -> str:
        """A reply's copy in a message history has lost the reply's id, and must not run the calls again.

        Returns the key of whichever was answered first, the reply or its copy.
        """
        unsafe = [call for call in calls if call.request.refusal is None and not self._may_repeat(call)]
        if not unsafe:
            return key
        try:
            first = await self._recorder.reserve(calls[0], copys_key, key)
        except StoreError as error:
            for call in unsafe:
                call.request.refusal = policy_failure(call, error)
            return key
        return first if copys_key in (key, first) else key  # two replies that both have ids stay apart


def request_digest(request: ToolCall) -> str:
    """The same however a call arrives: streamed or whole, as JSON text or as a dict."""
    arguments: Any = request.arguments
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = orjson.loads(arguments or "{}")
    return Canonical([request.name, arguments], sort_keys=True).digest
