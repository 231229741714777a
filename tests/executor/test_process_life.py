"""Exit, Ctrl-C, fork and leaks, each in a real process."""

import signal
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import asyncio, gc, os, sys, threading, time
from toolrail import *
registry = Registry()
"""


def start(script):
    command = [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(script)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def output_of(script):
    with start(script) as process:
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return output.split()


def test_a_stuck_thread_does_not_hold_up_exit():
    script = """
    registry.wrap(lambda: time.sleep(600), name="stuck", timeout=0.05)
    print(Executor(registry).call_sync(ToolCall("stuck")).status)
    print(asyncio.run(Executor(registry).call(ToolCall("stuck"))).status)
    """
    assert output_of(script) == ["unknown", "unknown"]


@pytest.mark.parametrize(
    "entry", ["executor.call_many_sync(calls, ctx)", "asyncio.run(executor.call_many(calls, ctx))"]
)
@pytest.mark.parametrize("kind", ["sync", "later"])
def test_ctrl_c_stops_a_batch_and_leaves_the_executor_usable(entry, kind):
    script = f"""
    import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
    # Python misses a signal that comes just as it starts to block, until another wakes it.
    signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 1, 1)
    @registry.tool
    def sync():
        print("started"); time.sleep(600)
    @registry.tool
    async def later():
        print("started"); await asyncio.sleep(600)
    registry.wrap(lambda: "usable", name="quick")
    executor, ctx, calls = Executor(registry), ToolContext("run"), [ToolCall({kind!r})] * 2
    try:
        {entry}
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(executor.run_sync("quick", "", ctx))
    """
    with start(script) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "usable\n"


def test_a_forked_child_gets_threads_and_locks_of_its_own():
    script = """
    class Tools:
        def slow(self, seconds: float): time.sleep(seconds); return "thread"
        async def later(self): return "loop"
    registry.wrap_object(Tools(), include=["slow", "later"], timeout=30)
    executor = Executor(registry, budget=Budget(calls=100))
    executor.run_sync("later")
    threading.Thread(target=executor.run_sync, args=("slow", {"seconds": 1})).start()
    time.sleep(0.2)
    if not (child := os.fork()):
        print(executor.run_sync("slow", {"seconds": 0}), executor.run_sync("later"))
        os._exit(0)
    os.waitpid(child, 0)
    """
    assert output_of(script) == ["thread", "loop"]


def test_many_calls_leave_no_threads_tasks_or_objects():
    script = """
    import logging; logging.disable()
    async def later(n: int): return 1 / (n % 3)
    for name, fn in {"later": later, "sync": lambda n: 1 / (n % 3)}.items():
        registry.wrap(fn, name=name, timeout=30, parallel_safe=True)
    executor = Executor(registry, guards=lambda call: None, on_event=lambda event: None, concurrency=4)
    async def soak(runs):
        for run in range(runs):
            calls = [ToolCall(name, {"n": n}) for n in range(4) for name in ("later", "sync")]
            await executor.call_many(calls, ToolContext(str(run)))
            executor.call_many_sync(calls, ToolContext(str(run)))
        gc.collect()
        return len(gc.get_objects()), len(asyncio.all_tasks())
    before, _ = asyncio.run(soak(20))
    after, tasks = asyncio.run(soak(300))
    print(after - before < 300, tasks, threading.active_count() < 16)
    """
    assert output_of(script) == ["True", "1", "True"]


def test_the_background_loop_outlives_an_exit_in_a_task_of_a_tool():
    script = """
    import signal; signal.alarm(20)
    async def legacy():
        sys.exit(2)
    @registry.tool
    async def both():
        await asyncio.gather(legacy())
    for _ in range(2):
        print(Executor(registry).call_sync(ToolCall("both")).status)
    """
    assert output_of(script) == ["error", "error"]
