"""What a program can do, and what crosses its boundary."""

import asyncio
import contextvars
import datetime
import sqlite3
import threading
from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import BaseModel

from toolrail import (
    Budget,
    Executor,
    Guard,
    Registry,
    SandboxLimits,
    ToolContext,
    ToolDefinitionError,
    ToolError,
    sandbox_exec,
    sandbox_exec_async,
)


def add(a: int, b: int = 0) -> int:
    return a + b


async def double(n: int) -> int:
    return 2 * n


def fail(why: str) -> None:
    raise ToolError(why)


@pytest.fixture
def tools(registry):
    for fn in add, double, fail:
        registry.wrap(fn)
    return Executor(registry)


def test_gives_the_last_expression_and_what_was_printed(run):
    result = run("print('hi', x)\nx * 2", variables={"x": 21})
    assert (result.status, result.output, result.stdout, result.calls) == ("ok", 42, "hi 21\n", [])


def test_calls_are_recorded_in_order(run, tools):
    result = run("double(add(1, b=2))", tools)
    assert result.unwrap() == 6
    assert [(call.call.name, call.output) for call in result.calls] == [("add", 3), ("double", 6)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "code",
    [
        "[add(1), double(1)]",
        "[await add(1), await double(1)]",
        "a = add(1)\nb = double(1)\n[await a, await b]",
        "import asyncio\nawait asyncio.gather(add(1), double(1))",
        "await asyncio.gather(*[add(n) for n in (1, 2)])",
        "import asyncio as aio\njobs = []\nfor n in 1, 2:\n    jobs.append(add(n))\nawait aio.gather(*jobs)",
        "from asyncio import gather\njobs = {n: add(n) for n in (1, 2)}\nawait gather(*jobs.values())",
        "import asyncio\nasync def one(n):\n    return await add(n)\nawait asyncio.gather(one(1), one(2))",
        "import asyncio\nasync def main():\n    return [await add(1), add(2)]\nasyncio.run(main())",
        "import asyncio\ntask = asyncio.create_task(add(1))\nsecond = await add(2)\n[await task, second]",
        "import asyncio\n[asyncio.run(add(1)), asyncio.run(double(1))]",
        "[await tool(1) for tool in (add, double)]",
        "import asyncio\nawait asyncio.gather(*[tool(1) for tool in (add, double)])",
        "é = 'ü'; [await add(1), await (\n    add(await add(1), 1)\n)]",
        "[int(f'{await add(1)}'), int(f'''\n{await add(2)}''')]",
        'd = {"k": 1}\nn = int(f"{d["k"]}")\nawait asyncio.gather(add(n), double(n))',
        "async def add(n):\n    return n\n[await add(1), await double(1)]",
        r"""import re; n = len(re.findall("\d\"?", '1\\'))""" + "\nawait asyncio.gather(add(n), double(n))",
        "async def main():\n    return [add(1), add(2)]\nmain()",
        "asyncio.gather(add(1), add(2))",
        "async def use(tool):\n    return await tool(1)\n[await use(add), await use(double)]",
        "type = 1\nawait asyncio.gather(add(type), asyncio.sleep(0.01, 2))",
        "```python\n[add(1), await add(2)]\n```",
        "\ufeffx = await add(1)\r\n[x, await add(2)]\r\n",
        "\n    x = add(1)\n    [x, 2]\n",
    ],
)
def test_tools_work_with_and_without_await(run, tools, code):
    assert run(code, tools).unwrap() == [1, 2]


def test_gather_can_return_exceptions(run, tools):
    code = "await asyncio.gather(fail('no'), add(1), return_exceptions=True)"
    assert run(code, tools).unwrap() == ["RuntimeError: no", 1]


def test_a_sleep_ends_while_other_tasks_keep_calling(run, tools):
    code = "timer = asyncio.create_task(asyncio.sleep(0.01))\nwhile not timer.done():\n    await add(1)"
    assert run(code, tools).status == "ok"


def test_a_task_that_nobody_awaits_still_runs(run, tools):
    result = run("asyncio.create_task(add(1))\n'end'", tools)
    assert (result.output, [call.output for call in result.calls]) == ("end", [1])


@pytest.mark.parametrize(
    "code",
    [
        "await asyncio.gather(meet(1), meet(2), meet(3))",
        "a, b, c = meet(1), meet(2), meet(3)\nawait asyncio.gather(a, b, c)",
        "jobs = []\nfor n in 1, 2, 3:\n    jobs.append(meet(n))\nawait asyncio.gather(*jobs) if jobs else []",
        "jobs = {n: meet(n) for n in (1, 2, 3)}\njobs.keys()\nawait asyncio.gather(*jobs.values())",
        "jobs = [meet(n) for n in (1, 2, 3)]\nawait asyncio.gather(*jobs)",
        "async def one(n):\n    return await meet(n)\nawait asyncio.gather(*[one(n) for n in (1, 2, 3)])",
    ],
)
def test_parallel_safe_calls_overlap(run, registry, code):
    barrier = threading.Barrier(3, timeout=5)

    @registry.tool(parallel_safe=True)
    def meet(n: int) -> int:
        barrier.wait()
        return n

    assert run(code, registry).unwrap() == [1, 2, 3]


@pytest.mark.parametrize("ctx", [None, ToolContext(run_id="r")])
def test_other_calls_run_alone_and_in_order(run, registry, ctx):
    log = []

    async def work(n: int) -> None:
        log.append(("start", n))
        await asyncio.sleep(0.02 / n)
        log.append(("end", n))

    registry.wrap(work, name="write")
    registry.wrap(work, name="read", parallel_safe=True)
    run("await asyncio.gather(write(1), write(2), read(3), read(4), write(5))", registry, ctx=ctx).unwrap()
    assert log[:4] == [("start", 1), ("end", 1), ("start", 2), ("end", 2)]
    assert {n for _, n in log[4:8]} == {3, 4}
    assert log[8:] == [("start", 5), ("end", 5)]


@pytest.mark.parametrize("last", ["await f()", "await asyncio.gather(f())", "await f(), {}.keys()"])
def test_an_error_shows_the_lines_as_written(run, tools, last):
    result = run(f"async def f():\n    return await fail('bad id')\n{last}", tools)
    assert str(result.error).endswith("  line 2: return await fail('bad id')\nRuntimeError: bad id")
    assert "_tr_" not in str(result.error)


@pytest.mark.parametrize("code", ["x = (", "await (", "(" * 5000, "await " + "-" * 50_000 + "1", "\0"])
def test_bad_syntax_is_a_result(run, code):
    assert "SyntaxError" in str(run(code).error)


def test_arguments_are_validated(run, tools):
    result = run("try:\n    add('x')\nexcept ValueError as error:\n    print(error)", tools)
    assert result.calls[0].status == "error"
    assert result.stdout.strip() == result.calls[0].text.strip()


@pytest.mark.parametrize("call", ["add(1, a=2)", "add(1, 2, 3)", "add(1, 2, 3, c=4)"])
def test_values_given_twice_or_in_excess_are_refused(run, tools, call):
    assert "ValueError" in str(run(call, tools).error)


def test_a_caught_denial_is_still_recorded(run, tools):
    code = "try:\n    add(1)\nexcept PermissionError:\n    pass\n'all fine'"
    result = run(code, tools.replace(guards=lambda call: False))
    assert result.output == "all fine"
    assert [call.call.name for call in result.denied] == ["add"]


def test_the_budget_applies(run, tools):
    result = run("[add(n) for n in range(5)]", tools.replace(budget=Budget(calls=2)))
    assert [call.status for call in result.calls] == ["ok", "ok", "denied"]


def test_a_pending_call_ends_the_program_whatever_it_catches(run, registry):
    registry.wrap(add, require_approval=True)
    executor = Executor(registry, store="memory://")
    code = "try:\n    x = add(1)\nexcept BaseException:\n    x = 'caught'\nx"
    paused = run(code, executor)
    assert (paused.status, paused.output) == ("pending", None)
    executor.approve_sync(paused.error.approval_id)
    assert run(code, executor).output == 1


def test_crash_text_and_hidden_values_stay_out(run, registry):
    def leak(key: str) -> None:
        raise KeyError(f"secret path, {key}")

    registry.wrap(leak, fixed={"key": "sk-123456789"})
    code = "print(await asyncio.gather(leak(), leak('mine'), return_exceptions=True))"
    result = run(code, registry)
    assert "internal error" in result.stdout and "ValueError" in result.stdout
    assert "secret" not in result.stdout and "sk-" not in result.stdout


def test_results_are_redacted_before_the_program_sees_them(run, registry):
    registry.wrap(lambda: {"card": "4242 4242"}, name="card")
    executor = Executor(registry, guards=Guard(redact=lambda text: text.replace("4242", "****")))
    assert run("card()['card'][::-1]", executor).unwrap() == "**** ****"


def test_a_hidden_tool_reads_as_a_missing_one(run, tools):
    only_add = Registry()
    only_add.wrap(add)
    hiding = tools.replace(visible=lambda spec, ctx: spec.name == "add")
    for code in "double(1)", "doubel(1)", "double", "await asyncio.gather(double(1))", "_tr_later_double(1)":
        assert str(run(code, hiding).error) == str(run(code, only_add).error) != "None"
    assert "Did you mean double?" in str(run("doubel(1)", tools).error)


@pytest.mark.parametrize(
    "code",
    [
        "open(path).read()",
        "open(path, 'w').write('x')",
        "from pathlib import Path\nPath(path).read_text()",
        "import os\nos.listdir('.')",
        "import os\nos.environ['PATH']",
        "import socket",
        "import subprocess",
        "add.__globals__",
    ],
)
def test_the_host_is_out_of_reach(run, tools, tmp_path, code):
    file = tmp_path / "notes.txt"
    file.write_text("private")
    result = run(code, tools, variables={"path": str(file)})
    assert (result.status, result.output, file.read_text()) == ("error", None, "private")


class Parcel(BaseModel):
    id: int
    due: datetime.date


def test_results_are_plain_and_whole(run, registry):
    registry.wrap(lambda: [Parcel(id=n, due=datetime.date(2030, 1, 2)) for n in range(9000)], name="many")
    registry.wrap(lambda: "x" * 300_000, name="long")
    registry.wrap(lambda: [10**30, "123", None], name="odd")
    registry.wrap(lambda: "123", name="text")
    code = "[len(many()), many()[-1], len(long()), odd(), text()]"
    last = {"id": 8999, "due": "2030-01-02"}
    assert run(code, registry).unwrap() == [9000, last, 300_000, [10**30, "123", None], "123"]


def test_part_of_a_result_is_not_passed_off_as_the_whole(run, registry):
    registry.wrap(lambda: iter(range(20_000)), name="many")
    assert "many ran, but gave more than 10,000 items" in str(run("len(many())", registry).error)


def test_a_programs_objects_arrive_as_data(run, registry):
    @registry.tool
    def ship(parcel: Parcel, price: Decimal, anything) -> str:
        return repr((parcel.due, price, anything))

    code = """
import dataclasses, datetime, decimal
@dataclasses.dataclass
class P:
    id: int
    due: datetime.date
p = P(1, datetime.date(2030, 1, 2))
ship(p, decimal.Decimal("1.10"), P(2, None))
"""
    expected = (datetime.date(2030, 1, 2), Decimal("1.10"), {"id": 2, "due": None})
    assert run(code, registry).unwrap() == repr(expected)


def test_variables_are_copies(run):
    @dataclass
    class Point:
        x: int

    items = [1]
    variables = {"items": items, "point": Point(2), "unused": threading.Lock()}
    assert run("items.append(point['x'])\nitems", variables=variables).unwrap() == [1, 2]
    assert items == [1]
    with pytest.raises(ToolDefinitionError, match="'unused' cannot enter"):
        run("unused", variables=variables)


def test_names_that_python_cannot_write_or_already_has(run, registry):
    parameters = {"type": "object", "properties": {"from": {"type": "string"}, "x-id": {"type": "integer"}}}
    registry.wrap_schema("send-mail", "Send.", parameters, lambda **given: given)
    registry.wrap(lambda: "the tool", name="sum")
    code = "[send_mail(from_='a', x_id=1), await send_mail(**{'from': 'b'}), sum()]"
    assert run(code, registry).unwrap() == [{"from": "a", "x-id": 1}, {"from": "b"}, "the tool"]


def test_tools_get_the_callers_context(run, registry):
    request = contextvars.ContextVar("request")
    request.set("q1")

    @registry.tool
    def who(ctx: ToolContext) -> list[str]:
        return [ctx.user, request.get()]

    assert run("who()", registry, ctx=ToolContext(user="u7")).unwrap() == ["u7", "q1"]


def test_an_inline_tool_stays_on_the_callers_thread(run, registry):
    db = sqlite3.connect(":memory:")
    registry.wrap(lambda: db.execute("select 7").fetchone()[0], name="query", isolation="inline")
    assert run("[query(), *await asyncio.gather(query(), query())]", registry).unwrap() == [7, 7, 7]
    db.close()


async def test_the_blocking_form_works_inside_a_loop(tools):
    assert sandbox_exec("double(add(1, 2))", tools).unwrap() == 6


async def test_programs_run_side_by_side_and_share_nothing(tools):
    programs = [
        sandbox_exec_async(f"x = {n}\nawait asyncio.sleep(0.05)\ndouble(x)", tools) for n in range(20)
    ]
    assert [result.output for result in await asyncio.gather(*programs)] == list(range(0, 40, 2))
    assert "NameError" in str((await sandbox_exec_async("x")).error)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: sandbox_exec(b"1"),
        lambda: sandbox_exec("1", [add]),
        lambda: sandbox_exec("1", variables=["x"]),
        lambda: sandbox_exec("1", limits={"timeout": 1}),
        lambda: SandboxLimits(timeout=None),
        lambda: SandboxLimits(compute=float("nan")),
        lambda: SandboxLimits(memory=64),
        lambda: SandboxLimits(calls=True),
    ],
)
def test_the_developers_mistakes_raise(attempt):
    with pytest.raises(ToolDefinitionError):
        attempt()
