"""Stores of format 1, as an executor left them, can still be used."""

import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from tests.redis_server import DURABLE, RedisServer
from tests.sandbox import bank
from tests.stores.stored_shop import ANN, fill, refund, shop
from toolrail import Media, ToolCall, ToolContext
from toolrail.sandbox import _checkpoint
from toolrail.stores import MemoryStore, open_store

FILES = Path(__file__).with_name("format_1")
IDS = json.loads((FILES / "ids.json").read_text())


@pytest.fixture(params=IDS)
def old(request, tmp_path):
    """The store's URL, and the ids of what is in it."""
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "tools.db")) as database:
            database.executescript((FILES / "sqlite.sql").read_text("utf-8"))
        yield f"sqlite:///{tmp_path}/tools.db", IDS["sqlite"]
    else:
        with RedisServer(tmp_path, *DURABLE) as server:
            for command in json.loads((FILES / "redis.json").read_text()):
                server.command(*command)
            yield server.url + "?socket_timeout=20", IDS["redis"]


def test_approvals_go_on_from_where_they_were(old):
    (executor, ran), ids = shop(old[0]), old[1]
    assert (
        executor.resume_sync(ids["approved"], ToolContext(user="ann", state={"tenant": "x"})).status
        == "denied"
    )
    assert executor.resume_sync(ids["approved"], ANN).output.euros == Decimal("4.25")
    assert executor.resume_sync(ids["done"], ANN).output.invoice == 4
    assert "photo" in executor.resume_sync(ids["denied"], ANN).text
    assert executor.resume_sync(ids["unknown"], ANN).status == "unknown"
    assert executor.call_sync(refund(1), ANN).approval_id == ids["pending"]
    executor.approve_sync(ids["pending"])
    assert executor.resume_sync(ids["pending"], ANN).status == "ok"
    assert ran == [2, 1]


def test_a_paused_turn_resumes_without_its_finished_calls(old):
    (executor, ran), ids = shop(old[0]), old[1]
    [pending] = executor.resume_turn_sync(ids["turn"], ANN).pending
    executor.approve_sync(pending.approval_id)
    turn = executor.resume_turn_sync(ids["turn"], ANN)
    assert [result.status for result in turn.results] == ["ok", "error", "ok", "ok"]
    assert turn.results[0].output == Media(b"\x89PNG", "image/png")
    asked, answered = (message["content"] for message in turn.messages)
    assert [block["id"] for block in asked] == [block["tool_use_id"] for block in answered]
    assert (turn.id, ran) == (None, [6, "jam"])


def test_budgets_and_the_cache_are_as_they_were(old):
    executor, ran = shop(old[0])
    calls = [ToolCall("scan", {})] * 2 + [ToolCall("quote", {"item": item}) for item in ("tea", *"abc")]
    assert [executor.call_sync(call, ANN).status for call in calls] == [
        "ok",
        "denied",
        "ok",
        "ok",
        "ok",
        "denied",
    ]
    assert ran == ["scan", "a", "b"]


def fields_in(store):
    """The path of every field, by kind of record."""

    def paths(value, path):
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else (("[]", item) for item in value)
            for name, item in items:
                yield from paths(item, f"{path}.{name}")
        yield path

    records = ((key.split(":")[0], json.loads(text) if "{" in text else None) for key, text in store.scan(""))
    return {path for kind, record in records for path in paths(record, kind)}


def test_records_are_still_written_in_this_format(old):
    """When this fails, raise FORMAT_VERSION: an older replica could not read the new records."""
    fill(today := MemoryStore())
    assert fields_in(today) == fields_in(open_store(old[0]))


def test_a_program_paused_by_another_version_is_refused_and_repeats_nothing(tmp_path, monkeypatch):
    """A snapshot opens only in the interpreter that made it, so the files hold none."""
    program = ToolCall("run_python", {"code": "look_up(3)\nrefund(30)"})
    paused = bank.bank(tmp_path).call_sync(program, bank.ANN)
    with monkeypatch.context() as upgrade:
        upgrade.setattr(_checkpoint, "FORMAT", "1/monty-99")
        executor = bank.bank(tmp_path)
        ids = paused.approval_id, executor.approve_sync(paused.approval_id).id
        answers = [*(executor.resume_sync(id, bank.ANN) for id in ids), executor.call_sync(program, bank.ANN)]
    assert all(each.status == "denied" and "another version" in each.text for each in answers)
    assert bank.log(tmp_path) == ["look_up 3"]
    assert bank.bank(tmp_path).resume_sync(paused.approval_id, bank.ANN).status == "ok"
    assert bank.log(tmp_path) == ["look_up 3", "refund 30"]


def test_a_checkpoint_still_holds_the_classes_of_its_format():
    """When this fails, raise the number in `_checkpoint.FORMAT`, so that older checkpoints are refused."""
    held = {".".join(path): cls for path, cls in _checkpoint._CLASSES.items() if "toolrail" in path[0]}
    assert _checkpoint.FORMAT.startswith("1/")
    assert {path: " ".join(cls.__slots__) for path, cls in held.items()} == {
        "toolrail._data.calls.ToolCall": "name arguments id positional refusal",
        "toolrail.sandbox._state.ProgramState": (
            "printed queue answers alarms call_count argument_size seconds history position"
        ),
        "toolrail.sandbox._state.Queued": "id request approval_id",
        "toolrail.sandbox._steps.Printed": "room parts missing",
        "toolrail.sandbox._steps.Finished": "output",
    }
