import datetime as dt
from typing import Annotated

import fastapi
import pytest
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    convert_runnable_to_tool,
    tool,
)
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, Field, v1

from tests.definition.calling import call, define, is_refused, output
from toolrail import FunctionType, Registry, ToolDefinitionError


@tool("book-berth")
def book(day: dt.date, tenant: Annotated[str, InjectedToolArg], config: RunnableConfig, nights: int = 1):
    """Book a berth.

    Args:
        day: The first night.
    """
    if nights > 7:
        raise ToolException("At most a week.")
    return {"day": day, "tenant": tenant, "nights": nights}


def test_a_tool_keeps_its_name_texts_and_types():
    spec = Registry().wrap(book, inject={"tenant": lambda ctx: "acme"})
    assert (spec.name, spec.description) == ("book_berth", "Book a berth.")
    assert spec.json_schema()["properties"] == {
        "day": {"type": "string", "format": "date", "description": "The first night."},
        "nights": {"type": "integer", "default": 1},
    }
    assert output(spec, {"day": "2031-03-09"}) == {"day": dt.date(2031, 3, 9), "tenant": "acme", "nights": 1}
    assert is_refused(spec, {"day": "2031-03-09", "tenant": "other"})
    refused = call(spec, {"day": "2031-13-45"})
    assert refused.status == "error" and "- day: " in refused.text


def test_an_injected_argument_must_be_supplied():
    @tool
    def whoami(runtime: ToolRuntime) -> str:
        """Name the user."""

    @tool
    def balance(account: Annotated[str, fastapi.Depends(str)]) -> int:
        """Give the balance."""

    for each, name in ((book, "tenant"), (whoami, "runtime"), (balance, "account")):
        with pytest.raises(ToolDefinitionError, match=f"'{name}' is marked with"):
            Registry().wrap(each)


@pytest.mark.parametrize(
    ("handler", "text"),
    [
        (False, "At most a week."),
        (True, "At most a week."),
        ("No.", "No."),
        (lambda e: f"! {e}", "! At most a week."),
    ],
)
def test_a_tool_exception_is_an_error_that_the_model_reads(handler, text):
    spec = define(book.model_copy(update={"handle_tool_error": handler}), fixed={"tenant": "acme"})
    result = call(spec, {"day": "2031-03-09", "nights": 9})
    assert (result.status, result.text) == ("error", text)


class Query(BaseModel):
    text: str = Field(min_length=1)


class OldQuery(v1.BaseModel):
    text: str = v1.Field(min_length=1)


class Shout(BaseTool):
    name: str = "shout"
    description: str = "Shout."

    def _run(self, text: str, run_manager=None):
        return text.upper()


@tool
async def shout_later(text: str):
    """Shout."""
    return text.upper()


@tool(response_format="content_and_artifact")
def shout_with_id(text: str, call_id: Annotated[str, InjectedToolCallId]):
    """Shout."""
    return text.upper() + call_id, "for the host"


def upper(text):
    return text.upper()


@pytest.mark.parametrize(
    "shout",
    [
        Shout(),
        shout_later,
        StructuredTool(name="s", description="Shout.", func=upper, args_schema=Query),
        StructuredTool(name="s", description="Shout.", func=upper, args_schema=OldQuery),
        StructuredTool(name="s", description="Shout.", func=upper, args_schema=Query.model_json_schema()),
        convert_runnable_to_tool(
            RunnableLambda(lambda given: given["text"].upper()), Query, name="s", description="Shout."
        ),
    ],
)
def test_each_kind_of_tool_runs(shout):
    spec = Registry().wrap(shout)
    assert (spec.description, list(spec.json_schema()["properties"])) == ("Shout.", ["text"])
    assert output(spec, {"text": "hi"}) == "HI"
    assert is_refused(spec, {"text": ["hi"]})


def test_a_tool_of_one_string_or_with_a_call_id_runs():
    assert output(define(Tool("s", upper, "Shout.")), {"tool_input": "hi"}) == "HI"
    assert output(define(shout_with_id, fixed={"call_id": "1"}), {"text": "hi"}) == "HI1"


def test_a_tool_keeps_its_kind_and_its_object():
    assert define(shout_later).function_type is FunctionType.ASYNC
    assert define(shout := Shout()).owner is shout


def test_a_crash_stays_with_the_host():
    result = call(define(Tool("s", lambda text: Query(text=""), "Fail.")), {"tool_input": "a"})
    assert result.text == "subject failed with an internal error. The details were logged."
