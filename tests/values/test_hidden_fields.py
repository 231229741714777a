"""A field declared with `repr=False` is left out of a result, wherever its object is."""

import dataclasses
import enum
from collections import deque
from typing import Any

import attrs
import jsonschema
import pydantic
import pytest
import sqlmodel
from pydantic import BaseModel, ConfigDict, Field, RootModel, computed_field, create_model, v1
from sqlalchemy import orm

from tests.values.test_results import NAN, Box, Open, Person, seen
from toolrail import Executor, Registry, ToolCall, ToolResult
from toolrail._core.outcomes import pack_result, unpack_result
from toolrail._results import to_plain


@dataclasses.dataclass(frozen=True)
class Plain:
    id: int
    key: str = dataclasses.field(repr=False)


@attrs.frozen
class Attrs:
    id: int
    key: str = attrs.field(repr=False)


@pydantic.dataclasses.dataclass(frozen=True)
class Checked:
    id: int
    key: str = Field(repr=False)


class Model(BaseModel, frozen=True):
    id: int
    key: str = Field(repr=False, serialization_alias="apiKey")

    @computed_field(repr=False)
    def header(self) -> str:
        return f"Bearer {self.key}"


class Old(v1.BaseModel, frozen=True):
    id: int
    key: str = v1.Field(repr=False)


class Base(orm.MappedAsDataclass, orm.DeclarativeBase): ...


class Row(Base, eq=False):
    __tablename__ = "row"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    key: orm.Mapped[str] = orm.mapped_column(repr=False)


class Tables(sqlmodel.SQLModel, registry=orm.registry()): ...


class Table(Tables, table=True):
    id: int = sqlmodel.Field(primary_key=True)
    key: str = sqlmodel.Field(repr=False)


class Computed(BaseModel):
    _held: Any

    @computed_field
    def held(self) -> Any:
        return [self._held]


def holding(annotation, value):
    config = ConfigDict(arbitrary_types_allowed=True)
    return create_model("Holder", __config__=config, held=(annotation, ...))(held=value)


@pytest.mark.parametrize("cls", [Plain, Attrs, Checked, Model, Old, Row, Table])
def test_a_hidden_field_is_left_out_everywhere(cls):
    value, shown = cls(id=1, key="hunter2"), {"id": 1}
    assert seen(value) == shown and seen([value, value]) == [shown] * 2
    assert seen({"a": [value], 1: value, "n": NAN}) == {"a": [shown], "1": shown, "n": "NaN"}
    assert seen({"a": [value], "b": value}) == {"a": [shown], "b": shown}
    assert seen([Person([value]), Box(content=None)]) == [{"friends": [shown]}, {"content": None}]
    assert seen(Box(content={7: (Box(content=value),)})) == {"content": {"7": [{"content": shown}]}}
    assert seen(Open(extra=deque([value]))) == {"extra": [shown]}
    assert seen(RootModel[list[Any]]([value, value])) == [shown] * 2
    assert seen(v1.create_model("Holder", held=(Any, ...))(held=[value])) == {"held": [shown]}
    assert "hunter2" in str(to_plain([value], is_result=False))


@pytest.mark.parametrize("cls", [Plain, Checked, Model])
def test_a_hidden_field_is_left_out_of_typed_fields_and_of_the_result_schema(cls):
    value, computed = cls(id=1, key="hunter2"), Computed()
    computed._held = value
    holders = [holding(each, [value]) for each in (list[cls], frozenset[cls], int | tuple[cls, ...])]
    for holder in [*holders, computed, holding(Any, {value})]:
        assert seen(holder) == {"held": [{"id": 1}]}

    choice = enum.Enum("Choice", {"FIRST": value})
    assert seen(holding(choice, choice.FIRST)) == {"held": {"id": 1}}

    def find() -> list[cls]: ...

    schema = Registry().wrap(find).result_schema()
    jsonschema.validate(seen([value]), schema)
    assert "key" not in str(schema).lower()


def test_an_approver_still_sees_an_arguments_hidden_field():
    def rotate(to: Plain):
        return to

    registry = Registry()
    registry.wrap(rotate, require_approval=True)
    executor = Executor(registry, store="memory://", tenant="main")
    id = executor.call_sync(ToolCall("rotate", {"to": Plain(1, "a")})).approval_id
    assert executor.approvals_sync()[0].arguments == {"to": {"id": 1, "key": "a"}}
    executor.approve_sync(id, arguments={"to": Plain(2, "b")})
    result = executor.resume_sync(id)
    assert result.output == Plain(2, "b") and result.text.endswith('{"id":2}')


def test_a_stored_result_is_not_rebuilt_with_a_default_for_its_hidden_field():
    class Account(BaseModel):
        id: int
        key: str = Field("unset", repr=False)

    def find() -> Account: ...

    assert Registry().wrap(find).load_result({"id": 1}) == {"id": 1}


class Report(BaseModel):
    title: str
    body: str = Field("", repr=False)
    session: str = Field("", exclude=True)


def report() -> list[Report]:
    return [Report(title="a", body="bulk", session="hunter2")]


@pytest.mark.parametrize("options", [{"once": True}, {"cache_ttl": 60, "idempotent": True}])
def test_a_stored_result_keeps_its_type_and_still_hides_the_field(tmp_path, options):
    def call(fn):
        registry = Registry()
        registry.wrap(fn, name="report", **options)
        executor = Executor(registry, store=f"sqlite:///{tmp_path}/store.db", tenant="main")
        result = executor.call_sync(ToolCall("report"))
        executor.store.close()
        return result

    call(report)
    again = call(report)
    assert again.reused and again.output == [Report(title="a", body="bulk")]
    assert again.text.endswith('[{"title":"a"}]')
    assert all(b"hunter2" not in file.read_bytes() for file in tmp_path.iterdir())


def test_a_hidden_field_is_stored_only_for_a_type_that_is_rebuilt_with_it():
    def untyped(): ...
    def changed() -> Plain: ...

    value = report()
    packed = pack_result(ToolResult(ToolCall("x"), "ok", value, '[{"title":"a"}]'), Registry().wrap(report))
    for fn in untyped, changed:
        spec = Registry().wrap(fn)
        assert spec.dump_result(value) is None
        assert unpack_result(spec, ToolCall("x"), packed).output == [{"title": "a"}]


class Transfer(BaseModel):
    cents: int
    payee: str = Field("us", exclude=True, alias="to")
    memo: str = Field("", exclude_if=lambda memo: memo.startswith("#"))
    signature: str = Field(default_factory=lambda: "hunter2", exclude=True)


class Batch(BaseModel):
    transfers: list[Transfer]


@pydantic.dataclasses.dataclass
class Wire:
    cents: int
    to: str = Field("us", exclude=True)


class Ledger(sqlmodel.SQLModel, registry=orm.registry()): ...


class Payout(Ledger, table=True):
    cents: int = sqlmodel.Field(primary_key=True)
    to: str = sqlmodel.Field("us", exclude=True)


TRANSFER = {"cents": 1, "to": "them", "memo": "#1"}


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (Transfer, TRANSFER),
        (list[Transfer], [TRANSFER]),
        (Batch, {"transfers": [TRANSFER]}),
        (RootModel[dict[str, Transfer]], {"a": TRANSFER}),
        (Wire, {"cents": 1, "to": "them"}),
        (Payout, {"cents": 1, "to": "them"}),
    ],
)
def test_the_approver_sees_an_excluded_field_that_the_call_sets(annotation, sent):
    def pay(order):
        return order

    pay.__annotations__["order"] = annotation
    registry = Registry()
    registry.wrap(pay, require_approval=True)
    executor = Executor(registry, store="memory://", tenant="main")
    id = executor.call_sync(ToolCall("pay", {"order": sent})).approval_id
    assert executor.approval_sync(id).arguments == {"order": sent}
    executor.approve_sync(id)
    result = executor.resume_sync(id)
    assert result.status == "ok" and "them" not in result.text


def test_a_list_of_dataclasses_shows_only_their_fields():
    @dataclasses.dataclass
    class Row:
        id: float
        note: str = dataclasses.field(default="none", init=False)

    rows = [Row(1), Row(NAN)]
    rows[0].note, rows[1].token = "a", "hunter2"
    assert seen(rows) == [{"id": 1, "note": "a"}, {"id": "NaN", "note": "none"}]
    del rows[1].token
    assert seen({"rows": rows})["rows"][1] == {"id": "NaN", "note": "none"}
    rows[1].note = "b"
    assert seen(rows)[1] == {"id": "NaN", "note": "b"}
