import threading
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
from pydantic import SecretStr

from tests.probes import anthropic_reply, at_once, eventually
from toolrail import ApprovalError, Budget, CallDenied, Guard, NeedsApproval, StoreError, ToolContext
from toolrail.stores import CallQuery, SQLiteStore, open_store


@pytest.fixture
def make(driven, tools, sqlite_url):
    return partial(driven, tools, store=sqlite_url, tenant="main")


REPLY = anthropic_reply(
    ("note", {"text": "before"}),
    ("missing", {}),
    ("refund", {"cents": 1}),
    ("note", {"text": "between"}),
    ("refund", {"cents": 2}),
)


def statuses(turn):
    return [result.status for result in turn.results]


def test_a_paused_turn_resumes_in_order_and_repeats_nothing(make, ann, paid):
    turn = make().answer("anthropic", REPLY, ann)
    assert (statuses(turn), paid) == (["ok", "error", "pending", "pending", "pending"], ["before"])
    first, second = (result.approval_id for result in turn.pending)
    assert [approval.id for approval in make().approvals(None)] == [first, second]

    make().approve(second)
    assert (len(make().resume_turn(turn.id, ann).pending), paid) == (1, ["before"])

    make().approve(first)
    for resumed in at_once(*[partial(make().resume_turn, turn, ann)] * 3):
        assert (statuses(resumed), resumed.id) == (["ok", "error", "ok", "ok", "ok"], None)
        echo, answers = resumed.messages
        assert echo == turn.messages[0]
        assert [block["tool_use_id"] for block in answers["content"]] == ["t0", "t1", "t2", "t3", "t4"]
        assert answers["content"][:2] == turn.messages[1]["content"][:2]
    assert paid == ["before", ("acme", 1, "none"), "between", ("acme", 2, "none")]


@pytest.mark.parametrize(
    "other", [{"user": "bob"}, {"run_id": "other"}, {"state": {"tenant": "globex"}}, {"state": {}}]
)
def test_another_caller_cannot_resume_any_of_it(make, ann, paid, other):
    turn = make().answer("anthropic", REPLY, ann)
    for result in turn.pending:
        make().deny(result.approval_id)
    with pytest.raises(ApprovalError, match="another user"):
        make().resume_turn(turn.id, replace(ann, **other))
    assert paid == ["before"]
    assert statuses(make().resume_turn(turn.id, ann)) == ["ok", "error", "denied", "denied", "denied"]


def test_finished_calls_pass_the_guards_once_more_and_not_twice(make, ann):
    guard = Guard(after=lambda call, output: f"<{output}>", names="note")
    turn = make(guards=guard).answer("anthropic", REPLY, ann)
    assert make(guards=guard).resume_turn(turn, ann).results[0].text == "<noted before>"


def test_a_held_call_that_has_come_to_need_approval_asks_for_it(make, tools, ann, paid):
    tools.wrap(tools.get("note"), name="risky", require_approval=lambda args, ctx: bool(paid))
    turn = make().answer(
        "anthropic", anthropic_reply(("refund", {"cents": 1}), ("risky", {"text": "x"})), ann
    )
    make().approve(turn.pending[0].approval_id)
    turn = make().resume_turn(turn, ann)
    assert (statuses(turn), len(paid)) == (["ok", "pending"], 1)
    make().approve(turn.pending[0].approval_id)
    assert (statuses(make().resume_turn(turn, ann)), paid[1:]) == (["ok", "ok"], ["x"])


def test_equal_calls_of_one_turn_run_once_and_say_so(make, ann, paid):
    turn = make().answer("anthropic", anthropic_reply(*[("refund", {"cents": 1})] * 2), ann)
    for result in turn.pending:
        make().approve(result.approval_id)
    assert "ran only once" in make().resume_turn(turn, ann).results[1].text
    assert len(paid) == 1


@pytest.mark.parametrize(("is_approved_first", "order"), [(False, (0, 1)), (False, (1, 0)), (True, (1, 0))])
def test_a_reply_that_shares_an_approval_shares_the_calls_after_it(make, ann, paid, is_approved_first, order):
    refund, note, other = ("refund", {"cents": 1}), ("note", {"text": "sent"}), ("note", {"text": "other"})
    turn = make().answer("anthropic", anthropic_reply(refund, note, note) | {"id": "msg_1"}, ann)
    again = partial(
        make().answer, "anthropic", anthropic_reply(refund, other, note, note) | {"id": "msg_2"}, ann
    )
    if not is_approved_first:
        again = partial(make().resume_turn, again().id, ann)
    [approval] = make().approvals()
    make().approve(approval.id)
    ways = [partial(make().resume_turn, turn.id, ann), again]
    for way in order * 2:
        assert set(statuses(ways[way]())) == {"ok"}
    assert sorted(paid, key=str) == [("acme", 1, "none"), "other", "sent", "sent"]


def test_the_rest_of_a_paused_reply_can_be_sent_again(make, ann, paid):
    calls = [("refund", {"cents": 1}), ("refund", {"cents": 2}), ("note", {"text": "sent"})]
    turn = make().answer("anthropic", anthropic_reply(*calls) | {"id": "msg_1"}, ann)
    for result in turn.pending:
        make().approve(result.approval_id)
    assert (
        statuses(make().answer("anthropic", anthropic_reply(*calls[1:]) | {"id": "msg_2"}, ann)) == ["ok"] * 2
    )
    assert (statuses(make().resume_turn(turn.id, ann)), len(paid)) == (["ok"] * 3, 3)


def test_a_reply_that_shares_two_turns_approvals_shares_one_call_after_them(make, ann, paid):
    one, two, three = (("refund", {"cents": cents}) for cents in (1, 2, 3))
    note = ("note", {"text": "sent"})
    replies = [(one,), (two, note), (one, two, note), (one, three, note)]
    turns = [
        make().answer("anthropic", anthropic_reply(*calls) | {"id": f"m{n}"}, ann)
        for n, calls in enumerate(replies)
    ]
    for approval in make().approvals():
        make().approve(approval.id)
    assert {status for turn in turns for status in statuses(make().resume_turn(turn.id, ann))} == {"ok"}
    assert paid.count("sent") == 1


def test_a_held_call_is_not_taken_by_an_equal_call_that_shares_no_approval(make, ann, paid):
    turn = make().answer("anthropic", anthropic_reply(("refund", {"cents": 1}), ("note", {"text": "x"})), ann)
    make().ask("note", ann, text="x")
    make().approve(turn.pending[0].approval_id)
    make().resume_turn(turn.id, ann)
    assert paid == ["x", ("acme", 1, "none"), "x"]


def test_a_reply_that_joins_a_running_approval_shares_the_calls_after_it(
    driven, registry, sqlite_url, ann, paid
):
    started, joined = threading.Event(), threading.Event()

    @registry.tool(require_approval=True)
    def refund():
        started.set()
        joined.wait(30)

    registry.wrap(lambda: paid.append(1), name="pay")
    executor = driven(registry, store=sqlite_url, tenant="main")
    reply, ann = anthropic_reply(("refund", {}), ("pay", {})), replace(ann, run_id=None)
    turn = executor.answer("anthropic", reply | {"id": "msg_1"}, ann)
    executor.approve(turn.pending[0].approval_id)

    def resend():
        started.wait(30)
        return executor.answer("anthropic", reply | {"id": "msg_2"}, ann)

    def release():
        approval_id = turn.pending[0].approval_id
        eventually(lambda: any(approval_id in row.body for row in _aliases(sqlite_url)))
        joined.set()

    turns = at_once(partial(executor.resume_turn, turn.id, ann), resend, release)[:2]
    assert (list(map(statuses, turns)), paid) == ([["ok", "ok"]] * 2, [1])


def _aliases(url):
    with closing(open_store(url)) as store:
        return [row for row in store.find_calls(CallQuery(tool="refund")) if row.status is None]


def test_a_turn_that_is_not_paused_cannot_be_resumed(make, ann):
    for turn in make().answer("anthropic", anthropic_reply(("note", {"text": "x"})), ann), "missing":
        with pytest.raises(ApprovalError):
            make().resume_turn(turn, ann)


@pytest.mark.parametrize("settings", [{}, {"tenant": lambda ctx: ctx.state["tenant"]}])
def test_hiding_the_tool_does_not_open_the_turn_to_another_tenant(make, ann, settings):
    executor = make(visible=lambda spec, ctx: ctx.state["tenant"] == "acme", **settings)
    turn = executor.answer("anthropic", REPLY, ann)
    with pytest.raises(ApprovalError, match="another user"):
        executor.resume_turn(turn, replace(ann, state={"tenant": "globex"}))


def test_tools_may_write_to_the_state_of_a_turn_that_pauses(make, tools, ann):
    @tools.tool
    def remember(key: str, ctx: ToolContext):
        ctx.state[key] = True

    calls = [("remember", {"key": key}) for key in "abc"]
    turn = make().answer("anthropic", anthropic_reply(calls[0], ("refund", {"cents": 1}), *calls[1:]), ann)
    make().approve(turn.pending[0].approval_id)
    assert statuses(make().resume_turn(turn, replace(ann, state={"tenant": "acme"}))) == ["ok"] * 4


def test_a_held_call_that_was_refused_stays_refused(make, ann, paid):
    turn = make().answer("anthropic", anthropic_reply(("refund", {"cents": 1}), ("note", {"text": "x"})), ann)
    make().approve(turn.pending[0].approval_id)
    assert statuses(make(budget=Budget(calls=1)).resume_turn(turn, ann)) == ["ok", "denied"]
    assert (statuses(make().resume_turn(turn, ann)), len(paid)) == (["ok", "denied"], 1)


def test_a_long_result_is_stored_whole(make, tools, ann):
    tools.wrap(lambda: list(range(500)), name="rows")
    executor = make(max_result_chars=200)
    turn = executor.answer("anthropic", anthropic_reply(("rows", {}), ("refund", {"cents": 1})), ann)
    again = executor.resume_turn(turn, ann).results[0]
    assert (again.output, again.text) == (list(range(500)), turn.results[0].text)


REFUND_AND_NOTE = anthropic_reply(("refund", {"cents": 1}), ("note", {"text": "We have refunded you"}))


@pytest.mark.parametrize("way", ["resume", "answer"])
@pytest.mark.parametrize("hindrance", ["hidden", "off", "blocked", "store"])
def test_a_held_call_never_runs_without_the_one_that_it_waited_for(
    make, ann, paid, monkeypatch, way, hindrance
):
    turn = make().answer("anthropic", REFUND_AND_NOTE, ann)
    settings = {
        "hidden": {"visible": lambda spec, ctx: spec.name != "refund"},
        "blocked": {"guards": lambda call: call.name != "refund"},
    }
    executor = make(**settings.get(hindrance, {}))
    (executor.deny if hindrance == "store" else executor.approve)(turn.pending[0].approval_id)
    if hindrance == "off":
        executor.disable("refund")
    if hindrance == "store":
        store = executor.executor.store  # not its class, which earlier tests' late writes also use
        write, failures = store.write_calls, [StoreError("down")]

        def fail_once(writes):
            if failures:
                raise failures.pop()
            return write(writes)

        monkeypatch.setattr(store, "write_calls", fail_once)
    again = (
        executor.resume_turn(turn, ann)
        if way == "resume"
        else executor.answer("anthropic", REFUND_AND_NOTE, ann)
    )
    assert (again.results[1].status, paid) == ("error" if hindrance == "store" else "denied", [])


@pytest.mark.parametrize(("asks", "expected"), [(True, ["pending", "pending"]), (False, ["ok", "ok"])])
def test_parallel_calls_overlap_once_no_guard_can_hold_them(
    driven, registry, sqlite_url, ann, asks, expected
):
    both = threading.Barrier(2, timeout=20)
    for name in "refund", "note":
        registry.wrap(lambda cents=0, text="": both.wait(), name=name, parallel_safe=True)

    def guard(call):
        return NeedsApproval("It is large.") if asks and call.name == "refund" else None

    executor = driven(registry, store=sqlite_url, tenant="main", guards=guard)
    assert statuses(executor.answer("anthropic", REFUND_AND_NOTE, ann)) == expected


@pytest.mark.parametrize("way", ["resume", "answer"])
def test_the_secret_of_an_invalid_call_goes_with_its_turn(make, tools, ann, way):
    @tools.tool
    def log_in(pin: SecretStr, tries: int): ...

    reply, executor = anthropic_reply(("log_in", {"pin": "hunter2"}), ("refund", {"cents": 1})), make()
    turn = executor.answer("anthropic", reply, ann)
    executor.approve(turn.pending[0].approval_id)
    executor.resume_turn(turn, ann) if way == "resume" else executor.answer("anthropic", reply, ann)
    assert list(executor.executor.store.scan("turn:")) == []


def test_a_turn_is_pruned_with_its_calls(clock, make, ann):
    executor = make()
    turn = executor.answer("anthropic", REFUND_AND_NOTE, ann)
    executor.prune(0)
    assert [key for key, _ in executor.executor.store.scan("turn:")] == [f"turn:{turn.id}"]
    clock.advance(2 * 86_400)
    executor.prune(0)
    assert list(executor.executor.store.scan("turn:")) == []


def test_a_blink_of_the_store_closes_no_held_call(make, ann, paid, monkeypatch):
    turn, read = make().answer("anthropic", REFUND_AND_NOTE, ann), SQLiteStore.get_call

    def fail_once(store, id):
        monkeypatch.setattr(SQLiteStore, "get_call", read)
        raise StoreError("down")

    monkeypatch.setattr(SQLiteStore, "get_call", fail_once)
    assert (statuses(make().answer("anthropic", REFUND_AND_NOTE, ann)), paid) == (["error", "error"], [])
    make().approve(make().approval(turn.pending[0].approval_id))
    assert statuses(make().answer("anthropic", REFUND_AND_NOTE, ann)) == ["ok", "ok"]


def test_a_parallel_call_waits_to_see_that_an_approved_one_runs(driven, registry, ann, paid):
    async def refuse(call, proceed):
        if call.name == "refund":
            await call.runtime.sleep(0.05)
            raise CallDenied("Not today.")
        return await proceed()

    registry.wrap(lambda cents=0: None, name="refund", parallel_safe=True, require_approval=True)
    registry.wrap(lambda text="": paid.append(text), name="note", parallel_safe=True)
    executor = driven(registry, approver=lambda approval: True, policies=[refuse])
    assert (statuses(executor.answer("anthropic", REFUND_AND_NOTE, ann)), paid) == (["denied", "denied"], [])
