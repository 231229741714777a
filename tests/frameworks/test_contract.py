"""What holds in every framework, tried through its real agent loop."""

import json
import threading
import time

import pytest

from tests.frameworks.harnesses import HARNESSES, Call, LangGraph, OpenAIAgents, Signed
from toolrail import (
    Approvers,
    Budget,
    Executor,
    Guard,
    Media,
    NeedsApproval,
    Registry,
    StoreError,
    ToolContext,
    ToolDefinitionError,
    code_mode,
)
from toolrail.stores import MemoryStore

REFUND = Call("c1", "refund", {"invoice": "A"})


@pytest.fixture(params=HARNESSES)
def framework(request):
    return request.param


def statuses(executor):
    return [approval.status for approval in executor.pausable.approvals_sync(None)]


def decide_all(agent, run, decisions):
    """Answer by invoice until nobody is asked, since a framework may ask one question at a time."""
    while run.waiting:
        run = agent.resume(run, *(decisions[arguments["invoice"]] for _, arguments in run.waiting))
    return run


def test_hidden_arguments_stay_hidden(framework, desk):
    script = [[Call("c1", "delete", {"path": "a", "api_key": "mine"}), Call("c2", "delete", {"path": "b"})]]
    agent = framework(Executor(desk.registry), script)
    run = agent.run()
    assert list(agent.shown["delete"]["properties"]) == ["path", "dry_run"]
    assert desk.ran == [("delete", "b")]
    assert json.loads(run.answers["c2"]) == {"deleted": "b", "dry_run": False}
    assert "sk-live" not in str([agent.shown, run.answers])


def test_wrong_arguments_are_refused_however_often(framework, desk):
    wrong = [{"path": "a", "dryrun": True}, {"path": "a", "dry_run": 3}, {}]
    script = [[Call(f"c{n}", "delete", arguments)] for n, arguments in enumerate(wrong)]
    run = framework(Executor(desk.registry), [*script, [Call("c3", "pay", {"amount": True})]]).run()
    assert desk.ran == run.waiting == []
    assert "dry_run" in run.answers["c0"]
    assert all("Invalid arguments" in run.answers[f"c{n}"] for n in range(4))


def test_no_argument_name_is_taken_by_the_framework(framework, registry):
    names = ["self", "config", "run_manager", "callbacks", "runtime", "ctx", "tool_call_id", "arguments"]
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    registry.wrap_schema("echo", "Echo.", schema, lambda **given: given)
    arguments = {name: name.upper() for name in names}
    run = framework(Executor(registry), [[Call("c1", "echo", arguments)]]).run()
    assert json.loads(run.answers["c1"]) == arguments


def test_each_run_has_its_own_budget(framework, desk):
    script = [[Call(f"c{turn}{n}", "delete", {"path": "a"}) for n in range(4)] for turn in range(2)]
    agent = framework(Executor(desk.registry, budget=Budget(calls=3)), script)
    shared = ToolContext(user="ann")
    for total in (3, 6):
        assert sum("budget" in text for text in agent.run(shared).answers.values()) == 5
        assert len(desk.ran) == total


@pytest.mark.parametrize("decision", [True, "no"])
def test_the_budget_holds_across_a_pause(framework, desk, sqlite_url, decision):
    deletes = [[Call(f"d{n}", "delete", {"path": str(n)})] for n in range(4)]
    script = [deletes[0], [REFUND], *deletes[1:]]
    first, second = (
        Executor(desk.registry, store=sqlite_url, tenant="main", budget=Budget(calls=3)) for _ in range(2)
    )
    framework(second, script).resume(framework(first, script).run(), decision)
    assert len(desk.ran) == 3


def test_an_approved_call_resumed_twice_runs_once(framework, desk):
    agent = framework(Executor(desk.registry), [[REFUND]])
    paused = agent.run()
    assert [(name, arguments["invoice"]) for name, arguments in paused.waiting] == [("refund", "A")]
    assert desk.ran == []
    for _ in range(3):
        assert agent.resume(paused, True).answers == {"c1": "refunded A"}
    assert desk.ran == [("refund", "A")]


def test_fresh_executors_on_one_store_run_it_once(framework, desk, sqlite_url):
    def fresh():
        return framework(Executor(desk.registry, store=sqlite_url, tenant="main"), [[REFUND]])

    paused = fresh().run()
    for _ in range(2):
        assert fresh().resume(paused, True).answers == {"c1": "refunded A"}
    assert desk.ran == [("refund", "A")]


def test_an_executor_that_lost_its_memory_runs_nothing(framework, desk):
    paused = framework(Executor(desk.registry), [[REFUND]]).run()
    run = framework(Executor(desk.registry), [[REFUND]]).resume(paused, True)
    assert desk.ran == []
    assert run.waiting or "in the store" in run.answers["c1"]


def test_an_approval_does_not_let_a_second_equal_call_through(framework, desk):
    agent = framework(Executor(desk.registry), [[REFUND], [REFUND._replace(id="c2")]])
    first = agent.run()
    second = agent.resume(first, True)
    assert len(second.waiting) == len(desk.ran) == 1
    again = agent.resume(first, True)
    assert len(again.waiting) == len(desk.ran) == 1
    agent.resume(again, True)
    assert len(desk.ran) == 2


def test_an_old_approval_does_not_reach_another_conversation(framework, desk):
    agent = framework(Executor(desk.registry), [[REFUND]])
    first = agent.run()
    agent.resume(first, True)
    assert agent.run().waiting
    agent.resume(first, True)
    assert len(desk.ran) == 1


def test_each_call_of_a_turn_gets_its_own_decision(framework, desk):
    executor = Executor(desk.registry)
    agent = framework(executor, [[Call(f"c{name}", "refund", {"invoice": name}) for name in "ABC"]])
    run = decide_all(agent, agent.run(), {"A": True, "B": "too late", "C": True})
    assert desk.ran == [("refund", "A"), ("refund", "C")]
    assert "too late" in run.answers["cB"]
    assert sorted(statuses(executor)) == ["denied", "done", "done"]


def test_equal_calls_of_a_turn_are_not_told_of_runs_that_never_were(framework, desk):
    agent = framework(Executor(desk.registry), [[REFUND, REFUND._replace(id="c2")]])
    run = decide_all(agent, agent.run(), {"A": True})
    assert sum(text == "refunded A" for text in run.answers.values()) == len(desk.ran) >= 1


def approve_all(agent, run):
    while run.waiting:
        run = agent.resume(run, *[True] * len(run.waiting))
    return run


def test_the_neighbours_of_a_paused_call_run_once_and_in_order(framework, desk, sqlite_url):
    before = [Call("c0", "pay", {"amount": 1}), Call("d0", "delete", {"path": "a"})]
    after = [
        Call("d1", "delete", {"path": "b"}),
        Call("c2", "pay", {"amount": 5}),
        Call("c3", "close_books", {}),
    ]
    script = [[*before, REFUND, *after], [Call("d2", "delete", {"path": "c"})]]

    def fresh():
        return framework(Executor(desk.registry, store=sqlite_url, tenant="main"), script)

    paused = fresh().run()
    assert desk.ran == [("pay", 1), ("delete", "a")]
    assert approve_all(fresh(), paused).answers["c2"] == "paid 5"
    assert desk.ran[2:] == [("refund", "A"), ("delete", "b"), ("pay", 5), ("close_books",), ("delete", "c")]
    script.pop()
    approve_all(fresh(), paused)
    assert len(desk.ran) == 7


@pytest.mark.parametrize("route", ["framework", "store", "approver"])
def test_a_denial_stops_the_later_calls_of_its_message(framework, desk, route):
    desk.registry.wrap(lambda: desk.ran.append("look"), name="look", idempotent=True)
    later = [Call("c2", "delete", {"path": "a"}), Call("c3", "look", {}), Call("c4", "close_books", {})]
    approver = (lambda approval: approval.tool != "refund") if route == "approver" else None
    executor = Executor(desk.registry, approver=approver)
    agent = framework(executor, [[REFUND, *later], [Call("c5", "delete", {"path": "b"})]])
    run = agent.run()
    if route == "store":
        executor.pausable.deny_sync(executor.pausable.approvals_sync(tool="refund")[0].id)
    if route != "approver":
        run = agent.resume(run, *(name != "refund" or route == "store" or "no" for name, _ in run.waiting))
    assert (run.waiting, desk.ran) == ([], ["look", ("close_books",), ("delete", "b")])
    assert "an earlier call of this reply was not approved" in run.answers["c2"]


def test_one_pause_asks_about_the_whole_message(framework, desk):
    agent = framework(Executor(desk.registry), [[Call(f"c{n}", "refund", {"invoice": n}) for n in "ABC"]])
    paused = agent.run()
    assert [arguments["invoice"] for _, arguments in paused.waiting] == list("ABC")
    assert agent.resume(paused, True, True, True).waiting == []
    assert desk.ran == [("refund", n) for n in "ABC"]


def test_every_call_is_in_the_history_once(framework, desk, sqlite_url):
    executor = Executor(desk.registry, store=sqlite_url, tenant="main")
    calls = [
        Call("c0", "delete", {"path": "a"}),
        Call("w", "delete", {}),
        REFUND,
        Call("c2", "pay", {"amount": 1}),
    ]
    agent = framework(executor, [calls])
    paused = agent.run(ToolContext(user="ann"))
    for _ in range(2):
        agent.resume(paused, *[True] * len(paused.waiting), given=ToolContext(user="ann"))
    history = sorted((record.call_id, record.status) for record in executor.history_sync(user="ann"))
    assert history == [("c0", "ok"), ("c1", "ok"), ("c2", "ok"), ("w", "error")]
    assert len(desk.ran) == 3


def test_a_yes_with_no_name_does_not_satisfy_approvers(framework, desk):
    desk.registry.wrap(desk.refund, name="wire", require_approval=Approvers(count=2, roles="finance"))
    executor = Executor(desk.registry).pausable
    agent = framework(executor, [[REFUND._replace(name="wire")]])
    paused = agent.run()
    run = agent.resume(paused, True)
    [approval] = executor.approvals_sync()
    assert (desk.ran, approval.approved_by) == ([], ())
    if framework is OpenAIAgents:  # whose answers carry no name
        assert "waiting for a person's approval" in run.answers["c1"]
        for name in "ann", "bob":
            executor.approve_sync(approval.id, by=name, roles="finance")
        agent.resume(paused, True)
    else:
        for name, role in ("ann", "finance"), ("ann", "finance"), ("cy", "sales"), ("bob", "finance"):
            assert desk.ran == []
            run = agent.resume(run, Signed(True, name, [role]))
    assert (desk.ran, executor.approval_sync(approval.id).approved_by) == ([("refund", "A")], ("ann", "bob"))


def test_a_yes_does_not_cover_an_edit_that_was_made_since(framework, desk):
    desk.registry.wrap(desk.refund, name="wire", require_approval=Approvers(count=2))
    executor = Executor(desk.registry).pausable
    agent = framework(executor, [[REFUND._replace(name="wire")]])
    paused = agent.run()
    [approval] = executor.approvals_sync()
    executor.approve_sync(approval.id, {"invoice": "Z"}, by="ann")
    run = agent.resume(paused, True if framework is OpenAIAgents else Signed(True, "bob"))
    assert desk.ran == []
    if framework is not OpenAIAgents:
        agent.resume(run, Signed(True, "bob"))
        assert desk.ran == [("refund", "Z")]


def test_a_no_in_the_framework_beats_a_yes_in_the_store(framework, desk):
    executor = Executor(desk.registry).pausable
    agent = framework(executor, [[REFUND]])
    paused = agent.run()
    executor.approve_sync(executor.approvals_sync()[0].id)
    agent.resume(paused, "no")
    assert (desk.ran, statuses(executor)) == ([], ["denied"])


def test_a_guard_can_pause_calls_that_overlap(framework, desk):
    desk.registry.wrap(lambda n: desk.ran.append(n), name="note", parallel_safe=True, idempotent=True)
    executor = Executor(desk.registry, guards=lambda call: NeedsApproval("It looks odd."))
    agent = framework(executor, [[Call(f"c{n}", "note", {"n": n}) for n in range(3)]])
    paused = agent.run()
    assert (len(paused.waiting), desk.ran) == (3, [])
    agent.resume(paused, True, "no", True)
    assert sorted(desk.ran) == [0, 2]


def test_what_is_trusted_reaches_the_tool(framework, registry):
    @registry.tool(require_approval=True)
    def show(ctx: ToolContext):
        return list(ctx.trusted)

    agent, given = framework(Executor(registry), [[Call("c1", "show", {})]]), ToolContext(trusted=["a@b.c"])
    assert agent.resume(agent.run(given), True, given=given).answers == {"c1": '["a@b.c"]'}


def test_a_wrong_call_behind_a_paused_one_is_refused_without_a_question(framework, desk):
    agent = framework(Executor(desk.registry), [[REFUND, Call("c2", "delete", {"pth": "a"})]])
    assert "Invalid arguments" in agent.resume(agent.run(), True).answers["c2"]


def test_an_answer_does_not_cover_arguments_that_have_changed_since(framework, sqlite_url):
    paid = []

    def deployed(default):
        def pay(cents: int = default):
            paid.append(cents)

        registry = Registry()
        registry.wrap(pay, require_approval=True)
        return framework(Executor(registry, store=sqlite_url, tenant="main"), [[Call("c1", "pay", {})]])

    paused = deployed(1).run()
    for _ in range(3):
        again = deployed(9000).resume(paused, True)
    assert paid == []
    if framework is OpenAIAgents:  # which pauses only before a tool starts
        assert "waiting for a person's approval" in again.answers["c1"]
    else:
        deployed(9000).resume(again, True)
        assert paid == [9000]


def test_a_denial_is_recorded_and_final(framework, desk):
    executor = Executor(desk.registry)
    agent = framework(executor, [[REFUND]])
    paused = agent.run()
    assert "not this one" in agent.resume(paused, "not this one").answers["c1"]
    [approval] = executor.pausable.approvals_sync(None)
    assert (approval.status, approval.reason) == ("denied", "not this one")
    assert "denied" in agent.resume(paused, True).answers["c1"]
    assert desk.ran == []
    assert agent.run().waiting, "an equal call asks anew"


def test_a_denial_in_the_store_beats_an_approval_in_the_framework(framework, desk, sqlite_url):
    executor = Executor(desk.registry, store=sqlite_url, tenant="main")
    agent = framework(executor, [[REFUND]])
    paused = agent.run()
    executor.deny_sync(executor.approvals_sync()[0].id, "fraud")
    assert "fraud" in agent.resume(paused, True).answers["c1"]
    assert desk.ran == []


def test_another_user_cannot_resume(framework, desk):
    executor = Executor(desk.registry)
    agent = framework(executor, [[REFUND]])
    paused = agent.run(ToolContext(user="ann"))
    assert "another user" in agent.resume(paused, True, given=ToolContext(user="bob")).answers["c1"]
    assert (desk.ran, statuses(executor)) == ([], ["pending"])
    assert agent.resume(paused, True, given=ToolContext(user="ann")).answers["c1"] == "refunded A"


def test_edited_arguments_stand_in_place_of_the_old(framework, desk):
    executor, decision = Executor(desk.registry), {"invoice": "B"}
    agent = framework(executor, [[Call("c1", "refund", {"invoice": "A", "notify": True})]])
    paused = agent.run()
    if framework is OpenAIAgents:  # which has no edits, so they are made in the store
        [approval] = executor.pausable.approvals_sync()
        executor.pausable.approve_sync(approval.id, {"invoice": "B", "notify": False})
        decision = True
    for _ in range(2):
        text = agent.resume(paused, decision).answers["c1"]
        assert text.startswith("An approver changed the arguments") and text.endswith("refunded B")
    assert desk.ran == [("refund", "B")]


def test_a_rule_decides_who_is_asked(framework, desk):
    script = [[Call("c1", "pay", {"amount": 5})], [Call("c2", "pay", {"amount": 500})]]
    run = framework(Executor(desk.registry), script).run()
    assert (desk.ran, len(run.waiting)) == ([("pay", 5)], 1)


def test_a_call_with_no_arguments_is_approved_once(framework, desk):
    agent = framework(Executor(desk.registry), [[Call("c1", "close_books", "")]])
    paused = agent.run()
    for _ in range(2):
        assert agent.resume(paused, True).answers == {"c1": "closed"}
    assert desk.ran == [("close_books",)]


def test_an_approver_decides_without_a_pause(framework, desk):
    run = framework(Executor(desk.registry, approver=lambda _: True), [[REFUND]]).run()
    assert (run.waiting, run.answers) == ([], {"c1": "refunded A"})


def test_a_store_that_fails_blocks_the_call(framework, desk):
    class Broken(MemoryStore):
        def get_call(self, id):
            raise StoreError("the disk is gone")

    run = framework(Executor(desk.registry, store=Broken(), tenant="main"), [[REFUND]]).run()
    assert "store is unavailable" in run.answers["c1"]
    assert desk.ran == []


def test_a_crash_keeps_its_text(framework, registry):
    @registry.tool
    def crash():
        raise RuntimeError("password=hunter2")

    run = framework(Executor(registry), [[Call("c1", "crash", {})]]).run()
    assert "internal error" in run.answers["c1"]
    assert "hunter2" not in str(run.answers)


def test_a_context_that_crashes_keeps_its_text(framework, desk):
    def context(native):
        raise RuntimeError("password=hunter2")

    with pytest.raises(Exception, match="context= raised RuntimeError") as raised:
        framework(Executor(desk.registry), [[REFUND]], context=context).run()
    assert "hunter2" not in str(raised.value)


def test_a_tenant_that_cannot_be_found_denies(framework, desk):
    agent = framework(Executor(desk.registry, tenant=lambda ctx: ctx.state["tenant"]), [[REFUND]])
    run = agent.resume(agent.run({"tenant": "acme"}), True, given={"other": 1})
    assert "tenant could not be worked out" in run.answers["c1"]
    assert desk.ran == []


def test_the_model_reads_the_guarded_result(framework, desk):
    executor = Executor(desk.registry, guards=Guard(redact=lambda text: text.replace("secret", "*")))
    run = framework(executor, [[Call("c1", "delete", {"path": "a secret"})]]).run()
    assert "deleted" in run.answers["c1"] and "secret" not in run.answers["c1"]


def test_calls_run_alone_and_in_order(framework, registry, sqlite_url):
    log = []

    @registry.tool
    def step(n: int):
        log.append(n)
        time.sleep(0.001)
        log.append(n)

    executor = Executor(registry, store=sqlite_url, tenant="main", budget=Budget(calls=99))
    framework(executor, [[Call(f"c{n}", "step", {"n": n}) for n in range(20)]]).run()
    assert log == [n for n in range(20) for _ in range(2)]


def test_parallel_safe_calls_overlap(framework, registry):
    both = threading.Barrier(2, timeout=10)
    registry.wrap(lambda: both.wait(), name="meet", parallel_safe=True)
    run = framework(Executor(registry), [[Call("c1", "meet", {}), Call("c2", "meet", {})]]).run()
    assert sorted(run.answers.values()) == ["0", "1"]


def test_a_caller_sees_and_calls_only_its_own_tools(framework, desk):
    executor = Executor(desk.registry, visible=lambda spec, ctx: spec.name != "delete" or ctx.user == "root")
    agent = framework(executor, [])
    agent.run(ToolContext(user="ann"))
    assert sorted(agent.shown) == ["close_books", "pay", "refund"]
    agent.script = [[Call("c1", "delete", {"path": "a"})]]
    agent.run(ToolContext(user="root"))
    assert "delete" in agent.shown or issubclass(framework, LangGraph)  # which binds its tools once
    if framework is not OpenAIAgents:  # which ends the run when a tool is unknown
        agent.run(ToolContext(user="ann"))
    assert desk.ran == [("delete", "a")]


def test_the_context_reaches_the_tool(framework, registry):
    @registry.tool
    def who(ctx: ToolContext):
        return [ctx.user, ctx.state, bool(ctx.run_id)]

    def answer(given, **options):
        run = framework(Executor(registry), [[Call("c1", "who", {})]], **options).run(given)
        return json.loads(run.answers["c1"])

    def own(native):
        given = native.deps if hasattr(native, "deps") else native.context
        return ToolContext(user=given["name"])

    assert answer({"tenant": "acme"}) == [None, {"tenant": "acme"}, True]
    assert answer(7) == [None, {"context": 7}, True]
    assert answer({"name": "ann"}, context=own) == ["ann", {}, True]


def test_media_take_the_frameworks_own_form(framework, registry):
    @registry.tool
    def report():
        return [Media(b"PNG", "image/png"), Media(b"PDF", "application/pdf"), Media(b"a,b", "text/csv")]

    text, image, file = framework(Executor(registry), [[Call("c1", "report", {})]]).run().answers["c1"]
    assert "a,b" in str(text)
    assert "image/png" in str(image) and ("UE5H" in str(image) or image.data == b"PNG")
    assert "application/pdf" in str(file)


def test_a_registry_is_not_an_executor(framework, registry):
    with pytest.raises(ToolDefinitionError, match=r"Pass Executor\(registry\)"):
        framework(registry, [])


def test_a_tool_that_pauses_twice_needs_two_answers(framework, desk, sqlite_url):
    program = Call("c1", "run_python", {"code": "refund(invoice='A')\nrefund(invoice='B')"})
    executor = code_mode(Executor(desk.registry, store=sqlite_url, tenant="main"))
    agent = framework(executor, [[program]])
    first = agent.run()
    if framework is OpenAIAgents:  # which pauses only before a tool starts, so the executor finishes it
        assert first.waiting == desk.ran == []
        assert "paused" in first.answers["c1"]
        for count in (1, 2):
            [approval] = executor.approvals_sync()
            executor.approve_sync(approval.id)
            executor.resume_sync(approval.id)
            assert desk.ran == [("refund", "A"), ("refund", "B")][:count]
        return
    for _ in range(2):
        second = agent.resume(first, True)
        assert (len(second.waiting), desk.ran) == (1, [("refund", "A")])
    assert agent.resume(second, True).waiting == []
    assert desk.ran == [("refund", "A"), ("refund", "B")]


def test_a_destination_that_the_user_named_needs_no_approval(framework, registry):
    sent = []
    registry.wrap(lambda to: sent.append(to), name="mail", destinations="to")
    script = [[Call(f"c{n}", "mail", {"to": to})] for n, to in enumerate(["ann@a.org", "eve@b.org"])]
    run = framework(Executor(registry), script).run(ToolContext(trusted=["Write to ann@a.org"]))
    assert (sent, run.waiting) == (["ann@a.org"], [("mail", {"to": "eve@b.org"})])
