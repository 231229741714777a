"""Runs claimed calls on a worker, in a forked child that can be killed whatever Celery's pool is."""

import json
import time
from contextlib import suppress
from functools import partial

from celery.signals import worker_process_init
from kombu.utils.compat import detect_environment

from toolrail._core.failures import logger
from toolrail._core.outcomes import pack_result
from toolrail._core.steps.isolation import result_of, work_of
from toolrail._data.errors import StoreError
from toolrail._runtime.heartbeat import Heartbeat
from toolrail._runtime.jobs import Signal
from toolrail._runtime.processes import CallNotSent, Worker, WorkerLost, WorkerPool, WorkerTimeout
from toolrail._runtime.worker_process import ForkedWorkerProcess
from toolrail._tools.registry import Registry
from toolrail.remote._channel import TICK_SECONDS, CallChannel, ClaimedCall, Kind
from toolrail.remote._failures import pack_failure
from toolrail.remote._request import fixed_digests, read_request
from toolrail.remote._values import CallRefused

_IDLE_SECONDS = 30 * 86_400  # A child may hold a loaded model, so it is kept as Celery keeps its own.

_heartbeat = Heartbeat(TICK_SECONDS)
_registries: dict[int, Registry] = {}
"""A forked child inherits these, so tools and their fixed values are never pickled."""


class Runner:
    def __init__(self, channel: CallChannel, registry: Registry) -> None:
        self._channel = channel
        self._registry_id = id(registry)
        _registries[self._registry_id] = registry
        for spec in registry:
            if spec.policy.remote:
                fixed_digests(spec)  # before any tool has changed a value
        # Celery apps reopen their connections on this signal, which a new child needs just as much.
        launch = partial(ForkedWorkerProcess, partial(worker_process_init.send, sender=None))
        self._children = WorkerPool(launch, most_idle=1024, idle_seconds=_IDLE_SECONDS)

    def run(self, call_id: str) -> None:
        if (environment := detect_environment()) != "default":  # A fork would copy every greenlet.
            if claim := self._channel.claim(call_id):
                self._report(claim, "refused", f"Its pool is {environment}. Use prefork, threads or solo.")
            return
        child = self._children.lease()  # Before the claim, which would lapse during a slow start.
        try:
            if claim := self._channel.claim(call_id):
                self._report(claim, *self._supervise(claim, child))
            else:
                logger.info("Dropped the call %s: it has expired, or was withdrawn or taken.", call_id)
        finally:
            child.release()

    def _supervise(self, claim: ClaimedCall, child: Worker) -> tuple[Kind, str]:
        cancelled = Signal()
        cancelled.when_set(child.kill)

        def renew() -> None:
            with suppress(StoreError):  # An outage is no reason to stop a call halfway.
                if not self._channel.renew(claim):
                    cancelled.set()

        def relay(*report: object) -> None:
            with suppress(StoreError):
                self._channel.notify(claim, "progress", json.dumps(report, default=str))

        _heartbeat.add(renew)
        try:
            return "answer", child.run(
                _answer, (self._registry_id, claim.request), {}, claim.time_left, relay
            )
        except (CallRefused, CallNotSent) as refusal:
            logger.error("Refused the call %s. %s", claim.id, refusal)
            return "refused", str(refusal)
        except WorkerTimeout:
            return "timeout", ""
        except WorkerLost as error:
            return ("timeout", "") if cancelled.is_set else ("lost", str(error))
        except Exception as error:  # Celery's soft time limit, for one
            logger.exception("The call %s was broken off", claim.id)
            return "lost", f"The worker broke it off with {type(error).__name__}."
        finally:
            _heartbeat.discard(renew)

    def _report(self, claim: ClaimedCall, kind: Kind, body: str) -> None:
        """Keep trying for as long as the caller would wait. The caller ignores a second notice."""
        give_up = time.monotonic() + claim.lease
        while True:
            try:
                return self._channel.notify(claim, kind, body)
            except StoreError:
                if time.monotonic() > give_up:
                    raise
                time.sleep(TICK_SECONDS)


def _answer(registry_id: int, request: str) -> str:
    """Runs in the child. Policies were decided at the caller, so it only calls the function."""
    try:
        call = read_request(request, _registries[registry_id])
    except CallRefused:
        raise
    except Exception as error:
        raise CallRefused(f"The worker could not read it: {type(error).__name__}.") from None
    call.started = True
    try:
        packed = pack_result(result_of(call, work_of(call)()), call.spec)
    except BaseException as error:  # Nothing but the tool raises here: this process is only ever killed.
        packed = pack_failure(call, error)
    return json.dumps(packed)
