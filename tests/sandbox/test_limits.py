"""Limits, cancellation, and the life of the worker processes."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest

from toolrail import Executor, SandboxLimits, ToolContext, ToolTimeout, sandbox_exec, sandbox_exec_async
from toolrail.sandbox._monty import pool

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
FOREVER = "while True:\n    try:\n        while True: pass\n    except BaseException:\n        pass"
PATIENT = SandboxLimits(timeout=900, compute=900)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


def in_new_python(script):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.fixture(autouse=True)
def every_worker_is_given_back():
    yield
    eventually(lambda: not pool.sessions)
    assert sandbox_exec("1").output == 1


@pytest.mark.parametrize("limit", ["compute", "timeout"])
def test_an_endless_loop_is_stopped(run, limit):
    result = run(f"print('began')\n{FOREVER}", limits=SandboxLimits(**{limit: 0.3}))
    assert isinstance(result.error, ToolTimeout) and "0.3 s" in str(result.error)
    assert result.stdout == "began\n"


@pytest.mark.parametrize("code", ["import time\ntime.sleep(1e6)", "await asyncio.sleep(1e6)"])
def test_a_sleep_past_the_deadline_ends_at_once(run, code):
    assert "deadline of 60 s" in str(run(code).error)


@pytest.mark.parametrize("tool", ["blocking", "waiting"])
@pytest.mark.parametrize("code", ["quick()\nslow()\nlate()", "await asyncio.gather(quick(), slow(), late())"])
def test_the_deadline_holds_across_a_slow_tool(run, registry, tool, code):
    release, ran = threading.Event(), []

    def blocking() -> None:
        release.wait()

    async def waiting() -> None:
        while not release.is_set():
            await asyncio.sleep(0.01)

    registry.wrap(lambda: 1, name="quick", parallel_safe=True)
    registry.wrap({"blocking": blocking, "waiting": waiting}[tool], name="slow", parallel_safe=True)
    registry.wrap(lambda: ran.append("late"), name="late")
    result = run(code, registry, limits=SandboxLimits(timeout=1.5))
    release.set()
    assert (result.status, [call.status for call in result.calls]) == ("unknown", ["ok", "unknown"])
    time.sleep(0.1)
    assert ran == []


@pytest.mark.parametrize("tool", ["blocking", "waiting"])
def test_the_next_program_does_not_repeat_a_call_that_was_cut_off(run, registry, tool):
    release, began = threading.Event(), []

    def blocking(n: int) -> None:
        began.append(n)
        release.wait(20 * n)

    async def waiting(n: int) -> None:
        began.append(n)
        while n and not release.is_set():
            await asyncio.sleep(0.01)

    registry.wrap({"blocking": blocking, "waiting": waiting}[tool], name="pay")
    executor, ctx = Executor(registry), ToolContext(run_id="r")
    assert run("pay(1)", executor, ctx=ctx, limits=SandboxLimits(timeout=1.5)).status == "unknown"
    release.set()
    run("pay(0)\npay(n=1)", executor, ctx=ctx)
    assert began == [1, 0]


def test_only_an_approver_stops_the_clock(run, registry):
    release = threading.Event()

    async def stuck(call):
        while not release.is_set():
            await asyncio.sleep(0.01)

    registry.wrap(lambda: 1, name="pay", require_approval=True)
    executor = Executor(registry, guards=stuck, approver=lambda approval: False)
    rescue = threading.Timer(10, release.set)
    rescue.start()
    result = run("pay()", executor, limits=SandboxLimits(timeout=0.3))
    rescue.cancel()
    release.set()
    assert "deadline of 0.3 s" in str(result.error)


@pytest.mark.parametrize("code", ["'x' * 10**10", "a = []\nwhile True: a.append('x' * 99_999 + str(len(a)))"])
def test_memory_is_limited(run, code):
    assert "needs more than its 128 MB" in str(run(code).error)


def test_recursion_is_limited(run):
    error = str(run("def f(): f()\nf()").error)
    assert "RecursionError" in error and len(error) < 1000


def test_printing_is_cut_with_a_notice(run):
    result = run("for n in range(1000): print('x' * 9)\n1", limits=SandboxLimits(output=15))
    assert (result.output, result.stdout) == (
        1,
        "xxxxxxxxx\nxxxxx\n[Cut: 9,985 more characters were printed.]",
    )


def test_the_limit_on_calls_cannot_be_caught(run, registry):
    registry.wrap(lambda: 1, name="one")
    result = run("while True:\n    try:\n        one()\n    except BaseException:\n        pass", registry)
    assert len(result.calls) == 1000 and "limit of 1,000 tool calls" in str(result.error)


@pytest.mark.parametrize(
    ("making", "problem"),
    [
        ("a = [1]\nfor n in range(60): a = [a, a]", "too large"),
        ("a = ['x' * 10**6] * 10**5", "too large"),
        ("a = [{'x' * 10**6: 1}] * 10**5", "too large"),
        ("a = []\nfor n in range(3000): a = [a]", "nested more than"),
    ],
)
def test_a_value_that_would_swamp_the_host_is_refused(run, registry, making, problem):
    registry.wrap(lambda value: 1, name="take")
    assert problem in str(run(f"{making}\na").error)
    result = run(f"{making}\ntake(a)", registry)
    assert problem in str(result.error) and result.calls == []


def test_the_host_keeps_no_more_arguments_than_the_memory_limit(run, registry):
    registry.wrap(lambda value: 1, name="take")
    code = "text = 'x' * 500_000\nawait asyncio.gather(*[take(text) for n in range(900)])"
    result = run(code, registry, limits=SandboxLimits(memory=8 << 20))
    assert "arguments add up to over 8 MB" in str(result.error) and result.calls == []


def test_long_code_is_refused(run):
    assert "longer than 200,000" in str(run("1\n" * 200_000).error)
    assert "5,000 opening braces" in str(run("a = 1\nf'" + "{a}" * 30_000 + "'").error)


def running_worker():
    eventually(lambda: any(session._pid for session in list(pool.sessions)))
    [session] = pool.sessions
    return session._pid


@posix_only
async def test_cancelling_kills_the_program():
    task = asyncio.create_task(sandbox_exec_async(FOREVER, limits=PATIENT))
    pid = await asyncio.to_thread(running_worker)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    eventually(lambda: is_gone(pid))


async def test_cancelling_reaches_the_tool(registry):
    began, seen = asyncio.Event(), []

    @registry.tool
    async def hang() -> None:
        began.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise

    task = asyncio.create_task(sandbox_exec_async("hang()\nhang()", registry))
    await began.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and seen == ["cancelled"]


async def test_cancelling_at_any_moment_leaks_no_worker():
    for delay in range(40):
        task = asyncio.create_task(sandbox_exec_async(FOREVER, limits=PATIENT))
        await asyncio.sleep(delay / 20_000)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()


@posix_only
def test_a_worker_that_dies_fails_only_its_program(run, registry):
    registry.wrap(lambda: os.kill(running_worker(), signal.SIGKILL), name="kill")
    assert "interpreter failed" in str(run("kill()\n1", registry).error)


@posix_only
def test_a_worker_that_died_while_idle_is_replaced(run, registry):
    registry.wrap(running_worker)
    pid = run("running_worker()", registry).output
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: is_gone(pid))
    assert [run("1").output for _ in range(30)] == [1] * 30


@posix_only
def test_ctrl_c_stops_the_program():
    script = """
        import os, signal, threading
        from toolrail import Registry, SandboxLimits, sandbox_exec
        registry = Registry()
        registry.wrap(lambda: threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start(), name="arm")
        try:
            sandbox_exec("arm()\\nwhile True: pass", registry, limits=SandboxLimits(timeout=900, compute=900))
        except KeyboardInterrupt:
            print(sandbox_exec("'still works'").output)
    """
    assert in_new_python(script) == ["still works"]


@posix_only
def test_exit_is_clean_and_ends_a_running_program():
    script = """
        import threading, time
        from toolrail import SandboxLimits, sandbox_exec
        from toolrail.sandbox._monty import pool
        options = {"limits": SandboxLimits(timeout=900, compute=900)}
        threading.Thread(target=sandbox_exec, args=["while True: pass"], kwargs=options, daemon=True).start()
        while not pool.sessions:
            time.sleep(0.01)
        print(next(iter(pool.sessions))._pid)
    """
    [pid] = in_new_python(script)
    eventually(lambda: is_gone(int(pid)))


@posix_only
def test_a_fork_runs_programs_and_leaves_its_parents_workers_alone():
    script = """
        import os, sys, warnings
        from toolrail import Executor, Registry, SandboxLimits, ToolCall, code_mode, sandbox_exec
        from toolrail.sandbox._monty import pool
        warnings.simplefilter("ignore", DeprecationWarning)
        registry = Registry()
        registry.wrap(lambda: next(iter(pool.sessions))._pid, name="worker")
        registry.wrap(lambda n: n + 1, name="step", require_approval=lambda given, ctx: given["n"] > 5)
        before = sandbox_exec("worker()", registry).output
        if os.fork() == 0:
            result = sandbox_exec("print('a')\\nawait asyncio.gather(step(1), step(step(2)))", registry)
            print(result.output, result.stdout.strip())
            print(sandbox_exec("while True: pass", limits=SandboxLimits(timeout=0.5)).error)
            coder = code_mode(Executor(registry, store="memory://"))
            paused = coder.call_sync(ToolCall("run_python", {"code": "step(step(9) - 9)"}))
            coder.approve_sync(paused.approval_id)
            print(coder.resume_sync(paused.approval_id).text)
            sys.exit()
        print(os.wait()[1], sandbox_exec("worker()", registry).output == before)
    """
    deadline = "The program was stopped at its deadline of 0.5 s."
    assert in_new_python(script) == ["[2, 4] a", deadline, '{"result":2}', "0 True"]


def test_without_the_extra_the_error_names_the_command():
    script = """
        import sys
        sys.modules["pydantic_monty"] = None
        from toolrail import *
        for use in lambda: sandbox_exec("1"), lambda: code_mode(Registry()):
            try:
                use()
            except ImportError as error:
                print(str(error).rpartition(": ")[2])
    """
    assert in_new_python(script) == ['pip install ".[sandbox]"'] * 2
