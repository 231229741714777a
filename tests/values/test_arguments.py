import datetime as dt
import json
import logging
import subprocess
import sys
import uuid
from collections import OrderedDict
from decimal import Decimal
from inspect import Parameter, Signature
from types import MappingProxyType
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, RootModel, SecretStr, model_validator

from tests.values.models import (
    Card,
    Colour,
    Gear,
    Line,
    OwnCoercion,
    OwnInit,
    Payment,
    Preprocessed,
    Stay,
    Tree,
    Voucher,
)
from tests.values.parsing import parse, parser_for, parser_of, refusal
from toolrail import InvalidArguments, ToolError
from toolrail._arguments.limits import MAX_DEPTH, MAX_SIZE

DAY = dt.date(2031, 3, 9)
PADDING = "x" * 10_000


def trains(line: str, count: int = 4, *, since: dt.date | None = None):
    """List trains."""


@pytest.mark.parametrize("repair", [True, False])
@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        (int, 40.0, 40),
        (int, 1e25, 10**25),
        (int, 10**400, 10**400),
        (float, 1, 1.0),
        (str, '{"a": 1}', '{"a": 1}'),
        (str, "NaN Infinity 1e999 true", "NaN Infinity 1e999 true"),
        (str | None, "null", "null"),
        (dt.date | str | None, "None", "None"),
        (float | str | None, "null", "null"),
        (int | str, "40", "40"),
        (list[str] | str, '["a"]', '["a"]'),
        (dt.date, "2031-03-09", DAY),
        (dt.date | str, "2031-03-09", DAY),
        (dt.datetime, "2031-03-09", dt.datetime(2031, 3, 9)),
        (uuid.UUID, str(uuid.UUID(int=7)), uuid.UUID(int=7)),
        (Decimal, 19.99, Decimal("19.99")),
        (Decimal, "19.90", Decimal("19.90")),
        (bytes, "é", "é".encode()),
        (Colour, "red", Colour.RED),
        (Gear, 1, Gear.FIRST),
        (Literal[1, 2], 2.0, 2),
        (Literal[True], True, True),
        (set[int], [2, 1], {1, 2}),
        (tuple[int, dt.date], [1.0, "2031-03-09"], (1, DAY)),
        (dict[int, Colour], {"1": "red"}, {1: Colour.RED}),
        (list[Line], [{"sku": "a", "note": None}], [Line(sku="a", note=None)]),
        (Stay, {"start": "2031-03-09"}, Stay(DAY)),
        (Preprocessed, {"day": "2031-03-09"}, Preprocessed(day=DAY)),
        (Payment, {"method": "card", "cents": 5.0}, Card(method="card", cents=5)),
        (Any, {"a": [None, 1.5, True]}, {"a": [None, 1.5, True]}),
    ],
)
def test_valid_input_passes_with_no_repair(annotation, given, expected, repair):
    assert repr(parse(parser_for(annotation), {"x": given}, repair=repair)) == repr(({"x": expected}, ()))


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        (int, "40", 40),
        (float, "0.5", 0.5),
        (bool, "False", False),
        (int | None, "null", None),
        (dt.date | None, "null", None),
        (dt.date | None, "None", None),
        (dt.datetime | None, "NULL", None),
        (list[dt.time | None], ["none"], [None]),
        (Decimal | None, "null", None),
        (Decimal | None, "None", None),
        (list[uuid.UUID | None], ["null"], [None]),
        (list[int], "[4, 5]", [4, 5]),
        (list[int], "(4, 5,)", [4, 5]),
        (list[int], ["4", 5], [4, 5]),
        (list[Line], "[{'sku': 'a', 'qty': '2'}]", [Line(sku="a", qty=2)]),
        (Line, {"sku": "a", "qty": None}, Line(sku="a")),
        (list[Stay], [{"start": "2031-03-09", "nights": None}], [Stay(DAY)]),
        (Payment, {"method": "voucher", "code": "7", "cents": None}, Voucher(method="voucher", code="7")),
        (Card | Voucher, {"method": "CARD", "cents": "5"}, Card(method="card", cents=5)),
        (Tree, {"twigs": [{"weight": None, "twigs": None}]}, Tree(twigs=[Tree()])),
        (Colour, "RED", Colour.RED),
        (Literal[1, 2], "2", 2),
        (Literal["1", "2"], 2, "2"),
    ],
)
def test_one_reading_is_repaired_and_recorded(annotation, given, expected):
    parser = parser_for(annotation)
    values, repairs = parse(parser, {"x": given})
    assert repr(values) == repr({"x": expected})
    assert repairs[0].startswith("x")
    refusal(parser, {"x": given}, repair=False)


@pytest.mark.parametrize("padding", ["", PADDING], ids=["short", "long"])
@pytest.mark.parametrize(
    ("annotation", "given"),
    [
        (int, True),
        (float, False),
        (Decimal, True),
        (dt.timedelta, True),
        (int, "true"),
        (bool, 1),
        (str, 2134),
        (Literal[1, 2], True),
        (Literal[True], 1),
        (Gear, False),
        (list[Gear], [1, True]),
        (dict[str, tuple[str, Gear]], {"a": ["b", True]}),
        (list[Line], [{"sku": "a", "qty": True}]),
        (Preprocessed, {"day": "2031-03-09", "amount": True}),
        (list[OwnInit], [{"amount": True}]),
        (OwnCoercion, {"amount": True}),
        (Annotated[int, BeforeValidator(int)], True),
        (float, float("nan")),
        (list[float], [float("-inf")]),
        (Any, {"a": [float("inf")]}),
        (float, 10**400),
        (list[float], [10**400]),
        (float, "NaN"),
        (float, "1e999"),
        (int, 1.5),
        (int, "1,000"),
        (int, "1.000"),
        (int, "007"),
        (list[int], "[1,000]"),
        (list[str], "['a' 'b']"),
        (list[int], "(5)"),
        (list[int], "[4, 5"),
        (list[int], 4),
        (dt.datetime, "20310309"),
        (dt.datetime, ".5"),
        (dt.datetime, "1.5e9"),
        (dt.datetime, "-1.5E-3"),
        (list[dt.date], ["0"]),
        (dt.date, 86400),
        (Literal["kb", "KB"], "Kb"),
        (Colour | None, "none"),
        (int, None),
        (str, "\ud800"),
        (Any, {"\udc00": 1}),
    ],
)
def test_what_has_no_single_reading_is_refused(annotation, given, padding):
    def tool(x, padding: str): ...

    tool.__annotations__["x"] = annotation
    assert "\n- x" in refusal(parser_of(tool), {"x": given, "padding": padding})


@pytest.mark.parametrize("padding", ["", PADDING], ids=["short", "long"])
@pytest.mark.parametrize("number", ["1e999", "-1E+400", "1" + "0" * 300 + "e10"])
def test_a_number_that_overflows_is_refused(number, padding):
    text = f'{{"x": ["{padding}", {number}]}}'
    assert "x[1]: expected a finite number" in refusal(parser_for(list[float | str]), text)


@pytest.mark.parametrize("number", [float("inf"), float("nan")])
@pytest.mark.parametrize("annotation", [int | None, dt.date | None, str | None])
def test_a_number_that_is_not_finite_never_becomes_none(number, annotation):
    assert "x: expected a finite number" in refusal(parser_for(annotation), {"x": number})


@pytest.mark.parametrize("key", ["nan", "inf", "-inf", "Infinity", "1e999"])
def test_a_key_that_is_not_finite_is_refused(key):
    assert "the key should be a finite number" in refusal(parser_for(dict[float, int]), {"x": {key: 1}})


@pytest.mark.parametrize("word", ["null", "None"])
def test_a_null_word_for_a_date_with_a_default(word):
    def tool(day: dt.date = DAY): ...

    assert parse(parser_of(tool), {"day": word}) == ({}, ("day: took null to mean the default",))


@pytest.mark.parametrize(
    "given", ["tomorrow", "9/3/2031", "March 9, 2031", "2031-02-30", "", "None", "930", 930]
)
@pytest.mark.parametrize(
    ("annotation", "form"),
    [
        (dt.date, "a date like 2031-03-09"),
        (dt.datetime, "a date and time like 2031-03-09T14:30:00Z"),
        (dt.time, "a time like 14:30:00"),
        (dt.timedelta, "a duration like P1DT2H30M"),
    ],
)
def test_a_bad_date_is_answered_with_the_form(annotation, form, given):
    assert f"- x[0]: expected {form}" in refusal(parser_for(list[annotation]), {"x": [given]})


@pytest.mark.parametrize("padding", ["", PADDING], ids=["short", "long"])
@pytest.mark.parametrize(
    "members",
    [
        '"a": 1, "a": 2',
        r'"a": 1, "a": 2, "text": "\u003a"',
        '"a": 1, "a": 2, "text": "a: \\"b\\""',
        '"counts": {"1": 1, "1": 2}',
        '"counts": {"1": 1, "01": 2}',
        '"counts": {"1.000": 1}',
        '"lines": [{"sku": "a", "sku": "b"}]',
        '"a": 1, "a": 2, "ids": [7]',
        r'"when": "\u0031\u0032"',
    ],
)
def test_what_a_fast_parser_would_pass_over_is_refused(members, padding):
    types = {"a": int, "text": str, "counts": dict[int, int], "lines": list[Line], "when": dt.datetime}
    types |= {"ids": list[RootModel[int]], "padding": str}
    text = f'{{{members}, "padding": "{padding}"}}'

    def tool(**arguments): ...

    tool.__signature__ = Signature(
        [Parameter(name, Parameter.KEYWORD_ONLY, annotation=types[name]) for name in json.loads(text)]
    )
    assert "unknown name" not in refusal(parser_of(tool), text)


def test_a_valid_call_loads_no_repair_code():
    program = """
import sys, pydantic, toolrail
class Line(pydantic.BaseModel):
    price: float
def add(a: int, b: Line): ...
parse = toolrail.Registry().wrap(add).parser.parse
assert parse('{"a": 1, "b": {"price": 2}}') == parse({"a": 1, "b": {"price": 2}})
assert not [name for name in sys.modules if name.endswith(("_arguments.problems", "jsonschema_rs"))]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_flat_call_of_scalars_loads_only_the_parser():
    program = """
import sys, toolrail
def add(a: int, b: int): ...
parse = toolrail.Registry().wrap(add).parser.parse
assert parse('{"a": 1, "b": 2}') == parse({"a": 1, "b": 2})
assert not [name for name in sys.modules if name.endswith((".quick_check", ".analysis", "_arguments.review"))]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_decimal_keeps_every_digit():
    digits = "12345678901234567890.123456789"
    assert parser_for(list[Decimal]).parse(f'{{"x": [{digits}]}}') == ({"x": [Decimal(digits)]}, ())
    assert repr(parser_for(float).parse(f'{{"x": {digits}}}')[0]) == repr({"x": float(digits)})
    assert parser_for(int).parse('{"x": 9007199254740993.0}')[0] == {"x": 9007199254740993}


@pytest.mark.parametrize(
    "digits", ["12345678901234567.89", "1.123456789012345678", "1234567890123.456789e-30"]
)
def test_a_decimal_that_an_sdk_may_have_rounded_is_refused(digits):
    parser, sent = parser_for(list[Decimal] | None), json.loads(f'{{"x": [19.99, {digits}]}}')
    with pytest.raises(InvalidArguments, match=r"x\[1\]: a number of over 15 digits may be rounded"):
        parser.parse(sent)
    assert parser.parse({"x": [123456789012.345, digits]})[0] == {
        "x": [Decimal("123456789012.345"), Decimal(digits)]
    }
    assert parser.parse(json.dumps(sent))[0]["x"][1] == Decimal(repr(float(digits)))
    assert parser_for(list[float | str]).parse(sent) == (sent, ())


def test_a_long_float_is_taken_beside_a_decimal():
    assert parser_for(Decimal | float).parse({"x": 1 / 3})[0] == {"x": 1 / 3}
    assert parser_for(tuple[Decimal, float | str]).parse({"x": [2, 1 / 3]})[0] == {"x": (Decimal(2), 1 / 3)}


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"line": "None\\n", "count": 2}\n```',
        "{'line': 'None\\n', 'count': 2,}",
        '{"line": "None\n", "count": 2}',
        '{"arguments": {"line": "None\\n", "count": 2}}',
        json.dumps({"tool": json.dumps({"line": "None\n", "count": 2})}),
        json.dumps(json.dumps({"line": "None\n", "count": 2})),
    ],
)
def test_the_whole_text_is_repaired(text):
    parser = parser_of(trains)
    values, repairs = parser.parse(text)
    assert values == {"line": "None\n", "count": 2}
    assert repairs
    refusal(parser, text, repair=False)


@pytest.mark.parametrize(
    "text",
    ["", "[]", "7", '{"line": "a"} {"line": "b"}', r"{'line': 'C:\data\new'}", "{'line': str(1)}", None, [1]],
)
def test_what_is_not_one_object_is_refused(text):
    refusal(parser_of(trains), text)


def test_a_wrapper_key_that_may_be_an_argument_is_left_alone():
    def query(params: dict[str, int] | None = None, count: int = 1): ...

    def anything(count: int, **rest): ...

    assert parse(parser_of(query), {"params": {"count": "2"}})[0] == {"params": {"count": 2}}
    assert "count: required" in refusal(parser_of(anything, open_kwargs=True), {"params": {"count": 2}})


def test_a_name_given_twice():
    parser = parser_for(Line)
    assert '"qty" twice' in refusal(parser, '{"x": {"sku": "a", "qty": 5, "qty": 500}}')
    assert parser.parse('{"x": {"sku": "a", "qty": 5, "qty": 5}}')[0] == {"x": Line(sku="a", qty=5)}


def test_an_argument_that_the_validator_takes_is_not_touched_when_another_is_repaired():
    def tool(x: Annotated[list[str], BeforeValidator(lambda text: text.split(","))], count: int): ...

    assert parse(parser_of(tool), {"x": "[1,2]", "count": "3"})[0] == {"x": ["[1", "2]"], "count": 3}


def test_python_objects_mix_with_json_values():
    def tool(day: dt.date, other: dt.date, lines: list[Line], colour: Colour, free: Any): ...

    line, free = Line(sku="a"), object()
    given = {"day": DAY, "other": "2031-03-09", "lines": (line, {"sku": "b"}), "colour": "red", "free": free}
    values, repairs = parser_of(tool).parse(MappingProxyType(given))
    assert values == {**given, "other": DAY, "lines": [line, Line(sku="b")], "colour": Colour.RED}
    assert values["lines"][0] is line
    assert not repairs


@pytest.mark.parametrize(
    "value", [(1, 2), Colour.RED, Gear.FIRST, DAY, b"a", 0j, {1: 2}, OrderedDict(a=(1,))]
)
def test_a_python_object_reaches_an_untyped_parameter_as_it_is(value):
    def tool(free: Any, day: dt.date): ...

    assert repr(parser_of(tool).parse({"free": value, "day": "2031-03-09"})[0]["free"]) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "given"),
    [(list[int], (True,)), (set[Gear], {True}), (dict[str, Gear], OrderedDict(a=True))],
)
def test_true_is_no_amount_in_python_containers(annotation, given):
    with pytest.raises(InvalidArguments, match="got a boolean"):
        parser_for(annotation).parse({"x": given})


def test_positional_values():
    def total(first: int, *rest: int, scale: int = 1): ...

    assert parser_of(total).parse({"scale": 2}, (1, 2, 3))[0] == {"first": 1, "rest": [2, 3], "scale": 2}
    assert parser_of(trains).parse("", ("red",))[0] == {"line": "red"}
    assert "takes 2 values by position, and got 3" in refusal(parser_of(trains), "", positional=("a", 1, 2))
    assert "line both by position" in refusal(parser_of(trains), {"line": "a"}, positional=("b",))


def test_a_refusal_names_each_wrong_argument():
    def order(lines: list[Line], colour: Colour, day: dt.date, seats: Annotated[int, Field(le=6)]): ...

    given = {"lines": [{"sku": 5, "qty": 0, "size": 1}], "colour": "blue", "seats": 7, "dry_run": True}
    assert refusal(parser_of(order), given).splitlines() == [
        "Invalid arguments for tool:",
        "- lines[0].sku: expected a string, got an integer",
        "- lines[0]: unknown name size; valid names: sku, qty, note",
        "- lines[0].qty: should be greater than 0",
        '- colour: expected one of "red", "green"',
        "- arguments: unknown name dry_run; valid names: lines, colour, day, seats",
        "- day: required (a date like 2031-03-09)",
        "- seats: should be less than or equal to 6",
    ]


@pytest.mark.parametrize("annotation", [Payment, Card | Voucher, Card | list[int] | None])
def test_a_refusal_speaks_of_the_member_of_a_union_that_was_meant(annotation):
    text = refusal(parser_for(annotation), {"x": {"method": "card", "cents": 0}})
    assert text.splitlines()[1:] == ["- x.cents: should be greater than 0"]


def test_a_refusal_is_short_and_holds_no_values():
    def tool(items: list[int], key: Annotated[SecretStr, Field(min_length=99)], pay: Payment): ...

    given = {"items": ["hunter2"] * 1000, "key": "hunter2", "pay": {"method": "hunter2"}, PADDING: "hunter2"}
    text = refusal(parser_of(tool), given)
    assert "hunter2" not in text
    assert len(text) < 800
    assert all(part in text for part in ("items[0]", "- key", "- pay", "and 996 more"))


@pytest.mark.parametrize(
    ("error", "shown"),
    [(ValueError("sold out"), True), (ToolError("sold out"), True), (AssertionError("sold out"), False)],
)
def test_only_a_validators_deliberate_text_is_shown(error, shown):
    def check(value):
        raise error

    assert ("sold out" in refusal(parser_for(Annotated[int, AfterValidator(check)]), {"x": 1})) == shown


def test_a_validators_crash_stays_with_the_host(caplog):
    parser = parser_for(Annotated[int, AfterValidator(lambda value: {}["dsn=secret"])])
    with caplog.at_level(logging.ERROR), pytest.raises(InvalidArguments) as caught:
        parser.parse('{"x": 1}')
    assert "secret" not in str(caught.value)
    assert isinstance(caught.value.__cause__, KeyError)
    assert "secret" in caplog.text


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


def test_the_depth_limit():
    parser = parser_for(Any)
    assert parse(parser, {"x": nested(MAX_DEPTH - 1)})[0] == {"x": nested(MAX_DEPTH - 1)}
    assert "deeper than the limit" in refusal(parser, {"x": nested(MAX_DEPTH)})
    assert "deeper than the limit" in refusal(parser, '{"x": ' + "[" * 1_000_000)
    cycle = []
    cycle += [cycle, cycle]
    for value in (cycle, nested(100_000)):
        with pytest.raises(InvalidArguments, match="deeper than the limit"):
            parser.parse({"x": value})


def test_the_size_limits():
    parser, large = parser_for(str | int), "x" * 10_000_000
    assert parse(parser, {"x": large})[0] == {"x": large}
    assert "larger than the limit" in refusal(parser, {"x": "x" * (MAX_SIZE + 1)})
    assert "4,300 digits" in refusal(parser, '{"x": ' + "9" * 5000 + "}")
    with pytest.raises(InvalidArguments, match="4,300 digits"):
        parser.parse({"x": 10**5000})


@pytest.mark.parametrize("colour", ["red", "RED", Colour.RED])
def test_a_validator_that_changes_its_input_works_once_and_on_a_copy(colour):
    class Price(BaseModel):
        cents: int
        colour: Colour

        @model_validator(mode="before")
        @classmethod
        def from_dollars(cls, data):
            data["cents"] *= 100
            return data

    given = {"x": [{"cents": 5, "colour": colour}]}
    assert parser_for(list[Price]).parse(given)[0]["x"][0].cents == 500
    assert given["x"][0]["cents"] == 5


@pytest.mark.parametrize("annotation", [Any, dict, dict[str, list], list[int] | dict[str, Any]])
def test_a_tool_cannot_change_the_callers_mapping(annotation):
    given = {"x": {"a": [[1]]}}
    parser_for(annotation).parse(given)[0]["x"]["a"][0].clear()
    assert given == {"x": {"a": [[1]]}}


def test_the_search_for_problems_is_bounded():
    assert refusal(parser_for(list[int]), {"x": [None] * 6000}).endswith("- and many more")


def test_a_guessed_type_is_repaired_towards_but_not_enforced():
    def legacy(limit=10, force=False, label="a"): ...

    parser = parser_of(legacy)
    values, repairs = parse(parser, {"limit": None, "force": "false", "label": "7"})
    assert (values, len(repairs)) == ({"label": "7", "force": False}, 2)
    assert parse(parser, {"limit": "all", "label": 7}) == ({"limit": "all", "label": 7}, ())
    assert parse(parser, {"limit": "7", "force": 1}, repair=False) == ({"limit": "7", "force": 1}, ())


@pytest.mark.parametrize(("word", "repair"), [("never", True), ("maybe", True), ("false", False)])
def test_text_for_a_guessed_flag_is_refused_because_it_would_count_as_true(word, repair):
    def purge(force=False, each=(True,), colour=False):
        """Purge.

        Args:
            colour (bool or str): Whether to use colour, or "auto".
        """

    parser = parser_of(purge)
    assert "- force: expected a boolean, got a string" in refusal(parser, {"force": word}, repair=repair)
    assert "- each[1]: expected a boolean" in refusal(parser, {"each": [True, word]}, repair=repair)
    assert parse(parser, {"colour": word}, repair=repair) == ({"colour": word}, ())


@pytest.mark.parametrize("array", [np.arange(0), np.arange(1), np.arange(3), np.float32(1), bytearray(b"a")])
@pytest.mark.parametrize("other", [1, None, "2"])
def test_an_array_object_reaches_the_tool_itself(array, other):
    def tool(x: Any, y: float | None): ...

    assert parser_of(tool).parse({"x": [array], "y": other})[0]["x"][0] is array
