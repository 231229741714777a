"""`history`, `disable` and `enable`, and calls with a key."""

import csv
import json

import pytest

from tests.postgres_server import shared_postgres
from toolrail import Executor, Registry, ToolCall, ToolContext
from toolrail.testing import Clock

STORE = ("--store", "sqlite:///tools.db")


def note(text: str) -> None: ...


@pytest.fixture
def record(toolrail):
    registry = Registry()
    registry.wrap(note)
    registry.wrap(note, name="gated", require_approval=True)
    executor = Executor(
        registry, store=f"sqlite:///{toolrail.folder}/tools.db", tenant=lambda ctx: ctx.state["firm"]
    )

    def record(text, tool="note", user="ann", run="r1", firm="acme"):
        executor.call_sync(ToolCall(tool, {"text": text}), ToolContext(run, user, {"firm": firm}))

    yield record
    executor.store.close()


def texts(done):
    return [json.loads(line)["arguments"]["text"] for line in done.stdout.splitlines()]


def test_each_filter_selects(toolrail, record):
    record("gated", tool="gated")
    record("bob", user="bob")
    record("r2", run="r2")
    record("zeta", firm="zeta")
    with Clock() as clock:
        clock.advance(86_400)
        record("later")
    for options, expected in [
        (["--tool", "gated"], ["gated"]),
        (["--status", "pending"], ["gated"]),
        (["--user", "bob"], ["bob"]),
        (["--run", "r2"], ["r2"]),
        (["--tenant", "zeta"], ["zeta"]),
        (["--since", "0"], ["later"]),
        (["--since", "2020-01-01", "--until", "0"], ["zeta", "r2", "bob", "gated"]),
    ]:
        assert texts(toolrail("history", "--format", "jsonl", *options, *STORE)) == expected


def test_a_table_has_one_page_and_an_export_has_every_call(toolrail, record):
    for number in range(510):
        record(str(number))
    table = toolrail("history", *STORE)
    assert len(table.stdout.splitlines()) == 101
    rest = toolrail("history", "--format", "jsonl", "--after", table.stderr.split()[-1], *STORE)
    assert (texts(rest), rest.stderr) == ([str(number) for number in reversed(range(410))], "")
    assert len(texts(toolrail("history", "--format", "jsonl", *STORE))) == 510


def test_what_people_and_models_wrote_stays_text(toolrail, record):
    record("a\u200b\x1b[2J\U000e0041", user="=1+1\n世界", run="007")
    [_, row] = toolrail("history", *STORE).stdout.splitlines()
    assert r"a\u200b\u001b[2J\U000e0041" in row and r"=1+1\n世界" in row
    [cells] = csv.DictReader(toolrail("history", "--format", "csv", *STORE).stdout.splitlines())
    assert (cells["user"], cells["run_id"]) == (r"'=1+1\n世界", "'007")


def test_a_call_with_a_key_runs_once(toolrail):
    toolrail.write("open.py", "import shop\ndef pay(invoice: str):\n    return shop.refund(invoice)")
    call = ("call", "open:pay", "pay", "--json", "--key", "k1")
    assert "--store" in toolrail.mistake(*call, '{"invoice": "A"}')
    assert [toolrail.json(*call, *STORE, '{"invoice": "A"}')["reused"] for _ in range(2)] == [False, True]
    toolrail(*call, *STORE, '{"invoice": "B"}', code=1)
    assert toolrail.ledger == ["A"]


def test_a_tool_is_switched_off_and_on_in_postgres(toolrail):
    store = ("--store", shared_postgres().new_database())
    call = ("call", "shop:registry", "who", *store, "--tenant")
    toolrail(*call, "acme")
    assert "Did you mean" in toolrail.mistake("disable", "whoo", "shop:registry", *store, code=1)
    toolrail("disable", "who", "--tenant", "acme", "--by", "cy", *store)
    toolrail(*call, "acme", code=3)
    toolrail(*call, "zeta")
    assert "Switched off: who for acme" in toolrail.mistake("enable", "who", *store, code=1)
    toolrail("enable", "who", "--tenant", "acme", *store)
    toolrail(*call, "acme")
    assert "disabled by cy" in toolrail("history", "--status", "disabled", *store).stdout


def test_disabling_a_tool_with_no_recorded_call_works_but_is_no_success(toolrail, record):
    record("hi")
    assert "Switched off: nothing" in toolrail.mistake("enable", "note", *STORE, code=1)
    for unseen in ["noet"], ["noet"], ["note", "--tenant", "acne"], ["who"]:
        assert "is off, but the history has no call" in toolrail.mistake("disable", *unseen, *STORE, code=1)
    toolrail("call", "shop:registry", "who", *STORE, "--tenant", "acme", code=3)
    assert "is off" in toolrail("disable", "who", "shop:registry", *STORE).stdout


def test_a_gateways_tool_is_switched_off_while_its_source_is_down(toolrail, record):
    record("hi")
    toolrail.write(
        "gateway.toml", f"store = {STORE[1]!r}\ntenant = 'a'\n[[sources]]\npython = 'gone:registry'"
    )
    assert "note for a is off" in toolrail.mistake("disable", "note", "gateway.toml", code=1)


def test_an_empty_database_is_not_made_a_store(toolrail):
    store = ("--store", shared_postgres().new_database())
    for command in ["disable", "who"], ["history"], ["approvals", "list"]:
        assert "There is no store" in toolrail.mistake(*command, *store)


@pytest.mark.parametrize("target", ["app:executor", "gateway.toml"])
def test_the_store_of_a_target_is_not_created(toolrail, target):
    toolrail.write(
        "app.py", f"import shop, toolrail\nexecutor = toolrail.Executor(shop.registry, store={STORE[1]!r})"
    )
    toolrail.write(
        "gateway.toml", f"store = {STORE[1]!r}\ntenant = 'a'\n[[sources]]\npython = 'shop:registry'"
    )
    assert "There is no store" in toolrail.mistake("disable", "who", target)
    assert not list(toolrail.folder.glob("*.db"))
