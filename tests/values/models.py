"""Types of the kinds that users write."""

import dataclasses
import datetime as dt
import enum
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Gear(enum.IntEnum):
    NEUTRAL = 0
    FIRST = 1


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sku: str
    qty: Annotated[int, Field(gt=0)] = 1
    note: str | None = "none given"


@dataclasses.dataclass
class Stay:
    start: dt.date
    nights: int = 1


class Preprocessed(BaseModel):
    day: dt.date
    amount: float = 0

    @model_validator(mode="before")
    @classmethod
    def unchanged(cls, data):
        return data


class OwnInit(BaseModel):
    amount: int

    def __init__(self, **fields):
        super().__init__(**fields)


class OwnCoercion(BaseModel):
    amount: float

    @field_validator("amount", mode="before")
    @classmethod
    def as_float(cls, value):
        return float(value)


class Card(BaseModel):
    method: Literal["card"]
    cents: Annotated[int, Field(gt=0)]


class Voucher(BaseModel):
    method: Literal["voucher"]
    code: str
    cents: int = 500


Payment = Annotated[Card | Voucher, Field(discriminator="method")]


class Tree(BaseModel):
    weight: int = 0
    twigs: list["Tree"] = []
