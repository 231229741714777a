"""An attempt in a worker process, which a timeout can really stop."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from toolrail._core.failures import ResultLost, outcome_unknown, tool_failure
from toolrail._core.state import CallState
from toolrail._core.steps.attempt import respond, stopped_at_deadline
from toolrail._core.steps.injection import ScopedCall
from toolrail._core.steps.output import Draining, Later, Transform, conclude
from toolrail._data.calls import ToolResult
from toolrail._data.lost_answers import is_lost_answer
from toolrail._results.commits import CommitWatch
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.jobs import Outcome
from toolrail._runtime.processes import (
    CallNotSent,
    ResultNotReturned,
    Worker,
    WorkerLost,
    WorkerTimeout,
    workers,
)
from toolrail._runtime.runtime import Runtime


def work_of(call: CallState) -> Callable[[], Any]:
    """A function that runs the tool to its end, and can be pickled. Pass its value to `result_of`."""
    if call.scopes:
        return partial(_run_scoped, ScopedCall.of(call))
    args, kwargs = call.spec.bind(call.given, call.injected, call.tools_context())
    return partial(_run, call.spec.fn, call.spec.result, args, kwargs)


def result_of(call: CallState, value: Any) -> ToolResult:
    return ToolResult(call.request, "ok", *value) if call.scopes else respond(call, value)


def _run(fn: Callable[..., Any], transform: Transform | None, args: Any, kwargs: Any) -> Any:
    with _commit_watch():
        output = conclude(fn(*args, **kwargs), transform, Draining())
        return run_blocking(BLOCKING.resolve(output.output)) if type(output) is Later else output


def _run_scoped(scoped: ScopedCall) -> Any:
    with _commit_watch():
        return scoped.run_blocking()


def _commit_watch() -> AbstractContextManager[None]:
    return CommitWatch() if "sqlalchemy.orm" in sys.modules else nullcontext()


async def attempt_in_process(call: CallState) -> ToolResult:
    runtime, work = call.runtime, work_of(call)
    worker = await _lease(runtime)
    call.started = True
    try:
        output = await runtime.offload(worker.run, work, (), {}, call.spec.policy.timeout, call.ctx.progress)
    except WorkerTimeout:
        raise stopped_at_deadline(call) from TimeoutError()
    except WorkerLost as error:
        raise outcome_unknown(call, "lost its process") from error
    except CallNotSent:
        call.started = False
        raise
    except ResultNotReturned as error:
        lost = ResultLost()
        lost.__cause__ = error
        failure = tool_failure(call, error if is_lost_answer(error) else lost)
    except (Exception, SystemExit) as error:
        failure = tool_failure(call, error)
    except BaseException:  # cancellation
        worker.kill()
        raise
    else:
        return result_of(call, output)
    raise failure


async def _lease(runtime: Runtime) -> Worker:
    """A worker that is ready only after its caller was cancelled goes back to the pool."""
    leased = Outcome()

    def lease() -> Worker:
        worker = leased.value = workers.lease()
        leased.set()
        return worker

    try:
        return await runtime.offload(lease)
    except BaseException:
        leased.when_set(lambda: leased.value.release())
        raise
