"""Seeded properties of the parser."""

import copy
import datetime as dt
import json
from decimal import Decimal
from typing import Any, Literal

from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter

from tests.values.models import Card, Colour, Gear, Line, Stay, Tree, Voucher
from tests.values.parsing import echo, outcome, parse, parser_for, refusal
from toolrail import InvalidArguments, Registry

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)

WORDS = ["red", "RED", "null", "1", "true", "2031-03-09", "[1]", "{}", "card", "voucher", "", "1.5", "\ud800"]
NAMES = st.sampled_from(["sku", "qty", "note", "start", "nights", "method", "cents", "twigs", "weight", "1"])
finite = st.floats(allow_nan=False, allow_infinity=False)


def trees(scalars, names):
    return st.recursive(
        st.none() | st.booleans() | scalars,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
        max_leaves=6,
    )


near_misses = trees(st.integers(-1, 2) | st.integers() | st.floats() | st.sampled_from(WORDS), NAMES)
json_values = trees(st.integers() | finite | st.text(), st.text())

TYPES = [
    *(int, float, bool, str, Any, Decimal, dt.date, Colour, Gear, Literal[1, "red"], Literal[True]),
    *(int | None, dt.date | str, float | list[float], list[Gear], tuple[int, str], dict[int, bool]),
    *(Line, Stay, Tree, Card | Voucher, list[Line] | dict[str, Any], Stay | dict[str, str]),
]
PARSERS = [parser_for(annotation) for annotation in TYPES]
ANY = parser_for(Any)


@seeded
@given(near_misses, st.booleans())
def test_text_and_an_equal_mapping_have_one_outcome(value, repair):
    arguments, before = {"x": value}, json.dumps({"x": value})
    for parser in PARSERS:
        of_mapping = outcome(parser, arguments, repair=repair)
        if "may be rounded" not in of_mapping:  # only text shows that a long Decimal has all its digits
            assert of_mapping == outcome(parser, before, repair=repair)
    assert json.dumps(arguments) == before


@seeded
@given(near_misses)
def test_nothing_that_breaks_the_schema_passes_unrecorded(value):
    for annotation, parser in zip(TYPES, PARSERS, strict=True):
        try:
            _, repairs = parser.parse({"x": value})
        except InvalidArguments as error:
            assert error.__cause__ is None
            continue
        assert repairs or Draft202012Validator(TypeAdapter(annotation).json_schema()).is_valid(value)


@seeded
@given(json_values)
def test_valid_input_is_never_changed(value):
    assert repr(parse(ANY, {"x": value})) == repr(({"x": value}, ()))


@seeded
@given(json_values)
def test_a_python_literal_reads_as_the_same_data(value):
    assert repr(ANY.parse(repr({"x": value}))[0]) == repr({"x": value})


@settings(seeded, max_examples=40)
@given(json_values)
def test_cut_off_text_is_never_taken(value):
    text = json.dumps({"x": value})
    for whole in (text, repr({"x": value}), f"```json\n{text}\n```", json.dumps(text)):
        for end in range(1, len(whole)):
            refusal(ANY, whole[:end])


@settings(seeded, max_examples=500)
@given(st.lists(st.sampled_from([*"{}[](),:'\"\\ \n1-e.", '"x"', "'x'", "None", "true", "```", "\ud800"])))
def test_noise_gets_values_or_a_refusal(pieces):
    for text in ("".join(pieces), '{"x": ' + "".join(pieces) + "}"):
        try:
            assert list(ANY.parse(text)[0]) == ["x"]
        except InvalidArguments as error:
            assert error.__cause__ is None
            assert str(error).encode()


@seeded
@given(near_misses, near_misses)
def test_a_raw_schema_gives_only_values_that_it_allows(first, second):
    schema = {
        "type": "object",
        "properties": {"a": {"$ref": "#/$defs/a"}, "b": {"oneOf": [{"enum": [1, "red"]}, {"type": "array"}]}},
        "$defs": {"a": {"allOf": [{"type": ["object", "integer"]}, {"properties": {"qty": {"minimum": 1}}}]}},
    }
    parser = Registry().wrap_schema("tool", "A tool.", copy.deepcopy(schema), echo).parser
    try:
        values, _ = parse(parser, {"a": first, "b": second})
    except InvalidArguments as error:
        assert error.__cause__ is None
    else:
        Draft202012Validator(schema).validate(values)


LEAVES = [True, False, {}, {"type": "integer"}, {"enum": ["red", None]}, {"$ref": "#/$defs/tree"}]
FEW_NAMES = st.sampled_from(["sku", "qty"])


def composed(inner):
    keywords = {
        "type": st.sampled_from(["object", "array", ["object", "null"]]),
        "properties": st.dictionaries(FEW_NAMES, inner),
        "required": st.lists(FEW_NAMES, unique=True),
        **dict.fromkeys(("items", "additionalProperties", "not", "if", "then"), inner),
        **dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), st.lists(inner, min_size=1, max_size=2)),
    }
    chosen = st.lists(st.sampled_from(sorted(keywords)), min_size=1, max_size=3)
    return chosen.flatmap(lambda names: st.fixed_dictionaries({name: keywords[name] for name in names}))


@seeded
@given(
    st.recursive(st.sampled_from(LEAVES), composed, max_leaves=5),
    st.lists(trees(st.sampled_from([1, "red"]), FEW_NAMES), min_size=4, max_size=4),
)
def test_a_raw_schema_refuses_what_jsonschema_does_and_otherwise_only_names(body, values):
    tree = {"properties": {"qty": {"$ref": "#/$defs/tree"}}}
    schema = {"properties": {"x": body}, "$defs": {"tree": tree}}
    closed, opened = (
        Registry().wrap_schema("tool", "A tool.", schema, echo, open_kwargs=is_open).parser
        for is_open in (False, True)
    )
    for arguments in ({"x": value} for value in values):
        if Draft202012Validator(schema).is_valid(arguments):
            assert parse(opened, arguments) == (arguments, ())
            answer = outcome(closed, arguments)
            assert answer == repr((arguments, ())) or "unknown name" in answer
        else:
            refusal(closed, arguments, repair=False)
