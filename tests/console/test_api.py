import csv
import json
from decimal import Decimal

import pytest

from toolrail import ToolContext
from toolrail.testing import Clock


def test_two_people_approve_and_the_application_resumes(desk):
    id = desk.call(amount=5000)
    [seen] = desk.client("ann").get("/api/approvals").json()["approvals"]
    assert (seen["id"], seen["preview"], seen["approvers"]["count"]) == (id, "Pay 5000", 2)
    for who, status in ("ann", "pending"), ("ann", "pending"), ("bob", "approved"):
        answer = desk.client(who).post(f"/api/calls/{id}/approve", json={"version": seen["version"]})
        assert answer.json()["status"] == status
    assert desk.ran == []
    assert desk.resume(id).output == "paid"
    log = desk.client("cy").get(f"/api/calls/{id}").json()["log"]
    assert [entry["by"] for entry in log if entry["action"] == "approved"] == ["ann", "bob"]


@pytest.mark.parametrize(("who", "user", "words"), [("cy", "u7", "role finance"), ("ann", "Ann", "own call")])
def test_the_rules_of_approvers_hold(desk, who, user, words):
    id = desk.call(amount=5, user=user)
    answer = desk.client(who).post(f"/api/calls/{id}/approve", json={"version": 1})
    assert answer.status_code == 403 and words in answer.json()["error"]
    assert desk.approval(id).status == "pending"


@pytest.mark.parametrize("action", ["approve", "deny"])
def test_a_decision_is_for_the_version_that_was_seen(desk, action):
    id = desk.call(amount=5000)
    desk.client("bob").post(f"/api/calls/{id}/approve", json={"version": 1, "arguments": {"amount": 9000}})
    assert desk.client("ann").post(f"/api/calls/{id}/{action}", json={"version": 1}).status_code == 409
    assert desk.client("ann").post(f"/api/calls/{id}/{action}", json={}).status_code == 400
    assert (desk.approval(id).status, desk.approval(id).approved_by) == ("pending", ("bob",))


@pytest.mark.parametrize(
    ("first", "second", "verb"),
    [("approve", "approve", "approved"), ("deny", "approve", "denied"), ("deny", "deny", "denied")],
)
def test_the_second_person_hears_who_decided_first(desk, first, second, verb):
    id = desk.call(amount=5)
    assert desk.client("bob").post(f"/api/calls/{id}/{first}", json={"version": 1}).status_code == 200
    answer = desk.client("ann").post(f"/api/calls/{id}/{second}", json={"version": 1})
    assert answer.status_code == 409 and f"bob {verb} this call first" in answer.json()["error"]


def test_an_expired_call_cannot_be_approved(desk):
    with Clock() as clock:
        id = desk.call(amount=5)
        clock.advance(90_000)
        answer = desk.client("ann").post(f"/api/calls/{id}/approve", json={"version": 1})
    assert answer.status_code == 409 and "expired" in answer.json()["error"]


def test_a_long_decimal_in_an_edit_stays_exact(desk):
    id = desk.call(amount=5)
    body = '{"version": 1, "arguments": {"amount": 0.123456789012345678901234}}'
    desk.client("ann").post(
        f"/api/calls/{id}/approve", content=body, headers={"Content-Type": "application/json"}
    )
    desk.resume(id)
    assert desk.ran[0][0] == Decimal("0.123456789012345678901234")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ('{"version": 1, "argumnets": {"amount": 1}}', 400),
        ('{"version": true}', 400),
        ('{"version": 1, "arguments": [1]}', 400),
        ('{"version": 1, "arguments": {"amount": NaN}}', 400),
        ('{"version": 1, "arguments": {"amount": "many"}}', 422),
        ("[1]", 400),
        (b"\xff", 400),
        pytest.param("[" * 100_000, 400, id="deep"),
        pytest.param(" " * 1_000_001, 413, id="large"),
    ],
)
def test_a_bad_body_decides_nothing(desk, body, status):
    id = desk.call(amount=5)
    answer = desk.client("ann").post(
        f"/api/calls/{id}/approve", content=body, headers={"Content-Type": "application/json"}
    )
    assert answer.status_code == status and answer.json()["error"]
    assert desk.approval(id).status == "pending"


def test_an_unknown_outcome_is_settled_once(desk):
    id = desk.call("ship", order=1)
    ann = desk.client("ann")
    assert [each["id"] for each in ann.get("/api/approvals?status=unknown").json()["approvals"]] == [id]
    assert ann.post(f"/api/calls/{id}/settle", json={"ran": "no"}).status_code == 400
    assert ann.post(f"/api/calls/{id}/settle", json={"ran": True}).json()["status"] == "done"
    assert desk.client("bob").post(f"/api/calls/{id}/settle", json={"ran": False}).status_code == 409
    assert desk.executor.record_sync(id).log[-1].by == "ann"


def test_the_history_has_filters_pages_and_exports(desk):
    ids = [desk.call("note", user=f"u{n % 2}", text=f"é{n}\ufe0f") for n in range(5)]
    ann = desk.client("ann")
    first = ann.get("/api/history?user=u0&limit=2").json()
    second = ann.get(f"/api/history?user=u0&limit=2&after={first['after']}").json()
    assert [call["id"] for call in first["calls"] + second["calls"]] == ids[::-2]
    assert second["after"] is None
    assert ann.get("/api/history?until=2001-01-01").json()["calls"] == []
    lines = ann.get("/api/history/export?user=u1").text.splitlines()
    assert [json.loads(line)["id"] for line in lines] == [ids[3], ids[1]]
    rows = csv.DictReader(ann.get("/api/history/export?format=csv").content.decode("utf-8-sig").splitlines())
    assert [json.loads(row["arguments"])["text"] for row in rows] == [f"é{n}\ufe0f" for n in (4, 3, 2, 1, 0)]


@pytest.mark.parametrize("path", ["/api/history", "/api/history/export", "/history", "/history/export"])
@pytest.mark.parametrize("query", ["status=nice", "since=soon", "until=9999-12-31", "after=nothing"])
def test_a_bad_filter_is_refused(desk, path, query):
    assert desk.client("ann").get(f"{path}?{query}").status_code == 400


def test_the_off_switch_needs_its_role_and_stops_one_tenant(desk):
    assert desk.client("bob").post("/api/tools/note/disable", json={}).status_code == 403
    assert desk.client("ann").post("/api/tools/note/disable", json={"tenant": "globex"}).status_code == 403
    assert desk.client("ann").post("/api/tools/note/disable", json={}).json()["disabled_for"] == ["acme"]
    desk.call("note", "acme", text="a"), desk.call("note", "globex", text="g")
    assert desk.ran == [("g", "u7", "globex")]
    assert desk.client("gil").get("/api/tools/note").json()["disabled_for"] == []
    assert (
        desk.client("root").post("/api/tools/note/enable", json={"tenant": "acme"}).json()["disabled_for"]
        == []
    )


def test_one_tenant_cannot_undo_a_switch_for_all(desk):
    desk.client("root").post("/api/tools/note/disable", json={})
    assert desk.client("ann").post("/api/tools/note/enable", json={}).status_code == 409
    assert desk.executor.disabled_sync() == [(None, "note")]


def test_only_the_given_role_tries_a_call_and_a_key_runs_it_once(desk):
    body = {"arguments": {"text": "hi"}, "key": "k"}
    assert desk.client("root").post("/api/tools/note/try", json=body).status_code == 403
    assert desk.client("ann", try_role=None).post("/api/tools/note/try", json=body).status_code == 403
    for _ in range(2):
        assert desk.client("ann").post("/api/tools/note/try", json=body).json()["status"] == "ok"
    assert desk.ran == [("hi", "ann", "acme")]


def test_a_tried_call_waits_for_someone_else_and_only_its_maker_runs_it(desk):
    ann = desk.client("ann", context=lambda person: ToolContext(user="other", state={"tenant": "acme"}))
    id = ann.post("/api/tools/pay/try", json={"arguments": {"amount": 5}}).json()["approval_id"]
    assert ann.post(f"/api/calls/{id}/approve", json={"version": 1}).status_code == 403
    assert ann.post(f"/api/calls/{id}/resume", json={}).status_code == 409
    desk.client("bob").post(f"/api/calls/{id}/approve", json={"version": 1})
    assert desk.client("bob").post(f"/api/calls/{id}/resume", json={}).status_code == 409
    assert ann.post(f"/api/calls/{id}/resume", json={}).json()["text"] == "paid"


def test_a_call_cannot_be_tried_for_another_tenant(desk):
    ann = desk.client("ann", context=lambda person: ToolContext(state={"tenant": "globex"}))
    assert ann.post("/api/tools/note/try", json={"arguments": {"text": "hi"}}).status_code == 403
    assert desk.ran == []


def test_a_key_with_two_values_is_refused(desk):
    id, headers = desk.call("ship", order=1), {"Content-Type": "application/json"}
    sent = desk.client("ann").post(
        f"/api/calls/{id}/settle", content='{"ran":true,"ran":false}', headers=headers
    )
    assert sent.status_code == 400 and desk.approval(id).status == "unknown"


def test_what_was_found_of_one_attempt_does_not_settle_the_next(desk):
    id, ann, bob = desk.call("ship", order=1), desk.client("ann"), desk.client("bob")
    assert 'name="attempt" value="1"' in bob.get("/check").text
    assert ann.post(f"/calls/{id}/settle", data={"ran": "no", "attempt": "1"}).status_code == 200
    assert desk.resume(id).status == "unknown"
    assert bob.post(f"/calls/{id}/settle", data={"ran": "no", "attempt": "1"}).status_code == 409
    assert bob.post(f"/api/calls/{id}/settle", json={"ran": False}).status_code == 409
    assert desk.approval(id).status == "unknown" and bob.get(f"/api/calls/{id}").json()["attempt"] == 2
    assert bob.post(f"/api/calls/{id}/settle", json={"ran": True, "attempt": 2}).json()["status"] == "done"
