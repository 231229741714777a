"""The example desk, under racing and dying processes."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from examples import support_desk
from tests.approvals.desk_process import ANN
from tests.probes import at_once
from toolrail import ToolCall


def approved_refunds(folder, count):
    support_desk.add_invoices(folder, [("acme", number, 1000) for number in range(count)])
    desk = support_desk.open_desk(folder)
    calls = [ToolCall("refund", {"number": number, "cents": 10}) for number in range(count)]
    return desk, [desk.approve_sync(result.approval_id).id for result in desk.call_many_sync(calls, ANN)]


def start(folder, entry, kill_at, approval_ids):
    command = [
        sys.executable,
        "-m",
        "tests.approvals.desk_process",
        folder,
        entry,
        str(kill_at),
        *approval_ids,
    ]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=Path(__file__).parents[2])
    assert process.stdout.readline() == "ready\n"
    return process


def rows(folder, query):
    with closing(sqlite3.connect(folder / "billing.db")) as db:
        return [value for [value] in db.execute(query)]


def test_the_example_refunds_once(tmp_path, capsys):
    support_desk.main(tmp_path)
    assert "{'paid': 9900, 'refunded': 2500}" in capsys.readouterr().out
    assert rows(tmp_path, "select tenant || cents from refunds") == ["acme2500"]
    assert rows(tmp_path, "select count(*) from notes") == [1]


def test_four_processes_race_over_200_approvals(tmp_path):
    _, approval_ids = approved_refunds(tmp_path, 200)
    processes = [start(tmp_path, entry, -1, approval_ids) for entry in ("sync", "async") * 2]
    outputs = at_once(*(partial(process.communicate, "go\n") for process in processes))
    answers = [answer for output, _ in outputs for answer in json.loads(output)]
    assert {(status, text) for status, text, _ in answers} == {("ok", '{"paid":1000,"refunded":10}')}
    assert sum(not reused for *_, reused in answers) == 200
    assert rows(tmp_path, "select number from refunds order by 1") == list(range(200))


def test_a_kill_at_any_step_never_refunds_twice_and_loses_nothing(tmp_path, clock):
    desk, approval_ids = approved_refunds(tmp_path, 30)
    for step, approval_id in enumerate(approval_ids):
        process = start(tmp_path, ("sync", "async")[step % 2], step, [approval_id])
        process.communicate("go\n")
        if process.returncode != -signal.SIGKILL:
            break
    assert process.returncode == 0, "every step has had its kill"

    unknown = set()
    clock.advance(10)  # past the leases
    for number, approval_id in enumerate(approval_ids[: step + 1]):
        result = desk.resume_sync(approval_id, ANN)
        if result.status == "unknown":
            ran = number in rows(tmp_path, "select number from refunds")
            unknown.add(ran)
            desk.settle_sync(approval_id, ran=ran)
            result = desk.resume_sync(approval_id, ANN)
        assert result.status == "ok"
    assert unknown == {True, False}
    assert rows(tmp_path, "select number from refunds order by 1") == list(range(step + 1))


def test_twenty_parallel_writes_from_two_runs(tmp_path, driven):
    desk = support_desk.open_desk(tmp_path)
    executor = driven(desk.registry, store=desk.store, tenant=desk.tenant)
    contexts = [replace(ANN, run_id=f"run{number % 2}") for number in range(20)]
    at_once(*(partial(executor.run, "add_note", {"number": 1, "text": "x"}, ctx) for ctx in contexts))
    assert rows(tmp_path, "select position from notes order by 1") == list(range(20))
