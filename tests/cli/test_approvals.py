import json

import pytest

from tests.cli.replies import openai_reply

STORE = ("--store", "sqlite:///tools.db")


def refund(toolrail, code, **arguments):
    call = ("call", "shop:registry", "refund", json.dumps(arguments), "--user", "ann", "--json", *STORE)
    return json.loads(toolrail(*call, code=code).stdout or "null")


def test_approve_with_an_edit_then_prune(toolrail):
    id = refund(toolrail, 4, invoice="A\x1b[2J")["approval_id"]
    listed, shown = (
        toolrail("approvals", "list", *STORE).stdout,
        toolrail("approvals", *STORE, "show", id).stdout,
    )
    for printed in listed, shown:
        assert id in printed and "ann" in printed and r"A\u001b[2J" in printed
    assert toolrail.json("approvals", "list", "--json", "--user", "bob", *STORE) == []

    toolrail("approvals", "approve", id, "--arguments", '{"invoice": "B"}', "--by", "cy", *STORE)
    assert toolrail.ledger == []
    assert refund(toolrail, 0, invoice="A\x1b[2J")["text"] == "refunded B"
    [done] = toolrail.json("approvals", "list", "--status", "all", "--json", env={"TOOLRAIL_STORE": STORE[1]})
    assert (done["status"], done["decided_by"]) == ("done", "cy")
    assert "it is done" in toolrail.mistake("approvals", "deny", id, *STORE, code=1)

    assert toolrail("approvals", "prune", *STORE).stdout == "Records deleted: 0\n"
    toolrail("approvals", "prune", "--older-than", "0", *STORE)
    assert "no approval" in toolrail.mistake("approvals", "show", id, *STORE, code=1)


def test_tenants_and_closed_approvals_are_shown_as_they_are(toolrail):
    executor = "executor = toolrail.Executor(shop.registry, tenant=lambda ctx: ctx.state['firm'])"
    toolrail.write("firms.py", f"import shop, toolrail\n{executor}")
    toolrail("call", "firms:executor", "refund", '{"invoice": "A"}', "--state", "firm=acme", *STORE, code=4)
    [approval] = toolrail.json("approvals", "list", "--json", *STORE)
    heading, row = toolrail("approvals", "list", *STORE).stdout.splitlines()
    assert approval["tenant"] == row.split()[heading.split().index("TENANT")] == "acme"
    toolrail("approvals", "deny", approval["id"], *STORE)
    shown = toolrail("approvals", "show", approval["id"], *STORE).stdout
    assert shown.startswith("refund is denied:") and ["tenant:", "acme"] in map(str.split, shown.splitlines())


def test_deny(toolrail):
    id = refund(toolrail, 4, invoice="A")["approval_id"]
    toolrail("approvals", "deny", id, "--reason", "too late", *STORE)
    assert "too late" in refund(toolrail, 3, invoice="A")["text"]
    assert toolrail.ledger == []


def test_a_paused_turn_is_resumed_twice_and_runs_once(toolrail):
    reply = json.dumps(openai_reply(("refund", {"invoice": "A"}), ("who", {})))
    turn = toolrail.json(
        "answer", "shop:registry", "-p", "openai-chat", "--full", *STORE, input=reply, code=4
    )
    resume = ("answer", "shop:registry", "--resume", turn["turn_id"], *STORE)
    toolrail(*resume, code=4)
    toolrail("approvals", "approve", turn["results"][0]["approval_id"], *STORE)
    for _ in range(2):
        assert toolrail.json(*resume)[1]["content"] == "refunded A"
    assert toolrail.ledger == ["A"]


def test_a_call_whose_process_died_is_settled(toolrail):
    from toolrail.stores import SQLiteStore

    id = refund(toolrail, 4, invoice="A", crash=True)["approval_id"]
    toolrail("approvals", "approve", id, *STORE)
    refund(toolrail, 9, invoice="A", crash=True)
    store = SQLiteStore(toolrail.folder / "tools.db")
    store.swap(f"running:{id}", store.get(f"running:{id}"), None)  # as if its lease had run out
    store.close()
    assert [a["status"] for a in toolrail.json("approvals", "list", "--json", *STORE)] == ["unknown"]
    assert "--did-not-run" in toolrail.mistake("approvals", "settle", id, *STORE)
    assert "is done" in toolrail("approvals", "settle", id, "--ran", "--output", '"paid"', *STORE).stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["list", "--store", "sqlite:///typo.db"], "There is no store at"),
        (["list", "--store", "memory://"], "its own process"),
        (["list", "--store", "tools.db"], "sqlite:///relative"),
        (["list"], "--store URL"),
        (["prune", "--older-than", "7", *STORE], "a unit"),
        (["approve", "x", "--arguments", "[1]", *STORE], "JSON object"),
    ],
)
def test_a_mistake_is_explained_and_creates_nothing(toolrail, arguments, said):
    assert said in toolrail.mistake("approvals", *arguments)
    assert not list(toolrail.folder.glob("*.db"))


def test_another_file_is_left_alone(toolrail):
    before = (toolrail.folder / "shop.py").read_bytes()
    assert "shop.py" in toolrail.mistake("approvals", "list", "--store", "sqlite:///shop.py", code=1)
    assert (toolrail.folder / "shop.py").read_bytes() == before
