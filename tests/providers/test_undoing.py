"""toolrail's own rewrites are undone on the way in, with repair off."""

import json
import re
from decimal import Decimal
from typing import Any, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from tests.providers.dialects import DIALECTS, calls
from tests.providers.shop import Address, Card, Category, Speed, Voucher, give_back, shop
from toolrail import Executor, Registry, run_turns_sync
from toolrail.providers import check_tools

CHAT = DIALECTS["openai-chat"]
HOME = {"street": "Dam 1", "country": None, "floor": None}


def answer(executor, name, arguments, dialect=CHAT):
    reply = dialect.reply(calls((name, arguments)))
    if isinstance(arguments, str):
        reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = arguments
    turn = executor.answer_sync(dialect.name, reply)
    if not isinstance(arguments, str):
        assert turn.messages[: len(dialect.echo(reply))] == dialect.echo(reply)
    return turn.results[0]


def run(name, arguments, *functions, dialect=CHAT):
    executor = Executor(shop(*functions), repair=False)
    executor.tools(dialect.name)
    result = answer(executor, name, arguments, dialect)
    assert (result.status, result.repairs) == ("ok", ()), result.text
    return result.output


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses"])
def test_a_forced_null_gives_the_default_and_a_real_null_stays(provider):
    nulls = dict.fromkeys(["count", "speed", "day", "limit"])
    pay = {"kind": "card", "installments": None}
    got = run("ship", {"to": HOME, "pay": pay, "stops": [HOME], **nulls}, dialect=DIALECTS[provider])
    home = Address(street="Dam 1", country="NL", floor=None)
    assert (got["to"], got["stops"], got["pay"]) == (home, [home], Card(kind="card", installments=1))
    assert (got["count"], got["speed"], got["day"], got["limit"]) == (1, Speed.SLOW, None, None)


def test_the_branch_of_a_union_decides_what_a_null_means():
    got = run("ship", {"to": HOME, "pay": {"kind": "voucher", "installments": None}})
    assert got["pay"] == Voucher(kind="voucher", installments=None)


def test_nulls_are_undone_through_recursion():
    leaf = {"name": "leaf", "rank": None, "children": []}
    got = run("file_under", {"category": {**leaf, "children": [{**leaf, "children": [leaf]}]}})
    assert got.children[0].children[0].rank == 5


class ByDay(BaseModel):
    days: int = 1


class ByWeek(BaseModel):
    weeks: int = 2


class Named(BaseModel):
    name: str
    size: int = 3


class Counted(BaseModel):
    count: int
    size: int | None


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    lives: int = 1


def test_branches_are_told_apart_by_a_required_key_or_a_tag():
    def pick(items: list[Named | Counted], pets: list[Cat] | list[Dog]):
        return items, pets

    items = [{"name": "a", "size": None}, {"count": 1, "size": None}]
    got = run("pick", {"items": items, "pets": [{"kind": "dog", "lives": None}]}, pick)
    assert got == ([Named(name="a"), Counted(count=1, size=None)], [Dog()])
    schema = CHAT.shown(Executor(shop(pick)).tools(CHAT.name))["pick"].schema
    assert schema["properties"]["pets"]["anyOf"][1]["items"]["properties"]["kind"]["type"] == "string"


@pytest.mark.parametrize("kind", [ByDay | ByWeek, list[ByDay] | list[ByWeek], list[ByDay | ByWeek | None]])
def test_a_union_that_would_lose_its_branch_with_its_nulls_is_not_strict(kind):
    def pick(period: kind): ...

    [fit] = check_tools(shop(pick), CHAT.name)
    assert not fit.strict
    assert "no required key or tag tells apart" in fit.reason


class Changes(BaseModel):
    name: str | None = None
    email: str | None = None


class Quota(BaseModel):
    limit: int | None = 10


@pytest.mark.parametrize("sent", [{"name": "Ada", "email": None}, {"name": "Ada"}, {"email": None}], ids=str)
def test_a_patch_keeps_null_and_left_out_apart(dialect, sent):
    def change(changes: Changes):
        return changes.model_dump(exclude_unset=True)

    executor = Executor(shop(change))
    Draft202012Validator(dialect.shown(executor.tools(dialect.name))["change"].schema).validate(
        {"changes": sent}
    )
    assert answer(executor, "change", {"changes": sent}, dialect).output == sent
    assert answer(Executor(shop(change)), "change", {"changes": sent}, dialect).output == sent


def test_only_a_functions_own_parameter_may_be_both_optional_and_nullable_in_strict_mode():
    def own(limit: int | None = 10, note: str | None = None): ...

    def nested(quotas: list[Quota]): ...

    registry = shop(own, nested, Quota)
    registry.wrap_schema("declared", "", Quota.model_json_schema(), give_back)
    fits = check_tools(registry, CHAT.name)
    assert [fit.strict for fit in fits] == [True, False, False, False]
    assert all("limit may be null or left out" in fit.reason for fit in fits[1:])


def count(size: int = 1):
    return size


def having_rendered(*lists):
    executor = Executor(shop(count), repair=False)
    for strict in lists:
        executor.tools("openai-chat", strict=strict)
    return executor


PLACEHOLDER = {"size": None}
BY_MODE = pytest.mark.parametrize(("strict", "expected"), [(True, "ok"), (False, "error")])


@BY_MODE
def test_a_null_counts_as_unset_only_where_strict_mode_forced_it(dialect, strict, expected):
    executor = Executor(shop(count), repair=False)
    executor.tools(dialect.name, strict=strict)
    got = answer(executor, "count", PLACEHOLDER, dialect).status
    assert got == (expected if dialect.name.startswith("openai") else "error")


def test_a_tool_that_is_not_strict_keeps_its_nulls_in_a_strict_list():
    def annotate(size: int = 1, also: Any = None): ...

    executor = Executor(shop(annotate), repair=False)
    executor.tools(CHAT.name)
    assert answer(executor, "annotate", PLACEHOLDER).status == "error"


@pytest.mark.parametrize("lists", [(), (True, False), (False, True)], ids=str)
def test_an_executor_that_cannot_know_the_list_accepts_placeholders(lists):
    assert answer(having_rendered(*lists), "count", PLACEHOLDER).output == 1


@pytest.mark.parametrize("lists", [(), (True,), (False,), (True, False)], ids=str)
@BY_MODE
def test_the_caller_can_say_which_list_was_sent(lists, strict, expected):
    executor, asked = having_rendered(*lists), calls(("count", PLACEHOLDER))
    whole = executor.answer_sync(CHAT.name, CHAT.reply(asked), strict=strict)
    streamed = executor.answer_stream_sync(CHAT.name, CHAT.stream(asked), strict=strict)
    assert whole.results[0].status == streamed.results[0].status == expected


@pytest.mark.parametrize("play", [CHAT.reply, CHAT.stream], ids=["whole", "streamed"])
@BY_MODE
def test_the_loop_goes_by_the_list_that_it_sent(play, strict, expected):
    def ask(messages, tools):
        return play(calls(("count", PLACEHOLDER)))

    outcome = run_turns_sync(having_rendered(True, False), "openai-chat", ask, [], strict=strict, max_steps=1)
    assert outcome.turns[0].results[0].status == expected


@pytest.mark.parametrize(
    "schema",
    [
        Category.model_json_schema(),
        {
            "properties": Category.model_json_schema()["$defs"]["Category"]["properties"]
            | {"children": {"type": "array", "items": {"$ref": "#"}}}
        },
    ],
    ids=["a reference at the top", "no type at the top"],
)
def test_nulls_are_undone_in_a_recursive_raw_schema(schema):
    registry, leaf = Registry(), {"name": "leaf", "children": []}
    registry.wrap_schema("file_under", "", schema, give_back)
    sent = {"name": "top", "rank": None, "children": [{**leaf, "rank": None}]}
    result = answer(Executor(registry, repair=False), "file_under", sent)
    assert result.output == {"name": "top", "children": [leaf]}, result.text


def test_a_null_for_a_required_parameter_is_refused():
    result = answer(Executor(shop()), "track", {"parcel_id": None, "verbose": None})
    assert result.status == "error"
    assert "parcel_id" in result.text


def test_undoing_keeps_every_digit_of_an_amount():
    got = run("refund", '{"amount": 12345678901234567.89, "reason": null}')
    assert got == {"amount": Decimal("12345678901234567.89"), "reason": "none"}


@pytest.mark.parametrize(
    "text",
    [
        '{"amount": 1, "amount": 900, "reason": null}',
        '{"amount": 1e999, "reason": null}',
        '{"amount": NaN, "reason": null}',
        '{"reason": null, "amount": 1',
        '{"reason": null, "amount": ' + "[" * 5000 + "]" * 5000 + "}",
        "null 1",
    ],
    ids=lambda text: text[:30],
)
def test_undoing_never_makes_bad_arguments_good(text):
    assert answer(Executor(shop()), "refund", text).status == "error"


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "gemini", "gemini-interactions"])
def test_a_parameter_name_that_the_provider_refuses_gets_an_alias(provider):
    dialect, names = DIALECTS[provider], ["$filter", "filter", "ids[]", "größe", "名前", "住所", "x" * 70]
    properties = {name: {"type": "integer"} for name in names}
    registry = Registry()
    registry.wrap_schema(
        "find", "", {"type": "object", "properties": properties, "required": names}, give_back
    )

    schema = dialect.shown(Executor(registry).tools(provider))["find"].schema
    assert all(re.fullmatch(r"[A-Za-z_]\w{0,63}", name, re.ASCII) for name in schema["properties"])
    assert schema["required"] == list(schema["properties"])

    elsewhere = Executor(registry, repair=False)  # it has rendered nothing
    arguments = {alias: index for index, alias in enumerate(schema["properties"])}
    assert answer(elsewhere, "find", arguments, dialect).output == {name: i for i, name in enumerate(names)}
    assert answer(elsewhere, "find", {**arguments, "$filter": 9}, dialect).status == "error"


def test_the_reply_is_never_changed(dialect):
    def take(values: dict, size: int = 1):
        values["inner"].clear()

    reply = dialect.reply(calls(("take", {"values": {"inner": [1]}})))
    before = json.dumps(reply)
    assert Executor(shop(take)).answer_sync(dialect.name, reply).results[0].status == "ok"
    assert json.dumps(reply) == before
