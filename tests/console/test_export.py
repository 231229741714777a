import csv
import json

import pytest

from toolrail import Executor, Registry, ToolCall, ToolContext
from toolrail.extend import export_history, whole_history


def note(text: str) -> str:
    return text


@pytest.fixture
def executor():
    registry = Registry()
    registry.wrap(note)
    return Executor(registry, store="memory://")


def test_json_lines_hold_every_field_exactly(executor):
    text = 'a\nb\u2028\u202e"\ufe0f\U000e0041'
    executor.run_sync("note", {"text": text}, ToolContext("r1", "=ann"))
    [line] = export_history(executor.history_sync(), "jsonl")
    record = json.loads(line)
    assert line.isascii() and line.count("\n") == 1
    assert (record["arguments"], record["user"], record["status"]) == ({"text": text}, "=ann", "ok")
    assert [entry["action"] for entry in record["log"]] == ["started", "finished"]
    assert record["created"].endswith("Z")


@pytest.mark.parametrize(
    ("user", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-x", "'-x"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" =1", "' =1"),
        ("\uff1d1", "'\uff1d1"),
        ("\t=1", "'\\t=1"),
        ("007", "'007"),
        ("1e5", "'1e5"),
        ("a\r\n=1", "a\\r\\n=1"),
        ('Zoë, "Z"', 'Zoë, "Z"'),
    ],
)
def test_csv_cells_stay_text(executor, user, cell):
    executor.run_sync("note", {"text": "é\U000e0041"}, ToolContext(user=user))
    [row] = csv.DictReader(export_history(executor.history_sync(), "csv"))
    assert row["user"] == cell
    assert json.loads(row["arguments"]) == {"text": "é\U000e0041"}


def test_the_whole_history_is_read_in_pages(executor):
    executor.call_many_sync([ToolCall("note", {"text": str(n)}) for n in range(1001)])
    texts = [record.arguments["text"] for record in whole_history(executor.history_sync, tool="note")]
    assert texts == [str(n) for n in reversed(range(1001))]
    assert [len(list(whole_history(executor.history_sync, n))) for n in (3, 500, 501)] == [3, 500, 501]
