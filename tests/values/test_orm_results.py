"""Database rows give their own columns, and only a query that the tool returns is run."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import peewee
import pytest
import sqlalchemy as sa
import sqlmodel
from pydantic import BaseModel, field_serializer
from sqlalchemy import orm
from sqlalchemy.dialects import sqlite

from tests.values.test_results import Box, seen
from toolrail import Executor, Registry, ToolCall
from toolrail._results import MAX_ITEMS, NoJsonForm, holds_query, read_queries, to_plain


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customer"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    password_hash: orm.Mapped[str]


class Order(Base):
    __tablename__ = "purchase"
    id: orm.Mapped[int] = orm.mapped_column("order_id", primary_key=True)
    cents: orm.Mapped[int]
    customer: orm.Mapped[Customer] = orm.relationship()
    customer_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("customer.id"), init=False)
    scan: orm.Mapped[str] = orm.mapped_column(deferred=True, default="hunter2")
    _secret: orm.Mapped[str] = orm.mapped_column(default="hunter2")


class Tables(sqlmodel.SQLModel, registry=orm.registry()):
    pass


class PublicOwner(Tables):
    name: str


class Owner(PublicOwner, table=True):
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    password_hash: str
    cards: list["Card"] = sqlmodel.Relationship(back_populates="owner")


class Card(Tables, table=True):
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    number: str
    pin: str = sqlmodel.Field(exclude=True)
    logo: bytes = b"\xff"
    owner_id: int | None = sqlmodel.Field(default=None, foreign_key="owner.id")
    owner: Owner = sqlmodel.Relationship(back_populates="cards")

    @field_serializer("number", when_used="json")
    def last_digits(self, number):
        return number[-2:]


@pytest.fixture
def session():
    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    Tables.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(Order(1, 500, Customer(7, "hunter2")))
        session.add(Card(number="1234", pin="hunter2", owner=Owner(name="Ada", password_hash="hunter2")))
        session.commit()
        session.expunge_all()
        statements = session.info["statements"] = []
        sa.event.listen(engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
        yield session
    engine.dispose()


def seen_everywhere(session, row):
    before = len(session.info["statements"])
    alone = seen(row)
    assert seen([row, None]) == [alone, None] and seen([row, {1}]) == [alone, [1]]
    assert "hunter2" not in json.dumps(seen(Box(content=[row, float("nan")])))
    assert len(session.info["statements"]) == before and not session.dirty
    return alone


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_row_never_brings_a_relationship(session, is_loaded):
    order, card = session.get(Order, 1), session.get(Card, 1)
    if is_loaded:
        assert order.customer and card.owner.cards
    assert seen_everywhere(session, order) == {"id": 1, "cents": 500, "customer_id": 7}
    card.logo = b"a"
    session.flush()
    assert seen_everywhere(session, card) == {"id": 1, "number": "34", "logo": "a", "owner_id": 1}


def test_a_result_row_keeps_its_names_and_entities(session):
    rows = session.execute(sa.select(Order, Order.cents.label("due"))).all()
    assert seen(rows) == [{"Order": {"id": 1, "cents": 500, "customer_id": 7}, "due": 500}]
    assert seen(session.execute(sa.select(Order.cents)).mappings().all()) == [{"cents": 500}]
    assert seen(session.get(Card, 1))["logo"] == {"base64": "/w=="}


def test_an_expired_row_gives_its_key_and_says_what_is_missing(session, caplog):
    order, card = session.get(Order, 1), session.get(Card, 1)
    session.commit()
    assert seen_everywhere(session, order).items() >= {"id": 1, "cents": "[not loaded]"}.items()
    missing = dict.fromkeys(["number", "logo", "owner_id"], "[not loaded]")
    assert seen_everywhere(session, card) == {"id": 1, **missing}
    assert seen(Box(content=card)) == {"content": {"id": 1, **missing}}
    assert "expired Order" in caplog.text and "Refresh it" in caplog.text


async def rendering_again(call, proceed):
    return await proceed()


def result_of(tool, **options):
    registry = Registry()
    registry.wrap(tool, name="tool", **options)
    return Executor(registry, policies=[rendering_again]).call_sync(ToolCall("tool"))


@pytest.mark.parametrize("closes", [False, True])
def test_a_row_that_the_tool_committed_is_shown_without_a_query(session, closes):
    def pay():
        order = session.get(Order, 1)
        order.cents = 700
        session.commit()
        session.add(Customer(8, "an audit entry"))
        session.commit()
        session.info["statements"].clear()
        if closes:
            session.close()
        return {"order": order}

    result = result_of(pay)
    assert json.loads(result.text) == {"order": {"id": 1, "cents": 700, "customer_id": 7}}
    assert not session.info["statements"] and not session.in_transaction()
    assert type(result.output["order"]) is (dict if closes else Order)


def test_a_committed_table_keeps_its_serializers_and_its_declared_class(session):
    class Reply(BaseModel):
        owner: PublicOwner

    def save():
        card, reply = session.get(Card, 1), Reply(owner=session.get(Owner, 1))
        session.commit()
        return [card, reply]

    card = {"id": 1, "number": "34", "logo": {"base64": "/w=="}, "owner_id": 1}
    assert json.loads(result_of(save).text) == [card, {"owner": {"name": "Ada"}}]
    assert not session.dirty


@pytest.mark.parametrize("change", ["statement", "expression", "savepoint", "another call"])
def test_values_that_may_be_out_of_date_are_not_shown(session, change):
    order = session.get(Order, 1)

    def pay():
        if change == "savepoint":
            with session.begin_nested():
                order.cents = 1
            session.rollback()
        elif change != "another call":
            session.commit()
        if change == "statement":
            session.execute(sa.text("UPDATE purchase SET cents = 1"))
        elif change == "expression":
            order.cents = Order.cents - 1
            session.commit()
        return order

    if change == "another call":
        result_of(session.commit)
    assert json.loads(result_of(pay).text)["cents"] == "[not loaded]"


def raw_update(session):
    session.execute(sa.text("UPDATE purchase SET cents = 1"))


def update_in_another_session(session):
    with orm.Session(session.bind) as other, other.begin():
        other.get(Order, 1).cents = 1


def core_update(session):
    with session.bind.begin() as connection:
        connection.execute(sa.update(Order).values(cents=1))


def upsert(session):
    row = sqlite.insert(Order).values(id=1, cents=1, customer_id=7)
    session.execute(row.on_conflict_do_update(set_={"cents": 1}))


WRITES = [
    raw_update,
    update_in_another_session,
    core_update,
    upsert,
    lambda session: session.query(Order).update({"cents": 1}, synchronize_session=False),
    lambda session: session.bulk_update_mappings(Order, [{"id": 1, "cents": 1}]),
    lambda session: session.connection().exec_driver_sql("UPDATE purchase SET cents = 1"),
]


@pytest.mark.parametrize("is_before_commit", [True, False])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_bypasses_the_row_leaves_no_old_value(session, write, is_before_commit):
    def pay():
        order = session.get(Order, 1)
        if not is_before_commit:
            session.commit()
        write(session)
        session.commit()
        return order

    result = result_of(pay)
    assert json.loads(result.text)["cents"] == seen(result.output)["cents"] == "[not loaded]"


def test_writes_that_cannot_have_changed_the_row_leave_it_readable(session):
    def pay():
        core_update(session)
        with orm.Session(session.bind) as db, db.begin():
            order = db.get(Order, 1)
            db.execute(sa.text("select 1"))
            db.execute(sa.update(Customer).values(password_hash="y"))
            db.execute(sa.insert(Order).values(id=2, cents=2, customer_id=7))
        return order

    assert result_of(pay).output == {"id": 1, "cents": 1, "customer_id": 7}


def add_customer():
    Base.metadata.create_all(engine := sa.create_engine("sqlite://"))
    with orm.Session(engine) as session, session.begin():
        session.add(customer := Customer(3, "x"))
    engine.dispose()
    return customer


def test_a_row_that_a_worker_process_committed_is_shown():
    assert result_of(add_customer, isolation="process").output == {"id": 3, "password_hash": "x"}


def test_a_model_shows_a_table_as_the_class_that_it_declares(session):
    class Reply(BaseModel):
        owner: PublicOwner
        other: Any = None

    assert seen(Reply(owner=session.get(Owner, 1))) == {"owner": {"name": "Ada"}, "other": None}


def test_a_returned_query_is_run_with_a_limit(session):
    query = session.query(Order.cents)
    assert holds_query({"a": [query]}) and not holds_query({"a": [session]})
    with pytest.raises(NoJsonForm):
        to_plain(query, strict=True)
    assert not session.info["statements"]
    assert seen({"a": query, "b": query.limit(0)}) == {"a": [{"cents": 500}], "b": []}
    assert read_queries({"a": (query,)}) == {"a": ([(500,)],)}
    assert all("LIMIT" in statement for statement in session.info["statements"])


def test_peewee():
    database = peewee.SqliteDatabase(":memory:")

    class Ship(database.Model):
        name = peewee.TextField()

    class Voyage(database.Model):
        ship = peewee.ForeignKeyField(Ship)

    with database:
        database.create_tables([Ship, Voyage])
        assert seen(Voyage.create(ship=Ship.create(name="Tern"))) == {"id": 1, "ship_id": 1}
        Ship.insert_many([("Skua",)] * MAX_ITEMS, [Ship.name]).execute()
        assert seen(Ship.select().limit(1)) == [{"id": 1, "name": "Tern"}]
        assert "There are more" in seen(Ship.select())[MAX_ITEMS]


def test_django(tmp_path):
    """In a process of its own, since Django can be set up only once."""
    program = Path(__file__).with_name("django_results.py")
    ran = subprocess.run([sys.executable, program, tmp_path / "db"], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("checked\n", "")


def test_a_credential_column_is_left_out():
    class Accounts(orm.DeclarativeBase): ...

    class Account(Accounts):
        __tablename__ = "account"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        password: orm.Mapped[str]
        api_key: orm.Mapped[str]
        base_url: orm.Mapped[str]

    account = Account(id=1, password="hunter2", api_key="hunter3", base_url="/shop")
    assert to_plain(account) == {"id": 1, "base_url": "/shop"}
