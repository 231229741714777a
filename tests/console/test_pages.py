import json
from datetime import UTC, datetime
from decimal import Decimal
from html import unescape

import pytest

from toolrail import Guard, NeedsApproval, Registry, StoreError, ToolCall, code_mode
from toolrail.testing import Clock

HOSTILE = '<img src=x onerror="alert(1)">\u202e\ufe0f\U000e0041\x1b'
CONNECT = {"login": {"host": "a", "pin": "p1n"}, "code": "c0de", "ports": [1]}


def edit(desk, id, version=1, **fields):
    data = {json.dumps(name.split("__")): text for name, text in fields.items()}
    return desk.client("ann").post(f"/calls/{id}/edit", data={"version": version, **data})


@pytest.mark.parametrize("who", ["ann", "cy", "root"])
def test_what_a_model_wrote_is_text_on_every_page(desk, who):
    executor = desk.executor.replace(guards=Guard(before=lambda call: NeedsApproval(HOSTILE), names="note"))
    ctx = desk.ctx(user=HOSTILE)
    ctx.run_id = HOSTILE
    calls = [ToolCall("note", {"text": HOSTILE}, HOSTILE), ToolCall(HOSTILE), ToolCall("ship", {"order": 1})]
    for call in [*calls, ToolCall("pay", {"amount": 1, "memo": HOSTILE})]:
        executor.call_sync(call, ctx)
    records = executor.history_sync()
    executor.approve_sync(records[0].id, {"memo": f"{HOSTILE}\n"}, f"{HOSTILE}2", "finance")
    executor.deny_sync(records[0].id, HOSTILE, HOSTILE)
    client = desk.client(who)
    pages = [client.get(path) for path in ("/", "/check", "/history", *(f"/calls/{r.id}" for r in records))]
    for page in [*pages, client.get("/runs", params={"run_id": HOSTILE})]:
        assert page.status_code == 200
        assert "<img src=x" not in page.text and "&lt;img src=x" in page.text
        assert not set(page.text) & set(HOSTILE[-4:])
        assert r"\u202e\ufe0f\U000e0041\x1b" in page.text


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/", "Nothing is waiting"),
        ("/check", "Every outcome is known"),
        ("/history", "No calls yet"),
        ("/history?user=x", "No calls match"),
        ("/tools?q=zzz", "No tools match"),
        ("/tools/pay", "no calls in the history"),
        ("/calls/abc", "no such call"),
        ("/runs?run_id=x", "no such run"),
        ("/nothing", "no page at this address"),
    ],
)
def test_empty_pages_say_why(desk, path, words):
    assert words in desk.client("ann").get(path).text


def test_the_inbox_shows_what_waits_behind_a_call(desk):
    def reply(id, *calls):
        content = [
            {"type": "tool_use", "id": f"{id}{n}", "name": name, "input": input}
            for n, (name, input) in enumerate(calls)
        ]
        return {"id": id, "role": "assistant", "stop_reason": "tool_use", "content": content}

    desk.executor.answer_sync(
        "anthropic", reply("a", ("pay", {"amount": 1}), ("note", {"text": "after"})), desk.ctx()
    )
    desk.executor.answer_sync(
        "anthropic", reply("b", ("pay", {"amount": 2}), ("note", {"text": "other"})), desk.ctx()
    )
    first, _ = desk.executor.approvals_sync()
    page = desk.client("ann").get(f"/calls/{first.id}").text
    assert "text: after" in page and "text: other" not in page
    [held] = desk.client("ann").get(f"/api/calls/{first.id}").json()["waiting_behind"]
    assert "It waits for another call" in desk.client("ann").get(f"/calls/{held}").text


def test_the_program_that_made_a_call_waits_behind_it(desk):
    programs = code_mode(desk.executor)
    programs.call_sync(ToolCall("run_python", {"code": "pay(amount=1)"}), desk.ctx())
    [approval] = desk.executor.approvals_sync()
    page = desk.client("ann").get("/").text
    assert f"/calls/{approval.parent}" in page and "The program that made this call" in page
    assert "Paused for a call that it made" in desk.client("ann").get(f"/calls/{approval.parent}").text


def test_an_edit_sends_only_what_changed_and_keeps_decimals_exact(desk):
    id = desk.call(amount="1.10", memo="one\ntwo")
    edit(desk, id, amount="0.123456789012345678901234", memo="one\r\ntwo", speed='"slow"', rate="1.0")
    assert desk.approval(id).edits == {"amount": "0.123456789012345678901234"}
    desk.resume(id)
    assert desk.ran == [(Decimal("0.123456789012345678901234"), "one\ntwo", "slow", 1.0)]


def test_an_edit_leaves_secrets_alone(desk):
    id = desk.call("connect", **CONNECT)
    page = desk.client("ann").get(f"/calls/{id}").text
    assert not any(secret in page for secret in ("p1n", "c0de", "*****"))
    edit(desk, id, login__host="a", login__pin="", code="", ports="[1, 2]", tries="", tls="false")
    desk.resume(id)
    assert desk.ran == [("a", "p1n", "c0de", [1, 2], None, False)]


def test_a_secret_beside_a_changed_field_must_be_typed_again(desk):
    id = desk.call("connect", **CONNECT)
    refused = edit(desk, id, login__host="b", login__pin="", code="n3w")
    assert refused.status_code == 422 and "Login / Pin: type the secret again" in refused.text
    assert 'value="b"' in refused.text and "n3w" not in refused.text
    assert "p2n" not in edit(desk, id, login__host="b", login__pin="p2n").text
    desk.resume(id)
    assert desk.ran == [("b", "p2n", "c0de", [1], 3, True)]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"amount": "1,000"}, "Amount: "),
        ({"amount": ""}, "Amount: give a value"),
        ({"rate": "1,5"}, "Rate: write a plain number"),
        ({"rate": "1.00000000000000000001"}, "cannot be edited"),
        ({"rate": "1e999"}, "Rate: "),
        ({"amount": "5"}, "Nothing was changed"),
    ],
)
def test_a_bad_edit_approves_nothing(desk, fields, words):
    id = desk.call(amount=5)
    page = edit(desk, id, **fields)
    assert page.status_code == 422 and words in unescape(page.text.partition('role="alert"')[2][:400])
    assert (desk.approval(id).status, desk.approval(id).version) == ("pending", 1)


def test_an_edit_is_put_to_the_rule_again_and_a_stale_one_is_refused(desk):
    id = desk.call(amount=900)
    assert "1 more person with the role finance" in edit(desk, id, amount="9000000").text
    assert edit(desk, id, amount="900", memo="x").status_code == 409
    assert desk.approval(id).edits == {"amount": "9000000"}


def test_a_call_of_a_tool_that_this_process_lacks_can_be_decided(desk):
    id = desk.call(amount=5)
    ann = desk.client("ann", executor=desk.executor.replace(registry=Registry()))
    assert "Pay 5" in ann.get("/").text
    ann.post(f"/calls/{id}/edit", data={"version": 1, '["rate"]': "2.5"})
    desk.resume(id)
    assert desk.ran == [(5, "", "slow", 2.5)]


def test_long_queues_and_histories_come_in_pages(desk):
    ids = [desk.call(amount=n) for n in range(51)]
    ann = desk.client("ann")
    assert ann.get("/").text.count("<article") == 20 and f"after={ids[19]}" in ann.get("/").text
    assert ann.get(f"/?after={ids[39]}").text.count("<article") == 11
    assert f"after={ids[1]}&amp;tool=pay" in ann.get("/history?tool=pay").text
    assert ann.get(f"/history?after={ids[1]}").text.count("/desk/calls/") == 1


def test_dates_are_those_of_the_browsers_time_zone(desk):
    with Clock() as clock:
        clock.advance(datetime(2099, 1, 15, 8, 0, 30, tzinfo=UTC).timestamp() - clock.now())
        desk.call("note", text="x")
        ann = desk.client("ann")
        ann.cookies["toolrail-zone"] = "Pacific%2FHonolulu"
        assert "14 Jan, 22:00" in ann.get("/history?since=2099-01-14&until=2099-01-14").text
        assert "No calls match" in ann.get("/history?since=2099-01-15").text
        ann.cookies["toolrail-zone"] = "../nowhere"
        assert "15 Jan, 08:00" in ann.get("/history").text


def test_the_chart_counts_calls_by_status(desk):
    desk.call("note", text="a"), desk.call("note", text="b"), desk.call("note"), desk.call(amount=1)
    page = desk.client("ann").get("/tools/note").text
    assert "Succeeded <b>2</b>" in page and "Failed <b>1</b>" in page and "Waiting <b>" not in page
    assert "Waiting <b>1</b>" in desk.client("ann").get("/tools").text


def test_controls_show_only_to_those_who_may_use_them(desk):
    desk.call(amount=1)
    for who, is_shown in ("ann", True), ("cy", False):
        pages = desk.client(who).get("/tools/pay").text + desk.client(who).get("/").text
        assert [words in pages for words in ("Switch off", "Try a call", ">Approve<")] == [is_shown] * 3


def test_a_store_that_is_down_gets_a_page_that_keeps_its_address_private(desk, monkeypatch):
    def down(query):
        raise StoreError("db.internal refused the connection")

    monkeypatch.setattr(desk.executor.store, "find_calls", down)
    page = desk.client("ann").get("/")
    assert (
        page.status_code == 503 and "The store did not answer" in page.text and "db.internal" not in page.text
    )
