"""The quick ways to write a model must give what the model's own dump gives."""

import dataclasses
import datetime as dt
import json
from decimal import Decimal
from functools import cached_property
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import (
    BaseModel,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    create_model,
    field_serializer,
    model_serializer,
    v1,
)

from tests.values.models import Colour
from toolrail._results import render


class User(BaseModel):
    name: str = "Ada"

    @cached_property
    def session(self):
        return "private"


class StoredUser(User):
    password_hash: str = "private"


class Masked(BaseModel):
    card: str = "private"

    @field_serializer("card")
    def last_digits(self, card):
        return card[-2:]


class Whole(BaseModel):
    card: str = "private"

    @model_serializer
    def as_text(self):
        return "a card"


def holding(annotation, value, **config):
    return create_model("Holder", __config__=config, field=(annotation, ...))(field=value)


def with_session():
    user = User()
    assert user.session
    return user


MOMENT = dt.datetime(2031, 3, 9, 1, 2, 3, 4000, dt.UTC)


@pytest.mark.parametrize(
    "model",
    [
        User(),
        with_session(),
        Masked(),
        Whole(),
        RootModel[list[int]]([1]),
        holding(User, StoredUser()),
        holding(list[Masked], [Masked()]),
        holding(Annotated[str, Field(exclude=True)], "private"),
        holding(Annotated[str, Field(exclude_if=bool)], "private"),
        holding(Annotated[int, Field(serialization_alias="other")], 1),
        holding(Annotated[int, PlainSerializer(hex)], 1),
        holding(SecretStr, "private"),
        holding(dt.datetime, MOMENT),
        holding(dt.datetime, MOMENT, ser_json_temporal="seconds"),
        holding(dt.timedelta, dt.timedelta(days=1)),
        holding(Decimal | None, Decimal("1.50")),
        holding(dict[str, Colour | None], {"a": Colour.RED, "b": None}),
        holding(UUID, UUID(int=1)),
    ],
)
def test_a_model_is_written_as_it_dumps_itself(model):
    dumped = model.model_dump_json(by_alias=True)
    assert render([model])[0] == f"[{dumped}]"
    assert "private" not in dumped


def test_nan_is_kept_inside_and_beside_a_model():
    nan = float("nan")
    assert render([holding(float, nan)])[0] == '[{"field":"NaN"}]'
    assert render([User(), nan])[0] == '[{"name":"Ada"},"NaN"]'


def test_a_dataclass_shows_its_fields_only():
    point = dataclasses.make_dataclass("Point", ["x"])(1)
    point.session = "private"
    assert json.loads(render(point)[0]) == {"x": 1}


def test_a_library_value_keeps_its_form_beside_a_model():
    pd = pytest.importorskip("pandas")
    for other in (User(), Masked()):
        assert json.loads(render([pd.NaT, None, other])[0])[:2] == [None, None]


def test_a_pydantic_1_model_is_written_without_its_secrets():
    account = v1.create_model("Account", user_id=(int, v1.Field(alias="id")), key=(v1.SecretStr, ...))
    assert render(account(id=1, key="private"))[0] == '{"id":1,"key":"**********"}'
