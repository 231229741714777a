import asyncio
import os
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from tests.probes import Overlap, eventually, until_ended
from toolrail import Executor, OutcomeUnknown, ToolCall, ToolContext, ToolTimeout


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(("idempotent", "error"), [(False, OutcomeUnknown), (True, ToolTimeout)])
def test_an_async_tool_is_cancelled_at_its_deadline(driven, registry, idempotent, error):
    log = []

    @registry.tool(timeout=0.05, idempotent=idempotent)
    async def write():
        try:
            await asyncio.sleep(60)
            log.append("written")
        finally:
            log.append("stopped")

    result = driven(registry).ask("write")
    assert (type(result.error), log) == (error, ["stopped"])


def test_a_thread_past_its_deadline_is_unknown_and_keeps_only_its_object(driven, registry, release):
    seen = Overlap()

    class Ledger:
        def slow(self):
            with seen.inside("slow"):
                release.wait(60)

        def quick(self):
            return seen.stay("quick")

    registry.wrap_object(Ledger(), include=["slow", "quick"], timeout=0.3)
    registry.wrap(lambda: "fine", name="other")
    executor, ctx = driven(registry), ToolContext("run")
    result = executor.ask("slow", ctx)
    assert (result.status, type(result.error)) == ("unknown", OutcomeUnknown)
    assert executor.ask("other", ctx).output == "fine"
    assert "was not run" in executor.ask("quick", ToolContext("another")).text
    release.set()
    eventually(lambda: executor.ask("quick", ctx).status == "ok")
    assert seen.most == 1


def test_stuck_threads_starve_no_other_tool(driven, registry, release):
    registry.wrap(lambda: release.wait(60), name="stuck", timeout=0.2, parallel_safe=True)
    registry.wrap(lambda: "fine", name="other", timeout=30)
    results = driven(registry, concurrency=100).call_many([ToolCall("stuck")] * 100 + [ToolCall("other")])
    assert results[-1].output == "fine"


def test_a_model_that_repeats_an_unknown_call_does_not_repeat_its_effect(driven, registry, release):
    paid = []

    @registry.tool(timeout=0.3)
    def refund(cents: int):
        release.wait(60)
        paid.append(cents)
        return "paid"

    executor, ctx = driven(registry), ToolContext("run")
    assert [executor.ask("refund", ctx, cents=5).status for _ in range(2)] == ["unknown", "unknown"]
    release.set()
    late = eventually(lambda: (result := executor.ask("refund", ctx, cents=5)).status == "ok" and result)
    assert (late.output, late.reused, paid) == ("paid", True, [5])


def test_a_repeat_is_known_though_the_tool_changed_its_arguments_and_the_state(driven, registry):
    runs = []

    @registry.tool
    async def pay(invoices: list[int], ctx: ToolContext):
        invoices.sort()
        ctx.state["tries"] = len(runs)
        runs.append(invoices)
        raise OutcomeUnknown("The bank did not answer.")

    executor, ctx = driven(registry), ToolContext("run")
    assert [executor.ask("pay", ctx, invoices=[2, 1]).status for _ in range(2)] == ["unknown"] * 2
    executor.ask("pay", ctx, invoices=[3])
    assert runs == [[1, 2], [3]]


def test_a_repeat_hears_of_a_late_failure_before_it_may_run(driven, registry, release):
    runs = []
    registry.wrap(lambda: runs.append(release.wait(60)) or 1 / 0, name="pay", timeout=0.3)
    executor, ctx = driven(registry), ToolContext("run")
    assert executor.ask("pay", ctx).status == "unknown"
    release.set()
    eventually(lambda: executor.ask("pay", ctx).status == "error")
    assert len(runs) == 1


async def test_a_cancelled_thread_is_neither_repeated_nor_overlapped(registry, release):
    seen = Overlap()

    @registry.tool
    def pay(cents: int):
        with seen.inside(cents):
            return release.wait(60) and "paid"

    executor, ctx = Executor(registry), ToolContext("run")
    first = asyncio.create_task(executor.run("pay", {"cents": 1}, ctx))
    await asyncio.to_thread(eventually, lambda: seen.order)
    first.cancel()
    assert (await executor.call(ToolCall("pay", {"cents": 1}), ctx)).status == "unknown"
    asyncio.get_running_loop().call_later(0.05, release.set)
    await executor.run("pay", {"cents": 2}, ctx)
    assert (await executor.call(ToolCall("pay", {"cents": 1}), ctx)).output == "paid"
    assert (seen.order, seen.most) == ([1, 2], 1)


def test_a_shared_cap_held_past_its_deadline_fails_those_who_wait(driven, registry, release, sqlite_url):
    registry.wrap(lambda: release.wait(60), name="slow", timeout=0.3)
    first, second = (driven(registry, caps={"tool": 1}, store=sqlite_url, tenant="main") for _ in range(2))
    assert first.ask("slow").status == "unknown"
    assert "busy" in second.ask("slow", ToolContext("another")).text
    release.set()
    eventually(lambda: second.ask("slow", ToolContext("another")).status == "ok")


def failing(*errors):
    """A tool that raises each error in turn, and then succeeds."""
    left = list(errors)

    def tool():
        if left:
            raise left.pop(0)
        return "ok"

    return tool, left


@pytest.mark.parametrize(
    ("errors", "status", "left"),
    [
        ([ConnectionError(), ConnectionResetError()], "ok", 0),
        ([ConnectionError()] * 4, "error", 1),
        ([ValueError(), ConnectionError()], "error", 1),
    ],
)
def test_only_the_named_errors_are_retried(driven, registry, errors, status, left):
    tool, remaining = failing(*errors)
    registry.wrap(tool, retries=2, retry_on=ConnectionError, backoff=0.001)
    assert (driven(registry).ask("tool").status, len(remaining)) == (status, left)


def test_retries_back_off(driven, registry):
    registry.wrap(failing(OSError(), OSError())[0], retries=2, retry_on=OSError, backoff=0.03)
    began = time.monotonic()
    assert driven(registry).run("tool") == "ok"
    assert time.monotonic() - began >= 0.09


@pytest.mark.parametrize("options", [{"retry_on": TimeoutError}, {"idempotent": True}])
def test_a_retry_never_overlaps_a_running_attempt(driven, registry, release, options):
    starts = []
    registry.wrap(
        lambda: starts.append(1) or release.wait(60), name="slow", timeout=0.3, retries=3, **options
    )
    assert (driven(registry).ask("slow").status, starts) == ("unknown", [1])


def test_an_idempotent_tool_is_retried_after_a_timeout(driven, registry):
    pauses = [0, 60]

    @registry.tool(timeout=0.3, retries=1, idempotent=True, backoff=0)
    async def fetch():
        return await asyncio.sleep(pauses.pop(), "fetched")

    assert driven(registry).run("fetch") == "fetched"


def spawn_and_hang(pid_file: str):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path(pid_file).write_text(str(child.pid))
    time.sleep(600)


def test_a_process_runs_any_kind_of_function_in_a_warm_worker(driven, registry):
    async def later(n: int, ctx: ToolContext):
        ctx.progress(1, 2)
        yield os.getpid()

    events = []
    registry.wrap(lambda: os.getpid(), name="pid", isolation="process")
    registry.wrap(later, isolation="process", fixed={"n": 1}, result=max)
    registry.wrap(lambda: {}["key"], name="listed", isolation="process", errors=KeyError)
    registry.wrap(lambda: threading.Lock(), name="unsendable", isolation="process")
    executor = driven(registry, on_event=events.append)
    assert executor.run("pid") == executor.run("later") != os.getpid()
    assert [(event.done, event.total) for event in events if event.type == "progress"] == [(1, 2)]
    assert executor.ask("listed").text == "KeyError: 'key'"
    assert "The tool ran" in executor.ask("unsendable").text


def test_a_timeout_kills_a_process_with_its_children(driven, registry, tmp_path):
    registry.wrap(spawn_and_hang, isolation="process", timeout=2)
    result = driven(registry).ask("spawn_and_hang", pid_file=str(tmp_path / "pid"))
    assert type(result.error) is OutcomeUnknown
    until_ended((tmp_path / "pid").read_text())


async def test_cancelling_kills_a_process(registry, tmp_path):
    registry.wrap(spawn_and_hang, isolation="process")
    pid_file = tmp_path / "pid"
    call = asyncio.create_task(Executor(registry).run("spawn_and_hang", {"pid_file": str(pid_file)}))
    pid = await asyncio.to_thread(eventually, lambda: pid_file.exists() and pid_file.read_text())
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    until_ended(pid)


def test_a_process_that_dies_is_unknown(driven, registry):
    registry.wrap(lambda: os._exit(1), name="die", isolation="process")
    assert driven(registry).ask("die").status == "unknown"


@pytest.mark.parametrize("generate", [uuid.uuid4, list])
@pytest.mark.parametrize("guards", [(), lambda call: {"notes": ["b", "c"]}])
def test_each_attempt_gets_the_same_arguments_whatever_the_last_did(driven, registry, generate, guards):
    class Batch(BaseModel):
        invoices: list[int]
        key: uuid.UUID | list = Field(default_factory=generate)

    seen = []

    @registry.tool(retries=2, retry_on=ConnectionError, backoff=0.001)
    def send(batch: Batch, notes: list[str]):
        seen.append((batch.key, batch.invoices.pop(), notes.pop()))
        raise ConnectionError

    driven(registry, guards=guards).ask("send", batch={"invoices": [1, 2, 3]}, notes=["a", "b", "c"])
    assert seen == [(seen[0][0], 3, "c")] * 3


def test_a_retry_works_on_the_records_that_were_looked_up_and_not_on_copies(driven, registry):
    class Account(BaseModel):
        cents: int = 10

    accounts, failures = [Account(), Account(), Account()], [ConnectionError]
    by_id = Annotated[int, AfterValidator(lambda id: accounts[id])]

    @registry.tool(retries=1, retry_on=ConnectionError, backoff=0.001)
    def debit(one: by_id, more: list[by_id], passed: Account):
        if failures:
            raise failures.pop()
        for account in (one, *more, passed):
            account.cents -= 4

    assert driven(registry).ask("debit", one=0, more=[1], passed=accounts[2]).status == "ok"
    assert [account.cents for account in accounts] == [6, 6, 6]


def test_an_unknown_call_with_no_run_holds_up_no_other_tenant(driven, registry):
    paid = []

    @registry.tool(inject={"tenant": lambda ctx: ctx.state["tenant"]})
    def pay(tenant: str):
        paid.append(tenant)
        raise OutcomeUnknown("The bank did not answer.")

    executor = driven(registry, tenant=lambda ctx: ctx.state["tenant"])
    for tenant in ("acme", "acme", "globex"):
        executor.ask("pay", ToolContext(state={"tenant": tenant, "request": uuid.uuid4()}))
    assert paid == ["acme", "globex"]


def test_an_unknown_call_with_no_run_is_not_repeated_for_a_while(driven, registry, clock):
    paid = []

    @registry.tool
    def pay(cents: int):
        paid.append(cents)
        raise OutcomeUnknown("The bank did not answer.")

    executor = driven(registry)
    for ctx, cents in [(None, 5), (None, 5), (None, 6), *[(ToolContext(user="ann"), 5)] * 2]:
        assert executor.ask("pay", ctx, cents=cents).status == "unknown"
    assert paid == [5, 6, 5]

    clock.advance(901)
    executor.ask("pay", cents=5), executor.ask("pay", cents=5)
    assert paid[3:] == [5]


def test_a_timed_out_call_with_no_run_gives_its_late_result(driven, registry, release):
    paid = []

    @registry.tool(timeout=0.05)
    def pay():
        paid.append(1)
        release.wait()
        return "paid"

    executor = driven(registry)
    assert [executor.ask("pay").status for _ in range(2)] == ["unknown"] * 2
    release.set()
    eventually(lambda: executor.ask("pay").output == "paid")
    assert paid == [1]
