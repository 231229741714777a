import json
from pathlib import Path

import pytest

from tests.cli.replies import openai_reply
from tests.postgres_server import shared_postgres
from tests.stores.stored_shop import restored
from tests.stores.stored_tenants import caller, labelled
from toolrail import Executor, Registry
from toolrail.testing import Clock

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
    assert refund(toolrail, 0, invoice="A\x1b[2J")["text"].endswith('{"invoice": "B"}. refunded B')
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
    id = refund(toolrail, 4, invoice="A", crash=True)["approval_id"]
    toolrail("approvals", "approve", id, *STORE)
    refund(toolrail, 9, invoice="A", crash=True)
    with Clock() as clock:
        clock.advance(10)  # past its lease
        Executor(Registry(), store=f"sqlite:///{toolrail.folder}/tools.db").approvals_sync()
    assert [a["status"] for a in toolrail.json("approvals", "list", "--json", *STORE)] == ["unknown"]
    assert "--did-not-run" in toolrail.mistake("approvals", "settle", id, *STORE)
    assert "is done" in toolrail("approvals", "settle", id, "--ran", "--output", '"paid"', *STORE).stdout


BANK = """import shop, toolrail
registry = toolrail.Registry()
registry.wrap(shop.refund, require_approval=toolrail.Approvers(2, "finance"))
def wire(cents: int) -> str:
    shop.refund(str(cents))
    raise TimeoutError
registry.wrap(wire)
class Desk:
    def greet(self) -> str:
        return "hello"
desk = Desk()
acme = toolrail.Executor(registry, tenant="acme", store="sqlite:///tools.db")
firms = toolrail.Executor(registry, tenant=lambda ctx: ctx.state["firm"])
"""


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_two_people_with_a_role_approve_the_version_that_they_saw(toolrail, kind):
    url = STORE[1] if kind == "sqlite" else shared_postgres().new_database()
    store = ("--store", url)
    toolrail.write("bank.py", BANK.replace(STORE[1], url))
    call = ("call", "bank:acme", "refund", '{"invoice": "A"}', "--user", "ann", "--json")
    id = toolrail.json(*call, code=4)["approval_id"]
    approve = ("approvals", "approve", id, *store)
    assert "role finance" in toolrail.mistake(*approve, "--by", "bo", code=1)
    approve += ("--role", "finance")
    assert "other than ann" in toolrail(*approve, "--by", "bo", "--version", "1").stderr

    edit = (*approve, "bank:acme", "--by", "cy", "--arguments")
    assert "do not fit" in toolrail.mistake(*edit, '{"invoice": []}', code=1)
    toolrail(*edit, '{"invoice": "B"}')
    shown = dict(
        line.split(":", 1) for line in toolrail("approvals", "show", id, *store).stdout.splitlines()[3:]
    )
    assert (shown["version"].strip(), shown["approved_by"].strip()) == ("2", "cy") and shown["why"]
    assert shown["approvers"].strip() == "2 people with the role finance, other than ann"

    assert "has changed" in toolrail.mistake(*approve, "--by", "bo", "--version", "1", code=1)
    assert "give its --version" in toolrail.mistake(*approve, "--by", "bo", code=1)
    assert "has changed" in toolrail.mistake("approvals", "deny", id, "--version", "1", *store, code=1)
    assert "no tool 'refund'" in toolrail.mistake(*approve, "textwrap:dedent", "--arguments", "{}")
    assert "is approved" in toolrail(*approve, "--by", "bo", "--version", "2").stdout
    toolrail(*call)
    assert toolrail.ledger == ["B"]


def test_an_unapproved_call_is_settled_and_then_made_again(toolrail):
    toolrail.write("bank.py", BANK)
    call = ("call", "bank:acme", "wire", '{"cents": 5}', "--run", "r")
    said = toolrail(*call, code=5).stderr
    [unknown] = toolrail.json("approvals", "list", "--json", *STORE)
    assert f"approvals settle {unknown['id']}" in said
    toolrail(*call, code=5)
    assert toolrail.ledger == ["5"]
    toolrail("approvals", "settle", unknown["id"], "--did-not-run", "--by", "cy", *STORE)
    toolrail(*call, code=5)
    assert toolrail.ledger == ["5", "5"]
    assert "settled by cy" in toolrail("history", *STORE).stdout


def test_what_was_found_of_one_attempt_does_not_settle_the_next(toolrail):
    toolrail.write("bank.py", BANK)
    call = ("call", "bank:acme", "wire", '{"cents": 5}', "--key", "k", "--json")
    settle = ("approvals", "settle", toolrail.json(*call, code=5)["approval_id"], "--did-not-run", *STORE)
    toolrail(*settle)
    toolrail(*call, code=5)
    assert "give its --attempt" in toolrail.mistake(*settle, code=1)
    assert toolrail.json("approvals", "show", settle[2], "--json", *STORE)["attempt"] == 2
    toolrail(*settle, "--attempt", "2")


def test_a_tenant_lists_and_decides_only_its_own(toolrail):
    call = ("call", "shop:registry", "refund", '{"invoice": "A"}', "--json", *STORE, "--tenant")
    ours, theirs = (toolrail.json(*call, tenant, code=4)["approval_id"] for tenant in ("acme", "zeta"))
    acme = ("approvals", "--tenant", "acme", *STORE)
    assert [a["id"] for a in toolrail.json(*acme, "list", "--json")] == [ours]
    assert "no approval" in toolrail.mistake(*acme, "approve", theirs, code=1)
    assert f"--after {ours}" in toolrail("approvals", "list", "--limit", "1", *STORE).stderr
    assert [a["id"] for a in toolrail.json("approvals", "list", "--json", "--after", ours, *STORE)] == [
        theirs
    ]


def test_an_approval_from_an_older_store_is_assigned_its_tenant(toolrail, tmp_path):
    with restored(Path(__file__).parents[1] / "stores/format_1/tenants", "sqlite", tmp_path) as old:
        id, store = old.ids["labels"], ("--store", old.url)
        assert "belongs to acme" in toolrail("approvals", "assign", id, "acme", "--by", "sue", *store).stdout
        assert "assigned by sue" in toolrail("history", "--tenant", "acme", *store).stdout
        assert labelled(old.url, "acme", tenant="acme").resume_sync(id, caller()).status == "ok"


def test_the_tenant_is_named_where_it_must_be_and_never_replaced(toolrail):
    toolrail.write("bank.py", BANK)
    assert "--tenant: 'greet' is a method" in toolrail("check", "bank:desk.greet").stdout
    greet = ("call", "bank:desk.greet", "greet", *STORE)
    assert "--tenant NAME" in toolrail.mistake(*greet)
    assert toolrail(*greet, "--tenant", "acme").stdout == "hello\n"
    for executor in ("bank:acme", "bank:firms"):
        assert "cannot replace" in toolrail.mistake("call", executor, "wire", "--tenant", "zeta")
    assert "`tenant` rule" in toolrail.mistake("call", "bank:firms", "wire")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["list", "--store", "sqlite:///typo.db"], "There is no store at"),
        (["list", "--store", "SQLite+aiosqlite:///typo.db"], "There is no store at"),
        (["list", "--since", "last week", *STORE], "an age such as"),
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


def test_resuming_a_turn_creates_no_store(toolrail):
    assert "There is no store" in toolrail.mistake("answer", "shop:registry", "--resume", "t1", *STORE)
    assert not list(toolrail.folder.glob("*.db"))


def test_another_file_is_left_alone(toolrail):
    before = (toolrail.folder / "shop.py").read_bytes()
    assert "shop.py" in toolrail.mistake("approvals", "list", "--store", "sqlite:///shop.py", code=1)
    assert (toolrail.folder / "shop.py").read_bytes() == before
