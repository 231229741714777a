import asyncio
import contextvars
import copy
import dataclasses
import datetime as dt
import io
import itertools
import json
import logging
import os
import re
import sys
import threading

import pytest

from tests.probes import at_once
from toolrail import (
    Executor,
    InvalidArguments,
    ToolCall,
    ToolContext,
    ToolCrashed,
    ToolDefinitionError,
    ToolError,
    UnknownTool,
)


def add(a: int, b: int = 1) -> int:
    return a + b


async def add_later(a: int, b: int = 1) -> int:
    await asyncio.sleep(0)
    return a + b


def count(a: int):
    yield from range(a)


async def count_later(a: int):
    for number in range(a):
        await asyncio.sleep(0)
        yield number


@pytest.mark.parametrize("options", [{}, {"timeout": 30}, {"isolation": "inline"}])
@pytest.mark.parametrize(("fn", "output"), [(add, 3), (add_later, 3), (count, [0, 1]), (count_later, [0, 1])])
def test_each_kind_of_function_gives_its_value(driven, registry, fn, output, options):
    registry.wrap(fn, name="tool", **options)
    executor = driven(registry)
    result = executor.call(ToolCall("tool", '{"a": 2}', id="c1"))
    assert (result.status, result.output, result.call.id) == ("ok", output, "c1")
    assert json.loads(result.text) == output
    assert executor.run("tool", {"a": 2}) == output


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (ToolCall("add", '{"a": '), InvalidArguments, "JSON"),
        (ToolCall("add", {"a": "x"}), InvalidArguments, "integer"),
        (ToolCall("add", {"a": 1, "c": 2}), InvalidArguments, "a, b"),
        (ToolCall("adds", {}), UnknownTool, "Did you mean add?"),
    ],
)
def test_the_models_mistakes_become_results(driven, registry, call, error, text):
    registry.wrap(add)
    executor = driven(registry)
    result = executor.call(call)
    assert (result.status, type(result.error)) == ("error", error)
    assert text in result.text
    with pytest.raises(error):
        executor.run(call.name, call.arguments)


def test_repairs_are_recorded_and_can_be_turned_off(driven, registry):
    registry.wrap(add)
    result = driven(registry).ask("functions.add", a="2")
    assert (result.output, len(result.repairs)) == (3, 2)
    assert driven(registry, repair=False).ask("functions.add", a=2).status == "error"
    assert driven(registry, repair=False).ask("add", a="2").status == "error"


@pytest.mark.parametrize("error", [KeyError("hunter2"), SystemExit("hunter2"), OSError("hunter2")])
@pytest.mark.parametrize("kind", ["sync", "async", "generator"])
def test_a_crash_stays_with_the_host(driven, registry, caplog, kind, error):
    def sync():
        raise error

    async def later():
        raise error

    def generator():
        yield 1
        raise error

    registry.wrap({"sync": sync, "async": later, "generator": generator}[kind], name="tool", timeout=30)
    result = driven(registry).ask("tool")
    assert (result.status, type(result.error), result.error.__cause__) == ("error", ToolCrashed, error)
    assert "hunter2" not in result.text
    assert "hunter2" in caplog.text


def test_the_model_reads_tool_errors_and_listed_exceptions(driven, registry):
    @registry.tool(errors=LookupError, fixed={"key": "sk-live-12345"})
    def find(how: str, key: str):
        raise ToolError("Try a number.") if how == "own" else IndexError(f"no row 7 at /rows?key={key}")

    assert driven(registry).ask("find", how="own").text == "Try a number."
    assert driven(registry).ask("find", how="listed").text == "IndexError: no row 7 at /rows?key=[hidden]"


def test_hidden_values_stay_out_of_the_log(driven, registry, caplog):
    key, tenant = "sk-" + "12345", "ac" + "me"

    @registry.tool(fixed={"key": key}, inject={"tenant": lambda ctx: tenant})
    def connect(key: str, tenant: str):
        raise ConnectionError(f"refused {key} for {tenant}")

    caplog.set_level(logging.DEBUG, "toolrail")
    driven(registry).ask("connect")
    assert "refused [hidden] for [hidden]" in caplog.text
    assert key not in caplog.text
    assert "'connect': ToolCrashed" in caplog.text


def test_a_failing_injector_keeps_the_tool_from_running(driven, registry):
    registry.wrap(add, inject={"b": lambda ctx: ctx.state["secret_name"]})
    result = driven(registry).ask("add", a=1)
    assert result.text == "add was not run because of an internal error."
    assert driven(registry).ask("add", ToolContext(state={"secret_name": 5}), a=1).output == 6


def test_a_context_is_injected_and_never_shared_by_accident(driven, registry):
    @registry.tool
    def visit(ctx: ToolContext):
        ctx.state["visits"] = ctx.state.get("visits", 0) + 1
        return [ctx.user, ctx.state["visits"]]

    executor, ctx = driven(registry), ToolContext("run", "ann")
    assert [executor.run("visit") for _ in range(2)] == [[None, 1], [None, 1]]
    assert [executor.run("visit", {}, ctx) for _ in range(2)] == [["ann", 1], ["ann", 2]]


@pytest.mark.parametrize("options", [{}, {"timeout": 30}, {"parallel_safe": True}])
def test_context_variables_reach_every_tool(driven, registry, options):
    request = contextvars.ContextVar("request")
    request.set("r-1")

    async def later():
        return request.get()

    registry.wrap(lambda: request.get(), name="sync", **options)
    registry.wrap(later, **options)
    results = driven(registry).call_many([ToolCall("sync"), ToolCall("later")])
    assert [result.output for result in results] == ["r-1", "r-1"]


async def test_a_blocking_tool_leaves_the_loop_free(registry):
    release = threading.Event()
    registry.wrap(lambda: release.wait(30), name="block")
    call = asyncio.create_task(Executor(registry).run("block"))
    await asyncio.sleep(0.02)
    release.set()
    assert await call is True


async def test_sync_twins_work_inside_a_running_loop(registry):
    registry.wrap(add)
    registry.wrap(add_later, parallel_safe=True)
    executor = Executor(registry)
    assert executor.run_sync("add", {"a": 1}) == 2
    assert [r.output for r in executor.call_many_sync([ToolCall("add_later", {"a": 1})] * 2)] == [2, 2]


def test_async_tools_of_sync_callers_share_one_loop(registry):
    @registry.tool
    async def which():
        return id(asyncio.get_running_loop())

    assert Executor(registry).run_sync("which") == Executor(registry).run_sync("which")


@pytest.mark.parametrize(
    ("fn", "transform", "output"),
    [
        (lambda: io.StringIO("a\nb"), lambda file: file.read(), "a\nb"),
        (lambda: count(3), len, 3),
        (lambda: 2, add_later, 3),
        (lambda: add_later(1), count, [0, 1]),
    ],
)
def test_result_transforms(driven, registry, fn, transform, output):
    registry.wrap(fn, name="tool", result=transform)
    assert driven(registry).run("tool") == output


def test_a_failed_transform_says_that_the_tool_ran_and_is_not_retried(driven, registry):
    runs = []
    registry.wrap(lambda: runs.append(1), name="tool", result=len, retries=2, retry_on=Exception, backoff=0)
    result = driven(registry).ask("tool")
    assert (result.status, runs) == ("error", [1])
    assert "The tool ran" in result.text


def test_endless_generators_are_cut_and_closed(driven, registry):
    closed = []

    @registry.tool
    def forever():
        try:
            yield from itertools.count()
        finally:
            closed.append("sync")

    @registry.tool
    async def forever_later():
        try:
            while True:
                yield 0
        finally:
            closed.append("async")

    for name in ("forever", "forever_later"):
        assert "more" in driven(registry, max_result_chars=10**7).ask(name).text
    assert closed == ["sync", "async"]


def test_long_text_is_cut_and_the_output_is_whole(driven, registry):
    registry.wrap(lambda: "x" * 250, name="long")
    result = driven(registry, max_result_chars=100).ask("long")
    assert result.text.startswith("x" * 100 + "\n[Cut: 150 of 250")
    assert result.output == "x" * 250


def test_the_model_pages_through_its_own_results_only(driven, registry, sqlite_url):
    whole = "".join(map(str, range(130)))
    registry.wrap(lambda: whole, name="long")
    executor, ann = (
        driven(registry, max_result_chars=100, paging=True, store=sqlite_url, tenant="main"),
        ToolContext(user="ann"),
    )
    assert [tool["name"] for tool in executor.executor.tools("anthropic")] == ["long", "read_result"]
    text, read = executor.ask("long", ann).text, ""
    while found := re.search(r'result_id "(\w+)" and offset (\d+)', text):
        read += text.partition("\n")[0]
        where = {"result_id": found[1], "offset": int(found[2])}
        assert executor.ask("read_result", ToolContext(user="bob"), **where).status == "error"
        text = executor.ask("read_result", ann, **where).text
    assert read + text == whole


def test_python_values_pass_through_run(driven, registry):
    @registry.tool
    def next_day(day: dt.date):
        return day + dt.timedelta(1)

    assert driven(registry).run("next_day", {"day": dt.date(2030, 1, 1)}) == dt.date(2030, 1, 2)


def test_a_tool_added_later_can_be_called(driven, registry):
    executor = driven(registry)
    assert executor.ask("add", a=1).status == "error"
    registry.wrap(add)
    assert executor.ask("add", a=1).output == 2


def test_a_nested_calls_mistake_is_the_developers_and_not_shown(registry):
    registry.wrap(lambda: executor.run_sync("internal_ledger"), name="outer")
    executor = Executor(registry)
    result = executor.call_sync(ToolCall("outer"))
    assert type(result.error) is ToolCrashed
    assert "internal_ledger" not in result.text


def test_a_nested_denial_does_not_say_that_the_outer_tool_never_ran(driven, registry):
    registry.wrap(add, require_approval=True)
    registry.wrap(lambda: driver.executor.run_sync("add", {"a": 1}), name="checkout")
    result = (driver := driven(registry)).ask("checkout")
    assert result.status == "error"
    assert result.text.startswith("checkout stopped partway")


def test_a_tool_that_awaits_a_cancelled_task_still_gets_an_answer(driven, registry):
    @registry.tool
    async def orphan():
        task = asyncio.create_task(asyncio.sleep(60))
        task.cancel()
        await task

    registry.wrap(add)
    results = driven(registry).call_many([ToolCall("add", {"a": 1}), ToolCall("orphan")])
    assert [result.status for result in results] == ["ok", "unknown"]


def test_error_text_can_always_be_sent(driven, registry):
    registry.wrap(lambda: {}[os.fsdecode(b"\xff")], name="listed", errors=KeyError)

    @registry.tool
    def own():
        raise ToolError("bad \udcff")

    assert [driven(registry).ask(name).text.encode()[-1:] for name in ("listed", "own")] == [b"'", b"f"]


@pytest.mark.parametrize("slots", [False, True])
def test_a_context_subclass_works_and_may_be_handed_to_a_thread(driven, registry, slots):
    @dataclasses.dataclass(slots=slots)
    class Ctx(ToolContext):
        region: str = "eu"

    @registry.tool
    def outer(ctx: Ctx):
        assert copy.deepcopy(ctx) == ctx
        [inner] = at_once(lambda: driver.executor.run_sync("add", {"a": 1}, ctx))
        ctx.region += "!"
        return [ctx.region, inner]

    registry.wrap(add)
    ctx, driver = Ctx("run"), driven(registry)
    assert driver.run("outer", {}, ctx) == ["eu!", 2]
    assert slots or ctx.region == "eu!"


def test_the_wrong_kind_of_argument_is_named(driven, registry):
    with pytest.raises(TypeError, match="ToolCall"):
        driven(registry).call("add")
    with pytest.raises(TypeError, match="ToolContext"):
        driven(registry).call(ToolCall("add"), {"user": "ann"})


@pytest.mark.parametrize(
    "settings",
    [
        {"concurrency": 0},
        {"budget": 5},
        {"guards": ["no"]},
        {"policies": [add]},
        {"visible": add_later},
        {"caps": {"tool": 0}},
        {"caps": {"typo": 1}},
        {"approver": "me"},
        {"approval_ttl": -1},
        {"store": "mysql://localhost"},
        {"retention": 0},
        {"tenant": ""},
        {"tenant": 7},
    ],
)
def test_bad_settings_fail_at_construction(registry, settings):
    registry.wrap(add)
    with pytest.raises(ToolDefinitionError):
        Executor(registry, **settings)


def test_settings_cannot_be_changed_behind_the_chains(registry):
    with pytest.raises(AttributeError):
        Executor(registry).approver = sys.exit
