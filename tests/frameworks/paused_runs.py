"""Pauses a run in each framework, and writes what it stored to the folder that is given.

The files in `format_1` were written by running this on the last version with that store format.
"""

import base64
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver

from tests.frameworks.harnesses import Call, LangChain, LangGraph, OpenAIAgents, PydanticAI
from toolrail import Executor, Registry, ToolContext

FRAMEWORKS = [PydanticAI, OpenAIAgents, LangChain, LangGraph]
SCRIPT = [
    [Call("c0", "mail", {"to": "a"}), Call("c1", "refund", {"invoice": "A"}), Call("c2", "mail", {"to": "b"})]
]

ran = []
registry = Registry()


@registry.tool
def mail(to: str) -> str:
    ran.append(to)
    return f"mailed {to}"


@registry.tool(require_approval=True)
def refund(invoice: str) -> str:
    ran.append(invoice)
    return f"refunded {invoice}"


def agent_on(framework, database):
    executor = Executor(registry, store=f"sqlite:///{database}", approval_ttl=3e9)
    return framework(executor, SCRIPT, context=lambda _: ToolContext(user=framework.__name__))


def dump_graph(config):
    """The latest checkpoint of a thread, with the writes of its tasks."""
    kind, data = LangChain.saver.serde.dumps_typed(tuple(LangChain.saver.get_tuple(config)))
    return [kind, base64.b64encode(data).decode()]


def load_graph(kind, text):
    saver = InMemorySaver()
    _, checkpoint, metadata, parent, writes = saver.serde.loads_typed((kind, base64.b64decode(text)))
    config = saver.put(parent, checkpoint, metadata, checkpoint["channel_versions"])
    for task in {task for task, _, _ in writes}:
        saver.put_writes(config, [(channel, value) for t, channel, value in writes if t == task], task)
    return saver


def write_files(folder):
    runs = {}
    with tempfile.TemporaryDirectory() as scratch:
        for framework in FRAMEWORKS:
            run = agent_on(framework, f"{scratch}/tools.db").run()
            graph = dump_graph(run.saved[0]) if issubclass(framework, LangChain) else None
            runs[framework.__name__] = {"waiting": run.waiting, "saved": run.saved, "graph": graph}
        with closing(sqlite3.connect(f"{scratch}/tools.db")) as database:
            marks = [
                (name, database.execute(f"PRAGMA {name}").fetchone()[0])
                for name in ("user_version", "application_id")
            ]
            lines = [*database.iterdump(), *(f"PRAGMA {name} = {value};" for name, value in marks)]
    (folder / "sqlite.sql").write_text("\n".join(lines) + "\n")
    (folder / "runs.json").write_text(json.dumps(runs, default=bytes.decode) + "\n")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
