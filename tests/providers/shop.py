"""Tools with the types that people write."""

import datetime
import enum
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from toolrail import Media, Registry, ToolError

PNG = Media(b"\x89PNG\r\n\x1a\n\xff\xfe", "image/png", "chart.png")
PDF = Media(b"%PDF-1.7\n\xff", "application/pdf", "invoice.pdf")


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    street: str
    country: str = "NL"
    floor: int | None


class Card(BaseModel):
    kind: Literal["card"]
    installments: int = 1


class Voucher(BaseModel):
    kind: Literal["voucher"]
    installments: int | None


class Category(BaseModel):
    name: str
    rank: int = 5
    children: list["Category"]


class Patch(TypedDict, total=False):
    email: str | None
    name: str


def track(parcel_id: int, verbose: bool = False):
    """Where a parcel is."""
    if parcel_id < 0:
        raise ToolError("No such parcel.")
    return f"parcel {parcel_id} is in Utrecht"


def ship(
    to: Address,
    pay: Annotated[Card | Voucher, Field(discriminator="kind")],
    count: Annotated[int, Field(ge=1, le=9)] = 1,
    speed: Speed = Speed.SLOW,
    stops: list[Address] | None = None,
    day: datetime.date | None = None,
    limit: int | None = 10,
):
    """Ship an order."""
    return locals()


def refund(amount: Decimal, reason: str = "none"):
    return locals()


def file_under(category: Category):
    return category


def update(patch: Patch):
    return patch


def label(values: dict[str, int], extra: Any = None, size: tuple[int, str] = (1, "cm")):
    return locals()


def report():
    return {"chart": PNG, "invoice": PDF}


def give_back(**arguments):
    return arguments


def shop(*functions, **options):
    registry = Registry()
    for function in functions or (track, ship, refund, file_under, update, label, report):
        registry.wrap(function, **options)
    return registry
