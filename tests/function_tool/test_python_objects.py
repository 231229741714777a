import datetime
import io
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Protocol, TextIO

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field

from toolrail import FunctionTool, ToolDefinitionError


class Account:
    def close(self): ...


class Closable(Protocol):
    def close(self): ...


class Order(BaseModel):
    cents: int


@dataclass
class Transfer:
    source: Account
    cents: int = 0


@dataclass
class Job:
    name: str
    account: Account | None = None


def tool_taking(annotation, **options):
    def take(value):
        return [value]

    take.__annotations__ = {"value": annotation}
    return FunctionTool(take, **options)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Account, Account()),
        ("Account", Account()),
        (Account | None, Account()),
        (Account | None, None),
        (Account | int, Account()),
        (Account | int, 3),
        (Annotated[Account, "Whose it is."], Account()),
        (Closable, Account()),
        (Callable[[int], int], abs),
        (type[Account], Account),
        (TextIO, io.StringIO()),
        (pd.DataFrame, pd.DataFrame({"a": [1, 2]})),
        (np.ndarray, np.arange(3)),
        (Order, Order(cents=1)),
        (Transfer, Transfer(Account())),
        (Job, Job("a", Account())),
        (str | Path, Path("a")),
        (str | bytes, b"\xff"),
        (datetime.date, datetime.date(2020, 1, 2)),
        (Any, Account()),
        (object, Account()),
    ],
)
def test_the_function_gets_the_very_object(annotation, value):
    output = tool_taking(annotation).call(value)
    assert output.error is None and output.output[0] is value


def test_objects_inside_containers():
    account = Account()
    assert tool_taking(list[Account]).call([account]).output == [[account]]
    assert tool_taking(dict[str, Account]).call({"a": account}).output == [{"a": account}]
    assert tool_taking(Iterable[int]).call(n for n in (1, 2)).output == [[1, 2]]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Account, "an account"),
        (Account, {}),
        (Account, None),
        (Account, Order(cents=1)),
        (Account | int, True),
        (Account | int, "many"),
        (list[Account], ["an account"]),
        (dict[str, Account], {"a": 1}),
        (Closable, 3),
        (Callable[[int], int], "abs"),
        (Sequence[int], ("a",)),
        (Annotated[Decimal, Field(gt=0)], Decimal(-1)),
    ],
)
def test_another_value_is_refused(annotation, value):
    assert "value" in tool_taking(annotation).call(value).error


def total(table: str, db: sqlite3.Connection | None = None, plus: int = 0) -> int:
    return plus + (db.execute(f"select count(*) from {table}").fetchone()[0] if db else -1)


def test_an_optional_object_keeps_its_position_and_stays_out_of_the_schema(registry, driven):
    db = sqlite3.connect(":memory:")
    tool = FunctionTool(total)
    assert tool.call("sqlite_master", db, 5).output == 5
    assert tool.execute("total('sqlite_master', db)", variables={"db": db}).output == 0
    assert list(tool.definition.func_parameters["properties"]) == ["table", "plus"]
    registry.wrap(tool)
    assert driven(registry).ask("total", table="t", db={}).status == "error"
    db.close()


def test_a_required_object_cannot_be_offered_to_a_model(registry):
    with pytest.raises(ToolDefinitionError, match=r"'value' is required.*fixed="):
        registry.wrap(tool_taking(Account))
    assert registry.wrap(tool_taking(Account, fixed={"value": Account()})).name == "take"


def test_a_call_with_an_object_can_be_approved():
    account = Account()
    tool = tool_taking(Account, require_approval=True, approver=lambda approval: True)
    assert tool.call(account).output == [account]
