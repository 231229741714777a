"""The caller's side: one attempt of a call, on a worker."""

import json
import os
from collections.abc import Iterable
from typing import Any

from toolrail._core.failures import log_failure, logger, outcome_unknown
from toolrail._core.outcomes import unpack_result
from toolrail._core.state import CallState
from toolrail._core.steps.attempt import stopped_at_deadline
from toolrail._core.storage import LEASE_SECONDS
from toolrail._data.calls import ToolResult
from toolrail._data.checks import one_or_many
from toolrail._data.errors import CallError, ToolCrashed, ToolDefinitionError, ToolTimeout
from toolrail._runtime.jobs import Outcome
from toolrail.remote._broker import Broker
from toolrail.remote._channel import Notice
from toolrail.remote._dispatch import Dispatcher, PendingCall
from toolrail.remote._failures import unpack_failure
from toolrail.remote._request import write_request
from toolrail.remote._values import CallRefused
from toolrail.stores._common import require_positive

GRACE_SECONDS = 1.0
"""How long to wait, after a timeout or a cancellation, for the worker to confirm that it stopped the call."""
_NOT_STARTED = ("unstarted", "refused")


class CeleryRemote:
    """Sends the tools that are marked `remote=True` to Celery workers: `Executor(..., remote=this)`.

    broker: a Redis URL, or your own Celery app.
    prefix: starts the names of the Redis keys and the queues. The workers must use the same.
    state: the keys of `ctx.state`, and fields of a context subclass, that are sent to the worker.
    queue_timeout: seconds within which a call must start, if its tool's timeout is not shorter.
    lost_after: seconds of silence from a worker, or from Redis, after which a call is "unknown".
    redis_url: where calls and answers are kept, if neither the app's broker nor its backend is Redis.
    """

    def __init__(
        self,
        broker: Any,
        *,
        prefix: str | None = None,
        state: Iterable[str] = (),
        queue_timeout: float = 60.0,
        lost_after: float = LEASE_SECONDS,
        redis_url: str | None = None,
    ) -> None:
        require_positive(queue_timeout=queue_timeout, lost_after=lost_after)
        if lost_after < 1:
            raise ToolDefinitionError("lost_after= takes 1 second or more.")
        self.broker = Broker(broker, prefix, redis_url)
        self._state_keys = frozenset(one_or_many(state or ()))
        self._queue_timeout = queue_timeout
        self._lost_after = lost_after
        self._dispatcher = Dispatcher(self.broker, lost_after)

    async def run(self, call: CallState) -> ToolResult:
        policy = call.spec.policy
        try:
            request = write_request(call, self._state_keys)
        except CallRefused as refusal:
            raise _refused(call, str(refusal)) from None
        start_within = min(self._queue_timeout, policy.timeout or self._queue_timeout)
        pending = PendingCall(request, policy.kind, start_within, policy.timeout)
        call.started = True
        try:
            await self._send_and_wait(call, pending)
        except BaseException:
            _await_late_result(call, pending)
            raise
        if not pending.is_set:
            _await_late_result(call, pending)
            raise _failure(call, pending, Notice("lost", "nothing was heard by the deadline"))
        return _result(call, pending)

    async def _send_and_wait(self, call: CallState, pending: PendingCall) -> None:
        if self._dispatcher.pid != os.getpid():  # A forked child has none of its parent's threads.
            self._dispatcher = Dispatcher(self.broker, self._lost_after)
        dispatcher = self._dispatcher
        try:
            dispatcher.submit(pending)
            await call.runtime.wait(pending, call.spec.policy.timeout)
        finally:
            if not pending.is_set:
                dispatcher.withdraw(pending)
                await call.runtime.wait(pending, GRACE_SECONDS)


def _await_late_result(call: CallState, pending: PendingCall) -> None:
    """Keep listening for a call whose caller has stopped waiting.

    Until its worker reports or falls silent, it cannot be settled as not run, and a late result is recorded.
    """
    if pending.is_set and pending.value.kind in _NOT_STARTED:
        call.started = False
        return
    late = call.abandoned_thread = Outcome()

    def end() -> None:
        try:
            late.value = _result(call, pending)
        except Exception as error:
            late.error = error
        late.set()

    pending.when_set(end)


def _result(call: CallState, pending: PendingCall) -> ToolResult:
    notice: Notice = pending.value
    packed = json.loads(notice.body) if notice.kind == "answer" else {}
    if call.abandoned_thread is None:  # otherwise the caller has been told that it may have started
        call.started = packed.get("started", notice.kind not in _NOT_STARTED)
    if notice.kind != "answer":
        raise _failure(call, pending, notice)
    if "error" in packed:
        raise unpack_failure(call, packed)
    result = unpack_result(call.spec, call.request, packed)
    result.reused = False
    return result


def _failure(call: CallState, pending: PendingCall, notice: Notice) -> CallError:
    failure: CallError
    if notice.kind == "refused":
        return _refused(call, notice.body)
    if notice.kind == "lost":
        logger.warning("A remote call of %s was lost: %s", call.name, notice.body or "its worker fell silent")
        return outcome_unknown(call, "lost contact with its worker")
    if notice.kind == "timeout":
        failure = stopped_at_deadline(call)
    elif pending.error is None:
        failure = ToolTimeout(f"{call.name} was not run: no worker took it in time.")
    else:
        log_failure(call, "The queue", pending.error)
        failure = ToolCrashed(f"{call.name} was not run because its queue is unavailable.")
    failure.__cause__ = pending.error or TimeoutError()
    return failure


def _refused(call: CallState, reason: str) -> CallError:
    logger.error("%s was not run on a worker. %s", call.name, reason)
    return ToolCrashed(f"{call.name} was not run on a worker. {reason}")
