"""The service under test. Its tools note each run in a ledger file, which outlives any process.

Run as `python -m tests.distributed.shop ROLE REDIS_URL [ARGUMENT...]` to play one of the roles at the end.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date, datetime
from enum import Enum
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from tests.probes import eventually
from toolrail import Budget, Executor, Media, Registry, ToolCall, ToolContext, ToolError

API_KEY = "sk-fixed-never-travels"


def note(*words):
    with open(os.environ["SHOP_LEDGER"], "a") as ledger:
        ledger.write(" ".join(map(str, words)) + "\n")


def noted(*words):
    """The rest of each line that starts with these words."""
    lines = (line.split() for line in Path(os.environ["SHOP_LEDGER"]).read_text().splitlines())
    return [line[len(words) :] for line in lines if line[: len(words)] == list(words)]


class Invoice(BaseModel):
    cents: int
    due: date


class Declined(Exception):
    def __init__(self, card, reason):
        super().__init__(f"card {card} was {reason}")


class Session:
    def __init__(self, tenant):
        self.tenant = tenant


class Gateway:
    class ConnectionError(Exception):
        """Named as a builtin is, like those of `requests` and `redis`."""

        __qualname__ = "ConnectionError"


class Region(Enum):
    NORTH = 1
    SOUTH = 2


region = ContextVar("region", default=Region.NORTH)


@dataclass(slots=True)
class ShopContext(ToolContext):
    dry_run: bool = False
    token: str = ""

    def mode(self):
        return "rehearsal" if self.dry_run else "live"


def ship(ctx: ShopContext, peek: str = "user"):
    return [ctx.dry_run, ctx.mode(), getattr(ctx, peek, "a default")]


def dump_state(ctx: ToolContext):
    return dict(ctx.state)


def leak(api_key, tenant):
    raise ToolError(f"{api_key} is not valid for {tenant}")


def stumble(name: str, how: str):
    note("stumble", name)
    if how == "namesake":
        raise Gateway.ConnectionError
    if how == "chained":
        raise ToolError("try later") from ConnectionResetError()
    if how == "cancelled":
        raise asyncio.CancelledError
    Invoice.model_validate({})


def invoice(euros: Annotated[int, AfterValidator(lambda euros: euros * 100)], due: date) -> Invoice:
    return Invoice(cents=euros, due=due)


@dataclass
class Stamp:
    at: datetime = field(default_factory=datetime.now)


class Parcel(BaseModel):
    note: str | None = None
    id: UUID = Field(default_factory=uuid4)
    stamp: Stamp = Field(default_factory=Stamp)
    seals: list[UUID] = Field(default_factory=lambda: [uuid4()])
    idempotency_key: UUID = Field(default_factory=uuid4)
    label: str = ""
    api_key: str = Field(default_factory=lambda: API_KEY)

    def model_post_init(self, _context):
        self.label = self.label or f"P-{self.id}"


def send(parcels: list[Parcel], batch: Annotated[UUID, Field(default_factory=uuid4)]):
    return [batch, *([each.model_dump(), sorted(each.model_fields_set)] for each in parcels)]


def here(where: Annotated[str, AfterValidator(lambda text: f"{text} {os.getpid()}")]): ...


@dataclass
class Client:
    lock: object = field(default_factory=threading.Lock)
    session_id: UUID = field(default_factory=uuid4)


SEEN = {}


def remember(tags: set[str], rate: float, seen, client, other_client):
    seen[len(seen)] = rate
    return [sorted(tags), rate, type(client).__name__]


@dataclass
class Document:
    title: str
    body: str = field(repr=False)


def document() -> list[Document]:
    return [Document("a", "private")]


def whoami(api_key, tenant, session, ctx: ToolContext, peek: str = ""):
    return [api_key == API_KEY, repr(tenant), repr(session.tenant), ctx.user, ctx.state.get(peek or "plan")]


def signed(text: str, api_key, ctx: ToolContext):
    note("signed", text, ctx.state.get("plan"))
    return text


async def count(up_to: int, ctx: ToolContext):
    for number in range(up_to):
        ctx.progress(number, up_to, "counting")
        yield number


def chart():
    return Media(b"\x89PNG\xff", "image/png")


def fail(how: str):
    raise {"tool": ToolError("no such order"), "listed": Declined(4, "expired"), "crash": KeyError("s3cret")}[
        how
    ]


def flaky(name: str):
    note("flaky", name)
    if len(noted("flaky", name)) < 2:
        raise ConnectionResetError
    return "second time"


def work(name: str, seconds: float = 0):
    child = subprocess.Popen(["sleep", str(seconds)])
    note("began", name, os.getpid(), child.pid)
    child.wait()
    note("ended", name)
    return name


def crash_once(name: str):
    note("crash", name)
    if len(noted("crash", name)) < 2:
        os._exit(1)
    return "survived"


def transaction(ctx):
    note("transaction", ctx.state["tenant"], "begin", os.getpid())
    if ctx.user == "stranger":
        raise ConnectionResetError
    try:
        yield Session(ctx.state["tenant"])
    except Exception:
        note("transaction", ctx.state["tenant"], "rollback", os.getpid())
        raise
    note("transaction", ctx.state["tenant"], "commit", os.getpid())


def book(db, how: str = ""):
    return fail(how) if how else db.tenant


def keys(ctx: ToolContext, key, session):
    return [ctx.idempotency_key, key, session.tenant, list(ctx.trusted)]


def fan_out():
    child = subprocess.Popen(["sleep", "5"])
    child.send_signal(signal.SIGINT)
    with ProcessPoolExecutor(1) as pool:
        return [pool.submit(abs, -1).result(), child.wait()]


def remote_tools():
    registry = Registry()
    shared = {"remote": True, "parallel_safe": True}
    for tool in (invoice, count, chart, work, crash_once, ship, dump_state, fan_out, send, here):
        registry.wrap(tool, **shared)
    inject = {"tenant": lambda ctx: ctx.state["tenant"], "session": lambda ctx: Session(ctx.state["tenant"])}
    registry.wrap(whoami, fixed={"api_key": API_KEY}, inject=inject, **shared)
    registry.wrap(signed, fixed={"api_key": API_KEY}, kind="batch", **shared)
    registry.wrap(leak, fixed={"api_key": API_KEY}, inject={"tenant": inject["tenant"]}, **shared)
    registry.wrap(lambda at: at.name, name="locate", inject={"at": lambda ctx: region.get()}, **shared)
    registry.wrap(
        stumble, errors=ValidationError, retries=1, retry_on=ConnectionError, backoff=0.01, **shared
    )
    made = {"other_client": lambda ctx: Client()}
    registry.wrap(remember, fixed={"seen": SEEN, "client": Client()}, inject=made, **shared)
    registry.wrap(document, **shared)
    registry.wrap(fail, errors=Declined, **shared)
    registry.wrap(fail, name="unsure", unknown_on=Declined, **shared)
    registry.wrap(flaky, name="reset", **shared)
    registry.wrap(book, inject={"db": transaction}, **shared)
    made = {"key": lambda ctx: ctx.idempotency_key, "session": lambda ctx: Session(ctx.idempotency_key)}
    registry.wrap(keys, inject=made, **shared)
    registry.wrap(flaky, retries=1, retry_on=ConnectionError, backoff=0.01, **shared)
    registry.wrap(work, name="timed_work", timeout=1.5, **shared)
    registry.wrap(work, name="approved_work", require_approval=True, **shared)
    registry.wrap(crash_once, name="safe_crash", idempotent=True, retries=1, backoff=0.01, **shared)
    registry.wrap(work, name="local_work")
    return registry


def pay(number: int, until_noted: str = "paid"):
    note("paid", number)
    eventually(lambda: noted(until_noted), 600)
    return number


def capped():
    note("cap", 1)
    time.sleep(0.02)
    note("cap", -1)


def replica_executor(url):
    registry = Registry()
    registry.wrap(lambda: note("budgeted"), name="budgeted")
    registry.wrap(lambda: note("rated"), name="rated")
    registry.wrap(lambda: note("free"), name="free", idempotent=True)
    registry.wrap(pay, name="pay", parallel_safe=True)
    registry.wrap(pay, name="refund", require_approval=True)
    registry.wrap(pay, name="quote", cache_ttl=600, idempotent=True)
    registry.wrap(capped, kind="scarce", parallel_safe=True)
    budgets = [
        Budget(calls=1000, per="all", names="budgeted"),
        Budget(calls=50, window=600, per="all", names="rated"),
    ]
    return Executor(
        registry, store=url + "?socket_timeout=20", tenant="main", budget=budgets, caps={"scarce": 2}
    )


def _call_of(name, arguments="", key=None):
    return ToolCall(name, arguments, key=key)


def replica(url):
    """Answer each line of orders, alternating between the sync and async entry points."""
    executor = replica_executor(url)
    print("[]", flush=True)
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            results = []
            for number, order in enumerate(json.loads(line)):
                verb, order = ("resume", order) if isinstance(order, str) else ("call", _call_of(*order))
                if number % 2:
                    results.append(runner.run(getattr(executor, verb)(order)))
                else:
                    results.append(getattr(executor, f"{verb}_sync")(order))
            print(json.dumps([[result.status, result.output] for result in results]), flush=True)


def caller(url, name):
    from toolrail.remote import CeleryRemote

    Executor(remote_tools(), remote=CeleryRemote(url, lost_after=1)).run_sync("work", {"name": name})


def worker(url, *kinds):
    from celery.signals import worker_ready

    from toolrail.remote import run_worker

    worker_ready.connect(lambda **_: note("ready", os.getpid()), weak=False)
    sys.exit(run_worker(remote_tools(), url, kinds=kinds, concurrency=2))


def own_app(url, *options):
    from celery import Celery
    from celery.signals import worker_process_init, worker_ready

    from toolrail.remote import attach_worker

    app = Celery("shop", broker=url, backend=url, **json.loads(os.environ.get("SHOP_SETTINGS", "{}")))

    @app.task(name="own")
    def own():
        note("own task")

    attach_worker(remote_tools(), app)
    worker_ready.connect(lambda **_: note("ready", os.getpid()), weak=False)
    worker_process_init.connect(lambda **_: note("init", os.getpid()), weak=False)
    app.worker_main(["worker", "--without-mingle", "--without-gossip", "--concurrency=2", *options])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
