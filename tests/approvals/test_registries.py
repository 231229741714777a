"""Registries that were each made for one tenant share a store, and nobody has named the tenants."""

import dataclasses
import os
import sqlite3
import threading
import time
import uuid
from contextlib import closing
from functools import partial, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import attrs
import pytest
from pydantic import AnyUrl, BaseModel, Field, SecretStr

from tests.probes import anthropic_reply
from toolrail import ApprovalError, Registry, ToolContext


class Billing:
    def __init__(self, who, calls=0):
        self._ledger = who
        self.calls, self.seen = calls, []
        self.instance = uuid.uuid4().hex
        self.lock = threading.Lock()
        self.invoice = None

    def pay(self, invoice: str):
        self.calls += 1
        self.invoice = invoice
        self.seen.append(invoice)


class Derived(Billing):
    def __init__(self, who):
        super().__init__(None)
        address = f"https://{who}.example"
        self.endpoint = address + "/v1"


class Configured(Billing):
    def __init__(self, api_key):
        super().__init__(None)
        self.configure(api_key)

    def configure(self, key):
        self._api_key = key


class SetUp(Billing):
    def __init__(self, who):
        super().__init__(None)
        self._set_up(who)

    def _set_up(self, who):
        self.books = who
        self.opened = uuid.uuid4().hex


class WithProperty(Billing):
    def __init__(self, who):
        super().__init__(None)
        self.books = who

    @property
    def books(self):
        return self._books

    @books.setter
    def books(self, books):
        self._books = books


class Renamed(Billing):
    def __init__(self, name):
        super().__init__(None)
        self._name = name

    def rename(self, name):
        self._name = name


class OneLine(Billing):
    def __init__(self, who):
        super().__init__(None)
        self.books = who; self.opened = uuid.uuid4().hex  # fmt: skip  # noqa: E702


class Client:
    def __init__(self):
        self.headers = {"X-Request": uuid.uuid4().hex}


class Connected(Billing):
    def __init__(self, who):
        super().__init__(None)
        self.client = Client()
        self.client.headers["Authorization"] = who


class LoggedIn(Billing):
    def __init__(self, tenant):
        super().__init__(None)
        self.tenant = tenant
        self.token = f"{tenant}-{uuid.uuid4()}"


@dataclasses.dataclass(slots=True)
class Record:
    name: str
    calls: int = 0
    invoice: str = ""
    last_note: str = ""
    instance: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


class Model(BaseModel):
    key: SecretStr
    calls: int = 0
    invoice: str = ""
    last_note: str = ""
    instance: uuid.UUID = Field(default_factory=uuid.uuid4)


class Login(NamedTuple):
    name: str


def pay_from(books, invoice: str):
    books.invoice = invoice
    note_use(books)


def note_use(books):
    books.calls += 1
    books.last_note = uuid.uuid4().hex


def pay_with(settings, invoice: str):
    settings[invoice] = "paid"


def closure(who):
    instance, calls, cursor = uuid.uuid4().hex, 0, ""

    def move(to):
        nonlocal cursor
        cursor = to

    def pay(invoice: str):
        nonlocal calls
        calls += 1
        move(invoice)
        return bool(who and instance and cursor)

    return pay


def logged(fn):
    @wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def through_a_local(who):
    billing = Billing(who)
    return lambda invoice: billing.pay(invoice)


def assigned_later(who):
    billing = Billing(None)
    billing.tenant_id = who
    return billing.pay


class Logging(Billing):
    def __init__(self, who, log_path, instance_id):
        super().__init__(who)
        self.log_path, self.instance_id = log_path, instance_id
        stamp = uuid.uuid4()
        self.consumer = f"{who}-{os.getpid()}-{stamp}"
        self.key = f"{who}:{id(self)}"


class Timed(Billing):
    def __init__(self, who):
        super().__init__(None)
        books, began = who, time.time()
        self.books, self.began = books, time.time() - began


class Renewing(Billing):
    def __init__(self, who, access_token=None):
        super().__init__(who)
        self.access_token, self.client = access_token, Client()

    def pay(self, invoice: str):
        self.access_token = uuid.uuid4().hex
        self.client.headers["Authorization"] = f"Bearer {self.access_token}"


class HandedAToken(Billing):
    def __init__(self, token):
        super().__init__(None)
        self.token = token

    def set_token(self, token):
        self.token = token

    def log_out(self):
        self.token = None

    def sign(self, request):
        request.token = request.params["token"] = self.token


@attrs.define
class Defined:
    name: str
    instance: uuid.UUID = attrs.Factory(uuid.uuid4)


WAYS = {
    "logging": lambda who: (Logging(who, Path(f"{uuid.uuid4()}.log"), uuid.uuid4()).pay, {}),
    "timed": lambda who: (Timed(who).pay, {}),
    "renewed token": lambda who: (Renewing(who).pay, {}),
    "handed token": lambda who: (HandedAToken(who).pay, {}),
    "attrs": lambda who: (Billing(Defined(who)).pay, {}),
    "method": lambda who: (Billing(who).pay, {}),
    "number": lambda who: (partial(lambda invoice, branch_id: None, branch_id=len(who)), {}),
    "nested": lambda who: (Billing(Billing(Path(who))).pay, {}),
    "named tuple": lambda who: (Billing(Login(who)).pay, {}),
    "namespace": lambda who: (Billing(SimpleNamespace(account=who)).pay, {}),
    "derived": lambda who: (Derived(who).pay, {}),
    "configured": lambda who: (Configured(who).pay, {}),
    "helper": lambda who: (SetUp(who).pay, {}),
    "property": lambda who: (WithProperty(who).pay, {}),
    "renamed": lambda who: (Renamed(who).pay, {}),
    "one line": lambda who: (OneLine(who).pay, {}),
    "header": lambda who: (Connected(who).pay, {}),
    "fresh token": lambda who: (LoggedIn(who).pay, {}),
    "url": lambda who: (Billing(AnyUrl(f"https://{who}.example")).pay, {}),
    "assigned later": lambda who: (assigned_later(who), {}),
    "subclass": lambda who: (type("Own", (Billing,), {"tenant": who})(None).pay, {}),
    "fixed dataclass": lambda who: (pay_from, {"fixed": {"books": Record(who)}}),
    "fixed model": lambda who: (pay_from, {"fixed": {"books": Model(key=who)}}),
    "fixed dict": lambda who: (pay_with, {"fixed": {"settings": {"tenant": who}}}),
    "fixed secret": lambda who: (lambda key, invoice: None, {"fixed": {"key": SecretStr(who)}}),
    "hidden default": lambda who: (lambda invoice, name=who: None, {"hide": "name"}),
    "partial": lambda who: (partial(pay_from, Record(who)), {}),
    "closure": lambda who: (closure(who), {}),
    "closure over an object": lambda who: (through_a_local(who), {}),
    "decorated": lambda who: (logged(closure(who)), {}),
}


@pytest.fixture
def app(driven, sqlite_url):
    def start(fn, shaping, **settings):
        registry = Registry()
        registry.wrap(fn, name="work", **shaping)
        registry.wrap(fn, name="pay", require_approval=True, **shaping)
        registry.wrap(fn, name="look", cache_ttl=60, **shaping)
        return driven(registry, store=sqlite_url, **settings)

    return start


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_an_approval_is_its_tenants_alone_and_survives_a_restart(app, way):
    acme, globex = app(*way("acme")), app(*way("globex"))
    assert acme.ask("work", invoice="earlier").status == "ok"
    approval_id = acme.ask("pay", invoice="7").approval_id
    acme.approve(approval_id)
    assert globex.resume(approval_id).status == "denied"
    assert globex.ask("pay", invoice="7").status == "pending"
    assert app(*way("acme")).resume(approval_id).status == "ok"
    assert acme.resume(approval_id).reused
    assert globex.resume(approval_id).status == "denied"


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_cached_result_is_its_tenants_alone(app, way):
    results = [app(*way(who)).ask("look", invoice="7") for who in ("acme", "globex")]
    assert [(result.status, result.reused) for result in results] == [("ok", False)] * 2


def touched(*_):
    pytest.fail("The application's code ran.")


ODD_CLASSES = {
    "lazy": type("Lazy", (), {"__slots__": ("target",), "__getattr__": touched}),
    "proxy": type("Proxy", (), {"__dict__": property(touched), "__class__": property(touched)}),
    "vault": type("Vault", (), {"get_secret_value": lambda self, secret_id: touched()}),
    "boto3": type("SecretsManager", (), {"get_secret_value": lambda self, **kwargs: touched()}),
    "signed url": type("SignedUrl", (), {"__str__": touched}),
    "metaclass": type("Meta", (type,), {"__getattr__": touched})("Settings", (), {}),
    "unhashable": type("Meta", (type,), {"__hash__": None})("Table", (), {}),
    "dict": type("Loading", (dict,), {"__iter__": touched, "keys": touched, "__len__": touched}),
}


@pytest.mark.parametrize("odd", ODD_CLASSES)
def test_looking_for_labels_runs_none_of_the_applications_code(app, odd):
    def start(who):
        billing = Billing(ODD_CLASSES[odd]())
        billing.account = who
        return app(billing.pay, {})

    acme = start("acme")
    acme.approve(approval_id := acme.ask("pay", invoice="7").approval_id)
    assert [start(who).resume(approval_id).status for who in ("globex", "acme")] == ["denied", "ok"]


def test_a_paused_turn_is_its_tenants_alone(app):
    reply = anthropic_reply(("work", {"invoice": "6"}), ("pay", {"invoice": "7"}))
    turn = app(Billing("acme").pay, {}).answer("anthropic", reply)
    with pytest.raises(ApprovalError):
        app(Billing("globex").pay, {}).resume_turn(turn)
    restarted = app(Billing("acme").pay, {})
    restarted.approve(turn.pending[0].approval_id)
    assert restarted.resume_turn(turn).id is None


def test_a_refusal_names_the_value_and_the_fix(app, caplog):
    for settings, status in ({}, "denied"), ({"tenant": lambda ctx: "acme"}, "ok"):
        before = app(Configured("old key").pay, {}, **settings)
        before.approve(approval_id := before.ask("pay", invoice="7").approval_id)
        assert app(Configured("new key").pay, {}, **settings).resume(approval_id).status == status
    assert "api_key" in caplog.text and "tenant=" in caplog.text and "old key" not in caplog.text


@pytest.fixture
def connect():
    with closing(sqlite3.connect("")) as one, closing(sqlite3.connect("")) as other:
        yield {"acme": one, "globex": other}.get


def over(data):
    return lambda invoice: bool(data)


@pytest.mark.parametrize("kind", ["connection", "rows", "prices"])
@pytest.mark.parametrize("named", [False, True])
def test_what_cannot_be_compared_is_cached_in_its_executor_alone(app, connect, kind, named):
    def start(who):
        data = {"connection": connect(who), "rows": [who], "prices": {"tea": len(who)}}[kind]
        return app(over(data), {}, tenant=(lambda ctx: who) if named else None)

    acme = start("acme")
    apps = [acme, acme, start("globex"), start("acme")]
    assert [each.ask("look", invoice="7").reused for each in apps] == [False, True, False, named]


def test_the_context_names_the_tenant_of_an_object_that_cannot_be_read(app, connect):
    def resume(who):
        ctx = ToolContext(state={"tenant": who, "request": uuid.uuid4().hex})
        return app(Billing(connect(who)).pay, {}).resume(approval_id, ctx).status

    acme = app(Billing(connect("acme")).pay, {})
    approval_id = acme.ask("pay", ToolContext(state={"tenant": "acme"}), invoice="7").approval_id
    acme.approve(approval_id)
    assert [resume("globex"), resume("acme")] == ["denied", "ok"]
