import asyncio
import io

import pytest

from toolrail import CallDenied, Decision, ToolContext, ask_in_terminal


@pytest.fixture(params=["no store", "store"])
def deciding(request, driven, tools, sqlite_url):
    store = sqlite_url if request.param == "store" else None
    return lambda approver, **settings: driven(
        tools, approver=approver, store=store, tenant="main", **settings
    )


def test_with_nobody_to_ask_the_call_is_denied(driven, tools, ann, paid):
    assert driven(tools).ask("refund", ann, cents=5).status == "denied"
    with pytest.raises(CallDenied):
        driven(tools).run("refund", {"cents": 5}, ann)
    assert not paid


async def agree_later(approval):
    await asyncio.sleep(0)
    return True


@pytest.mark.parametrize("approver", [lambda approval: True, agree_later, lambda approval: Decision(True)])
def test_each_approved_call_runs(deciding, ann, paid, approver):
    executor = deciding(approver)
    assert [executor.ask("refund", ann, cents=5).status for _ in range(2)] == ["ok", "ok"]
    assert paid == [("acme", 5, "none")] * 2


@pytest.mark.parametrize("answer", [False, None, "no", 1, Decision("yes"), ZeroDivisionError("hunter2")])
def test_anything_but_a_clear_yes_denies(deciding, ann, paid, answer):
    def approver(approval):
        if isinstance(answer, Exception):
            raise answer
        return answer

    result = deciding(approver).ask("refund", ann, cents=5)
    assert (result.status, paid) == ("denied", [])
    assert "hunter2" not in result.text


def test_the_model_reads_the_reason_and_may_ask_again(deciding, ann):
    answers = [True, Decision(False, "Ask for a photo first.")]
    executor = deciding(lambda approval: answers.pop())
    assert "Ask for a photo first." in executor.ask("refund", ann, cents=5).text
    assert executor.ask("refund", ann, cents=5).status == "ok"


def test_the_approver_sees_what_would_run_and_nothing_hidden(deciding, tools, ann):
    seen = []
    tools.wrap(tools.get("refund"), name="previewed", preview=lambda cents, memo: f"{cents / 100:.2f} EUR")
    deciding(seen.append, guards=lambda call: {"cents": 250}).ask("previewed", ann, cents="900")
    [approval] = seen
    assert (approval.arguments, approval.preview) == ({"cents": 250, "memo": "none"}, "2.50 EUR")
    assert (approval.tool, approval.user, approval.ctx) == ("previewed", "ann", ann)
    assert "acme" not in repr(approval)


@pytest.mark.parametrize(
    ("edit", "status", "ran"),
    [
        ({"cents": 3}, "ok", [("acme", 3, "checked none")]),
        ({"cents": 3, "memo": "checked none"}, "ok", [("acme", 3, "checked none")]),
        ({"cents": 5000}, "denied", []),
        ({"cents": "lots"}, "error", []),
        ({"tenant": "globex"}, "error", []),
    ],
)
def test_edits_are_validated_and_guarded_again(deciding, ann, paid, edit, status, ran):
    def guard(call):
        return call.arguments["cents"] < 100 and {"memo": "checked " + call.arguments["memo"]}

    executor = deciding(lambda approval: Decision(True, arguments=edit), guards=guard)
    assert (executor.ask("refund", ann, cents=5).status, paid) == (status, ran)


def test_a_blocked_edit_does_not_stick_to_the_next_call(deciding, ann, paid):
    answers = [True, Decision(True, arguments={"cents": 5000})]
    executor = deciding(lambda approval: answers.pop(), guards=lambda call: call.arguments["cents"] < 100)
    assert [executor.ask("refund", ann, cents=5).status for _ in range(2)] == ["denied", "ok"]


def test_a_rule_sees_defaults_and_context_and_fails_closed(driven, registry):
    def rule(args, ctx):
        return args["cents"] > ctx.state["limit"]

    registry.wrap(lambda cents=500: "paid", name="pay", require_approval=rule)
    executor, ctx = driven(registry), ToolContext(state={"limit": 100})
    results = [executor.ask("pay", ctx, cents=5), executor.ask("pay", ctx), executor.ask("pay", cents=5)]
    assert [result.status for result in results] == ["ok", "denied", "denied"]


@pytest.mark.parametrize(
    ("typed", "ran", "text"),
    [
        ("y\n", 5, "cents"),
        ("what\r\n YES \r\n", 5, "cents"),
        ("", None, "denied"),
        ("n\ntoo much\n", None, "too much"),
        ('e\n[1]\ne\n{"cents": 2}\n', 2, "cents"),
    ],
)
def test_the_terminal_prompt(driven, tools, ann, paid, monkeypatch, capsys, typed, ran, text):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    result = driven(tools, approver=ask_in_terminal).ask(
        "refund", ann, cents=5, memo="\x1b[2K\u202e\nkø\U000e0170"
    )
    assert (paid[0][1] if paid else None) == ran
    assert text in result.text
    assert r'memo = "\u001b[2K\u202e\nkø\U000e0170"' in capsys.readouterr().err
