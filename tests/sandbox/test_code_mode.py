"""What the model is shown, and what it reads back."""

import ast
import asyncio
import datetime
import enum
import json
import sqlite3
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.conftest import Driven
from tests.providers.dialects import DIALECTS, calls
from tests.providers.loopback import Loopback
from tests.providers.sdks import asker
from toolrail import (
    Budget,
    Executor,
    Guard,
    Media,
    ToolContext,
    ToolDefinitionError,
    ToolSearch,
    code_mode,
    run_turns_sync,
)

ADMIN, GUEST = (ToolContext(user=role, state={"role": role}) for role in ("admin", "guest"))


class State(enum.Enum):
    OPEN = "open"
    PAID = "paid"


class Invoice(BaseModel):
    id: int
    due: datetime.date = Field(description="When to pay.")
    state: State


class Folder(BaseModel):
    children: list["Folder"]


def invoices(customer: str, limit: Annotated[int, Field(ge=1)] = 10, *, key: str) -> list[Invoice]:
    """List invoices.

    Args:
        customer: Their name.
    """
    return [Invoice(id=n, due=datetime.date(2030, 1, 1), state=State.OPEN) for n in range(limit)]


def void(invoice: Invoice, *more: int, mode: Literal["soft", "hard"] | None = None) -> None:
    """Void an invoice."""


@pytest.fixture
def billing(registry):
    registry.wrap(invoices, fixed={"key": "sk-123456789"})
    registry.wrap(void, tags="admin")
    return registry


@pytest.fixture(params=["sync", "async"])
def ask(request):
    return lambda executor, code, ctx=None: Driven(executor, request.param).ask("run_python", ctx, code=code)


def stubs(executor, ctx=None):
    text = executor.specs(ctx)[0].description.partition("```python\n")[2].removesuffix("```")
    compile(text, "stubs", "exec")
    return text


def by_role(spec, ctx):
    return ctx.state["role"] == "admin" or "admin" not in spec.policy.tags


def test_stubs_have_argument_and_result_types(billing):
    assert (
        stubs(code_mode(billing))
        == '''\
class Invoice(TypedDict):
    id: int
    due: str  # When to pay. (format "date")
    state: Literal['open', 'paid']

def invoices(customer: str, limit: int = 10) -> list[Invoice]:
    """List invoices.
    customer: Their name.
    limit: (minimum 1)
    """

def void(invoice: Invoice, *more: int, mode: Literal['soft', 'hard'] | None = None) -> None:
    """Void an invoice."""
'''
    )


def test_awkward_tools_still_give_valid_stubs(registry):
    def walk(root: Folder, pair: tuple[int, str], sizes: dict[str, float], **options) -> Folder:
        '''Has """quotes""" and C:\\Users and ends in a "quote"'''

    registry.wrap(walk, open_kwargs=True)
    inner = {"type": "object", "properties": {"x-id": {"type": ["integer", "null"]}}}
    properties = {"from": inner, "to": True, "2nd": {"enum": [1, None]}}
    registry.wrap_schema("class", "", {"type": "object", "properties": properties, "required": ["to"]}, dict)
    text = stubs(code_mode(registry))
    functions = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    assert [function.name for function in functions] == ["walk", "class_"]
    assert "pair: tuple[int, str], sizes: dict[str, float], **others: Any) -> Folder:" in text
    assert "children: list[Folder]" in text
    assert "(from_: From = ..., *, to: Any, _2nd: Literal[1, None] = ...)" in text


def test_later_tools_and_texts_are_shown(billing, ask):
    executor = code_mode(billing)
    executor.tools("anthropic")
    billing.wrap(lambda: 7, name="late")
    billing.get("void").describe("Cancel it.")
    [tool] = executor.tools("anthropic")
    assert "def late()" in tool["description"] and "Cancel it." in tool["description"]
    assert ask(executor, "late()").output == {"result": 7}


@pytest.mark.parametrize("provider", DIALECTS)
def test_a_conversation_through_each_sdk(billing, provider):
    dialect, executor = DIALECTS[provider], code_mode(billing)
    code = "sum(row['id'] for row in invoices('acme', 500))"
    replies = [dialect.reply(calls(("run_python", {"code": code}))), dialect.reply(text="Done.")]
    with Loopback(provider, replies) as server:
        outcome = run_turns_sync(executor, provider, asker(provider, server.url), [dialect.user("Sum.")])
    assert outcome.turns[0].results[0].text == '{"result":124750}'
    [shown] = dialect.shown(executor.tools(provider)).values()
    assert "def invoices(" in shown.description and list(shown.schema["properties"]) == ["code"]


def test_each_user_sees_and_calls_only_their_tools(billing, ask):
    executor = code_mode(Executor(billing, visible=by_role))
    assert "def void" in json.dumps(executor.tools("openai-chat", ADMIN))
    for ctx in GUEST, None:
        assert "void" not in json.dumps(executor.tools("openai-chat", ctx)) + stubs(executor, ctx)
    assert "void" not in executor.registry.get("run_python").description
    assert "NameError" in ask(executor, "void(invoices('a')[0])", GUEST).text
    assert ask(executor, "void(invoices('a')[0])", ADMIN).status == "ok"
    assert ["def void" in ask(executor, "help()", ctx).text for ctx in (ADMIN, GUEST)] == [True, False]


def test_the_tools_cannot_be_called_directly(billing):
    with pytest.raises(Exception, match="no tool named 'invoices'"):
        code_mode(billing).run_sync("invoices", {"customer": "a"})


def test_with_search_the_program_finds_the_rest(billing, ask):
    executor = code_mode(Executor(billing, search=ToolSearch(always="invoices")))
    assert "def search_tools" in stubs(executor) and "def void" not in stubs(executor)
    assert ask(executor, "search_tools('void')[0]['name']").output == {"result": "void"}


def test_inner_calls_share_the_executors_budget_and_events(billing, ask):
    events = []
    inner = Executor(billing, budget=Budget(calls=2), on_event=events.append)
    inner.run_sync("invoices", {"customer": "a"})
    code = (
        "for n in range(4):\n    try:\n        invoices('a')\n    except Exception:\n        pass\n'all done'"
    )
    result = ask(code_mode(inner), code)
    denial = "invoices was not run: it would exceed the budget of 2 calls per run. (3 times)"
    assert result.output == {"denied": [denial], "result": "all done"}
    assert [event.tool for event in events if event.type == "end"] == ["invoices"] * 5 + ["run_python"]


@pytest.mark.parametrize("ending", ["'y' * 900", "raise ValueError('y' * 900)"])
def test_a_denial_survives_a_cut(billing, ask, ending):
    executor = code_mode(billing).replace(guards=lambda call: False, max_result_chars=200)
    result = ask(executor, f"try:\n    invoices('a')\nexcept Exception:\n    print('x' * 900)\n{ending}")
    assert "blocked by a guard" in result.text and "Cut:" in result.text


def test_a_general_redaction_covers_what_the_program_writes(billing, ask):
    executor = Executor(billing, guards=Guard(redact=lambda text: text.replace("4242", "****")))
    assert ask(code_mode(executor), "'42' * 2").output == {"result": "****"}


def test_a_failure_says_what_had_run(billing, ask):
    result = ask(code_mode(billing), "invoices('a')\ninvoices('b')\nprint('so far')\n1 / 0")
    assert (result.status, result.text.splitlines()) == (
        "error",
        [
            "These calls had already run, and were not undone: "
            "invoices(customer='a'), invoices(customer='b').",
            "Traceback (most recent call last):",
            "  line 4: 1 / 0",
            "ZeroDivisionError: division by zero",
            "Printed:",
            "so far",
        ],
    )


def test_a_failure_in_a_long_loop_says_how_far_it_came(billing, ask):
    ran = ask(code_mode(billing), "for n in range(50):\n    invoices(str(n) * 999)\n1 / 0").text.splitlines()[
        0
    ]
    assert "invoices (40 times), invoices(customer='4040" in ran and ran.endswith("4949').")
    assert len(ran) < 1000


def test_a_program_that_shows_nothing_still_says_what_ran(billing, ask):
    output = ask(code_mode(billing), "rows = invoices('a')").output
    assert output["ran"] == ["invoices(customer='a')"] and "end with an expression" in output["note"]


def test_a_failure_that_nobody_looked_at_is_reported(billing, ask):
    output = ask(code_mode(billing), "asyncio.create_task(invoices('a', 0))\n'all done'").output
    [failure] = output["failed"]
    assert "limit" in failure and output["result"] == "all done"


def test_result_stubs_say_what_arrives(registry, ask):
    class Scan(BaseModel):
        pages: int = 1

    @registry.tool
    def scan() -> tuple[Scan, Media]:
        return Scan(), Media(b"x", "image/png")

    assert "    pages: int\n\ndef scan() -> tuple[Scan, str]" in stubs(code_mode(registry))
    assert ask(code_mode(registry), "[scan()[0], type(scan()[1]).__name__]").output == {
        "result": [{"pages": 1}, "str"]
    }


def test_a_long_result_can_be_paged(billing, ask):
    executor = code_mode(Executor(billing, paging=True, max_result_chars=100))
    assert [tool["name"] for tool in executor.tools("anthropic")] == ["run_python", "read_result"]
    assert "read_result" not in stubs(executor)
    assert "call read_result" in ask(executor, "invoices('a', 50)").text


def test_an_inline_tool_stays_on_the_callers_thread(registry, ask):
    db = sqlite3.connect(":memory:")
    registry.wrap(lambda: db.execute("select 7").fetchone()[0], name="query", isolation="inline")
    assert ask(code_mode(registry), "query()", ToolContext(run_id="r")).output == {"result": 7}
    db.close()


async def test_programs_of_unrelated_runs_overlap(registry):
    barrier = asyncio.Barrier(2)
    registry.wrap(lambda: barrier.wait(), name="meet")
    executor = code_mode(registry, name="python")
    programs = [executor.run("python", {"code": "meet()"}, ToolContext(run_id=run)) for run in "ab"]
    assert {output["result"] for output in await asyncio.wait_for(asyncio.gather(*programs), 10)} == {0, 1}


@pytest.mark.parametrize("options", [{"name": "run python"}, {"signing_key": "short"}, {"limits": 5}])
def test_bad_options_raise(billing, options):
    with pytest.raises(ToolDefinitionError):
        code_mode(billing, **options)
