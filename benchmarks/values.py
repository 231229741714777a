"""Time the parsing of arguments beside bare pydantic-core.

python benchmarks/values.py
"""

import datetime as dt
import json
import sys
from decimal import Decimal
from functools import partial
from typing import Literal, get_type_hints

import orjson
from pydantic import BaseModel, TypeAdapter
from pydantic_core import SchemaValidator, core_schema
from timing import Targets, best_times, show

from toolrail import Registry


class Line(BaseModel):
    sku: str
    qty: int
    price: float


class Booking(BaseModel):
    day: dt.date
    price: Decimal
    paid: bool
    nights: int
    note: str | None = None


def search(query: str, limit: int = 10, order: Literal["new", "top"] = "top"): ...
def book(booking: Booking): ...
def total(lines: list[Line]): ...
def book_all(bookings: list[Booking]): ...
def reprice(prices: dict[int, float]): ...
def write(path: str, text: str): ...


SMALL = {"query": "red shoes", "limit": 5}
BOOKING = {"day": "2031-03-09", "price": 19.5, "paid": True, "nights": 2}
ROWS = [{"sku": f"s{number}", "qty": number, "price": 1.5} for number in range(1000)]
ARGUMENTS = {
    "small": (search, SMALL),
    "one model": (book, {"booking": BOOKING}),
    "1,000 models": (total, {"lines": ROWS}),
    "1,000 models with dates": (book_all, {"bookings": [dict(BOOKING) for _ in ROWS]}),
    "1,000 integer keys": (reprice, {"prices": {str(number): 1.5 for number in range(1000)}}),
    "10 MB of text": (write, {"path": "a", "text": "ten bytes " * 1_000_000}),
}


def bare_validator(fn):
    fields = {
        name: core_schema.typed_dict_field(TypeAdapter(annotation).core_schema, required=False)
        for name, annotation in get_type_hints(fn).items()
    }
    return SchemaValidator(core_schema.typed_dict_schema(fields, extra_behavior="forbid"))


def compare(row, floor, ours, given):
    times = best_times({"floor": partial(floor, given), "toolrail": partial(ours, given)}, rounds=10)
    show(row, times)
    return times["toolrail"] / times["floor"]


def main():
    ratios = {}
    for name, (fn, arguments) in ARGUMENTS.items():
        bare, parse = bare_validator(fn), Registry().wrap(fn).parser.parse
        for form, floor, given in (
            ("text", bare.validate_json, json.dumps(arguments)),
            ("a mapping", bare.validate_python, arguments),
        ):
            ratios[name, form] = compare(f"{name} in, as {form}", floor, parse, given)

    # The floor above is lax mode, which takes `true` for 1. Strict mode reads a key "1" only from text.
    fn, arguments = ARGUMENTS["1,000 integer keys"]
    bare, parse = bare_validator(fn), Registry().wrap(fn).parser.parse
    strict = compare(
        "1,000 integer keys in, as a mapping, beside strict mode",
        lambda data: bare.validate_json(orjson.dumps(data), strict=True),
        parse,
        arguments,
    )

    targets = Targets()
    targets.at_most("1,000 models in, times the floor", ratios["1,000 models", "text"], 1.15)
    targets.at_most("1,000 models as a mapping, times the floor", ratios["1,000 models", "a mapping"], 1.5)
    targets.at_most("10 MB of text, times the floor", ratios["10 MB of text", "text"], 2)
    targets.at_most("integer keys as text, times the floor", ratios["1,000 integer keys", "text"], 2)
    targets.at_most("integer keys as a mapping, times strict mode", strict, 2)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
