"""The caller's side: one attempt of a call, on a worker."""

import json
import os
from collections.abc import Iterable
from typing import Any

from toolrail._core.failures import log_failure, logger
from toolrail._core.invocation import Invocation
from toolrail._core.lease import LEASE_SECONDS
from toolrail._core.steps.attempt import outcome_unknown, stopped_at_deadline
from toolrail._core.steps.storage import unpack_result
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, ToolCrashed, ToolDefinitionError, ToolTimeout
from toolrail.remote._board import Notice
from toolrail.remote._broker import Broker
from toolrail.remote._dispatch import Dispatcher, Ticket
from toolrail.remote._failures import unpack_failure
from toolrail.remote._request import write_request
from toolrail.remote._values import Refusal
from toolrail.stores._options import require_positive

GRACE_SECONDS = 1.0
"""How long to wait, after a timeout or a cancellation, to hear that the call has been stopped."""


class CeleryRemote:
    """Sends the tools that are marked `remote=True` to Celery workers: `Executor(..., remote=this)`.

    broker: a Redis URL, or your own Celery app.
    prefix: starts the names of the Redis keys and the queues. The workers must use the same.
    state: the keys of `ctx.state`, and fields of a context subclass, that travel. By default, those that
        the tool's function or injectors spell out.
    queue_timeout: seconds within which a call must start, if its tool's timeout is not shorter.
    lost_after: seconds of silence from a worker, or from Redis, after which a call is "unknown".
    redis_url: where calls and answers are kept, if neither the app's broker nor its backend is Redis.
    """

    def __init__(
        self,
        broker: Any,
        *,
        prefix: str | None = None,
        state: Iterable[str] | None = None,
        queue_timeout: float = 60.0,
        lost_after: float = LEASE_SECONDS,
        redis_url: str | None = None,
    ) -> None:
        require_positive(queue_timeout=queue_timeout, lost_after=lost_after)
        if lost_after < 1:
            raise ToolDefinitionError("lost_after= takes 1 second or more.")
        self.broker = Broker(broker, prefix, redis_url)
        self._state_keys = None if state is None else frozenset([state] if isinstance(state, str) else state)
        self._queue_timeout = queue_timeout
        self._lost_after = lost_after
        self._dispatcher = Dispatcher(self.broker, lost_after)

    async def run(self, call: Invocation) -> ToolResult:
        policy = call.spec.policy
        try:
            request = write_request(call, self._state_keys)
        except Refusal as refusal:
            raise _refused(call, str(refusal)) from None
        start_within = min(self._queue_timeout, policy.timeout or self._queue_timeout)
        ticket = Ticket(request, policy.kind, start_within, policy.timeout)
        started_before, call.started = call.started, True
        try:
            await self._see_through(call, ticket)
        finally:
            notice: Notice = ticket.value or Notice("lost", "nothing was heard by the deadline")
            call.started = started_before or notice.kind not in ("unstarted", "refused")
        if notice.kind != "answer":
            raise _failure(call, ticket, notice)
        packed = json.loads(notice.body)
        if "error" in packed:
            raise unpack_failure(call, packed)
        result = unpack_result(call, packed)
        result.reused = False
        return result

    async def _see_through(self, call: Invocation, ticket: Ticket) -> None:
        if self._dispatcher.pid != os.getpid():  # A forked child has none of its parent's threads.
            self._dispatcher = Dispatcher(self.broker, self._lost_after)
        dispatcher = self._dispatcher
        try:
            dispatcher.submit(ticket)
            await call.runtime.wait(ticket, call.spec.policy.timeout)
        finally:
            if not ticket.is_set:
                dispatcher.withdraw(ticket)
                await call.runtime.wait(ticket, GRACE_SECONDS)


def _failure(call: Invocation, ticket: Ticket, notice: Notice) -> CallError:
    failure: CallError
    if notice.kind == "refused":
        return _refused(call, notice.body)
    if notice.kind == "lost":
        logger.warning("A remote call of %s was lost: %s", call.name, notice.body or "its worker fell silent")
        return outcome_unknown(call, "lost contact with its worker")
    if notice.kind == "timeout":
        failure = stopped_at_deadline(call)
    elif ticket.error is None:
        failure = ToolTimeout(f"{call.name} was not run: no worker took it in time.")
    else:
        log_failure(call, "The queue", ticket.error)
        failure = ToolCrashed(f"{call.name} was not run because its queue is unavailable.")
    failure.__cause__ = ticket.error or TimeoutError()
    return failure


def _refused(call: Invocation, reason: str) -> CallError:
    logger.error("%s was not run on a worker. %s", call.name, reason)
    return ToolCrashed(f"{call.name} was not run on a worker. {reason}")
