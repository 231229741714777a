"""Other libraries' classes as parameters: what is shown is enforced."""

import dataclasses
import datetime as dt
import json
from decimal import Decimal
from typing import Annotated, TypedDict, Union

import msgspec
import pytest
import sqlmodel
import typing_extensions
from pydantic import AfterValidator, BaseModel, Field, StrictFloat, StrictInt, field_validator, v1
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column, registry

from tests.definition.calling import call, define, is_refused, output, taking
from toolrail._schema.json_tree import subschemas


class Base(sqlmodel.SQLModel, registry=registry()):
    pass


class Voucher(Base, table=True):
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    cents: int = sqlmodel.Field(gt=0, description="Its worth.")
    expires: dt.date
    code: str = "gift"

    @field_validator("code")
    @classmethod
    def prefixed(cls, code):
        return f"v-{code}"


class Batch(BaseModel):
    vouchers: list[Voucher]


@dataclasses.dataclass
class Envelope:
    voucher: Voucher


GOOD = {"cents": 500, "expires": "2031-01-01"}
BAD = [{**GOOD, "cents": -500}, {**GOOD, "cents": True}, {**GOOD, "expires": "soon"}, {**GOOD, "x": 1}, {}]


@pytest.mark.parametrize(
    ("annotation", "wrap", "unwrap"),
    [
        (Voucher, lambda v: v, lambda v: v),
        (list[Voucher] | None, lambda v: [v], lambda v: v[0]),
        (Batch, lambda v: {"vouchers": [v]}, lambda v: v.vouchers[0]),
        (Envelope, lambda v: {"voucher": v}, lambda v: v.voucher),
    ],
)
def test_a_sqlmodel_table_is_validated_wherever_it_is(annotation, wrap, unwrap):
    spec = taking(annotation)
    assert all(is_refused(spec, {"value": wrap(bad)}) for bad in BAD)
    voucher = unwrap(output(spec, {"value": wrap({**GOOD, "code": "a"})}))
    assert (type(voucher), voucher.expires, voucher.code) == (Voucher, dt.date(2031, 1, 1), "v-a")
    assert voucher.model_fields_set == {"cents", "expires", "code"}
    fields = spec.json_schema()["$defs"]["Voucher"]["properties"] if "$defs" in spec.json_schema() else None
    shown = fields or spec.json_schema()["properties"]["value"]["properties"]
    assert shown["cents"] == {"type": "integer", "exclusiveMinimum": 0, "description": "Its worth."}
    assert shown["code"]["default"] == "gift"


def test_a_table_as_the_tool_itself_is_validated_and_can_be_saved():
    spec = define(Voucher)
    assert all(is_refused(spec, bad) for bad in BAD)
    engine = sqlmodel.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with sqlmodel.Session(engine) as session:
        session.add_all([output(spec, GOOD), output(taking(Voucher), {"value": GOOD})])
        assert session.exec(sqlmodel.select(Voucher.expires)).all() == [dt.date(2031, 1, 1)] * 2
    engine.dispose()


class Tags(v1.BaseModel):
    __root__: list[str]


class Shipment(v1.BaseModel):
    crates: int = v1.Field(..., gt=0, description="How many.", alias="crateCount")
    code: str | None = v1.Field(None, regex="^[A-Z]+$", max_length=4)
    weights: v1.conlist(v1.confloat(le=9), min_items=1) = [1]
    price: v1.condecimal(ge=1) = Decimal(1)
    site: v1.HttpUrl | None = None
    pin: v1.SecretStr | None = None
    tags: Tags | None = None
    then: "Shipment | None" = None


@pytest.mark.filterwarnings("error")
def test_a_pydantic_1_model_shows_its_descriptions_and_limits():
    spec = taking(Shipment)
    shown = spec.json_schema()["$defs"]["Shipment"]["properties"]
    assert shown["crateCount"] == {"type": "integer", "exclusiveMinimum": 0, "description": "How many."}
    assert shown["code"]["anyOf"][0] == {"type": "string", "pattern": "^[A-Z]+$", "maxLength": 4}
    assert (shown["weights"]["minItems"], shown["weights"]["items"]["maximum"]) == (1, 9)
    given = {"crateCount": 2, "site": "https://example.org", "pin": "1", "tags": ["a"], "price": "2.50"}
    made = output(spec, {"value": {**given, "then": {"crateCount": 1}}})
    assert made == Shipment(**given, then=Shipment(crateCount=1))
    for bad in ({"crateCount": 0}, {"code": "abc"}, {"weights": [10]}, {"site": "here"}, {"price": "0"}):
        result = call(spec, {"value": {**given, **bad}})
        assert result.status == "error" and next(iter(bad)) in result.text


class Address(typing_extensions.TypedDict):
    class Region(TypedDict):
        code: str
        """Two letters."""

    city: str
    """The town or village."""


class Customer(BaseModel):
    address: Address


@pytest.mark.parametrize(
    ("annotation", "text"),
    [(Address, "The town or village."), (Address.Region, "Two letters."), (Customer, "The town or village.")],
)
def test_the_string_under_a_typed_dicts_field_describes_it(annotation, text):
    assert f'"description": "{text}"' in json.dumps(taking(annotation).json_schema())


def test_object_in_a_union_does_not_erase_the_type():
    spec = taking(Union[bool, object])  # noqa: UP007
    assert spec.json_schema()["properties"]["value"] == {"type": "boolean"}
    assert [output(spec, {"value": each}) for each in (True, "false", [1])] == [True, False, [1]]
    assert "takes any value" in spec.notes[0]
    assert taking(object | None).json_schema()["properties"]["value"] == {}


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[StrictFloat | StrictInt, Field(gt=0)],
        Annotated[int | float | None, Field(gt=0, multiple_of=1)],
        Annotated[int, AfterValidator(abs), Field(gt=0, json_schema_extra={"unit": "kg"})],
    ],
)
def test_a_limit_is_shown_under_its_json_schema_name(annotation):
    spec = taking(annotation)
    used = {
        keyword for _, schema in subschemas(spec.json_schema()["properties"]["value"]) for keyword in schema
    }
    assert "exclusiveMinimum" in used and used <= {"type", "anyOf", "exclusiveMinimum", "multipleOf"}
    assert is_refused(spec, {"value": 0})


def test_a_msgspec_structs_limits_are_shown_and_enforced():
    class Crate(msgspec.Struct):
        kilos: Annotated[int, msgspec.Meta(gt=0, description="Its weight.")]
        labels: list[str] = msgspec.field(default_factory=list)

    spec = taking(Crate)
    assert '"exclusiveMinimum": 0' in json.dumps(spec.json_schema()) and "Its weight." in str(
        spec.json_schema()
    )
    assert output(spec, {"value": {"kilos": 2}}) == Crate(2)
    assert is_refused(spec, {"value": {"kilos": 0}})


def test_no_result_schema_is_promised_where_a_result_may_not_fit():
    class Rows(MappedAsDataclass, DeclarativeBase):
        pass

    class Ship(Rows):
        __tablename__ = "ship"
        id: Mapped[int] = mapped_column(primary_key=True)

    def find() -> list[Ship]: ...
    def flag() -> Union[bool, object]: ...  # noqa: UP007

    assert define(find).result_schema() is None and define(flag).result_schema() is None


def test_a_stored_table_is_loaded_with_its_fields_converted():
    class Note(Base, table=True):
        day: dt.date = sqlmodel.Field(primary_key=True)

    def find() -> list[Note]: ...

    assert define(find).load_result([{"day": "2031-03-09"}])[0].day == dt.date(2031, 3, 9)
