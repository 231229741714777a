import asyncio
import threading
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from tests.probes import at_once, eventually
from toolrail import (
    ApprovalError,
    ApprovalPending,
    Budget,
    Executor,
    Guard,
    Registry,
    ToolCall,
    ToolContext,
)
from toolrail.stores import MemoryStore, SQLiteStore, open_store


@pytest.fixture(params=["memory", "sqlite"])
def store(request, sqlite_url):
    return open_store(sqlite_url) if request.param == "sqlite" else MemoryStore()


@pytest.fixture
def make(driven, tools, store):
    return partial(driven, tools, store=store, tenant="main")


def approved(executor, ctx, tool="refund", **arguments):
    approval_id = executor.ask(tool, ctx, **arguments).approval_id
    executor.approve(approval_id)
    return approval_id


def test_a_call_waits_and_runs_once(make, ann, paid):
    result = make().call(ToolCall("refund", '{"cents": 5}', "c1"), ann)
    assert (result.status, paid) == ("pending", [])
    assert make().resume(result.approval_id, ann).status == "pending"
    assert [(a.id, a.arguments) for a in make().approvals()] == [
        (result.approval_id, {"cents": 5, "memo": "none"})
    ]
    assert make().approve(result.approval_id, by="boss").decided_by == "boss"
    results = at_once(*[partial(make().resume, result.approval_id, ann)] * 4)
    assert {(r.status, r.text, r.call.id) for r in results} == {("ok", '{"cents":5,"card":"4111"}', "c1")}
    assert (sum(r.reused for r in results), paid) == (3, [("acme", 5, "none")])
    assert make().approve(result.approval_id).status == "done"


def test_run_raises_with_the_id(make, ann):
    with pytest.raises(ApprovalPending) as pending:
        make().run("refund", {"cents": 5}, ann)
    assert make().approval(pending.value.approval_id).tool == "refund"


def test_an_approval_belongs_to_the_call_and_not_to_its_id(make, ann, paid):
    executor = make()
    first = executor.call(ToolCall("refund", {"cents": 5}, "c1"), ann)
    assert executor.call(ToolCall("refund", {"cents": 5}, "c2"), ann).approval_id == first.approval_id
    executor.approve(first.approval_id)
    assert executor.call(ToolCall("refund", {"cents": 500}, "c1"), ann).status == "pending"
    assert executor.call(ToolCall("refund", {"cents": 5}, "c1"), replace(ann, user="bob")).status == "pending"
    assert executor.call(ToolCall("refund", '{"memo": "none", "cents": 5}', "c3"), ann).status == "ok"
    assert executor.call(ToolCall("refund", {"cents": 5}, "c3"), ann).status == "pending"
    assert executor.resume(first.approval_id, ann).reused
    assert len(paid) == 1


@pytest.mark.parametrize(
    "other", [{"user": "bob"}, {"user": None}, {"run_id": "later"}, {"state": {"tenant": "globex"}}]
)
def test_another_caller_is_refused_and_leaves_it_usable(make, ann, paid, other):
    executor = make()
    approval_id = approved(executor, ann, cents=5)
    assert (executor.resume(approval_id, replace(ann, **other)).status, paid) == ("denied", [])
    later = ToolContext("run", "ann", {"tenant": "acme", "request": 2})
    assert executor.resume(approval_id, later).status == "ok"
    assert "4111" not in executor.resume(approval_id, replace(ann, **other)).text


class Connection:
    __slots__ = ()


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("how", ["context", "object"])
def test_a_tenant_is_bound_however_the_tool_learns_it(driven, store, ann, how, named):
    tools = Registry()

    def by_context(ctx: ToolContext):
        return ctx.state["tenant"]

    if how == "context":
        tools.wrap(by_context, name="pay", require_approval=True)
    else:
        tools.wrap(
            lambda db: "paid", name="pay", require_approval=True, inject={"db": lambda ctx: Connection()}
        )
    executor = driven(tools, store=store, tenant=(lambda ctx: ctx.state["tenant"]) if named else None)
    approval_id = approved(executor, ann, "pay")
    assert executor.resume(approval_id, replace(ann, state={"tenant": "globex"})).status == "denied"
    state = {"tenant": "acme", "request": 2} if named else {"tenant": "acme"}
    assert executor.resume(approval_id, replace(ann, state=state)).status == "ok"


def test_a_denial_is_final_and_is_heard_once_by_an_equal_call(make, ann, paid):
    executor = make()
    approval_id = approved(executor, ann, cents=5)
    executor.deny(approval_id, "Too much.")
    with pytest.raises(ApprovalError, match="it is denied"):
        executor.approve(approval_id)
    assert "Too much." in executor.ask("refund", ann, cents=5).text
    assert executor.ask("refund", ann, cents=5).status == "pending"
    assert (executor.resume(approval_id, ann).status, paid) == ("denied", [])


def test_an_approval_expires(make, ann, paid, clock):
    executor = make(approval_ttl=60)
    undecided = executor.ask("refund", ann, cents=1).approval_id
    unused = approved(executor, ann, cents=2)
    clock.advance(61)
    with pytest.raises(ApprovalError, match="expired"):
        executor.approve(undecided)
    assert "expired" in executor.resume(unused, ann).text
    assert (executor.approvals(), paid) == ([], [])


def test_a_bad_edit_can_be_corrected(make, driven, store, ann, paid):
    executor = make()
    approval_id = executor.ask("refund", ann, cents=5).approval_id
    with pytest.raises(ApprovalError, match="do not fit"):
        executor.approve(approval_id, {"cents": True})
    driven(Registry(), store=store).approve(approval_id, {"cents": True})  # where the tool is not known
    assert executor.resume(approval_id, ann).status == "error"
    assert executor.approval(approval_id).arguments == {"cents": 5, "memo": "none"}
    executor.approve(approval_id, {"cents": 2})
    with pytest.raises(ApprovalError):
        executor.approve(approval_id, {"cents": 3})
    assert (executor.resume(approval_id, ann).status, paid) == ("ok", [("acme", 2, "none")])


def test_a_call_that_never_began_keeps_its_approval(make, ann, paid):
    approval_id = approved(make(), ann, cents=5)
    assert make(budget=Budget(calls=0)).resume(approval_id, ann).status == "denied"
    assert make(guards=lambda call: False).resume(approval_id, ann).status == "denied"
    assert make(visible=lambda spec, ctx: False).resume(approval_id, ann).status == "error"
    assert (make().resume(approval_id, ann).status, len(paid)) == ("ok", 1)


def test_a_changed_default_needs_a_new_approval(driven, store):
    def executor_with(default):
        registry = Registry()
        registry.wrap(lambda dry_run=default: dry_run, name="wipe", require_approval=True)
        return driven(registry, store=store)

    assert executor_with(False).resume(approved(executor_with(True), None, "wipe")).status == "pending"


@pytest.mark.parametrize("edit", [None, {"cents": 3}])
def test_arguments_that_changed_since_are_shown_for_approval_again(make, ann, paid, edit):
    approval_id = make().ask("refund", ann, cents=5).approval_id
    make().approve(approval_id, edit)
    executor, cents = make(guards=lambda call: {"memo": "new"}), 3 if edit else 5
    assert (executor.resume(approval_id, ann).status, paid) == ("pending", [])
    assert executor.approve(approval_id).arguments == {"cents": cents, "memo": "new"}
    assert (executor.resume(approval_id, ann).status, paid) == ("ok", [("acme", cents, "new")])


def test_a_validator_cannot_swap_the_payee_but_may_generate_an_id(make, tools):
    accounts = {"ola": "IBAN-1"}

    class Order(BaseModel):
        payee: Annotated[str, AfterValidator(lambda name: accounts[name])]
        key: uuid.UUID = Field(default_factory=uuid.uuid4)

    @tools.tool(require_approval=True)
    def pay(order: Order):
        return order.payee

    executor, order = make(), {"payee": "ola"}
    approval_id = approved(executor, None, "pay", order=order)
    assert executor.ask("pay", order=order).approval_id == approval_id
    approval_id = approved(executor, None, "pay", order=order)
    accounts["ola"] = "IBAN-2"
    assert executor.resume(approval_id).status == "pending"
    assert executor.approve(approval_id).arguments["order"]["payee"] == "IBAN-2"
    assert executor.resume(approval_id).output == "IBAN-2"


def test_approvals_name_their_tenant_and_a_misspelt_status_is_refused(make, ann):
    executor = make(tenant=lambda ctx: ctx.state["tenant"])
    executor.ask("refund", ann, cents=5)
    assert [approval.tenant for approval in executor.approvals()] == ["acme"]
    with pytest.raises(ApprovalError, match="pendng"):
        executor.approvals("pendng")


async def test_a_resume_cancelled_while_it_claims_leaves_the_approval_usable(tools, ann, paid, tmp_path):
    claiming, go_on = threading.Event(), threading.Event()

    class Slow(SQLiteStore):
        def write_calls(self, writes):
            if writes[0].row.status == "running":
                claiming.set()
                go_on.wait(30)
            return super().write_calls(writes)

    executor = Executor(tools, store=Slow(tmp_path / "slow.db"), tenant="main")
    approval_id = (await executor.call(ToolCall("refund", {"cents": 5}), ann)).approval_id
    await executor.approve(approval_id)
    resuming = asyncio.create_task(executor.resume(approval_id, ann))
    await asyncio.to_thread(claiming.wait, 30)
    resuming.cancel()
    await asyncio.wait([resuming])
    go_on.set()
    assert ((await executor.resume(approval_id, ann)).status, len(paid)) == ("ok", 1)


async def test_a_sync_resume_does_not_wait_for_its_own_loop(tools, store):
    started, release = asyncio.Event(), asyncio.Event()

    @tools.tool(require_approval=True)
    async def slow():
        started.set()
        return await release.wait()

    executor = Executor(tools, store=store, tenant="main")
    approval_id = (await executor.approve((await executor.call(ToolCall("slow"))).approval_id)).id
    first = asyncio.create_task(executor.resume(approval_id))
    await started.wait()
    assert "busy" in executor.resume_sync(approval_id).text
    release.set()
    assert (await first).output is True


def test_a_failure_is_stored_and_not_run_again(make, ann, paid):
    approval_id = approved(make(), ann, cents=-1)
    assert [make().resume(approval_id, ann).text for _ in range(2)] == ["The bank said no."] * 2
    assert len(paid) == 1


def test_a_stored_result_passes_the_after_guards_but_is_not_blocked_as_a_new_call(make, ann, paid):
    guard = Guard(before=lambda call: not paid, after=lambda call, output: {"wrapped": output["cents"]})
    approval_id = approved(make(), ann, cents=5)
    assert [make(guards=guard).resume(approval_id, ann).text for _ in range(2)] == ['{"wrapped":5}'] * 2


def test_a_secret_is_never_resumed_as_its_mask(make, tools):
    @tools.tool(require_approval=True)
    def login(password: SecretStr):
        return password.get_secret_value()

    executor = make()
    as_text = approved(executor, None, "login", password="one")
    assert executor.approval(as_text).arguments == {"password": "**********"}
    assert executor.resume(as_text).output == "one"
    assert executor.resume(approved(executor, None, "login", password=SecretStr("two"))).status == "denied"
    assert executor.ask("login", password=SecretStr("two")).output == "two"


@pytest.fixture
def slow_refund(tools, paid):
    release = threading.Event()

    @tools.tool(require_approval=True, timeout=0.2)
    def slow(fail: bool):
        paid.append("slow")
        release.wait(60)
        if fail:
            raise ConnectionResetError
        return 1

    yield release
    release.set()


def test_an_unknown_outcome_settles_itself_when_the_thread_ends_well(make, slow_refund, paid):
    executor = make()
    approval_id = approved(executor, None, "slow", fail=False)
    assert [executor.resume(approval_id).status, executor.ask("slow", fail=False).status] == ["unknown"] * 2
    slow_refund.set()
    eventually(lambda: executor.resume(approval_id).output == 1)
    assert paid == ["slow"]


def is_settled(executor, approval_id, ran):
    with suppress(ApprovalError):  # its thread has yet to end
        return executor.settle(approval_id, ran=ran)


@pytest.mark.parametrize(("ran", "status", "runs"), [(True, "ok", 1), (False, "unknown", 2)])
def test_a_person_settles_an_unknown_outcome(make, slow_refund, paid, ran, status, runs):
    executor = make()
    approval_id = approved(executor, None, "slow", fail=True)
    with pytest.raises(ApprovalError):
        executor.settle(approval_id, ran=ran)
    executor.resume(approval_id)
    slow_refund.set()
    assert [approval.id for approval in executor.approvals("unknown")] == [approval_id]
    eventually(lambda: is_settled(executor, approval_id, ran))
    assert (executor.resume(approval_id).status, len(paid)) == (status, runs)


def test_pruning_keeps_what_is_open(make, ann):
    executor = make()
    done, waiting = approved(executor, ann, cents=1), executor.ask("refund", ann, cents=2).approval_id
    executor.resume(done, ann)
    assert [executor.prune(60), executor.prune(0)] == [0, 1]
    assert [approval.id for approval in executor.approvals(None)] == [waiting]
    assert "no approval" in executor.resume(done, ann).text


class Unreliable(MemoryStore):
    generation = "first"

    def epoch(self):
        return self.generation


def test_a_store_that_may_have_lost_writes_runs_nothing_unasked(driven, tools, ann, paid):
    tools.wrap(tools.get("refund"), name="repeatable", idempotent=True)
    executor = driven(tools, store=(store := Unreliable()), tenant="main")
    granted, undecided = (
        approved(executor, ann, cents=5),
        executor.ask("repeatable", ann, cents=5).approval_id,
    )
    repeatable = approved(executor, ann, "repeatable", cents=6)
    store.generation = "second"
    statuses = [executor.resume(approval_id, ann).status for approval_id in (granted, undecided, repeatable)]
    assert (statuses, paid) == (["unknown", "unknown", "ok"], [("acme", 6, "none")])
    assert executor.settle(undecided, ran=False).status == "pending"
