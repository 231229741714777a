from __future__ import annotations

import datetime as dt
from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict

from pydantic import AfterValidator, BaseModel, Field

from tests.definition.calling import define, is_refused, output, properties
from toolrail import Registry

if TYPE_CHECKING:
    from decimal import Decimal

    from _typeshed import StrPath
    from not_installed import Ghost

    from toolrail import ToolContext

    Amounts = list[Decimal]

registry = Registry()


@registry.tool
def ship(parcel: Parcel):
    """Ship it."""
    return parcel


class Parcel(BaseModel):
    kilos: int


class Slot(TypedDict):
    day: dt.date
    note: NotRequired[str]
    ghost: NotRequired[Ghost]


def shout(text):
    return text.upper()


def test_a_class_defined_below_its_tool():
    spec = registry.get("ship")
    assert output(spec, {"parcel": {"kilos": 2}}) == Parcel(kilos=2)
    assert spec.notes == ()


def test_names_that_only_a_type_checker_imports():
    def total(amounts: Amounts, path: StrPath, ctx: ToolContext):
        return str(sum(amounts))

    assert list(properties(total)) == ["amounts", "path"]
    assert properties(total)["path"] == {"type": "string"}
    assert output(define(total), {"amounts": ["0.1", "0.2"], "path": "p"}) == "0.3"


def test_one_bad_hint_spoils_only_itself():
    def mixed(a: Ghost, b: int, c: int | Ghost, d: list[Ghost], e: Annotated[int, Ghost()], f: Slot) -> Ghost:
        return a, c, f

    spec = define(mixed, description="Mixed.")
    good = {"a": [1], "b": 1, "c": "ghostly", "d": [], "e": 1, "f": {"day": "2031-03-09"}}
    assert output(spec, good) == ([1], "ghostly", {"day": dt.date(2031, 3, 9)})
    for name in "bdef":
        assert is_refused(spec, {**good, name: "x"})
    assert len(spec.notes) == 5


def test_local_names_and_lambdas():
    most = 3

    class Service:
        class Order(BaseModel):
            n: int

        def place(
            self,
            order: Order,
            count: Annotated[int, Field(le=most)],
            word: Annotated[str, AfterValidator(lambda text: shout(text))],
        ):
            return order.n, word

    spec = define(Service().place)
    assert output(spec, {"order": {"n": 1}, "count": 3, "word": "a"}) == (1, "A")
    assert is_refused(spec, {"order": {"n": 1}, "count": 4, "word": "a"})
