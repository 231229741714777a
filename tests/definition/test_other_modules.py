"""Annotations whose names live in another module than the tool."""

import datetime as dt
import importlib
import sys

import pytest

from tests.definition.calling import define, is_refused, output, properties

FILES = {
    "ferry_types": """
from __future__ import annotations
import dataclasses
from datetime import date
from typing import TYPE_CHECKING, TypedDict

@dataclasses.dataclass
class Dated:
    day: date

if TYPE_CHECKING:
    Port = str | int

    class Common(TypedDict, total=False):
        port: Port

    class Trip(Common, total=False):
        day: date
        back: Trip
""",
    "ferry_options": """
from datetime import date
from typing_extensions import NotRequired, TypedDict

class Options(TypedDict):
    day: NotRequired["date"]
    '''When to `sail`.'''
""",
    "ferry": """
from __future__ import annotations
import dataclasses
from typing import Unpack
import ferry_options, ferry_types as types

class Booking(ferry_options.Options):
    seats: int
    '''
    How many.
    '''

@dataclasses.dataclass
class Ticket(types.Dated):
    seats: int

def sail(start: types.Port, **more: Unpack[types.Trip]): return more
def book(**fields: Unpack[Booking]): return fields
def rebook(booking: Booking): return booking
""",
}
DAY = dt.date(2031, 3, 9)


@pytest.fixture
def ferry(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("ferry")
    for name in FILES:
        del sys.modules[name]


def test_names_that_another_module_defines_for_type_checkers(ferry):
    spec = define(ferry.sail, description="Sail.")
    assert spec.notes == ()
    sent = {"start": 1, "port": "Oban", "back": {"back": {"day": "2031-03-09"}}}
    assert output(spec, sent) == {"port": "Oban", "back": {"back": {"day": DAY}}}
    assert is_refused(spec, {"start": [1]})


def test_an_inherited_field_is_read_where_it_was_written(ferry):
    sent, read = {"day": "2031-03-09", "seats": 2}, {"day": DAY, "seats": 2}
    assert output(define(ferry.book), sent) == read
    assert output(define(ferry.rebook), {"booking": sent}) == read
    assert output(define(ferry.Ticket), sent) == ferry.Ticket(DAY, 2)


def test_the_string_under_a_keyword_describes_it(ferry):
    texts = {name: schema["description"] for name, schema in properties(ferry.book).items()}
    assert texts == {"day": "When to sail.", "seats": "How many."}
