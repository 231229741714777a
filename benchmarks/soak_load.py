"""The processes of soak.py: workers that make calls, and a desk that decides and settles them.

Every job is done for both tenants with the same user, run, key and arguments. A job that may be repeated is
delivered three times, as a queue might: to two workers at once, and to one more after a lease has lapsed.
"""

import asyncio
import gc
import json
import logging
import os
import random
import resource
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from soak_shop import CALLS_A_RUN, CAP, LARGE, TENANTS, Journal, acting_for, executor_of

from toolrail import ApprovalError, StoreError, ToolCall, ToolContext, code_mode

WORKERS = 3
SYNC_CALLERS = 24
REDELIVERY_SECONDS = 12
MOST_DELIVERIES = 100
HANG_SECONDS = 90
TRIES = 6
REPEATABLE = ("keyed", "cancelled", "once", "once_in_run", "approval", "turn", "program", "budget", "cap")
KINDS = (*REPEATABLE, "plain", "plain_approval", "timeout", "reads")
OPEN = ("pending", "unknown")

PROGRAM = """
first = {pay}(ref="{n}.a", cents=1)
second = {wire}(ref="{n}.b", cents={cents})
[first, second, {pay}(ref="{n}.c", cents=1)]
"""


@dataclass
class Plan:
    folder: str
    store: str
    hook: str
    seed: int
    start: float
    seconds: float
    rate: float
    stop: float
    """When every process ends at the latest."""

    @property
    def jobs(self) -> int:
        return int(self.seconds * self.rate)


class Job:
    def __init__(self, seed: int, n: int) -> None:
        chance = random.Random(f"{seed}/{n}")
        self.n, self.kind = n, chance.choice(KINDS)
        self.suffix = chance.choice(("", "_async"))
        self.cents = chance.choice((500, 2 * LARGE))
        self.workers = [*chance.sample(range(WORKERS), 2), chance.randrange(WORKERS)]


class Service:
    """One process's executors. Whatever toolrail logs about anything but the store is a fault."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.journal = plan, Journal(Path(plan.folder))
        handler = logging.Handler(logging.ERROR)
        handler.emit = self._logged
        logging.getLogger().addHandler(handler)
        self.executor = executor_of(self.journal, plan.store, plan.hook)
        self.coder = code_mode(self.executor)

    def fault(self, text: str) -> None:
        self.journal.add("faults", text=text)

    def _logged(self, entry: logging.LogRecord) -> None:
        if not (entry.exc_info and isinstance(entry.exc_info[1], StoreError)):
            self.fault(logging.Formatter().format(entry))

    def goes_on(self) -> bool:
        return time.time() < self.plan.stop and os.getppid() != 1


class Delivery:
    """One job for one tenant, through the sync or the async methods. Each kind of job is a method."""

    def __init__(self, service: Service, job: Job, tenant: str, is_last: bool = False) -> None:
        self.service, self.job, self.tenant, self.is_last = service, job, tenant, is_last
        self.executor = service.coder if job.kind == "program" else service.executor
        self.ctx = ToolContext(f"run-{job.n}", "ann", {"tenant": tenant})
        self.is_sync = random.random() < 0.5
        self.is_open = False

    async def run(self) -> None:
        acting_for.set(self.tenant)
        try:
            await getattr(self, self.job.kind)()
        except StoreError:
            self.is_open = True
        except Exception:
            self.service.fault(f"job {self.job.n}: {traceback.format_exc()}")

    async def do(self, method, *args):
        if self.is_sync:
            return await asyncio.to_thread(getattr(self.executor, f"{method}_sync"), *args)
        return await getattr(self.executor, method)(*args)

    def request(self, tool, part="a", keyed=False, cents=1) -> ToolCall:
        ref = f"{self.job.n}.{part}"
        return ToolCall(tool + self.job.suffix, {"ref": ref, "cents": cents}, key=ref if keyed else None)

    def heard(self, request, result):
        """Journal what the caller was told."""
        self.is_open |= result.status in OPEN
        self.service.journal.add(
            "answers",
            tenant=self.tenant,
            kind=self.job.kind,
            ref=request.arguments.get("ref"),
            status=result.status,
            output=result.output if result.status == "ok" else result.text,
            reused=result.reused,
            is_last=self.is_last,
        )
        return result

    async def call(self, request):
        return self.heard(request, await self.do("call", request, self.ctx))

    async def tries(self):
        for _ in range(0 if self.is_last else TRIES):
            await asyncio.sleep(random.uniform(0.5, 2))
            yield

    async def follow(self, request):
        """Call, and go on while the outcome is open: by asking again, or by resuming."""
        result = await self.call(request)
        async for _ in self.tries():
            if result.status not in OPEN:
                break
            if result.status == "unknown":
                result = await self.call(request)
            else:
                await self.do("wait_for_decision", result.approval_id, 0.1)
                await self.resume_as_stranger(result.approval_id)
                result = self.heard(request, await self.do("resume", result.approval_id, self.ctx))

    async def resume_as_stranger(self, id):
        if random.random() < 0.2:
            [other] = set(TENANTS) - {self.tenant}
            result = await self.do("resume", id, ToolContext(self.ctx.run_id, "ann", {"tenant": other}))
            if result.status not in ("denied", "error"):
                self.service.fault(f"{other} resumed {id} of {self.tenant}: {result.text}")

    async def plain(self):
        await self.follow(self.request("pay"))

    async def plain_approval(self):
        await self.follow(self.request("wire", cents=self.job.cents))

    async def timeout(self):
        await self.follow(self.request("slow"))

    async def keyed(self):
        await self.follow(self.request("pay", keyed=True))

    async def approval(self):
        await self.follow(self.request("wire", keyed=True, cents=self.job.cents))

    async def cancelled(self):
        with suppress(TimeoutError):
            async with asyncio.timeout(None if self.is_last else random.expovariate(10)):
                await self.executor.call(self.request("pay", keyed=True), self.ctx)
        await self.keyed()

    async def once(self):
        someone = f"user-{random.randrange(1000)}"
        self.ctx = ToolContext(f"{self.ctx.run_id}-{someone}", someone, self.ctx.state)
        await self.call(self.request("refund"))

    async def once_in_run(self):
        await self.call(self.request("ship"))

    async def budget(self):
        for part in range(CALLS_A_RUN + 2):
            await self.call(self.request("spend", part, keyed=True))

    async def cap(self):
        await self.call_many([self.request("label", part, keyed=True) for part in range(CAP + 1)])

    async def reads(self):
        keyed = ToolCall("look_up", {"ref": "rates", "cents": 1}, key=f"read-{self.job.n}")
        arguments = [{"ref": f"item-{n % 3}", "cents": 1} for n in range(5)]
        await self.call_many(
            [keyed, *(ToolCall(tool, a) for tool in ("look_up", "quote") for a in arguments)]
        )

    async def call_many(self, requests):
        for request, result in zip(requests, await self.do("call_many", requests, self.ctx), strict=True):
            self.heard(request, result)

    async def program(self):
        job = self.job
        code = PROGRAM.format(n=job.n, pay=f"pay{job.suffix}", wire=f"wire{job.suffix}", cents=job.cents)
        await self.follow(ToolCall("run_python", {"code": code}, key=f"program-{job.n}"))

    async def turn(self):
        requests = [
            self.request("pay"),
            self.request("wire", "b", cents=self.job.cents),
            self.request("pay", "c"),
        ]
        blocks = [
            {"type": "tool_use", "id": f"call-{place}", "name": request.name, "input": request.arguments}
            for place, request in enumerate(requests)
        ]
        reply = {"id": f"reply-{self.job.n}", "stop_reason": "tool_use", "content": blocks}

        async def step(*words):
            turn = await self.do(*words, self.ctx)
            for request, result in zip(requests, turn.results, strict=True):
                self.heard(request, result)
            return turn.id

        turn_id = await step("answer", "anthropic", reply)
        async for _ in self.tries():
            if turn_id is None:
                break
            turn_id = await step("resume_turn", turn_id)


async def work(service: Service, number: int) -> None:
    """Do this worker's share of the jobs. It skips those that come due while it is dead, frozen or full."""
    plan, running = service.plan, set()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(SYNC_CALLERS, "caller"))
    lag = int(REDELIVERY_SECONDS * plan.rate)
    ticks = plan.jobs + lag
    # A job that the last process in this place may have begun must not be delivered again.
    for n in range(max(0, ceil((time.time() - plan.start) * plan.rate)), ticks):
        wait = plan.start + n / plan.rate - time.time()
        await asyncio.sleep(wait)
        if not service.goes_on():
            return
        jobs = [Job(plan.seed, each) for each in (n, n, n - lag)] if wait > -1 else []
        for place, job in enumerate(jobs if len(running) < MOST_DELIVERIES else ()):
            is_delivered = 0 <= job.n < plan.jobs and (place == 0 or job.kind in REPEATABLE)
            for tenant in TENANTS if is_delivered and job.workers[place] == number else ():
                running.add(task := asyncio.create_task(Delivery(service, job, tenant).run()))
                task.add_done_callback(running.discard)
        # Two readings are taken at rest, so that no backlog counts as a leak.
        rests = n == ticks - 1 or (number == 0 and n == ticks // 3)
        if rests:
            await finish(service, running)
        if number == 0 and (rests or n % max(1, ticks // 60) == 0):
            service.journal.add("usage", **usage())


async def finish(service: Service, running: set[asyncio.Task]) -> None:
    """A delivery that hangs is a fault. Say where it waits, and end the worker."""
    if running and (stuck := (await asyncio.wait(running, timeout=HANG_SECONDS))[1]):
        lines = [f"{len(stuck)} deliveries hang"]
        for task in stuck:
            step = task.get_coro()
            while frame := getattr(step, "cr_frame", None):
                lines += traceback.format_stack(frame, limit=1)
                step = step.cr_await
        for frame in sys._current_frames().values():
            lines += ["A thread:", *traceback.format_stack(frame)]
        service.fault("\n".join(lines))
        os._exit(0)  # a normal exit would wait for the stuck threads


def usage() -> dict[str, float]:
    gc.collect()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "peak memory, MB": peak / (2**20 if sys.platform == "darwin" else 2**10),
        "Python's memory blocks": sys.getallocatedblocks(),
        "threads": sum(not thread.name.startswith("caller") for thread in threading.enumerate()),
        "open files": len(list(Path("/dev/fd").iterdir())),
    }


class Desk:
    """The people. Each tenant's have an executor of their own. They settle by the tools' journal."""

    def __init__(self, service: Service) -> None:
        self.service, self.journal = service, service.journal
        self.executors = {tenant: service.executor.replace(tenant=tenant) for tenant in TENANTS}
        self.receipts, self.visitors = {}, {}

    def run(self) -> None:
        while self.service.goes_on():
            time.sleep(0.5)
            for tenant, executor in self.executors.items():
                with suppress(StoreError):
                    self.look(tenant, executor)

    def look(self, tenant, executor) -> None:
        pending, ready, unknown = map(executor.approvals_sync, ("pending", "approved", "unknown"))
        for each in (*pending, *ready, *unknown, *executor.history_sync(limit=20)):
            if each.tenant != tenant:
                self.service.fault(f"{tenant} was shown {each.id} of {each.tenant}")
        for act, approvals in ((self.decide, pending), (self.reconsider, ready), (self.settle, unknown)):
            for approval in approvals:
                with suppress(ApprovalError):  # it has moved on, or its thread is still alive
                    act(executor, approval)

    def decide(self, executor, approval) -> None:
        fate = random.Random(approval.id).choice(("approve", "approve", "approve", "edit", "deny", "ignore"))
        if fate == "deny":
            self.deny(executor, approval)
        elif fate != "ignore":
            self.try_wrong_approvals(executor, approval)
            by = "tom" if "sue" in approval.approved_by else "sue"
            # The edit comes with the last approval that is needed, so it has earlier ones to void.
            is_last = approval.approvers is None or bool(approval.approved_by)
            is_edit = fate == "edit" and is_last and not approval.edits
            cents = approval.arguments["cents"] - is_edit
            self.journal.add("approvals", id=approval.id, by=by, cents=cents)
            executor.approve_sync(approval.id, {"cents": cents}, by, "finance", approval.version)

    def try_wrong_approvals(self, executor, approval) -> None:
        attempts = [(other, "sue", "finance") for other in self.executors.values() if other is not executor]
        if approval.approvers:
            attempts += [(executor, approval.user, "finance"), (executor, "eve", "sales")]
        through, by, role = random.choice(attempts)
        with suppress(ApprovalError):
            through.approve_sync(approval.id, by=by, roles=role)
            self.service.fault(f"{by} of {through.tenant}, in {role}, approved {approval.id}")

    def reconsider(self, executor, approval) -> None:
        """A denial that races with the resume."""
        if random.random() < 0.05:
            self.deny(executor, approval)

    def deny(self, executor, approval) -> None:
        executor.deny_sync(approval.id, "No.", by="sue")
        self.journal.add("denials", id=approval.id)

    def settle(self, executor, approval) -> None:
        """Not while a live process is inside the tool. A program has no effect of its own."""
        self.visitors.update((visit["key"], visit["pid"]) for visit in self.journal.read_new("visits"))
        if is_alive(self.visitors.get(approval.id)):
            return
        self.receipts.update(
            (effect["key"], effect["receipt"]) for effect in self.journal.read_new("effects")
        )
        receipt = self.receipts.get(approval.id)
        executor.settle_sync(approval.id, ran=receipt is not None, output=receipt, by="sue")


def is_alive(pid: int | None) -> bool:
    with suppress(ProcessLookupError):
        return pid is not None and os.kill(pid, 0) is None
    return False


if __name__ == "__main__":
    role, service = sys.argv[1], Service(Plan(**json.loads(sys.argv[2])))
    Desk(service).run() if role == "desk" else asyncio.run(work(service, int(role)))
