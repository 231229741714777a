"""Threads are bounded, and running out of them wedges nothing."""

import asyncio
import threading

from tests.probes import Overlap
from toolrail import Budget, Executor, ToolCall, ToolContext
from toolrail._runtime.inbox import block_until
from toolrail._runtime.jobs import Job, Signal
from toolrail._runtime.threads import STORE_THREADS, TOOL_THREADS, ThreadPool


async def test_waiting_calls_take_no_threads(registry, sqlite_url):
    seen, before, peak = Overlap(), threading.active_count(), 0

    def work():
        nonlocal peak
        peak = max(peak, threading.active_count())
        return seen.stay(seconds=0.001)

    registry.wrap(work, kind="db")
    executor = Executor(
        registry, store=sqlite_url, tenant="main", caps={"db": 4}, budget=Budget(calls=9, per="user")
    )
    results = await asyncio.gather(
        *(executor.call(ToolCall("work"), ToolContext(user=str(n))) for n in range(300))
    )
    assert {result.status for result in results} == {"ok"}
    assert peak - before <= STORE_THREADS.limit + 4 + 4  # the cap, and the heartbeats


async def test_blocking_calls_past_the_limit_queue(registry):
    seen = Overlap()
    registry.wrap(lambda: seen.stay(seconds=0.2), name="work")
    executor = Executor(registry)
    idle_before = len(TOOL_THREADS._idle)
    results = await asyncio.gather(*(executor.call(ToolCall("work")) for _ in range(400)))
    assert {result.status for result in results} == {"ok"}
    assert seen.most <= max(TOOL_THREADS.limit, idle_before)


async def test_tools_that_call_tools_do_not_deadlock_at_the_limit(registry):
    meeting = threading.Barrier(TOOL_THREADS.limit)
    registry.wrap(lambda: 1, name="inner", timeout=30)
    registry.wrap(lambda: meeting.wait(30) * 0 + executor.run_sync("inner"), name="outer")
    executor = Executor(registry)
    assert set(await asyncio.gather(*(executor.run("outer") for _ in range(TOOL_THREADS.limit)))) == {1}


def test_when_no_thread_can_be_started_work_waits_for_one_that_exists(monkeypatch):
    pool, release, done = ThreadPool("test", 10, nests=False), threading.Event(), threading.Event()
    pool.start(Job(release.wait))

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    pool.start(Job(done.set))
    release.set()
    assert done.wait(30)


def test_a_wait_ends_even_if_its_deadline_passes_as_it_starts():
    assert not any(block_until(Signal(), microseconds / 1e6) for microseconds in [*range(1, 20)] * 100)
