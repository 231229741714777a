"""Stores of each format, as an executor left them, can still be used."""

import json
import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from tests.sandbox import bank
from tests.stores.stored_shop import ANN, fill, refund, restored, shop
from toolrail import Media, ToolCall, ToolContext
from toolrail.sandbox._code_mode import checkpoint as _checkpoint
from toolrail.stores import CallQuery, open_store

HERE = Path(__file__).parent


@pytest.fixture(params=["sqlite", "redis"])
def kind(request):
    return request.param


@pytest.fixture(params=["format_1", "format_2"])
def old(request, kind, tmp_path):
    with restored(HERE / request.param, kind, tmp_path) as stored:
        yield stored


def test_approvals_go_on_from_where_they_were(old):
    (executor, ran), ids = shop(old.url), old.ids
    assert (
        executor.resume_sync(ids["approved"], ToolContext("chat-1", "ann", state={"tenant": "x"})).status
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
    (executor, ran), ids = shop(old.url), old.ids
    [pending] = executor.resume_turn_sync(ids["turn"], ANN).pending
    executor.approve_sync(pending.approval_id)
    turn = executor.resume_turn_sync(ids["turn"], ANN)
    assert [result.status for result in turn.results] == ["ok", "error", "ok", "ok"]
    assert turn.results[0].output == Media(b"\x89PNG", "image/png")
    asked, answered = (message["content"] for message in turn.messages)
    assert [block["id"] for block in asked] == [block["tool_use_id"] for block in answered]
    assert (turn.id, ran) == (None, [6, "jam"])


def test_budgets_are_as_they_were(old):
    executor, ran = shop(old.url)
    calls = [ToolCall("scan", {})] * 2 + [ToolCall("quote", {"item": item}) for item in "abc"]
    assert [executor.call_sync(call, ANN).status for call in calls] == [
        "ok",
        "denied",
        "ok",
        "ok",
        "denied",
    ]
    assert ran == ["scan", "a", "b"]


def test_the_history_says_who_decided(old):
    records = {record.id: record for record in shop(old.url)[0].history_sync()}
    states = ("pending", "approved", "denied", "done", "unknown")
    assert [records[old.ids[state]].status for state in states] == [
        "pending",
        "pending",
        "denied",
        "ok",
        "unknown",
    ]
    approved = records[old.ids["approved"]]
    assert approved.arguments["euros"] == "4.25"
    assert [(entry.action, entry.by) for entry in approved.log] == [
        ("asked", None),
        ("edited", "sue"),
        ("approved", "sue"),
    ]
    assert {record.tool for record in records.values() if record.turn_id == old.ids["turn"]} == {
        "scan",
        "missing",
        "refund",
        "quote",
    }


def shape_of(url, server):
    """The layout of a store, and the path of every field in its rows and entries."""

    def paths(value, path):
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else (("[]", item) for item in value)
            for name, item in items:
                yield from paths(item, f"{path}.{name}")
        yield path

    store = open_store(url)
    texts = [*store.scan(""), *(("call", row.body) for row in store.find_calls(CallQuery()))]
    fields = {
        path for key, text in texts if "{" in text for path in paths(json.loads(text), key.split(":")[0])
    }
    if server is not None:
        return fields | {re.sub(r"[0-9a-f]{24,}", "ID", key) for key in server.command("KEYS", "*")}
    with closing(sqlite3.connect(store.path)) as database:
        return fields | {
            " ".join(str(sql).split()) for (sql,) in database.execute("SELECT sql FROM sqlite_master")
        }


def test_records_are_still_written_in_this_format(kind, tmp_path):
    """When this fails, raise FORMAT_VERSION: an older replica could not read the new records."""
    with restored(HERE / "format_2", kind, tmp_path) as (url, _, server):
        released = shape_of(url, server)
        if server is None:
            url = f"sqlite:///{tmp_path}/today.db"
        else:
            server.command("FLUSHALL")
        fill(url)
        assert shape_of(url, server) == released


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
        "toolrail._data.calls.ToolCall": "name arguments id positional refusal key",
        "toolrail.sandbox._state.ProgramState": (
            "printed queue answers alarms call_count argument_size seconds history position"
        ),
        "toolrail.sandbox._state.Queued": "id request approval_id",
        "toolrail.sandbox._steps.Printed": "room parts missing",
        "toolrail.sandbox._steps.Finished": "output",
    }
