"""A run that was paused under store format 1 goes on, and repeats nothing."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.frameworks import paused_runs
from tests.frameworks.harnesses import LangChain, OpenAIAgents, Run

FILES = Path(__file__).with_name("format_1")


@pytest.mark.parametrize("framework", paused_runs.FRAMEWORKS)
@pytest.mark.parametrize("decision", [True, "no"])
def test_a_paused_run_resumes_once(framework, decision, tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "tools.db")) as database:
        database.executescript((FILES / "sqlite.sql").read_text())
    stored = json.loads((FILES / "runs.json").read_text())[framework.__name__]
    if stored["graph"]:
        monkeypatch.setattr(LangChain, "saver", paused_runs.load_graph(*stored["graph"]))
    monkeypatch.setattr(paused_runs, "ran", [])
    agent = paused_runs.agent_on(framework, tmp_path / "tools.db")
    paused = Run({}, stored["waiting"], stored["saved"])
    # The SDK's old state does not say which call follows which, so there each goes by its own answer.
    after_denial = ["b"] if framework is OpenAIAgents else []
    for answer in decision, True:
        run = agent.resume(paused, *(answer if name == "refund" else True for name, _ in paused.waiting))
        assert run.waiting == []
        assert run.answers["c0"] == "mailed a"
        assert paused_runs.ran == (["A", "b"] if decision is True else after_denial)
