import calendar
import datetime as dt
import enum
import json
import math
import shutil
import sqlite3
import textwrap
from decimal import Decimal

import boto3
import pytest
from botocore.stub import Stubber

from tests.definition.calling import call, define, is_refused, output, properties

INTEGER, STRING, NULL = ({"type": name} for name in ("integer", "string", "null"))


def documented(type_text):
    def echo(value):
        return value

    echo.__doc__ = f"Echo.\n\nParameters\n----------\nvalue : {type_text}\n"
    return define(echo)


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("int, optional", INTEGER),
        ("str, default 'a, b'", STRING),
        ("list of strings", {"type": "array", "items": STRING}),
        ("List[int]", {"type": "array", "items": INTEGER}),
        ("list(int)", {"type": "array", "items": INTEGER}),
        ("Optional[int]", {"anyOf": [INTEGER, NULL]}),
        ("int or None", {"anyOf": [INTEGER, NULL]}),
        ("{'a', 'b or c'}", {"type": "string", "enum": ["a", "b or c"]}),
        ("array_like", {"type": "array", "items": {}}),
        (":class:`datetime.date`", {"type": "string", "format": "date"}),
        ("str or Widget", STRING),
        ("some kind of widget", {}),
        ("print('never run')", {}),
    ],
)
def test_types_in_docstrings(text, schema):
    assert documented(text).json_schema()["properties"]["value"] == schema


@pytest.mark.parametrize("text", ["int", "float", "date", "{'a'}", "list of int", "tuple"])
@pytest.mark.parametrize("value", ["other", 3, 2.5, True, None, {"a": 1}])
def test_a_guess_refuses_nothing(text, value):
    got = output(documented(text), {"value": value})
    assert (got, type(got)) == (value, type(value))


def test_a_guess_converts_and_is_labelled():
    spec = documented("date")
    assert output(spec, {"value": "2031-03-09"}) == dt.date(2031, 3, 9)
    assert spec.notes == ("'value' has no annotation: its type is guessed from its docstring",)


def test_types_from_defaults():
    def report(limit=10, force=False, since=dt.date(2030, 1, 1), key=len, other=None):
        return limit, force, since

    assert {name: schema.get("type") for name, schema in properties(report).items()} == {
        "limit": "integer",
        "force": "boolean",
        "since": "string",
        "other": None,
    }
    sent = {"limit": 2.5, "force": "false", "since": "2031-03-09"}
    assert output(define(report), sent) == (2.5, False, dt.date(2031, 3, 9))


def test_types_and_keywords_from_stubs():
    assert properties(calendar.isleap) == {"year": INTEGER}
    assert properties(shutil.copyfile)["src"] == STRING
    assert "default" not in properties(json.dumps)
    connection = sqlite3.connect(":memory:")
    assert properties(connection.execute)["sql"] == STRING
    connection.close()
    spec = define(textwrap.shorten)
    assert output(spec, {"text": "one two three", "width": 9, "placeholder": "~"}) == "one two~"
    assert is_refused(spec, {"text": "a", "width": 9, "unheard_of": 1})


def aws(service):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    return boto3.client(service, region_name="us-east-1", endpoint_url="http://127.0.0.1:9", **keys)


def test_boto3_methods_follow_the_service_model():
    client = aws("dynamodb")
    spec = define(client.put_item, fixed={"TableName": "orders"})
    schema = spec.json_schema()
    assert schema["required"] == ["Item"] and "TableName" not in schema["properties"]
    assert spec.description.startswith("Creates a new item") and "<p>" not in json.dumps(schema)

    item = {"id": {"M": {"inner": {"S": "a"}}}}
    with Stubber(client) as stub:
        stub.add_response("put_item", {}, {"TableName": "orders", "Item": item})
        assert output(spec, {"Item": item}) == {}
        assert is_refused(spec, {"Item": item, "TableName": "other"})
        assert is_refused(spec, {"Item": {"id": {"Q": 1}}})


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        *((word, False) for word in ("no", "N", " Off", "0", "f", "none", "disabled")),
        *((word, True) for word in ("Yes", "y", "on", "1")),
    ],
)
def test_words_for_a_guessed_boolean(sent, read):
    def purge(force=False):
        return force

    result = call(define(purge), {"force": sent})
    assert (repr(result.output), bool(result.repairs)) == (repr(read), sent != read)


@pytest.mark.parametrize(
    ("text", "sent", "read"),
    [
        ("list of bool", ["false", "no", True], [False, False, True]),
        ("list of bool", ["no", 2], [False, 2]),
        ("list of bool", '["no"]', [False]),
        ("dict[str, list[int]]", {"a": ["1", 2]}, {"a": [1, 2]}),
        ("bool or None", "none", None),
        ("bool or int", "0", 0),
        ("bool or {'no', 'auto'}", "no", "no"),
        ("bool or str", "no", "no"),
        ("dict[int, str]", {"1": "a"}, {1: "a"}),
        ("list[dict[int, str]]", [{"1": "a", "01": "b"}], [{"1": "a", "01": "b"}]),
    ],
)
def test_what_a_guess_holds(text, sent, read):
    assert repr(output(documented(text), {"value": sent})) == repr(read)


def test_words_for_a_flag_written_as_a_number():
    def purge(force=0, notify=1, timeout=10, depth=1):
        return force, notify, timeout, depth

    sent = {"force": "false", "notify": "no", "timeout": "off", "depth": "none"}
    assert output(define(purge), sent) == (0, 0, "off", "none")


def test_a_guessed_decimal_keeps_every_digit():
    sent = '{"value": 1.000000000000000001}'
    assert output(documented("Decimal"), sent) == Decimal("1.000000000000000001")
    assert repr(output(documented("float or str"), sent)) == "1.0"


def test_a_guess_fits_its_own_default():
    class _Missing(enum.Enum):
        MISSING = 1

    def fill(gap=0.5, value=_Missing.MISSING):
        """:type gap: array_like"""

    assert properties(fill) == {
        "gap": {"anyOf": [{"type": "array", "items": {}}, {"type": "number"}], "default": 0.5},
        "value": {},
    }


def test_a_stub_may_name_a_positional_only_parameter_differently():
    assert list(properties(math.factorial).values()) == [{"type": "integer"}]
