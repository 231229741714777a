import inspect
import types

import pytest
from pydantic import BaseModel, Field

from toolrail import FunctionSchema, ToolDefinitionError, get_schemas


def weigh(items: list[str], unit: str = "kg", count: int = 1, salt: str = "hunter2") -> float:
    """Weigh items.

    Args:
        items: What to weigh.
    """


class Paging(BaseModel):
    page: int = 1


class Query(Paging):
    """Look things up."""

    text: str = Field(description="Words.", alias="q")


def test_from_callable():
    schema = FunctionSchema.from_callable(weigh)
    assert (schema.name, schema.description, schema.output) == ("weigh", "Weigh items.", "float")
    assert (
        schema.signature == "(items: list[str], unit: str = 'kg', count: int = 1, salt: str = ...) -> float"
    )
    first, second = schema.parameters[:2]
    assert (first.type, first.required, first.default) == ("list[str]", True, inspect.Parameter.empty)
    assert (second.required, second.default) == (False, "kg")
    as_dict = schema.to_dict()
    assert as_dict["type"] == "function"
    assert as_dict["function"]["parameters"]["properties"]["items"]["type"] == "array"


def test_basic_types():
    parameters = FunctionSchema.from_callable(weigh).to_dict(types="basic")["function"]["parameters"]
    assert [each["type"] for each in parameters["properties"].values()] == [
        "object",
        "string",
        "number",
        "string",
    ]
    assert parameters["properties"]["items"] == {"description": "What to weigh.", "type": "object"}
    assert parameters["required"] == ["items"]


def test_from_pydantic():
    schema = FunctionSchema.from_pydantic(Query)
    assert (schema.name, schema.description) == ("Query", "Look things up.")
    assert schema.signature == "(page: int = 1, q: str) -> Query"
    assert schema.parameters[1].description == "Words."
    with pytest.raises(ToolDefinitionError, match="pydantic model"):
        FunctionSchema.from_pydantic(weigh)


def test_get_schemas():
    functions = [each["function"] for each in get_schemas([weigh, Paging])]
    assert [(each["name"], each["description"]) for each in functions] == [
        ("weigh", "Weigh items."),
        ("Paging", ""),
    ]


def test_no_secret_default_reaches_the_signature():
    settings = types.SimpleNamespace(password="private")

    def fetch(
        auth=("ada", "private"), headers=(("X-Api-Key", "private"),), salt=b"private", site=settings
    ): ...

    schema = FunctionSchema.from_callable(fetch)
    assert "private" not in schema.signature + str(schema.to_dict())
