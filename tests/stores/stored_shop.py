"""A service, and the state that it leaves in a store.

The files in format_1/ and format_2/ stand for the stores that users have. Once released, they are never
written again. For a new format, run `python -m tests.stores.stored_shop FOLDER` and keep both.
"""

import json
import re
import sqlite3
import sys
import tempfile
from collections import namedtuple
from contextlib import closing, contextmanager
from datetime import date
from decimal import Decimal
from pathlib import Path

import redis
from pydantic import BaseModel

from tests.redis_server import DURABLE, RedisServer
from toolrail import Budget, Executor, Media, Registry, ToolCall, ToolContext
from toolrail._data.errors import OutcomeUnknown

AGES = 3e9
"""Seconds, so that nothing in the files expires."""

ANN = ToolContext(run_id="chat-1", user="ann", state={"tenant": "acme"})

Stored = namedtuple("Stored", "url ids server")


class Receipt(BaseModel):
    invoice: int
    euros: Decimal
    on: date


def shop(store, tenant="main"):
    """Give an executor, and the list of what it has run."""
    registry, ran = Registry(), []

    @registry.tool(
        require_approval=True, inject={"tenant": lambda ctx: ctx.state["tenant"]}, fixed={"key": "k"}
    )
    def refund(tenant: str, key: str, invoice: int, euros: Decimal, on: date, ctx: ToolContext) -> Receipt:
        ran.append(invoice)
        if invoice == 5:
            raise OutcomeUnknown("The bank did not answer.")
        return Receipt(invoice=invoice, euros=euros, on=on)

    @registry.tool
    def scan() -> Media:
        ran.append("scan")
        return Media(b"\x89PNG", "image/png")

    @registry.tool(cache_ttl=AGES)
    def quote(item: str) -> str:
        ran.append(item)
        return f"{item}: 3 €"

    budgets = [
        Budget(calls=2, per="user", names="scan"),
        Budget(calls=3, per="all", window=AGES, names="quote"),
    ]
    return Executor(
        registry, store=store, tenant=tenant, approval_ttl=AGES, retention=AGES, budget=budgets
    ), ran


def refund(invoice):
    return ToolCall("refund", {"invoice": invoice, "euros": "9.50", "on": "2030-01-02"})


def fill(store):
    """Leave an approval in each state and a paused turn, and give their ids."""
    executor, _ = shop(store)
    states = ("pending", "approved", "denied", "done", "unknown")
    ids = {state: executor.call_sync(refund(n), ANN).approval_id for n, state in enumerate(states, 1)}
    executor.approve_sync(ids["approved"], {"euros": "4.25"}, by="sue")
    executor.deny_sync(ids["denied"], "Ask for a photo.")
    for state in ("done", "unknown"):
        executor.approve_sync(ids[state])
        executor.resume_sync(ids[state], ANN)
    executor.run_sync("quote", {"item": "tea"}, ANN)
    calls = [ToolCall("scan", {}), ToolCall("missing", {}), refund(6), ToolCall("quote", {"item": "jam"})]
    blocks = [
        {"type": "tool_use", "id": f"t{n}", "name": call.name, "input": call.arguments}
        for n, call in enumerate(calls)
    ]
    reply = {"type": "message", "role": "assistant", "stop_reason": "tool_use", "content": blocks}
    ids["turn"] = executor.answer_sync("anthropic", reply, ANN).id
    executor.history_sync()  # Writes the records that were left for later.
    return ids


def dump_sqlite(path):
    def as_text(blob):
        return "CAST('{}' AS BLOB)".format(bytes.fromhex(blob[1]).decode().replace("'", "''"))

    with closing(sqlite3.connect(path)) as database:
        names = ("application_id", "user_version")
        pragmas = [f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
        script = "\n".join([*pragmas, *database.iterdump(), ""])
    script = re.sub(r"X'(?:00){4096}'", "zeroblob(4096)", script)
    return re.sub(r"X'(\w*)'", as_text, script.replace(",Inf)", ",9e999)"))


def dump_redis(server):
    """The commands that make its keys again, without their times to live."""
    commands = []
    for key in sorted(server.command("KEYS", "*")):
        kind = server.command("TYPE", key)
        if kind == "string":
            commands.append(["SET", key, server.command("GET", key)])
        elif kind == "hash":
            commands += (["HSET", key, *item] for item in server.command("HGETALL", key).items())
        elif kind == "set":
            commands.append(["SADD", key, *sorted(server.command("SMEMBERS", key))])
        else:
            members = server.command("ZRANGE", key, 0, -1)
            commands += (["ZADD", key, server.command("ZSCORE", key, each), each] for each in members)
    return commands


@contextmanager
def restored(files, kind, folder):
    """Gives the URL of a store that holds what `write_files` wrote, the ids in it, and its Redis if any."""
    ids = json.loads((files / "ids.json").read_text())[kind]
    if kind == "sqlite":
        with closing(sqlite3.connect(folder / "tools.db")) as database:
            database.executescript((files / "sqlite.sql").read_text("utf-8") + "PRAGMA journal_mode = WAL")
        yield Stored(f"sqlite:///{folder}/tools.db", ids, None)
    else:
        with RedisServer(folder, *DURABLE) as server:
            with redis.Redis.from_url(server.url) as client, client.pipeline() as commands:
                for command in json.loads((files / "redis.json").read_text()):
                    commands.execute_command(*command)
                commands.execute()
            yield Stored(server.url + "?socket_timeout=20", ids, server)


def write_files(folder, fill=fill):
    with tempfile.TemporaryDirectory() as scratch, RedisServer(scratch, *DURABLE) as server:
        ids = {"sqlite": fill(f"sqlite:///{scratch}/tools.db"), "redis": fill(server.url)}
        commands = ",\n".join(map(json.dumps, dump_redis(server)))
        (folder / "sqlite.sql").write_text(dump_sqlite(f"{scratch}/tools.db"), "utf-8")
    (folder / "redis.json").write_text(f"[\n{commands}\n]\n")
    (folder / "ids.json").write_text(json.dumps(ids, indent=2) + "\n")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
