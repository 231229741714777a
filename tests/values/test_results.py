import dataclasses
import datetime as dt
import io
import itertools
import json
import os
import sqlite3
import subprocess
import sys
import uuid
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import closing
from decimal import Decimal
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretStr, computed_field, field_serializer

from tests.values.models import Colour, Gear, Line, Stay
from toolrail import Executor, Media, Registry, ToolCall, ToolDefinitionError, register_result_type
from toolrail._results import (
    MAX_ITEMS,
    NoJsonForm,
    Truncated,
    clip,
    read_json,
    render,
    result_types,
    to_plain,
)

NAN, INF = float("nan"), float("inf")
DAY = dt.date(2031, 3, 9)
PICTURE = Media(b"\x89PNG", "image/png", "chart.png")


class Point(NamedTuple):
    x: int
    y: int


class Box(BaseModel):
    content: Any


class Reading(BaseModel):
    value: float | None = None
    raw: bytes = b""


class Ratio(BaseModel):
    @computed_field
    def ratio(self) -> float:
        return INF


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Account(BaseModel):
    number: str = Field(serialization_alias="accountNumber")
    key: SecretStr
    scan: Any = Field(default=None, exclude=True)
    other: Any = None

    @field_serializer("number", when_used="json")
    def masked(self, number):
        return "..." + number[-2:]


@dataclasses.dataclass(slots=True)
class Person:
    friends: list


class Connection:
    def __repr__(self):
        return "Connection(password=hunter2)"


def seen(value):
    """What the model gets, which must be strict JSON that can be sent."""
    return json.loads(render(value)[0].encode(), parse_constant=pytest.fail)


CASES = [
    (None, None),
    ([], []),
    (DAY, "2031-03-09"),
    (dt.datetime(2031, 3, 9, tzinfo=dt.UTC), "2031-03-09T00:00:00Z"),
    (dt.timedelta(minutes=90), "PT1H30M"),
    (Decimal("19.90"), "19.90"),
    (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (PurePosixPath("/a/b"), "/a/b"),
    ([Colour.RED, Gear.FIRST], ["red", 1]),
    ({"c", "a", "b"}, ["a", "b", "c"]),
    ("é".encode(), "é"),
    (b"\xff\x00", {"base64": "/wA="}),
    (io.BytesIO(b"a"), "a"),
    (2**200, 2**200),
    ([10**5000], [hex(10**5000)]),
    ([NAN, INF, -INF, None], ["NaN", "Infinity", "-Infinity", None]),
    (["NaN", None], ["NaN", None]),
    (["\ud800"], ["\\ud800"]),
    (Point(1, 2), {"x": 1, "y": 2}),
    (os.terminal_size((80, 24)), {"columns": 80, "lines": 24}),
    (deque([(1, 2)]), [[1, 2]]),
    (range(3), [0, 1, 2]),
    (Counter("aa"), {"a": 2}),
    (MappingProxyType({"a": 1}).items(), [["a", 1]]),
    (SimpleNamespace(a=1), {"a": 1}),
    ({1: "a", None: "b", DAY: "c", (1, 2): "d"}, {"1": "a", "null": "b", "2031-03-09": "c", "[1,2]": "d"}),
    ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
    (Box(content={1: "a", "1": "b"}), {"content": [[1, "a"], ["1", "b"]]}),
    (Box(content={("a", "b"): 1, "a,b": 2}), {"content": {'["a","b"]': 1, "a,b": 2}}),
    (Box(content={1: "a", 2: "b"}), {"content": {"1": "a", "2": "b"}}),
    (httpx.QueryParams("a=1&a=2"), [["a", "1"], ["a", "2"]]),
    (httpx.QueryParams("a=1"), {"a": "1"}),
    (httpx.URL("https://ada:hunter2@example.com/a?b=1"), "https://example.com/a?b=1"),
    ([dt.UTC, dt.timezone(dt.timedelta(hours=2))], ["UTC", "UTC+02:00"]),
    (Stay(DAY), {"start": "2031-03-09", "nights": 1}),
    (Line(sku="a", note=None), {"sku": "a", "qty": 1, "note": None}),
    (RootModel[list[float]]([NAN]), ["NaN"]),
    (Reading(value=NAN), {"value": "NaN", "raw": ""}),
    (Reading(raw=b"\xff"), {"value": None, "raw": {"base64": "/w=="}}),
    (Box(content={"a": [Box(content=INF)]}), {"content": {"a": [{"content": "Infinity"}]}}),
    (Box(content=np.arange(2)), {"content": [0, 1]}),
    (Ratio(), {"ratio": "Infinity"}),
    (Open(a=NAN), {"a": "NaN"}),
    (SecretStr("hunter2"), "**********"),
    (Account(number="1234", key="k"), {"accountNumber": "...34", "key": "**********", "other": None}),
    (
        Account(number="1234", key="k", other=[NAN, b"\xff"]),
        {"accountNumber": "...34", "key": "**********", "other": ["NaN", {"base64": "/w=="}]},
    ),
    (np.array([[1.5, NAN]]), [[1.5, "NaN"]]),
    (np.array([0.1], np.float32), [0.1]),
    ([np.int64(1), np.bool_(True), np.float32(0.1), np.float64(NAN), np.array(2)], [1, True, 0.1, "NaN", 2]),
    (np.array(["2031-03-09", "NaT"], "datetime64[ns]"), ["2031-03-09T00:00:00.000000000", None]),
    (np.ma.array([1, 2], mask=[False, True]), [1, None]),
    (np.array([(1, "a")], [("n", "i4"), ("s", "U1")]), [{"n": 1, "s": "a"}]),
    (pd.DataFrame({"n": [1, 2], "x": [0.5, NAN]}), [{"n": 1, "x": 0.5}, {"n": 2, "x": None}]),
    (pd.DataFrame({"n": [1]}, pd.Index(["a"], name="id")), [{"id": "a", "n": 1}]),
    (pd.DataFrame([[1, 2]], columns=["a", "a"]), {"columns": ["a", "a"], "rows": [[1, 2]]}),
    (pd.DataFrame({"a": []}), {"columns": ["a"], "rows": []}),
    (pd.Series(pd.to_datetime(["2031-03-09", None])), ["2031-03-09T00:00:00", None]),
    (pd.Series([1, None], ["a", "b"], "Int64"), {"a": 1, "b": None}),
    (pd.Series([1, 2], ["a", "a"]), [["a", 1], ["a", 2]]),
    (pd.Series([1], pd.MultiIndex.from_tuples([("a", 1)])), {'["a",1]': 1}),
]


@pytest.mark.parametrize(("value", "expected"), CASES, ids=lambda value: type(value).__name__)
def test_a_value_reads_the_same_wherever_it_is(value, expected):
    assert seen(value) == expected
    assert seen({"a": [value, None, Decimal(1)]}) == {"a": [expected, None, "1"]}
    assert seen([value, {1}]) == [expected, [1]]
    assert to_plain(value, strict=True) == expected


def test_a_database_row_keeps_its_column_names():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        assert seen(database.execute("select 1 as id").fetchall()) == [{"id": 1}]
        assert seen(database.execute("select 1 as id, 2 as id").fetchone()) == [["id", 1], ["id", 2]]


def test_the_values_of_colliding_keys_are_read_once():
    assert seen({1: iter([1, 2]), "1": iter([3])}) == [[1, [1, 2]], ["1", [3]]]
    assert render({1: PICTURE, "1": None})[1] == (PICTURE,)


def test_a_string_is_its_own_text():
    assert render('say "é"') == ('say "é"', ())
    assert render(np.str_("a")) == ("a", ())
    assert render("a\udcff")[0] == "a\\udcff"


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text() | st.binary() | st.datetimes() | st.decimals(),
        lambda inner: (
            st.lists(inner)
            | st.dictionaries(st.text(), inner)
            | st.builds(Box, content=inner)
            | st.tuples(inner)
        ),
        max_leaves=8,
    )
)
def test_the_quick_and_the_careful_way_agree(value):
    assert seen([value]) == [to_plain(value)]


def test_an_iterator_is_read_up_to_a_limit_wherever_it_is():
    class Feed(BaseModel):
        items: Iterable[int]

    assert seen({"a": (n for n in range(3))}) == {"a": [0, 1, 2]}
    assert seen(Feed(items=[1, 2])) == {"items": [1, 2]}
    assert seen([iter(range(MAX_ITEMS))]) == [list(range(MAX_ITEMS))]
    endless = [*range(MAX_ITEMS), "[Stopped after 10,000 items. There are more.]"]
    assert seen([itertools.count(), range(10**30), Truncated(range(MAX_ITEMS))]) == [endless] * 3
    assert seen(Feed(items=itertools.count())) == {"items": endless}
    assert seen(Box(content=[itertools.count()])) == {"content": [endless]}
    assert seen(Person([itertools.count()])) == {"friends": [endless]}


def test_the_output_keeps_what_an_iterator_inside_it_gave():
    untouched = {"days": range(2), "on": DAY}
    registry = Registry()
    registry.wrap(lambda: {"rows": iter([1, PICTURE])}, name="lazy")
    registry.wrap(lambda: untouched, name="ready")
    assert Executor(registry).call_sync(ToolCall("lazy")).output == {"rows": [1, PICTURE]}
    assert Executor(registry).call_sync(ToolCall("ready")).output is untouched


def test_endless_iterators_of_endless_iterators_end():
    def forever():
        while True:
            yield forever()

    assert "There are more" in seen(itertools.count() for _ in itertools.count())[-1]
    assert "There are more" in seen(forever())[-1]


def test_an_iterator_that_fails_keeps_its_items_and_hides_the_error():
    def failing():
        yield 1
        raise OSError("hunter2")

    assert seen([failing()]) == [
        [1, "[The tool ran, but this value of type generator failed after 1 items.]"]
    ]


@pytest.mark.parametrize("make", [lambda: [], lambda: Person([]), lambda: Box(content=[])])
def test_a_graph_full_of_cycles_ends(make):
    nodes = [make() for _ in range(30)]
    for node in nodes:
        getattr(node, "friends", getattr(node, "content", node)).extend(nodes)
    assert "is circular" in json.dumps(seen(nodes[0]))


def test_a_shared_value_is_no_cycle():
    shared = {1}
    assert seen([shared, shared]) == [[1], [1]]


def test_deep_nesting_is_cut():
    value = []
    for _ in range(5000):
        value = [value]
    assert "nested too deeply" in json.dumps(seen(value))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"id": 7, "db": x}, lambda x: Box(content=x)])
def test_a_value_with_no_json_form_is_reported_by_its_type(wrap):
    text = json.dumps(seen(wrap(Connection())))
    assert "The tool ran, but this value of type Connection has no JSON form" in text
    assert "hunter2" not in text
    with pytest.raises(NoJsonForm, match="Connection"):
        to_plain(wrap(Connection()), strict=True)


def test_an_open_file_is_not_read(tmp_path):
    with (tmp_path / "log").open("w+") as file:
        assert "TextIOWrapper has no JSON form" in seen([file])[0]


def test_media_is_found_anywhere_and_can_be_put_back():
    assert render(PICTURE) == ("[attachment 1: chart.png, image/png, 4 bytes]", (PICTURE,))
    assert read_json(*render(PICTURE)) == PICTURE
    text, media = render({"a": [Box(content=PICTURE)], "b": Person([PICTURE])})
    assert media == (PICTURE, PICTURE)
    assert read_json(text, media) == {"a": [{"content": PICTURE}], "b": {"friends": [PICTURE]}}


def test_media_in_an_excluded_field_is_not_sent():
    assert render(Account(number="12", key="k", scan=PICTURE))[1] == ()


@pytest.mark.parametrize(
    ("name", "mime_type"),
    [("a.PNG", "image/png"), ("a.webp", "image/webp"), ("a.csv.gz", "application/octet-stream")],
)
def test_media_from_a_path(tmp_path, name, mime_type):
    (tmp_path / name).write_bytes(b"1")
    assert Media.from_path(str(tmp_path / name)) == Media(b"1", mime_type, name)


@pytest.fixture
def own_registrations(monkeypatch):
    monkeypatch.setattr(result_types.registered, "converters", {})
    monkeypatch.setattr(result_types.registered, "overrides_builtins", False)


def test_a_registered_model_is_used_in_a_field_of_its_own_type(own_registrations):
    class Basket(BaseModel):
        first: Line
        rest: list[Line]

    register_result_type(Line, lambda line: line.sku)
    assert seen(Basket(first=Line(sku="a"), rest=[Line(sku="b")])) == {"first": "a", "rest": ["b"]}


@pytest.mark.parametrize("value", [Connection(), Decimal(1), Stay(DAY), Line(sku="a"), Colour.RED, DAY])
def test_a_registered_type_is_used_wherever_it_is(own_registrations, value):
    render([value])
    register_result_type(type(value), lambda _: {"tags": {"a"}})
    assert seen([value]) == [{"tags": ["a"]}]
    assert seen(Box(content=value)) == {"content": {"tags": ["a"]}}


def test_a_converter_that_misbehaves_costs_only_its_value(own_registrations):
    register_result_type(Connection, lambda connection: Connection())
    register_result_type(Stay, lambda stay: stay.hunter2)
    first, second, third = seen([Connection(), Stay(DAY), 1])
    assert ("too deeply" in first, "Stay could not be read" in second, third) == (True, True, 1)
    with pytest.raises(ToolDefinitionError):
        register_result_type(float, round)


def test_no_library_is_imported_to_look_for_its_types():
    code = "import sys, toolrail._results as r; r.render([object()]); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_clip_says_how_much_is_missing():
    assert clip("abcde", 5) == "abcde"
    assert clip("a" * 2000, 3, "Ask for less.") == (
        "aaa\n[Cut: 1,997 of 2,000 characters are not shown. Ask for less.]"
    )
