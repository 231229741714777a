"""What each policy and store adds to a call, how batches scale, and whether memory stays flat."""

import asyncio
import gc
import sys
import tempfile
import tracemalloc
from functools import partial

from timing import Targets, best_times, show

from toolrail import Budget, Executor, Guard, Registry, ToolCall, ToolContext

CALL = ToolCall("find", '{"city": "Oslo", "nights": 3}', id="c")
CTX = ToolContext("run", "ann")


async def find(city: str, nights: int = 1) -> dict:
    return {"city": city, "nights": nights}


def find_blocking(city: str, nights: int = 1) -> dict:
    return {"city": city, "nights": nights}


class Hotels:
    async def find(self, city: str, nights: int = 1) -> dict:
        return {"city": city, "nights": nights}


def executor_of(fn=find, options=None, **settings):
    registry = Registry()
    registry.wrap(fn, name="find", **options or {})
    return Executor(registry, **settings)


async def checked(executor, ctx=None):
    result = await executor.call(CALL, ctx)
    assert result.status == "ok", result.text


async def approved_later(executor):
    approval_id = (await executor.call(CALL, CTX)).approval_id
    await executor.approve(approval_id)
    assert (await executor.resume(approval_id, CTX)).status == "ok"


def time_policies(folder):
    budget, gated = Budget(calls=10**9), {"require_approval": True}
    executors = {
        "none": executor_of(),
        "object lock": executor_of(Hotels().find),
        "timeout": executor_of(options={"timeout": 30}),
        "retries": executor_of(options={"retries": 2, "retry_on": OSError}),
        "guard before": executor_of(guards=lambda call: call.arguments["nights"] < 30),
        "guard after": executor_of(guards=Guard(after=lambda call, output: output)),
        "budget in memory": executor_of(budget=budget),
        "budget in SQLite": executor_of(budget=budget, store=f"sqlite:///{folder}/budget.db"),
        "cap": executor_of(caps={"tool": 4}),
        "cache hit": executor_of(options={"cache_ttl": 600}),
        "events": executor_of(on_event=lambda event: None),
        "approver": executor_of(options=gated, approver=lambda approval: True),
        "thread": executor_of(find_blocking),
        "process": executor_of(find_blocking, {"isolation": "process"}),
    }
    contenders = {name: partial(checked, executor) for name, executor in executors.items()}
    contenders["run lock"] = partial(checked, executors["none"], CTX)
    for name, url in {"memory": "memory://", "SQLite": f"sqlite:///{folder}/approvals.db"}.items():
        contenders[f"pend, approve, resume in {name}"] = partial(
            approved_later, executor_of(find, gated, store=url)
        )
    show("one async call, with one policy on", best_times(contenders, rounds=10))


def time_batches(targets):
    for parallel_safe in (False, True):
        executor = executor_of(options={"parallel_safe": parallel_safe})
        sizes = (1, 10, 100, 1000)
        times = best_times({str(size): partial(executor.call_many, [CALL] * size, CTX) for size in sizes}, 10)
        show(f"a batch of so many calls, parallel_safe={parallel_safe}", times)
        targets.at_most("time of 1,000 / time of 100", times["1000"] / times["100"], 12)


async def spend(executor, runs):
    for run in runs:
        ctx = ToolContext(f"run-{run}", "ann")
        for _ in range(10):
            await checked(executor, ctx)
        await asyncio.sleep(0)  # as any server's loop does between requests
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def watch_memory(targets):
    options = {"timeout": 30, "retries": 2, "retry_on": OSError}
    executor = executor_of(options=options, guards=lambda call: True, budget=Budget(calls=10))
    tracemalloc.start()
    early = asyncio.run(spend(executor, range(10_000)))
    late = asyncio.run(spend(executor, range(10_000, 100_000)))
    tracemalloc.stop()
    show("Python heap after so many calls", {"100,000": early / 1024, "1,000,000": late / 1024}, "KiB")
    targets.at_most("bytes kept for each run's count", (late - early) / 90_000, 256)
    assert executor.call_sync(CALL, ToolContext("run-0", "ann")).status == "denied", "a budget was forgotten"


def main():
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        time_policies(folder)
    time_batches(targets)
    watch_memory(targets)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
