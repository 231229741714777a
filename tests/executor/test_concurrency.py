import asyncio
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.probes import Overlap, at_once, eventually
from toolrail import Executor, OwnerThread, Registry, ToolCall, ToolContext
from toolrail._runtime import locks


@pytest.fixture(autouse=True)
def no_lock_is_left_behind():
    yield
    eventually(lambda: not locks._table.locks and not locks._table.waiting)


def meeting_of(parties):
    """A tool that returns only if so many calls of it run at the same time."""
    barrier = threading.Barrier(parties)
    return lambda: barrier.wait(20) >= 0


def test_parallel_safe_calls_overlap_and_keep_their_order(driven, registry):
    meet = meeting_of(4)
    registry.wrap(lambda n: meet() and n, name="read", parallel_safe=True)
    results = driven(registry).call_many([ToolCall("read", {"n": n}) for n in range(8)], ToolContext("run"))
    assert [result.output for result in results] == list(range(8))


def test_the_concurrency_limit_holds(driven, registry):
    seen = Overlap()
    registry.wrap(lambda: seen.stay(), name="read", parallel_safe=True)
    driven(registry, concurrency=3).call_many([ToolCall("read")] * 12)
    assert (seen.most <= 3, len(seen.order)) == (True, 12)


def test_other_calls_run_alone_in_the_models_order(driven, registry):
    seen = Overlap()
    registry.wrap(lambda: seen.stay("read"), name="read", parallel_safe=True)
    registry.wrap(lambda: (seen.stay("write"), seen.now)[1], name="write")
    names = ["read", "read", "write", "read", "write", "write", "read"]
    results = driven(registry).call_many(map(ToolCall, names))
    assert seen.order == names
    assert [result.output for result in results if result.call.name == "write"] == [0, 0, 0]


def test_separate_calls_of_one_run_take_turns_across_threads(driven, registry):
    seen = Overlap()
    registry.wrap(lambda: seen.stay(), name="write")
    at_once(*[partial(driven(registry).ask, "write", ToolContext("run"))] * 6)
    assert (seen.most, len(seen.order)) == (1, 6)


async def test_gathered_calls_of_one_run_keep_their_order(registry):
    seen = Overlap()
    registry.wrap(lambda n: seen.stay(n), name="write")
    executor = Executor(registry)
    await asyncio.gather(*(executor.run("write", {"n": n}, ToolContext("run")) for n in range(10)))
    assert (seen.most, seen.order) == (1, list(range(10)))


@pytest.mark.parametrize("runs", [("a", "b"), (None, None)])
def test_unrelated_runs_never_wait_for_each_other(driven, registry, runs):
    registry.wrap(meeting_of(2), name="write")
    executor = driven(registry)
    assert at_once(*(partial(executor.run, "write", {}, ToolContext(run)) for run in runs)) == [True, True]


class Counter:
    def __init__(self):
        self.value = 0

    def bump(self):
        value = self.value
        time.sleep(0.002)
        self.value = value + 1

    async def bump_later(self):
        value = self.value
        await asyncio.sleep(0.002)
        self.value = value + 1


def test_an_objects_methods_take_turns_across_runs_and_registries(driven):
    counter, jobs = Counter(), []
    for run in ("a", "b", None):
        registry = Registry()
        registry.wrap_object(counter, include=["bump", "bump_later"])
        calls = [ToolCall("bump"), ToolCall("bump_later")] * 10
        jobs.append(partial(driven(registry).call_many, calls, ToolContext(run)))
    at_once(*jobs)
    assert counter.value == 60


class Notes:
    def __init__(self):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("create table notes (text)")
        self.executor = None

    def add(self, text: str):
        self.db.execute("insert into notes values (?)", (text,))

    def read(self):
        return {"rows": self.db.execute("select text from notes")}

    def add_through_another_tool(self, text: str):
        return self.executor.run_sync("relay", {"text": text})


def test_an_object_tied_to_its_thread_runs_there(driven, registry):
    @registry.tool
    async def relay(text: str):
        await executor.executor.run("add", {"text": text})

    with OwnerThread() as thread:
        notes = thread.build(Notes)
        registry.wrap_object(notes, include=["add", "read", "add_through_another_tool"], timeout=20)
        executor = driven(registry)
        notes.executor = executor.executor
        at_once(*[partial(executor.run, "add", {"text": "a"})] * 2)
        executor.run("add_through_another_tool", {"text": "b"})
        assert executor.ask("read").text == '{"rows":[["a"],["a"],["b"]]}'
        thread.run(notes.db.close)
    eventually(lambda: executor.ask("read").status == "error")


@pytest.mark.parametrize("store", [None, "sqlite"])
def test_a_cap_holds_for_a_kind_across_runs(driven, registry, store, sqlite_url):
    seen = Overlap()
    registry.wrap(lambda: seen.stay(), name="query", kind="db", parallel_safe=True)
    make = partial(driven, registry, caps={"db": 2}, store=store and sqlite_url, tenant="main")
    executors = [make(), make()] if store else [make()] * 2
    at_once(*(partial(executor.call_many, [ToolCall("query")] * 6) for executor in executors))
    assert (seen.most <= 2, len(seen.order)) == (True, 12)


@pytest.mark.parametrize("store", [None, "sqlite"])
def test_nested_calls_do_not_deadlock(driven, registry, store, sqlite_url):
    seen = Overlap()

    class Desk:
        def leaf(self):
            return seen.stay(1)

        def by_sync(self, ctx: ToolContext):
            return executor.run_sync("by_gather", {}, ctx)

        async def by_gather(self, ctx: ToolContext):
            return sum(await asyncio.gather(*(executor.run("leaf", {}, ctx) for _ in range(3))))

        async def by_sync_twin(self, ctx: ToolContext):
            return executor.run_sync("by_gather", {}, ctx)

        def by_own_threads(self, ctx: ToolContext):
            with ThreadPoolExecutor(3) as pool:
                return sum(pool.map(lambda _: executor.run_sync("leaf", {}, ctx), range(3)))

    outers = ["by_sync", "by_gather", "by_sync_twin", "by_own_threads"]
    registry.wrap_object(Desk(), include=["leaf", *outers])
    driver = driven(registry, caps={"tool": 1}, store=store and sqlite_url, tenant="main")
    executor = driver.executor
    assert [driver.run(name, {}, ToolContext("run")) for name in outers] == [3, 3, 3, 3]
    assert seen.most == 1


def test_capped_kinds_nested_both_ways_finish(driven, registry):
    meet = meeting_of(2)
    for mine, other in ("ab", "ba"):
        registry.wrap(lambda: "leaf", name=f"leaf_{mine}", kind=mine)
        nested = partial(lambda leaf: meet() and driver.executor.run_sync(leaf), f"leaf_{other}")
        registry.wrap(nested, name=mine, kind=mine)
    driver = driven(registry, caps={"a": 1, "b": 1})
    assert at_once(partial(driver.run, "a"), partial(driver.run, "b")) == ["leaf", "leaf"]


def test_objects_nested_both_ways_refuse_one_call_rather_than_hang(driven, registry):
    meet = meeting_of(2)

    class Side:
        def leaf(self):
            return "leaf"

        def cross(self, to: str):
            return meet() and driver.executor.run_sync(f"{to}_leaf")

    for prefix in ("a_", "b_"):
        registry.wrap_object(Side(), include=["leaf", "cross"], prefix=prefix)
    driver = driven(registry)
    results = at_once(partial(driver.ask, "a_cross", to="b"), partial(driver.ask, "b_cross", to="a"))
    assert sorted(result.status for result in results) == ["error", "ok"]


async def test_a_sync_call_that_would_stall_its_own_loop_is_refused(registry):
    release = asyncio.Event()
    registry.wrap(lambda: release.wait(), name="hold", isolation="inline")
    executor, ctx = Executor(registry), ToolContext("run")
    holder = asyncio.create_task(executor.run("hold", {}, ctx))
    await asyncio.sleep(0)
    assert "busy" in executor.call_sync(ToolCall("hold"), ctx).text
    release.set()
    assert await holder is True


async def test_cancelling_a_batch_cancels_and_awaits_its_calls(registry):
    log = []

    @registry.tool(parallel_safe=True)
    async def slow():
        log.append("start")
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.01)
            log.append("cleaned")

    executor = Executor(registry, concurrency=3)
    batch = asyncio.create_task(executor.call_many([ToolCall("slow")] * 9, ToolContext("run")))
    while len(log) < 3:
        await asyncio.sleep(0)
    batch.cancel()
    with pytest.raises(asyncio.CancelledError):
        await batch
    assert log == ["start"] * 3 + ["cleaned"] * 3
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_cancelled_waiter_gives_up_its_place_and_a_cancelled_thread_keeps_its_lock(registry):
    seen, release = Overlap(), threading.Event()

    class Slow:
        def work(self, label: str):
            with seen.inside(label):
                release.wait(30)

    registry.wrap(Slow().work)
    executor = Executor(registry)
    first, second, third = (asyncio.create_task(executor.run("work", {"label": n})) for n in "123")
    while not seen.order:
        await asyncio.sleep(0.005)
    first.cancel()
    second.cancel()
    await asyncio.sleep(0.05)
    release.set()
    await third
    assert (seen.order, seen.most) == (["1", "3"], 1)
