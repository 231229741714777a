"""An attempt in a worker process, which a timeout can really stop."""

from collections.abc import Callable
from functools import partial
from typing import Any

from toolrail._core.failures import ResultLost, outcome_unknown, tool_failure
from toolrail._core.state import CallState
from toolrail._core.steps.attempt import respond, stopped_at_deadline
from toolrail._core.steps.injection import ScopedCall
from toolrail._core.steps.output import evaluate
from toolrail._data.calls import ToolResult
from toolrail._data.lost_answers import is_lost_answer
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


async def attempt_in_process(call: CallState) -> ToolResult:
    spec, runtime = call.spec, call.runtime
    work: Callable[..., Any]
    kwargs: dict[str, Any]
    if call.scopes:
        work, args, kwargs = ScopedCall.of(call).run_blocking, (), {}
    else:
        work = partial(evaluate, spec.fn, spec.result)
        args, kwargs = spec.bind(call.given, call.injected, call.tools_context())
    worker = await _lease(runtime)
    call.started = True
    try:
        output = await runtime.offload(worker.run, work, args, kwargs, spec.policy.timeout, call.ctx.progress)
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
        return ToolResult(call.request, "ok", *output) if call.scopes else respond(call, output)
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
