"""What `json_schema_extra` and `WithJsonSchema` show the model is enforced too."""

import dataclasses
import json
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, WithJsonSchema

from toolrail import Executor, InvalidArguments, Registry


def extra(annotation, **keywords):
    return Annotated[annotation, Field(json_schema_extra=keywords)]


Small = extra(int, maximum=5)


class Line(BaseModel):
    qty: int | None = Field(None, json_schema_extra={"maximum": 5})
    parts: list["Line"] = []


class Change(BaseModel):
    model_config = ConfigDict(json_schema_extra={"oneOf": [{"required": ["a"]}, {"required": ["b"]}]})
    a: int = 0
    b: int = 0


class Edited(BaseModel):
    model_config = ConfigDict(json_schema_extra=lambda schema: schema["properties"]["n"].update(maximum=5))
    n: int
    line: Line | None = None


class Codes(RootModel):
    root: list[str] = Field(json_schema_extra={"maxItems": 1})


@dataclasses.dataclass
class Box:
    n: Small


class Row(TypedDict):
    n: Small


def executor_for(annotation):
    def take(x: annotation):
        return "ran"

    registry = Registry()
    registry.wrap(take)
    return Executor(registry)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("annotation", "good", "bad", "message"),
    [
        (Small, 5, 6, "x: should be at most 5"),
        (Small, "5", "6", "x: should be at most 5"),
        (Small | None, None, 6.0, "x: should be at most 5"),
        (Small | str, "many", 6, "x: should be at most 5"),
        (extra(Small | str, minimum=2), 3, 1, "x: should be at least 2"),
        (extra(str, pattern="^a") | Literal["all", "none"], "none", "b", "should match the pattern"),
        (extra(str | None, enum=["a", "b"]), None, "c", '"a", "b"'),
        (extra(list[str], items={"enum": ["a"]}), ["a"], ["a", "b"], r"x\[1\]"),
        (extra(Decimal, maximum=5), 4.5, 5.5, "x: should be at most 5"),
        (extra(Line, minProperties=1), {"qty": 1}, {}, "at least 1 members"),
        (dict[str, list[Small]], {"a": [1]}, {"a": [1, 6]}, r"x.a\[1\]: should be at most 5"),
        (Annotated[str, WithJsonSchema({"type": "string", "maxLength": 1})], "a", "ab", "at most 1"),
        (Annotated[int, Field(json_schema_extra=lambda s: s.update(maximum=5))], 5, 6, "at most 5"),
        (Line, {"parts": [{"qty": 5}]}, {"parts": [{"qty": 6}]}, r"x.parts\[0\].qty: should be at most 5"),
        (Change, {"a": 1}, {"a": 1, "b": 1}, "exactly one"),
        (Edited, {"n": 5, "line": {"qty": None}}, {"n": 6}, "x.n: should be at most 5"),
        (Codes, ["a"], ["a", "b"], "at most 1 items"),
        (Box, {"n": 5}, {"n": 6}, "x.n: should be at most 5"),
        (Row, {"n": 5}, {"n": 6}, "x.n: should be at most 5"),
    ],
)
def test_a_custom_limit_is_enforced(annotation, good, bad, message, as_text):
    executor, write = executor_for(annotation), json.dumps if as_text else dict
    assert executor.run_sync("take", write({"x": good})) == "ran"
    with pytest.raises(InvalidArguments, match=message):
        executor.run_sync("take", write({"x": bad}))


def test_a_python_callers_objects_pass_and_its_collections_are_counted():
    stamp = Annotated[datetime, WithJsonSchema({"type": "integer"})]
    assert executor_for(stamp).run_sync("take", {"x": datetime(2031, 3, 9)}) == "ran"
    executor = executor_for(extra(list[Line], maxItems=1, items={"type": "object"}))
    assert executor.run_sync("take", {"x": [Line()]}) == "ran"
    with pytest.raises(InvalidArguments, match="at most 1 items"):
        executor_for(extra(set[int], maxItems=1)).run_sync("take", {"x": {1, 2}})


def test_a_custom_schema_that_is_invalid_is_logged(caplog):
    assert executor_for(extra(str, type="textarea")).run_sync("take", {"x": "a"}) == "ran"
    assert "custom JSON Schema is not enforced" in caplog.text
