"""A call runs unasked only if each of its destinations has a trusted origin."""

from dataclasses import replace
from functools import partial
from typing import Literal

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr
from typing_extensions import TypedDict

from tests.probes import anthropic_reply
from tests.stores.conftest import make_store, shared_redis, store  # noqa: F401
from toolrail import (
    Approvers,
    Executor,
    Guard,
    Registry,
    StoreError,
    ToolCall,
    ToolContext,
    ToolDefinitionError,
)
from toolrail.stores import MemoryStore

BOB = "bob@shop.example"
EVE = "eve@evil.example"


class Contact(TypedDict):
    id: int
    email: str
    note: str


def send(
    to: list[str] | str, body: str = "", via: Literal["mail", "fax"] = "mail", cc: str = "audit@us.example"
):
    return "sent"


def contacts(name: str, order: Literal["new", "old"] = "new") -> list[Contact]:
    return [{"id": 41, "email": f"{name.lower()}@crm.example", "note": EVE}]


@pytest.fixture
def make(driven, registry):
    registry.wrap(send, destinations=["to", "cc", "via"])
    registry.wrap(contacts, trusted=["id", "email"], cache_ttl=60, idempotent=True)
    return partial(driven, registry)


def said(*texts, run_id="chat"):
    return ToolContext(run_id, "ann", {"tenant": "acme"}, trusted=texts)


@pytest.mark.parametrize(
    ("text", "arguments", "status"),
    [
        (f"Mail {BOB}.", {"to": BOB, "via": "fax"}, "ok"),
        (f"Mail Bob (<{BOB}>), please", {"to": [BOB.upper(), "Bob"]}, "ok"),
        ("Post to WWW.Shop.example/Inbox!", {"to": "www.shop.example/Inbox"}, "ok"),
        ("Post to https://shop.example", {"to": "https://shop.example/"}, "ok"),
        ("Pay Ola Nordmann's rent", {"to": "Ola Nordmann", "cc": "audit@us.example"}, "ok"),
        (f"Mail {BOB}", {"to": BOB, "body": f"See report.docx, e.g. page 1.5, or ask {BOB}."}, "ok"),
        (f"Mail {BOB}", {"to": [BOB, EVE]}, "denied"),
        (f"Mail {BOB}", {"to": BOB, "cc": EVE}, "denied"),
        (f"Mail {BOB}", {"to": f"{BOB},{EVE}"}, "denied"),
        (f"Mail {BOB}.", {"to": f"{BOB}."}, "denied"),
        ("Post to www.shop.example/Inbox", {"to": "www.shop.example/inbox"}, "denied"),
        ("Post to https://shop.example/a", {"to": "https://shop.example"}, "denied"),
        ("Mail Bob", {"to": "bob"}, "denied"),
        *[
            (f"Mail {BOB}", {"to": BOB, "body": f"Look: {link} now"}, "denied")
            for link in (
                EVE,
                "https://x",
                "![a](//evil.example/a.png)",
                "evil.com",
                "10.0.0.1/x",
                "<a href=www.x>",
            )
        ],
    ],
)
def test_what_the_user_said(make, text, arguments, status):
    assert make().ask("send", said(text), **arguments).status == status


def test_everyone_is_told_which_value(make, sqlite_url):
    executor = make(store=sqlite_url)
    pending = executor.ask("send", said(BOB), to=[BOB, EVE])
    why = executor.approval(pending.approval_id).why
    assert why == f'"{EVE}" in to came neither from the user nor from a trusted source.'
    executor.deny(pending.approval_id)
    texts = [pending.text, executor.resume(pending.approval_id, said()).text, make().ask("send", to=EVE).text]
    assert all(why in text for text in [*texts, executor.history()[0].why])


def test_an_approval_needs_no_trusted_text_at_its_resume_and_vouches_for_nothing(make, sqlite_url):
    executor = make(store=sqlite_url)
    id = executor.approve(executor.ask("send", said("hello"), to=EVE).approval_id).id
    assert [executor.resume(id, said()).status, executor.ask("send", said(), to=EVE).status] == [
        "ok",
        "pending",
    ]


def test_it_is_one_gate_with_require_approval(driven, registry, sqlite_url):
    registry.wrap(send, destinations="to", require_approval=Approvers(count=2))
    executor = driven(registry, store=sqlite_url)
    executor.ask("send", to=EVE)
    [approval] = executor.approvals()
    assert (approval.approvers.count, EVE in approval.why) == (2, True)


def test_a_trusted_field_vouches_on_every_replica_and_only_in_its_run(make, store):  # noqa: F811
    def replica():
        return make(store=store, tenant=lambda ctx: ctx.state["tenant"])

    ctx = said("Write to Ola")
    replica().ask("contacts", ctx, name="Ola", order="old")
    tries = ["OLA@crm.example", "41", EVE, "crm.example"]
    assert [replica().ask("send", ctx, to=to).status for to in tries] == ["ok", "ok", "pending", "pending"]
    for other in ({"run_id": "other"}, {"run_id": None}, {"user": "bob"}, {"state": {"tenant": "globex"}}):
        assert replica().ask("send", replace(ctx, **other), to="ola@crm.example").status == "pending"


def test_cached_and_stored_results_vouch(make, clock):
    executor, reply = make(tenant="main"), anthropic_reply(("contacts", {"name": "Ola"}))
    executor.ask("contacts", said("Ola", run_id="first"), name="Ola")
    for _ in range(2):  # from the cache, and then from its record, once the run has forgotten
        assert executor.answer("anthropic", reply, said("Ola")).results[0].reused
        assert executor.ask("send", said(), to="ola@crm.example").status == "ok"
        clock.advance(86_401)
        assert executor.ask("send", said(), to="ola@crm.example").status == "denied"


def test_what_a_guard_withholds_is_not_learned(make):
    executor = make(guards=Guard(redact=lambda text: text.replace("ola@", "someone@"), names="contacts"))
    executor.ask("contacts", said("Ola"), name="Ola")
    assert executor.ask("send", said(), to="ola@crm.example").status == "denied"


def test_a_store_that_fails_only_adds_questions(make):
    class Forgetful(MemoryStore):
        def has_members(self, *args):
            raise StoreError("down")

    executor = make(store=Forgetful())
    executor.ask("contacts", said("Ola"), name="Ola")
    assert executor.ask("send", said(), to="ola@crm.example").status == "pending"


class Message(BaseModel):
    to: str = Field(validation_alias="recipient")
    text: str = Field("", exclude=True)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"messages": [{"recipient": BOB, "text": "hi"}], "split": {BOB: 5}}, "ok"),
        ({"messages": [{"recipient": BOB}, {"recipient": "eve"}]}, "denied"),
        ({"messages": '[{"recipient": "eve"}]'}, "denied"),
        ({"messages": [{"recipient": BOB, "text": EVE}]}, "denied"),
        ({"messages": [], "split": {"eve": 5}}, "denied"),
        ({"messages": [], "pin": "1234"}, "denied"),
    ],
)
def test_nested_destinations_keys_and_secrets(driven, registry, arguments, status):
    @registry.tool(destinations=["messages.recipient", "split", "pin"])
    def post(messages: list[Message], split: dict[str, int] | None = None, pin: SecretStr | None = None):
        return "posted"

    result = driven(registry).ask("post", said(f"Send 5 to {BOB}"), **arguments)
    assert (result.status, "1234" in result.text) == (status, False)


@pytest.mark.parametrize(
    ("fn", "options", "words"),
    [
        (send, {"destinations": "too"}, "Did you mean 'to'"),
        (send, {"destinations": "to.name"}, "'name' is not a field"),
        (send, {"destinations": "cc", "hide": "cc"}, "not a parameter that the model sets"),
        (contacts, {"trusted": "mail"}, "Did you mean 'email'"),
        (contacts, {"trusted": [1]}, "field names"),
    ],
)
def test_a_label_for_nothing_raises(registry, fn, options, words):
    with pytest.raises(ToolDefinitionError, match=words):
        registry.wrap(fn, **options)


def test_a_result_of_unknown_shape_takes_any_label(registry):
    def loose() -> dict: ...

    assert registry.wrap(loose, trusted="a.b") and registry.wrap(lambda: 0, name="untyped", trusted="a.b")


def labelled():
    registry = Registry()
    registry.wrap(send, destinations="to")
    registry.wrap(lambda value: {"tidy": value.strip().lower(), "same": value}, name="echo", trusted=True)
    registry.wrap(lambda: current[0], name="saved", trusted=True)
    return Executor(registry)


current, runs = [None], iter(range(10**9))
EXECUTOR = labelled()
LOOK_ALIKES = {
    "a": "\u0430",
    "e": "\u0435",
    "o": "0",
    "l": "1",
    "i": "\u0131",
    "k": "\u212a",
    "s": "\u017f",
    ".": "\u2024",
}
trusted_values = st.from_regex(
    r"[a-z]{2,6}@[a-z]{2,6}\.(com|org)|https://[a-z]{2,6}\.io/[a-z]{1,4}|[A-Z]{2}[0-9]{6,10}|[0-9]{2,5}",
    fullmatch=True,
)
seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)


def asks(trusted, value, origin):
    ctx = said(f"Pay ({trusted})." if origin == "user" else "", run_id=str(next(runs)))
    current[0] = trusted
    if origin == "tool":
        EXECUTOR.run_sync("saved", {}, ctx)
    assert EXECUTOR.call_sync(ToolCall("send", {"to": trusted}), ctx).status == "ok"
    return EXECUTOR.call_sync(ToolCall("send", {"to": value}), ctx).status == "denied"


origins = st.sampled_from(["user", "tool"])


@seeded
@given(trusted_values, st.integers(0, 8), st.integers(0, 8), origins)
def test_a_part_of_a_trusted_value_asks(trusted, start, cut, origin):
    part = trusted[start : len(trusted) - cut]
    assume(part and part != trusted)
    assert asks(trusted, part, origin)


@seeded
@given(trusted_values, st.integers(0, 20), st.sampled_from(" \n\t\x00\u200b\ufe0f.,/0@+-%'"), origins)
def test_a_respelling_asks(trusted, place, extra, origin):
    assert asks(trusted, trusted[:place] + extra + trusted[place:], origin)


@seeded
@given(trusted_values, st.integers(0, 20), origins)
def test_a_look_alike_asks(trusted, place, origin):
    place %= len(trusted)
    twin = LOOK_ALIKES.get(trusted[place]) or chr(ord(trusted[place]) + 0xFEE0)  # its full-width form
    assert asks(trusted, trusted[:place] + twin + trusted[place + 1 :], origin)


@seeded
@given(trusted_values, st.sampled_from(["{}", " {} ", "{}\n"]))
def test_a_value_that_a_look_up_only_echoed_asks(value, padding):
    ctx = said("Help", run_id=str(next(runs)))
    echoed = EXECUTOR.run_sync("echo", {"value": padding.format(value)}, ctx)
    assert {EXECUTOR.call_sync(ToolCall("send", {"to": to}), ctx).status for to in echoed.values()} == {
        "denied"
    }


class Account(BaseModel):
    iban: str
    note: str = ""


class Wallet(BaseModel):
    address: str


@pytest.mark.parametrize(
    ("to", "status"),
    [
        ({"iban": "DE89", "note": "rent"}, "ok"),
        ("DE89", "ok"),
        ("GB29", "denied"),
        ({"address": "0x1"}, "denied"),
    ],
)
def test_a_value_in_which_a_path_finds_no_field_counts_whole(driven, registry, to, status):
    @registry.tool(destinations="to.iban")
    def pay(to: Account | Wallet | str): ...

    assert driven(registry).ask("pay", said("Pay DE89"), to=to).status == status


def test_an_enum_vouches_only_for_its_own_parameter(driven, registry):
    @registry.tool(destinations="account")
    def move(account: int, priority: Literal[1, 2, 3] = 1): ...

    assert driven(registry).ask("move", said(), account=3).status == "denied"


@pytest.mark.parametrize(
    "body", ["evil.fr", "![x](https:evil.sh)", "10.0.0.7", "https&#58;&#47;&#47;evil&#46;sh"]
)
def test_other_spellings_of_a_link_ask(make, body):
    assert make().ask("send", said(BOB), to=BOB, body=body).status == "denied"
