"""Keys and set items that conversion would merge or misread."""

import dataclasses
import datetime as dt
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Json, create_model

from tests.definition.calling import define, is_refused, output, taking
from tests.values.models import Gear, Line
from tests.values.parsing import parse, parser_for, refusal
from toolrail import InvalidArguments, ToolDefinitionError

ID = "0b1e55ed-0000-4000-8000-00000000000a"
TWICE = {"1": 5, "01": 7}


class Basket(BaseModel):
    counts: dict[int, int] = {}
    inner: "list[Basket]" = []


class Trimmed(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)
    counts: dict[str, int]


@dataclasses.dataclass
class Shelf:
    counts: dict[int, int]


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (dict[int, int], TWICE),
        (dict[int, int] | None, TWICE),
        (dict[int, int], '{"1": 5, "01": 7}'),
        (dict[int, int], {"1": "5", "01": 7}),
        (dict[Gear, int], TWICE),
        (dict[float, int], {"1": 5, "1.0": 7}),
        (dict[Decimal, int], {"1": 5, "1.0": 7}),
        (dict[bool, int], {"true": 5, "yes": 7}),
        (dict[UUID, int], {ID: 5, ID.upper(): 7}),
        (dict[Path, int], {"a": 5, "a/": 7}),
        (dict[dt.datetime, int], {"2031-03-09T10:00Z": 5, "2031-03-09T11:00+01:00": 7}),
        (dict[Annotated[str, AfterValidator(str.upper)], int], {"eur": 5, "EUR": 7}),
        (Counter[int], TWICE),
        (defaultdict[int, int], TWICE),
        (tuple[int, dict[str, dict[int, int]]], [1, {"a": TWICE}]),
        (Basket, {"inner": [{}, {"counts": TWICE}]}),
        (Shelf | Trimmed, {"counts": {"1": 5, " 1": 7}}),
        (Shelf, {"counts": TWICE}),
        (Json[dict[int, int]], '{"1": 5, "01": 7}'),
        (list[Json[Basket] | None], [None, '{"counts": {"1": 5, "01": 7}}']),
        (create_model("Holder", text=Json[list[dict[int, int]]]), {"text": '[{"1": 5, "01": 7}]'}),
        (Trimmed, {"counts": {"a": 5, "a ": 7}}),
    ],
)
def test_two_keys_that_would_become_one(annotation, sent):
    assert "the same key as" in refusal(parser_for(annotation), {"x": sent})


def test_the_refusal_names_both_keys():
    text = refusal(parser_for(Basket), {"x": {"counts": TWICE}})
    assert text.splitlines()[1:] == ['- x.counts."01": the same key as "1"; give it once']


@pytest.mark.parametrize(
    ("annotation", "text", "problem"),
    [
        (Json, '{"a": 1, "a": 2}', '"a" twice'),
        (Json, "[NaN]", "x[0]: expected a finite number"),
        (Json, "[1", "x: invalid JSON"),
        (Json[Line], '{"sku": "a", "size": 1}', "x: unknown name size"),
        (Json[list[Gear]], "[true]", "x[0]: expected one of 0, 1"),
        (Json[list[bool]], "[1]", "x[0]: expected a boolean"),
        (Json[list[dt.date]], '["86400"]', "x[0]: expected a date"),
        (Json[list[Decimal]], "[1.000000000000000001]", "may be rounded"),
    ],
)
def test_the_text_of_a_json_field_is_checked_like_the_arguments(annotation, text, problem):
    assert problem in refusal(parser_for(annotation), {"x": text})


def test_keys_from_python():
    parser = parser_for(dict[int, int])
    assert parser.parse({"x": {1: 5, 2: 7}})[0] == {"x": {1: 5, 2: 7}}
    with pytest.raises(InvalidArguments, match="the same key as"):
        parser.parse({"x": {1: 5, "1": 7}})


def test_a_model_as_the_tool():
    assert output(define(Basket), {"counts": {"1": 5}}) == Basket(counts={1: 5})
    assert is_refused(define(Basket), {"counts": TWICE})
    assert is_refused(define(Basket, rename={"counts": "items"}), {"items": TWICE})
    assert is_refused(define(Trimmed), {"counts": {"a": 5, "a ": 7}})
    assert is_refused(
        define(create_model("Text", counts=Json[dict[int, int]])), {"counts": '{"1": 5, "01": 7}'}
    )


@pytest.mark.parametrize(("key", "sent"), [(int, "1.000"), (dt.date, "86400"), (float, "nan")])
def test_a_key_is_refused_where_the_same_value_would_be(key, sent):
    assert "the key" in refusal(parser_for(dict[key, int]), {"x": {sent: 1}})


@pytest.mark.parametrize(
    ("annotation", "sent", "read"),
    [
        (dict[int, int], {"01": 5, "2": 7}, {1: 5, 2: 7}),
        (dict[dt.date, int], {"2031-03-09": 5}, {dt.date(2031, 3, 9): 5}),
        (dict[Literal[1, 2], int], {"2": 5}, {2: 5}),
        (dict[str, int], TWICE, TWICE),
        (Json[dict[int, dt.date]], '{"1": "2031-03-09"}', {1: dt.date(2031, 3, 9)}),
        (set[int], [1, 1], {1}),
        (set, [True, 2, 2], {True, 2}),
    ],
)
def test_what_loses_nothing_passes(annotation, sent, read):
    assert parse(parser_for(annotation), {"x": sent}) == ({"x": read}, ())


@pytest.mark.parametrize("annotation", [set, frozenset[int | bool]])
def test_a_set_would_take_true_for_one(annotation):
    assert "cannot hold both" in refusal(parser_for(annotation), {"x": [1, True]})


def test_the_schema_says_that_keys_are_integers():
    assert "pattern" in taking(dict[int, str]).json_schema()["properties"]["value"]["propertyNames"]


def test_keys_that_no_text_can_be():
    with pytest.raises(ToolDefinitionError, match="no JSON form"):
        taking(dict[tuple[int, int], str])
