"""Who may approve, what they approve, and what a denial stops."""

import asyncio
import threading
from functools import partial

import pytest
from pydantic import BaseModel, SecretStr

from tests.probes import anthropic_reply, at_once
from toolrail import (
    ApprovalError,
    Approvers,
    Decision,
    Executor,
    NeedsApproval,
    Registry,
    ToolCall,
    ToolDefinitionError,
)

FINANCE = Approvers(count=2, roles="finance")


@pytest.fixture
def make(driven, tools, sqlite_url):
    def large(args, ctx):
        return args["cents"] <= 10_000 or FINANCE

    tools.wrap(tools.get("refund"), name="pay", require_approval=large)
    tools.wrap(
        tools.get("refund"),
        name="by_state",
        require_approval=lambda a, ctx: ctx.state["tenant"] and large(a, ctx),
    )
    return partial(driven, tools, store=sqlite_url, tenant="main")


def test_it_takes_named_distinct_people_with_the_role(make, ann, paid):
    id = make().ask("pay", ann, cents=50_000).approval_id
    for by, roles, why in [
        (None, "finance", "name"),
        ("Ann", "finance", "their own"),
        ("sue", "sales", "role finance"),
    ]:
        with pytest.raises(ApprovalError, match=why):
            make().approve(id, by=by, roles=roles)
    for by in ("sue", " SUE"):
        approval = make().approve(id, by=by, roles=["sales", "finance"])
        assert (approval.status, approval.approved_by, approval.approvers) == ("pending", ("sue",), FINANCE)
    assert (make().resume(id, ann).status, paid) == ("pending", [])
    assert make().approve(id, by="tom", roles="finance").status == "approved"
    assert make().resume(id, ann).status == "ok"


def test_racing_approvers_are_each_counted(make, ann):
    id = make().ask("pay", ann, cents=50_000).approval_id
    at_once(*(partial(make().approve, id, by=by, roles="finance") for by in ("sue", "tom")))
    assert make().approval(id).status == "approved"


def test_an_edit_voids_approvals_and_a_decision_counts_for_the_version_seen(make, ann, paid):
    seen = make().approval(make().ask("pay", ann, cents=50_000).approval_id)
    make().approve(seen.id, by="sue", roles="finance", version=seen.version)
    edited = make().approve(seen.id, {"cents": 90_000}, by="tom", roles="finance")
    assert (edited.status, edited.approved_by, edited.arguments["cents"]) == ("pending", ("tom",), 90_000)
    with pytest.raises(ApprovalError, match="changed since"):
        make().approve(seen.id, by="sue", roles="finance", version=seen.version)
    make().approve(seen.id, by="sue", roles="finance", version=edited.version)
    assert (make().resume(seen.id, ann).status, paid) == ("ok", [("acme", 90_000, "none")])


@pytest.mark.parametrize(
    ("tool", "is_known", "at_once"), [("pay", True, True), ("pay", False, False), ("by_state", True, False)]
)
def test_an_edit_is_put_to_the_rule_again(make, driven, sqlite_url, ann, paid, tool, is_known, at_once):
    id = make().ask(tool, ann, cents=9000).approval_id
    decider = make() if is_known else driven(Registry(), store=sqlite_url)
    assert (decider.approve(id, {"cents": 9_000_000}, by="eve").status == "pending") is at_once
    assert (make().resume(id, ann).status, make().approval(id).approved_by, paid) == ("pending", (), [])
    for by in ("sue", "tom"):
        make().approve(id, by=by, roles="finance")
    assert (make().resume(id, ann).status, paid) == ("ok", [("acme", 9_000_000, "none")])


@pytest.mark.parametrize(("store", "status"), [(True, "pending"), (False, "denied")])
@pytest.mark.parametrize("answer", [True, Decision(True, by="sue", roles="finance")])
def test_an_approver_is_one_voice(make, ann, paid, store, status, answer):
    executor = make(approver=lambda approval: answer, **({} if store else {"store": None}))
    assert (executor.ask("pay", ann, cents=50_000).status, paid) == (status, [])


def test_a_guard_asks_with_a_reason_and_the_stricter_demand_holds(make, ann):
    executor = make(guards=lambda call: NeedsApproval("It is the weekend.", Approvers(count=3)))
    for tool, arguments, roles in [("note", {"text": "x"}, ()), ("pay", {"cents": 50_000}, "finance")]:
        result = executor.ask(tool, ann, **arguments)
        approval = executor.approval(result.approval_id)
        assert (approval.why, approval.approvers) == ("It is the weekend.", Approvers(3, roles))
        assert "weekend" in result.text


@pytest.mark.parametrize("options", [{"count": 0}, {"count": True}, {"roles": [1]}, {"allow_self": "no"}])
def test_approvers_that_cannot_work_are_refused(options):
    with pytest.raises(ToolDefinitionError):
        Approvers(**options)


def test_an_application_can_wait_for_a_decision(make, ann):
    id = make().ask("refund", ann, cents=5).approval_id
    assert make().wait_for_decision(id, timeout=0.01).status == "pending"
    threading.Timer(0.05, make().deny, [id]).start()
    assert make().wait_for_decision(id).status == "denied"


class TestWhatFollowsADenial:
    @pytest.fixture
    def reply(self, tools):
        tools.wrap(tools.get("note"), name="look", idempotent=True)
        refunds = [("refund", {"cents": cents}) for cents in (1, 2, 3)]
        return anthropic_reply(
            refunds[0], ("note", {"text": "Refunded!"}), ("look", {"text": "x"}), *refunds[1:]
        )

    def test_it_does_not_run_unless_it_is_idempotent_or_approved(self, make, reply, ann, paid):
        turn = make().answer("anthropic", reply, ann)
        first, second, _ = (result.approval_id for result in turn.pending)
        make().deny(first), make().approve(second)
        for _ in range(2):
            results = make().resume_turn(turn.id, ann).results
            assert [result.status for result in results] == ["denied", "denied", "ok", "ok", "denied"]
        assert "an earlier call of this reply was not approved" in results[1].text
        assert (paid, make().approvals()) == (["x", ("acme", 2, "none")], [])

    def test_an_expiry_stops_it_too(self, make, reply, ann, paid, clock):
        turn = make(approval_ttl=60).answer("anthropic", reply, ann)
        clock.advance(61)
        assert ({r.status for r in make().resume_turn(turn.id, ann).results}, paid) == ({"denied"}, [])

    @pytest.mark.parametrize("approver", [None, lambda approval: False])
    def test_with_no_store(self, make, reply, ann, paid, approver):
        make(store=None, approver=approver).answer("anthropic", reply, ann)
        assert paid == ["x"]

    def test_parallel_safe_calls_wait_for_the_decision_too(self, make, tools, ann, paid):
        for name in ("refund", "note"):
            tools.wrap(tools.get(name), name=f"quick_{name}", parallel_safe=True)
        make().answer(
            "anthropic", anthropic_reply(("quick_refund", {"cents": 1}), ("quick_note", {"text": "x"})), ann
        )
        assert paid == []

    def test_a_held_call_cannot_be_resumed_by_itself(self, make, reply, ann, paid):
        make().answer("anthropic", reply, ann)
        [held] = make().history(tool="note")
        assert (make().resume(held.id, ann).status, paid) == ("pending", [])


def test_a_refused_edit_brings_back_the_approvers_and_the_preview(driven, registry, sqlite_url, ann, paid):
    def large(args, ctx):
        return Approvers(2, "finance") if args["cents"] > 500 else True

    registry.wrap(
        lambda cents=0: paid.append(cents), name="pay", require_approval=large, preview=lambda cents: cents
    )
    executor = driven(
        registry, store=sqlite_url, tenant="main", guards=lambda call: call.arguments["cents"] > 9
    )
    id = executor.ask("pay", ann, cents=9000).approval_id
    executor.approve(id, {"cents": 5}, by="sue", roles="finance")
    assert executor.resume(id, ann).status == "denied"
    approval = executor.approval(id)
    assert (approval.approvers, approval.preview, paid) == (Approvers(2, "finance"), 9000, [])


def test_a_call_needs_the_approvers_that_are_asked_for_when_it_runs(driven, tools, sqlite_url, ann, paid):
    make = partial(driven, tools, store=sqlite_url, tenant="main")
    id = make().ask("refund", ann, cents=5).approval_id
    make().approve(id, by="sue")
    flagged = make(guards=lambda call: NeedsApproval("The account is flagged.", Approvers(2)))
    assert (flagged.resume(id, ann).status, paid) == ("pending", [])
    flagged.approve(id, by="tom")
    assert flagged.resume(id, ann).status == "ok"


def test_a_refused_resume_is_in_the_log(driven, tools, sqlite_url, ann):
    executor = driven(tools, store=sqlite_url, tenant="main")
    id = executor.ask("refund", ann, cents=5).approval_id
    executor.approve(id)
    for _ in range(2):
        driven(tools, store=sqlite_url, tenant="main", guards=lambda call: False).resume(id, ann)
    assert [entry.action for entry in executor.record(id).log] == ["asked", "approved", "refused"]


async def test_switching_off_stops_the_calls_that_wait_for_a_cap(registry, sqlite_url, paid):
    running, go = asyncio.Event(), asyncio.Event()

    @registry.tool(kind="bank", parallel_safe=True)
    async def pay(cents: int):
        paid.append(cents)
        running.set()
        await go.wait()

    executor = Executor(registry, store=sqlite_url, tenant="main", caps={"bank": 1})
    calls = asyncio.gather(*(executor.call(ToolCall("pay", {"cents": cents})) for cents in range(3)))
    await running.wait()
    while len(await executor.history(status="running")) < 3:
        await asyncio.sleep(0.01)
    await executor.disable("pay")
    go.set()
    assert (sorted(result.status for result in await calls), len(paid)) == (["denied", "denied", "ok"], 1)


class Login(BaseModel):
    host: str
    pin: SecretStr


def test_the_next_approver_sees_all_of_an_edit_but_its_secrets(driven, registry, sqlite_url, ann):
    @registry.tool(require_approval=Approvers(2))
    def connect(login: Login): ...

    executor = driven(registry, store=sqlite_url, tenant="main")
    id = executor.ask("connect", ann, login={"host": "good", "pin": "1"}).approval_id
    edited = executor.approve(id, {"login": {"host": "evil", "pin": "2"}}, by="sue")
    assert edited.arguments == {"login": {"host": "evil", "pin": "**********"}}
    assert executor.record(id).log[1].details["after"] == edited.arguments
    with pytest.raises(ApprovalError, match="has changed"):
        executor.deny(id, version=1)
    assert executor.deny(id, version=2).status == "denied"


def test_an_approval_that_is_passed_whole_counts_only_for_its_version(driven, registry, sqlite_url, ann):
    registry.wrap(lambda cents=0: cents, name="pay", require_approval=Approvers(2))
    executor = driven(registry, store=sqlite_url, tenant="main")
    seen = executor.approval(executor.ask("pay", ann, cents=90).approval_id)
    executor.approve(seen, {"cents": 9_000_000}, by="eve")
    with pytest.raises(ApprovalError, match="has changed"):
        executor.approve(seen, by="bob")
