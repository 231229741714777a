"""What the executor makes of its worker processes."""

import asyncio
import os
import threading
from pathlib import Path

import pytest

from tests.probes import eventually
from toolrail import Executor, Registry, ToolCall
from toolrail._core.steps import isolation
from toolrail._runtime import processes
from toolrail._runtime.processes import WorkerPool
from toolrail._runtime.worker_process import WorkerProcess


def executor_of(fn):
    registry = Registry()
    registry.wrap(fn, name="tool", isolation="process")
    return Executor(registry)


async def test_a_call_cancelled_while_its_worker_starts_never_runs_and_leaves_it_warm(monkeypatch, tmp_path):
    launched, may_launch = [], threading.Event()

    def launch():
        launched.append(may_launch.wait())
        return WorkerProcess()

    monkeypatch.setattr(isolation, "workers", pool := WorkerPool(launch))
    executor = executor_of(lambda name: Path(tmp_path, name).touch())
    cancelled = asyncio.create_task(executor.run("tool", {"name": "cancelled"}))
    await asyncio.sleep(0)
    cancelled.cancel()
    with pytest.raises(asyncio.CancelledError):
        await cancelled
    may_launch.set()
    eventually(lambda: pool._idle)
    await executor.run("tool", {"name": "next"})
    assert (os.listdir(tmp_path), len(launched)) == (["next"], 1)


def test_a_worker_that_hangs_while_loading_a_tool_with_no_timeout_gives_unknown(monkeypatch):
    class SlowToLoad:
        def __call__(self): ...

        def __reduce__(self):
            return os.system, ("sleep 600",)

    processes.workers.lease().release()
    monkeypatch.setattr(processes, "STARTUP_SECONDS", 0.1)
    slow = SlowToLoad()
    assert executor_of(lambda: slow()).call_sync(ToolCall("tool", {})).status == "unknown"


def test_an_interrupt_inside_the_worker_is_not_the_callers():
    def interrupted():
        raise KeyboardInterrupt

    try:
        result = executor_of(interrupted).call_sync(ToolCall("tool"))
    except KeyboardInterrupt:
        pytest.fail("it reached the caller")
    assert result.status == "unknown"


@pytest.mark.parametrize("can_be_copied", [True, False])
@pytest.mark.parametrize(
    ("root", "status"), [(TimeoutError, "unknown"), (ConnectionResetError, "unknown"), (KeyError, "error")]
)
def test_a_crash_that_a_timeout_caused_is_unknown_however_deep_it_lies(root, status, can_be_copied):
    def tool():
        try:
            try:
                raise root
            except root:
                raise OSError("the transport failed")  # noqa: B904
        except OSError as error:
            raise RuntimeError(None if can_be_copied else threading.Lock()) from error

    assert executor_of(tool).call_sync(ToolCall("tool")).status == status
