"""toolrail's own rewrites are undone on the way in, with repair off."""

import json
import re
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel

from tests.providers.dialects import DIALECTS, calls
from tests.providers.shop import Address, Card, Category, Speed, Voucher, give_back, shop
from toolrail import Executor, Registry, run_turns_sync

CHAT = DIALECTS["openai-chat"]
HOME = {"street": "Dam 1", "country": None, "note": None, "floor": None}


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
    home = Address(street="Dam 1", country="NL", note=None, floor=None)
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
    value: str
    size: int = 3


class Counted(BaseModel):
    value: int
    size: int | None = 4


def test_branches_without_tags_are_told_apart():
    def pick(period: ByDay | ByWeek, items: list[Named | Counted]):
        return period, items

    items = [{"value": "a", "size": None}, {"value": 1, "size": None}]
    got = run("pick", {"period": {"weeks": None}, "items": items}, pick)
    assert got == (ByWeek(), [Named(value="a"), Counted(value=1, size=None)])


class Changes(BaseModel):
    name: str | None = None
    email: str | None = None


def change(changes: Changes, also: list[Changes] | None = None):
    return changes.model_dump(exclude_unset=True)


SPELT_OUT = {"changes": {"name": "Ada", "email": None}, "also": None}
KEPT, UNSET = {"name": "Ada", "email": None}, {"name": "Ada"}


def having_rendered(*lists):
    executor = Executor(shop(change), repair=False)
    for strict in lists:
        executor.tools("openai-chat", strict=strict)
    return executor


@pytest.mark.parametrize(("strict", "expected"), [(True, UNSET), (False, KEPT)])
def test_a_null_counts_as_unset_only_where_strict_mode_forced_it(dialect, strict, expected):
    executor = Executor(shop(change))
    executor.tools(dialect.name, strict=strict)
    got = answer(executor, "change", SPELT_OUT, dialect).output
    assert got == (expected if dialect.name.startswith("openai") else KEPT)


def test_a_tool_that_is_not_strict_keeps_its_nulls_in_a_strict_list():
    def annotate(changes: Changes, also: Any = None):
        return change(changes)

    assert run("annotate", SPELT_OUT, annotate) == KEPT


@pytest.mark.parametrize("lists", [(), (True, False), (False, True)], ids=str)
def test_an_executor_that_cannot_know_the_list_goes_by_the_call(lists):
    def got(**arguments):
        return answer(having_rendered(*lists), "change", arguments).output

    assert got(**SPELT_OUT) == UNSET
    assert got(changes=KEPT, also=[KEPT]) == UNSET
    assert got(changes={"email": None}, also=None) == {"email": None}
    assert got(changes=KEPT) == KEPT
    assert got(changes=KEPT, also=[{"name": "Bo"}]) == KEPT


@pytest.mark.parametrize("lists", [(), (True,), (False,), (True, False)], ids=str)
@pytest.mark.parametrize(("strict", "expected"), [(True, UNSET), (False, KEPT)])
def test_the_caller_can_say_which_list_was_sent(lists, strict, expected):
    executor, asked = having_rendered(*lists), calls(("change", SPELT_OUT))
    whole = executor.answer_sync(CHAT.name, CHAT.reply(asked), strict=strict)
    streamed = executor.answer_stream_sync(CHAT.name, CHAT.stream(asked), strict=strict)
    assert whole.results[0].output == streamed.results[0].output == expected


@pytest.mark.parametrize("play", [CHAT.reply, CHAT.stream], ids=["whole", "streamed"])
@pytest.mark.parametrize(("strict", "expected"), [(True, UNSET), (False, KEPT)])
def test_the_loop_goes_by_the_list_that_it_sent(play, strict, expected):
    def ask(messages, tools):
        return play(calls(("change", SPELT_OUT)))

    outcome = run_turns_sync(having_rendered(True, False), "openai-chat", ask, [], strict=strict, max_steps=1)
    assert outcome.turns[0].results[0].output == expected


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
