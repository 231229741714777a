"""Makes a Celery worker serve a registry's remote tools."""

import sys
from collections.abc import Iterable
from typing import Any

from celery.signals import celeryd_init
from kombu.utils.compat import detect_environment

from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.registry import Registry
from toolrail.remote._broker import Broker
from toolrail.remote._client import CeleryRemote
from toolrail.remote._runner import Runner


def attach_worker(registry: Registry, app: Any, *, prefix: str | None = None) -> None:
    """Add the remote tools to your own Celery app, or to that of a `CeleryRemote`.

    Its workers then consume a queue for each kind, "toolrail.KIND", beside their own. `-Q` chooses.
    """
    broker = _broker_of(app, prefix)
    _add_task(registry, broker)

    def add_queues(instance: Any, **_: Any) -> None:
        # A gevent or eventlet worker would take calls from the others, only to refuse them.
        if instance.app is broker.app and detect_environment() == "default":
            for kind in _remote_kinds(registry):
                broker.app.amqp.queues.select_add(broker.queue(kind))

    celeryd_init.connect(add_queues, weak=False)


def run_worker(
    registry: Registry,
    broker: Any,
    *,
    kinds: Iterable[str] | None = None,
    concurrency: int | None = None,
    prefix: str | None = None,
    loglevel: str = "INFO",
) -> int:
    """Serve the remote tools of the given `kinds`, or of all, until stopped. Return the exit status.

    `broker` is a Redis URL or a `CeleryRemote`. `concurrency` defaults to the number of cores.
    """
    known = _remote_kinds(registry)
    if not known:
        raise ToolDefinitionError("A worker has nothing to run: no tool is marked remote=True.")
    chosen = [kinds] if isinstance(kinds, str) else list(kinds or known)
    if unknown := [kind for kind in chosen if kind not in known]:
        raise ToolDefinitionError(
            f"No remote tool is of kind {unknown[0]!r}. Choose from: {', '.join(known)}."
        )
    if concurrency is not None and concurrency < 1:
        raise ToolDefinitionError(f"A worker's concurrency must be 1 or more, not {concurrency}.")
    served = _broker_of(broker, prefix)
    _add_task(registry, served)
    worker = served.app.Worker(
        queues=[served.app.amqp.queues.add(served.queue(kind)).name for kind in chosen],
        concurrency=concurrency,
        loglevel=loglevel,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return int(worker.exitcode or 0)


def _broker_of(broker: Any, prefix: str | None) -> Broker:
    if not isinstance(broker, CeleryRemote):
        return Broker(broker, prefix)
    if prefix not in (None, broker.broker.prefix):
        raise ToolDefinitionError(
            f"The prefix {prefix!r} is not the CeleryRemote's, {broker.broker.prefix!r}."
        )
    return broker.broker


def _remote_kinds(registry: Registry) -> list[str]:
    return sorted({spec.policy.kind for spec in registry if spec.policy.remote})


def _add_task(registry: Registry, broker: Broker) -> None:
    if sys.platform == "win32":
        raise ToolDefinitionError("A worker for remote tools cannot run on Windows.")
    if broker.prefix in vars(broker.app).setdefault("toolrail_prefixes", set()):
        raise ToolDefinitionError(f"This Celery app already serves {broker.prefix!r}. Give another prefix=.")
    broker.app.toolrail_prefixes.add(broker.prefix)
    runner = Runner(broker.channel, registry)

    def call(call_id: str) -> None:
        runner.run(call_id)

    broker.app.task(call, name=broker.task_name, ignore_result=True, acks_late=False, shared=False)
