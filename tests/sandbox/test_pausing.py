"""A program that waits for approval."""

import base64
import json
import pickle
import subprocess
import sys
import time
import zlib
from pathlib import Path

import pytest

from tests.conftest import Driven
from tests.probes import anthropic_reply
from tests.providers.dialects import DIALECTS, calls
from tests.sandbox.bank import ANN, bank, log
from toolrail import (
    ApprovalError,
    Decision,
    Executor,
    Guard,
    Registry,
    SandboxLimits,
    StoreError,
    ToolCall,
    ToolContext,
    code_mode,
)
from toolrail.sandbox._code_mode.checkpoint import FORMAT, Checkpoints
from toolrail.stores import CallWrite

REFUND = "total = look_up(3)['total']\nprint('before')\nanswer = refund(total)\nlook_up(4)\nanswer"
REFUNDED = {"result": "refunded 30", "printed": "before\n"}


@pytest.fixture(params=["sync", "async"])
def fresh(request, tmp_path):
    """Each executor is a new one, which has only the store in common with the last."""
    return lambda **settings: Driven(bank(tmp_path, **settings), request.param)


def start(executor, code):
    return executor.ask("run_python", ANN, code=code)


def approve_all(fresh, result, **settings):
    asked = []
    while result.status == "pending":
        asked.append(fresh().approve(result.approval_id).arguments)
        result = fresh(**settings).resume(result.approval_id, ANN)
    return result, asked


def resumers(folder, approval_id, count):
    command = [sys.executable, "-m", "tests.sandbox.bank", str(folder), approval_id]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) for _ in range(count)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    outputs = []
    for racer in racers:
        with racer:
            outputs.append(json.loads(racer.stdout.read() or "null"))
    return outputs


def test_goes_on_from_the_call_and_repeats_nothing(fresh, tmp_path):
    paused = start(fresh(), REFUND)
    [approval] = fresh().approvals()
    assert (paused.status, approval.tool, approval.arguments) == ("pending", "refund", {"amount": 30})
    assert fresh().resume(paused.approval_id, ANN).status == "pending"
    assert log(tmp_path) == ["look_up 3"]

    fresh().approve(paused.approval_id)
    assert [fresh().resume(paused.approval_id, ANN).output for _ in range(2)] == [REFUNDED] * 2
    assert log(tmp_path) == ["look_up 3", "refund 30", "look_up 4"]


def test_the_listed_id_resumes_the_program_too(fresh):
    start(fresh(), REFUND)
    [approval] = fresh().approvals()
    fresh().approve(approval.id)
    assert fresh().resume(approval.id, ANN).output == REFUNDED


def test_racing_processes_run_it_once(tmp_path):
    executor = Driven(bank(tmp_path), "sync")
    first = start(executor, "refund(1)\nlook_up(1)\nrefund(2)\nlook_up(2)")
    executor.approve(first.approval_id)
    [(status, second_id)] = {(status, id) for status, _, id in resumers(tmp_path, first.approval_id, 3)}
    assert status == "pending"
    executor.approve(second_id)
    assert [output for _, output, _ in resumers(tmp_path, second_id, 3)] == [{"result": {"total": 20}}] * 3
    assert log(tmp_path) == ["refund 1", "look_up 1", "refund 2", "look_up 2"]


def test_a_resumer_that_dies_is_not_followed_by_another(tmp_path, clock):
    executor = Driven(bank(tmp_path), "sync")
    paused = start(executor, "refund(1)\nlook_up(1)\npower_cut()")
    executor.approve(paused.approval_id)
    assert resumers(tmp_path, paused.approval_id, 1) == [None]
    clock.advance(10)
    assert executor.resume(paused.approval_id, ANN).status == "unknown"
    assert log(tmp_path) == ["refund 1", "look_up 1"]

    for unknown in executor.approvals("unknown"):
        executor.settle(unknown.id, ran=unknown.tool == "power_cut")
    assert executor.resume(paused.approval_id, ANN).status == "ok"  # it goes on from the pause again
    assert log(tmp_path) == ["refund 1", "look_up 1"]


def test_a_denial_is_an_exception_and_is_reported_though_caught(fresh, tmp_path):
    code = "try:\n    refund(5)\nexcept PermissionError as error:\n    why = str(error)\nrefund(1)\nwhy"
    paused = start(fresh(), code)
    fresh().deny(paused.approval_id, "too much")
    result, _ = approve_all(fresh, fresh().resume(paused.approval_id, ANN))
    assert "too much" in result.output["result"]
    assert result.output["denied"] == [result.output["result"]]
    assert log(tmp_path) == ["refund 1"]


def test_an_expiry_reaches_the_program(fresh, clock):
    paused = start(fresh(approval_ttl=100), REFUND)
    clock.advance(150)
    text = fresh().resume(paused.approval_id, ANN).text
    assert "PermissionError: refund was not run: its approval expired" in text
    assert "already run, and were not undone: look_up(invoice=3)." in text


def test_an_edit_applies_and_a_bad_one_keeps_the_program_waiting(fresh):
    paused = start(fresh(), REFUND)
    with pytest.raises(ApprovalError, match="do not fit"):
        fresh().approve(paused.approval_id, {"amount": "lots"})
    Executor(Registry(), store=fresh().executor.store).approve_sync(paused.approval_id, {"amount": "lots"})
    paused = fresh().resume(paused.approval_id, ANN)
    assert paused.status == "pending"
    fresh().approve(paused.approval_id, {"amount": 7})
    assert fresh().resume(paused.approval_id, ANN).output["result"] == "refunded 7"


@pytest.mark.parametrize(
    "code",
    [
        "[refund(1), look_up(1), refund(1), refund(2)]",
        "await asyncio.gather(refund(1), look_up(1), refund(1), refund(2))",
        "async def pay(n):\n    await asyncio.sleep(0.01)\n    return await refund(n)\n"
        "a = await asyncio.gather(pay(1))\nb = asyncio.create_task(look_up(1))\n"
        "[*a, await b, *await asyncio.gather(pay(1), pay(2))]",
        "a = asyncio.create_task(refund(1))\nb = await look_up(1)\n"
        "[await a, b, await refund(1), await refund(2)]",
    ],
)
def test_several_approvals_keep_their_order(fresh, tmp_path, code):
    result, asked = approve_all(fresh, start(fresh(), code))
    assert result.output == {"result": ["refunded 1", {"total": 10}, "refunded 1", "refunded 2"]}
    assert [arguments["amount"] for arguments in asked] == [1, 1, 2]
    assert log(tmp_path) == ["refund 1", "look_up 1", "refund 1", "refund 2"]


def test_overlapping_calls_are_asked_about_together(fresh, tmp_path):
    paused = start(fresh(), "await asyncio.gather(*[mail(to) for to in 'aba'])")
    assert sorted(fresh().approve(a.id).arguments["to"] for a in fresh().approvals()) == ["a", "a", "b"]
    result, asked = approve_all(fresh, fresh().resume(paused.approval_id, ANN))
    assert (result.output, asked) == ({"result": ["mailed a", "mailed b", "mailed a"]}, [])
    assert sorted(log(tmp_path)) == ["mail a", "mail a", "mail b"]


def test_any_of_the_calls_asked_about_together_resumes_the_program(fresh, tmp_path):
    start(fresh(), "await asyncio.gather(mail('a'), mail('b'))")
    ids = {approval.arguments["to"]: approval.id for approval in fresh().approvals()}
    fresh().approve(ids["b"])
    assert (fresh().resume(ids["b"], ANN).status, log(tmp_path)) == ("pending", [])
    fresh().approve(ids["a"])
    assert fresh().resume(ids["b"], ANN).output == {"result": ["mailed a", "mailed b"]}


@pytest.mark.parametrize("approver", [None, lambda approval: time.sleep(0.05) or True])
def test_calls_that_a_guard_makes_equal_each_run(fresh, tmp_path, approver):
    settings = {"guards": Guard(before=lambda call: {"to": "all"}, names="mail"), "approver": approver}
    paused = start(fresh(**settings), "await asyncio.gather(*[mail(to) for to in 'abc'])")
    assert approve_all(fresh, paused, **settings)[0].output == {"result": ["mailed all"] * 3}
    assert log(tmp_path) == ["mail all"] * 3


def test_a_program_that_is_sent_again_joins_its_paused_self(fresh, tmp_path):
    code = "look_up(1)\nrefund(1)\nrefund(2)\nlook_up(2)"
    result = start(fresh(), code)
    for _ in range(2):
        assert start(fresh(), code).approval_id == result.approval_id
        fresh().approve(result.approval_id)
        result = start(fresh(), code)
    assert (result.status, log(tmp_path)) == ("ok", ["look_up 1", "refund 1", "refund 2", "look_up 2"])

    afresh, bobs = start(fresh(), code), fresh().ask("run_python", ToolContext("r1", "bob"), code=code)
    assert afresh.approval_id != bobs.approval_id and log(tmp_path)[4:] == ["look_up 1"] * 2


def test_an_edit_that_a_guard_refuses_keeps_the_program_waiting(fresh):
    guard = Guard(before=lambda call: call.arguments["amount"] < 100, names="refund")
    paused = start(fresh(), REFUND)
    fresh().approve(paused.approval_id, {"amount": 500})
    paused = fresh(guards=guard).resume(paused.approval_id, ANN)
    assert approve_all(fresh, paused, guards=guard)[0].output == REFUNDED


def test_an_approved_call_keeps_arguments_that_json_cannot_hold(registry):
    registry.wrap(lambda value: repr(value), name="book", require_approval=True)
    executor = Driven(code_mode(Executor(registry, store="memory://")), "sync")
    paused = start(executor, "import decimal\nbook((decimal.Decimal('1.10'), {2}))")
    assert approve_all(lambda: executor, paused)[0].output == {"result": "(Decimal('1.10'), {2})"}


def test_a_store_that_fails_at_the_pause_hides_no_earlier_call(fresh, monkeypatch):
    def fail(self):
        raise StoreError("redis://secret is down")

    monkeypatch.setattr(Checkpoints, "_stored_key", fail)
    result = start(fresh(), REFUND)
    assert result.status == "error" and "look_up(invoice=3)" in result.text and "secret" not in result.text


def test_a_task_left_at_the_end_still_waits(fresh, tmp_path):
    result, _ = approve_all(
        fresh, start(fresh(), "for n in 1, 2:\n    asyncio.create_task(refund(n))\n'end'")
    )
    assert (result.output, log(tmp_path)) == ({"result": "end"}, ["refund 1", "refund 2"])


def test_queued_arguments_keep_their_types(fresh):
    value = "(datetime.date(2030, 1, 2), {1: b'x'}, {2}, decimal.Decimal('1.10'), 1j)"
    code = f"import datetime, decimal\nv = {value}\n[keep(v), (await asyncio.gather(refund(1), keep(v)))[1]]"
    before, after = approve_all(fresh, start(fresh(), code))[0].output["result"]
    assert before == after and "Decimal('1.10')" in after


BURN = "import time\nt = time.time()\nwhile time.time() - t < 0.3: pass\n"


@pytest.mark.parametrize(
    ("limits", "half", "notice"),
    [
        (SandboxLimits(calls=4), "look_up(1); look_up(2)\n", "limit of 4 tool calls"),
        (SandboxLimits(timeout=1.5), "import time\ntime.sleep(0.8)\n", "deadline"),
        (SandboxLimits(compute=0.5), BURN, "computing"),
        (SandboxLimits(output=5), "print('abc')\n", "3 more characters"),
        (
            SandboxLimits(memory=30 << 20),
            "held.append('x' * (26_000_000 if held else 7_000_000))\n",
            "MemoryError",
        ),
    ],
)
def test_limits_carry_over(fresh, limits, half, notice):
    paused = start(fresh(limits=limits), f"held = []\n{half}refund(1)\n{half}")
    assert paused.status == "pending"
    assert notice in approve_all(fresh, paused, limits=limits)[0].text


def test_only_its_own_caller_resumes_it(fresh, tmp_path):
    paused = start(fresh(), REFUND)
    fresh().approve(paused.approval_id)
    for ctx in ToolContext("r1", "bob"), ToolContext("r1", "ann", {"tenant": "other"}), None:
        assert fresh().resume(paused.approval_id, ctx).status == "denied"
    assert fresh().resume(paused.approval_id, ANN).output == REFUNDED


def stored_checkpoint(executor, approval_id, new=None):
    store = executor.executor.store
    row = store.get_call(executor.approval(approval_id).parent)
    body = json.loads(row.body)
    if new is not None:
        changed = row._replace(version=row.version + 1, body=json.dumps(body | {"checkpoint": new}))
        assert store.write_calls([CallWrite(changed)]) == [True]
    return body["checkpoint"]


def test_a_changed_or_foreign_snapshot_is_refused_and_uses_nothing_up(fresh, tmp_path):
    executor = fresh()
    code = "refund(1)\nrefund(2)"
    first, other = start(executor, code), start(executor, "refund(9)")
    earlier, foreign = (stored_checkpoint(executor, r.approval_id) for r in (first, other))
    executor.approve(first.approval_id)
    second = executor.resume(first.approval_id, ANN).approval_id
    executor.approve(second)
    genuine = stored_checkpoint(executor, second)
    flipped = genuine[:-20] + ("A" if genuine[-20] != "A" else "B") + genuine[-19:]
    for wrong in flipped, earlier, foreign, "", f"{FORMAT}:é:é", genuine.replace("monty-", "monty-0"):
        stored_checkpoint(executor, second, wrong)
        refused = executor.resume(second, ANN)
        assert (refused.status, log(tmp_path)) == ("denied", ["refund 1"])
        assert "was not resumed" in refused.text
    stored_checkpoint(executor, second, genuine)
    assert executor.resume(second, ANN).output == {"result": "refunded 2"}


def test_a_signing_key_must_match(fresh):
    paused = start(fresh(signing_key="k" * 16), REFUND)
    fresh().approve(paused.approval_id)
    assert fresh().resume(paused.approval_id, ANN).status == "denied"
    assert fresh(signing_key="k" * 16).resume(paused.approval_id, ANN).output == REFUNDED


def test_even_a_signed_checkpoint_builds_only_data():
    checkpoints = Checkpoints(None, b"k" * 16)
    body = base64.b64encode(zlib.compress(pickle.dumps(print))).decode()
    with pytest.raises(Exception, match="not data"):
        checkpoints.open(f"{FORMAT}:{checkpoints._signature(body, [])}:{body}", [])


def test_the_model_neither_reads_nor_gives_a_snapshot(fresh):
    paused = start(fresh(), REFUND)
    assert FORMAT not in paused.text and not paused.error.checkpoint
    genuine = stored_checkpoint(fresh(), paused.approval_id)
    assert fresh().ask("run_python", ANN, code=REFUND, checkpoint=genuine).status == "error"


@pytest.mark.parametrize("provider", DIALECTS)
def test_a_turn_resumes_across_several_pauses(fresh, tmp_path, provider):
    dialect = DIALECTS[provider]
    programs = ["refund(1)\nrefund(2)", "look_up(1)\nrefund(3)"]
    turn = fresh().answer(
        provider, dialect.reply(calls(*[("run_python", {"code": c}) for c in programs])), ANN
    )
    while turn.id:
        [pending] = turn.pending
        fresh().approve(pending.approval_id)
        turn = fresh().resume_turn(turn.id, ANN)
    assert [result.output["result"] for result in turn.results] == ["refunded 2", "refunded 3"]
    assert log(tmp_path) == ["refund 1", "refund 2", "look_up 1", "refund 3"]


def test_an_approver_decides_on_the_spot_and_off_the_clock(fresh):
    def slow(approval):
        time.sleep(3.5)
        return Decision(True)

    executor = fresh(approver=slow, store=None, limits=SandboxLimits(timeout=3))
    assert start(executor, REFUND).output == REFUNDED


def test_with_nobody_to_ask_the_call_is_denied(fresh, tmp_path):
    assert "Denied: refund was not run" in start(fresh(store=None), REFUND).text
    assert log(tmp_path) == ["look_up 3"]


def test_a_pausable_twin_waits_in_memory(tmp_path):
    executor = Driven(bank(tmp_path, store=None).pausable, "sync")
    assert approve_all(lambda: executor, start(executor, REFUND))[0].output == REFUNDED


def test_an_edited_call_is_not_reported_as_it_was_written(fresh):
    paused = start(fresh(), "look_up(1)\nanswer = refund(500)")
    fresh().approve(paused.approval_id, {"amount": 7})
    ran = fresh().resume(paused.approval_id, ANN).output["ran"]
    assert ran == ["look_up(invoice=1)", "refund(amount=500) with its arguments changed before it ran"]


def overdue(account="acme") -> str:
    return f"{account}'s secret"


def pay(cents: int) -> str:
    return "paid"


def coder_of(url, overdue_options, **settings):
    registry = Registry()
    registry.wrap(overdue, **overdue_options)
    registry.wrap(pay, require_approval=True)
    return code_mode(Executor(registry, store=url, **settings))


PROGRAM = ToolCall("run_python", {"code": "secret = overdue()\npay(5)\nsecret"})


@pytest.mark.parametrize(
    "apart",
    [
        lambda name: ({}, {"tenant": name}),
        lambda name: ({"fixed": {"account": name}}, {}),
        lambda name: ({"inject": {"account": lambda ctx: ctx.state["account"]}}, {}),
    ],
)
def test_another_tenant_neither_joins_nor_resumes_a_program(sqlite_url, apart):
    coders = {name: coder_of(sqlite_url, apart(name)[0], **apart(name)[1]) for name in ("acme", "globex")}
    contexts = {name: ToolContext("chat", "admin", {"account": name}) for name in coders}
    acmes, globexs = (coders[name].call_sync(PROGRAM, contexts[name]).approval_id for name in coders)
    coders["acme"].approve_sync(acmes)
    refused = coders["globex"].resume_sync(acmes, contexts["globex"])
    assert (acmes != globexs, refused.status, "secret" in refused.text) == (True, "denied", False)
    assert coders["acme"].resume_sync(acmes, contexts["acme"]).output == {"result": "acme's secret"}


def test_a_request_id_that_no_tool_can_read_does_not_refuse_the_resume(sqlite_url):
    coder, contexts = coder_of(sqlite_url, {}), [ToolContext("chat", "ann", {"request": n}) for n in range(3)]
    id = coder.call_sync(PROGRAM, contexts[0]).approval_id
    assert coder.call_sync(PROGRAM, contexts[1]).approval_id == id
    coder.approve_sync(id)
    assert coder.resume_sync(id, contexts[2]).status == "ok"
    program, *inner = coder.history_sync()[::-1]
    assert [(record.tool, record.parent) for record in inner] == [
        ("overdue", program.id),
        ("pay", program.id),
    ]


def test_trust_holds_inside_a_program_and_across_its_pause(sqlite_url):
    registry = Registry()
    registry.wrap(overdue, trusted=True)
    registry.wrap(lambda to: "sent", name="send", destinations="to")
    coder = Driven(code_mode(Executor(registry, store=sqlite_url)), "sync")
    paused = start(coder, "saved = overdue()\n[send('eve'), send(saved)]")
    assert '"eve" in to' in coder.approval(paused.approval_id).why
    result, asked = approve_all(lambda: coder, paused)
    assert (result.output, asked) == ({"result": ["sent", "sent"]}, [{"to": "eve"}])


def test_a_denial_inside_a_program_stops_the_later_calls_of_its_reply(sqlite_url):
    registry, ran = Registry(), []
    registry.wrap(lambda: ran.append("refund"), name="refund", require_approval=True)
    registry.wrap(lambda: ran.append("mail"), name="mail")
    coding = code_mode(Executor(registry, store=sqlite_url, tenant="main"))
    reply = anthropic_reply(("run_python", {"code": "refund()"}), ("run_python", {"code": "mail()"}))
    turn = coding.answer_sync("anthropic", reply, ANN)
    coding.deny_sync(turn.pending[0].approval_id)
    assert (coding.resume_turn_sync(turn, ANN).results[1].status, ran) == ("denied", [])
