"""Time the rendering of results of many shapes, beside the quickest writer that handles each.

python benchmarks/results.py

A floor does less than toolrail: it writes NaN as null, merges colliding keys and shows hidden fields.
"""

import dataclasses
import datetime as dt
import sys
import uuid
from decimal import Decimal
from functools import partial, reduce
from typing import Any, NamedTuple

import attrs
import orjson
import pandas as pd
import sqlalchemy as sa
from pydantic import BaseModel, Field
from pydantic_core import to_json
from sqlalchemy import orm
from timing import Targets, best_times, show

from toolrail.extend import render

ROWS = [{"sku": f"s{number}", "qty": number, "price": 1.5} for number in range(1000)]
MOMENT = dt.datetime(2031, 3, 9, 1, 2, 3, tzinfo=dt.UTC)


class Line(BaseModel):
    sku: str
    qty: int
    price: float


class NotedLine(Line):
    note: str | None = None


class KeyedLine(Line):
    key: str = Field("k", repr=False)


class Booking(BaseModel):
    day: dt.date
    price: Decimal
    paid: bool
    nights: int
    note: str | None = None


class Order(BaseModel):
    lines: list[Line]
    tags: set[str]
    extra: dict[str, Any]


@dataclasses.dataclass
class Item:
    sku: str
    qty: int
    price: float | None


@attrs.define
class AttrsItem:
    sku: str
    qty: int
    price: float


class TupleItem(NamedTuple):
    sku: str
    qty: int
    price: float


class Base(orm.DeclarativeBase): ...


class Stock(Base):
    __tablename__ = "stock"
    sku: orm.Mapped[str] = orm.mapped_column(primary_key=True)
    qty: orm.Mapped[int]
    price: orm.Mapped[float]


def by_pydantic(value):
    return to_json(value).decode()


def by_orjson(value, default=None):
    return orjson.dumps(value, default).decode()


def by_hand(rows):
    return by_orjson([{"sku": row.sku, "qty": row.qty, "price": row.price} for row in rows])


def shapes():
    Base.metadata.create_all(engine := sa.create_engine("sqlite://"))
    with orm.Session(engine) as session:
        session.execute(sa.insert(Stock), ROWS)
        entities = session.scalars(sa.select(Stock)).all()
        tuples = session.execute(sa.select(Stock.__table__)).all()
    frame, by_pandas = pd.DataFrame(ROWS), partial(pd.DataFrame.to_json, orient="records", date_format="iso")
    booking = {"day": "2031-03-09", "price": 19.5, "paid": True, "nights": 2}
    return {
        "small": (by_pydantic, {"query": "red shoes", "limit": 5}),
        "one model": (by_pydantic, Line(**ROWS[0])),
        "rows": (by_pydantic, {"rows": ROWS}),
        "rows with nulls": (by_pydantic, [{**row, "note": None} for row in ROWS]),
        "rows with decimals": (by_pydantic, [{**row, "price": Decimal("1.50")} for row in ROWS]),
        "rows with times and ids": (by_orjson, [{**row, "at": MOMENT, "id": uuid.uuid4()} for row in ROWS]),
        "rows with sets": (by_pydantic, [{**row, "tags": {"a", "b"}} for row in ROWS]),
        "rows with durations": (by_pydantic, [{**row, "took": dt.timedelta(1)} for row in ROWS]),
        "rows by number": (by_pydantic, dict(enumerate(ROWS))),
        "rows by number, with nulls": (by_pydantic, {row["qty"]: {**row, "note": None} for row in ROWS}),
        "models": (by_pydantic, [Line(**row) for row in ROWS]),
        "models with nulls": (by_pydantic, [Booking(**booking) for _ in ROWS]),
        "models with floats and nulls": (by_pydantic, [NotedLine(**row) for row in ROWS]),
        "models with a hidden field": (by_pydantic, [KeyedLine(**row) for row in ROWS]),
        "nested models": (by_pydantic, [Order(lines=ROWS[:10], tags={"a"}, extra={"a": 1})] * 100),
        "dataclasses": (by_orjson, [Item(**row) for row in ROWS]),
        "dataclasses with nulls": (by_orjson, [Item(**row | {"price": None}) for row in ROWS]),
        "attrs objects": (by_hand, [AttrsItem(**row) for row in ROWS]),
        "named tuples": (by_hand, [TupleItem(**row) for row in ROWS]),
        "ORM objects": (by_hand, entities),
        "SQLAlchemy rows": (by_hand, tuples),
        "a DataFrame": (by_pandas, frame),
        "a DataFrame with times and nulls": (by_pandas, frame.assign(at=MOMENT, note=None)),
        "100 levels": (by_pydantic, reduce(lambda inner, n: {"n": n, "in": inner}, range(100), None)),
        "10 MB of text in a dict": (by_orjson, {"text": "ten bytes " * 1_000_000}),
        "1 MB of other scripts": (str.encode, "工具 " * 350_000),
    }


def main():
    ratios, small = {}, 0.0
    for name, (floor, value) in shapes().items():
        times = best_times({"floor": partial(floor, value), "toolrail": partial(render, value)}, rounds=8)
        ratios[name] = times["toolrail"] / times["floor"]
        small = times["toolrail"] if name == "small" else small
        show(f"{name}, {ratios[name]:.2f} of the floor", times)
    targets = Targets()
    for name in ("rows", "models", "models with nulls", "models with floats and nulls"):
        targets.at_most(f"1,000 {name}, times the floor", ratios[name], 1.15)
    targets.at_most("a small result, µs", small, 1)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
