"""The tools of soak.py, and the journal in which they keep their own record of effects."""

import asyncio
import json
import os
import random
import time
import uuid
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from toolrail import Approvers, Budget, Executor, Registry, ToolError, Webhook

TENANTS = ("acme", "zenith")
APPROVAL_TTL = 25
TIMEOUT = 0.2
CALLS_A_RUN = 3
CAP = 2
LARGE = 50_000
SECRET = "whsec_" + "c29ha3Nv" * 4

acting_for: ContextVar[str] = ContextVar("acting_for")
"""How the tools know the tenant. toolrail cannot see it, so only `tenant=` keeps the tenants apart."""


class Journal:
    """Append-only files that all processes share. A line is one write, so a kill cannot tear it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._offsets: dict[str, int] = {}

    def add(self, name: str, **fields) -> None:
        with (self.folder / f"{name}.jsonl").open("ab", buffering=0) as file:
            file.write(json.dumps({"at": time.time(), **fields}).encode() + b"\n")

    def read_new(self, name: str) -> list[dict]:
        """The lines since the last such call."""
        with (self.folder / f"{name}.jsonl").open("ab+") as file:
            file.seek(self._offsets.get(name, 0))
            whole, _, partial = file.read().rpartition(b"\n")
            self._offsets[name] = file.tell() - len(partial)
        return [json.loads(line) for line in whole.splitlines()]

    def read(self, name: str) -> list[dict]:
        return Journal(self.folder).read_new(name)


def registry_of(journal: Journal) -> Registry:
    @contextmanager
    def visit(ref, cents, key, fails):
        """Gives the function that takes effect. The journal shows who is inside a tool."""
        tenant, since = acting_for.get(), time.time()

        def take_effect():
            receipt = f"{tenant}/{ref}/{uuid.uuid4().hex[:8]}"
            journal.add("effects", tenant=tenant, ref=ref, cents=cents, key=key, receipt=receipt, since=since)
            return receipt

        journal.add("visits", key=key, pid=os.getpid())
        try:
            if random.random() < fails:
                raise ToolError("The bank said no.")
            yield take_effect
        finally:
            journal.add("visits", key=key, pid=None)

    def add(name, longest=0.05, fails=0.0, **options):
        """A blocking tool and its async twin. Each pauses around its effect, so that kills hit both sides."""

        def blocking(ref: str, cents: int, key: str) -> str:
            with visit(ref, cents, key, fails) as take_effect:
                time.sleep(random.uniform(0, longest))
                receipt = take_effect()
                time.sleep(random.uniform(0, longest))
                return receipt

        async def awaited(ref: str, cents: int, key: str) -> str:
            with visit(ref, cents, key, fails) as take_effect:
                await asyncio.sleep(random.uniform(0, longest))
                receipt = take_effect()
                await asyncio.sleep(random.uniform(0, longest))
                return receipt

        options["inject"] = {"key": lambda ctx: ctx.idempotency_key}
        registry.wrap(blocking, name=name, **options)
        registry.wrap(awaited, name=f"{name}_async", **options)

    registry = Registry()
    add("pay", longest=0.3)
    add("refund", longest=0.3, fails=0.3, once=lambda args, ctx: args["ref"])
    add("ship", once=True)
    add("wire", longest=0.3, require_approval=approvers_for)
    add("slow", longest=1.5 * TIMEOUT, timeout=TIMEOUT)
    add("spend", kind="budgeted")
    add("label", kind="capped", parallel_safe=True)
    registry.wrap(look_up, idempotent=True, parallel_safe=True)
    registry.wrap(look_up, name="quote", idempotent=True, cache_ttl=5)
    return registry


def approvers_for(args, ctx):
    return args["cents"] <= LARGE or Approvers(count=2, roles="finance")


def look_up(ref: str, cents: int) -> str:
    return f"{acting_for.get()}/{ref}/read"


def executor_of(journal: Journal, store: str, hook: str) -> Executor:
    return Executor(
        registry_of(journal),
        store=store,
        tenant=lambda ctx: ctx.state["tenant"],
        budget=Budget(calls=CALLS_A_RUN, kinds="budgeted"),
        caps={"capped": CAP},
        approval_ttl=APPROVAL_TTL,
        notify=Webhook(hook, SECRET),
    )
