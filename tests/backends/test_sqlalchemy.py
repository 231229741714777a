"""A SQLAlchemy session for each call, on a real Postgres."""

import pytest
from sqlalchemy import UniqueConstraint, create_engine, select
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from tests.postgres_server import shared_postgres
from toolrail import Executor, ToolCall


class Base(DeclarativeBase):
    pass


class Refund(Base):
    __tablename__ = "refunds"
    __table_args__ = (UniqueConstraint("invoice", deferrable=True, initially="DEFERRED"),)  # fails at commit
    id: Mapped[int] = mapped_column(primary_key=True)
    invoice: Mapped[int]


@pytest.fixture
def engine():
    engine = create_engine(shared_postgres().new_database().replace("postgresql", "postgresql+psycopg"))
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


async def watching(call, proceed):
    return await proceed()


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_session_is_committed_before_the_result_is_recorded(registry, engine, kind):
    def refund(invoice: int, db):
        db.add(row := Refund(invoice=invoice))
        db.flush()
        return row

    async def refund_async(invoice: int, db):
        db.add(row := Refund(invoice=invoice))
        await db.flush()
        return row

    async_engine = create_async_engine(engine.url)
    sessions = sessionmaker(engine) if kind == "sync" else async_sessionmaker(async_engine)
    fn = refund if kind == "sync" else refund_async
    registry.wrap(fn, name="refund", inject={"db": lambda ctx: sessions.begin()})
    executor = Executor(registry, store=str(engine.url), tenant="main", policies=[watching])

    first, second = [await executor.call(ToolCall("refund", {"invoice": 7})) for _ in range(2)]
    assert (first.output, first.text) == ({"id": 1, "invoice": 7}, '{"id":1,"invoice":7}')
    assert type(second.error.__cause__).__name__ == "IntegrityError"
    assert [record.status for record in await executor.history()] == ["error", "ok"]
    assert engine.pool.checkedout() == async_engine.pool.checkedout() == 0
    with engine.connect() as connection:
        assert connection.scalars(select(Refund.invoice)).all() == [7]
    await async_engine.dispose()
    executor.store.close()


async def test_a_row_that_an_async_tool_committed_is_shown(registry, engine):
    async_engine = create_async_engine(engine.url)

    @registry.tool
    async def refund(invoice: int):
        async with async_sessionmaker(async_engine).begin() as db:
            db.add(row := Refund(invoice=invoice))
        return row

    assert (await Executor(registry).call(ToolCall("refund", {"invoice": 7}))).text == '{"id":1,"invoice":7}'
    await async_engine.dispose()
