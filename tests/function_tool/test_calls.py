import asyncio
import functools
import inspect
import subprocess
import sys
import threading

import jsonschema
import pytest

from toolrail import (
    Function,
    FunctionDefinition,
    FunctionExpression,
    FunctionOutput,
    FunctionTool,
    FunctionType,
    ToolDefinitionError,
    find_instance_name_from_self,
    get_fun_schema,
    is_running_in_event_loop,
)


def add(a: int, b: int = 0) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    return a + b


async def add_later(a: int, b: int = 0) -> int:
    await asyncio.sleep(0)
    return a + b


def count(n: int):
    yield from range(n)


async def count_later(n: int):
    for number in range(n):
        yield number


class Till:
    """Counts coins."""

    def __init__(self):
        self.lock = threading.Lock()
        self.total = 0

    def put(self, coins: int) -> int:
        with self.lock:
            self.total += coins
        return self.total

    async def __call__(self, coins: int) -> int:
        return self.put(coins)

    @classmethod
    def double(cls, coins: int) -> int:
        return coins * 2


@pytest.mark.parametrize(
    ("fn", "value"), [(add, 1), (add_later, 2), (count, 3), (count_later, 4), (Till(), 2)]
)
def test_function_types(fn, value):
    tool = FunctionTool(fn)
    assert tool.fn is fn
    assert tool.function_type is FunctionTool.detect_function_type(fn) is FunctionType(value)


def test_what_is_not_callable():
    with pytest.raises(ValueError, match="not callable"):
        FunctionTool.detect_function_type(3)
    with pytest.raises(ToolDefinitionError, match="not callable"):
        FunctionTool(3)


def test_the_output_names_its_call():
    output = FunctionTool(add).call(1, b=2)
    assert (output.name, output.output, output.error, output.status) == ("add", 3, None, "ok")
    assert output.input == Function("add", [1], {"b": 2})


@pytest.mark.parametrize("fn", [add, add_later])
def test_every_path_gives_the_value_itself(run, fn):
    output = run(FunctionTool(fn), a=1, b=2)
    assert type(output) is FunctionOutput and output.output == 3


def test_every_path_validates(run):
    ran = []

    def pay(cents: int):
        ran.append(cents)

    for arguments in ({"cents": "many"}, {"cents": True}, {"cents": 1, "pence": 1}, {}):
        output = run(FunctionTool(pay), **arguments)
        assert output.output is None and "cents" in output.error
    assert ran == []


def test_digits_are_added_as_numbers():
    assert FunctionTool(add).call("1", "2").output == 3


def test_call_gives_a_generator_unread_and_an_async_one_as_a_list():
    numbers = FunctionTool(count).call(3).output
    assert inspect.getgeneratorstate(numbers) == inspect.GEN_CREATED and list(numbers) == [0, 1, 2]
    assert FunctionTool(count_later).call(3).output == [0, 1, 2]


async def test_acall_gives_both_generators_unread():
    assert next((await FunctionTool(count).acall(3)).output) == 0
    stream = (await FunctionTool(count_later).acall(3)).output
    assert [number async for number in stream] == [0, 1, 2]


async def test_call_works_inside_a_running_loop_and_runs_once():
    till = Till()
    assert is_running_in_event_loop()
    assert FunctionTool(till).call(5).output == 5
    assert FunctionTool(count_later).call(2).output == [0, 1]
    await asyncio.sleep(0.01)
    assert till.total == 5


async def test_acall_keeps_blocking_code_off_the_loop():
    meeting = threading.Barrier(3, timeout=20)
    tool = FunctionTool(lambda: meeting.wait())
    outputs = await asyncio.gather(*(tool.acall() for _ in range(3)))
    assert sorted(output.output for output in outputs) == [0, 1, 2]


def test_a_plain_decorator_round_an_async_function_is_awaited(run):
    @functools.wraps(add_later)
    def logged(*args, **kwargs):
        return add_later(*args, **kwargs)

    assert run(FunctionTool(logged), a=1, b=2).output == 3


def test_a_method_changes_its_own_object(run):
    till = Till()
    run(FunctionTool(till.put), coins=4)
    assert till.total == 4


@pytest.mark.parametrize(
    ("fn", "name", "output"),
    [
        (functools.partial(add, b=10), "add", 12),
        (Till(), "Till", 2),
        (Till().__call__, "Till", 2),
        (Till.double, "double", 4),
        (lambda x: -x, "anonymous", -2),
    ],
)
def test_any_callable_has_a_legal_name(fn, name, output):
    tool = FunctionTool(fn)
    assert (tool.definition.func_name, tool.call(2).output) == (name, output)


def test_no_position_or_name_reaches_a_hidden_parameter():
    tool = FunctionTool(add, fixed={"b": 10})
    assert tool.call(1).output == 11
    assert tool.call(1, 2).error and tool.call(1, b=2).error


def test_a_parameter_may_be_called_self():
    assert FunctionTool(lambda *, self: self).call(self=1).output == 1


def test_a_crash_is_kept_from_the_model_and_a_listed_error_names_its_type():
    def look_up(key: str):
        raise KeyError(key)

    crashed = FunctionTool(look_up).call("hunter2")
    assert crashed.output is None and "hunter2" not in crashed.error and "0x" not in crashed.error
    assert isinstance(crashed.result.error.__cause__, KeyError)
    assert FunctionTool(look_up, errors=KeyError).call("k").error == "KeyError: 'k'"


def test_the_definition_is_json_schema():
    definition = FunctionTool(add).definition
    assert (definition.func_name, definition.func_desc) == ("add", "Add two numbers.")
    assert definition.func_parameters == get_fun_schema("add", add)
    assert definition.func_parameters["properties"]["a"] == {"type": "integer", "description": "The first."}
    assert '"func_name": "add"' in definition.to_json()


def test_choices_are_listed_and_stars_are_optional():
    from typing import Literal

    def sort(order: Literal["up", "down"], *keys: str, **rest): ...

    schema = get_fun_schema("sort", sort)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["required"] == ["order"] and schema["properties"]["order"]["enum"] == ["up", "down"]


def test_a_passed_definition_is_what_the_model_sees(registry):
    given = FunctionDefinition("total", "Sum up.", {"properties": {"b": {"description": "The second."}}})
    tool = FunctionTool(add, given)
    spec = registry.wrap(tool)
    assert (spec.name, spec.description) == ("total", "Sum up.")
    assert spec.json_schema()["properties"]["b"]["description"] == "The second."
    assert tool.execute("total(1, 2)").output == 3
    assert FunctionTool(add, tool.definition).definition == tool.definition


def test_finding_an_instances_name():
    class Named:
        def name(self):
            return find_instance_name_from_self(self)

    shop = Named()
    assert shop.name() == "shop"
    found = Named().name()
    assert found is None
    assert not is_running_in_event_loop()


def test_a_tool_needs_no_network_patches_nothing_and_loads_no_extra():
    program = """
import asyncio, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
def state():
    return asyncio.run, asyncio.Task, asyncio.BaseEventLoop.run_until_complete, asyncio.get_event_loop
before = state()
from toolrail import FunctionTool
async def one(): return 1
assert FunctionTool(one).call().output == 1
assert state() == before
assert not {"gepa", "tqdm", "pydantic_monty"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_calls_and_outputs_can_be_made_by_keyword():
    call = Function(thought="Sum.", name="add", args=None, kwargs={"a": 1})
    assert (call.args, call.thought, FunctionTool(add).execute(call).output) == ([], "Sum.", 1)
    assert FunctionExpression(thought="Sum.", action="add(1)").parse().thought == "Sum."
    good, bad = FunctionOutput(name="add", input=call, output=1), FunctionOutput("add", error="No.")
    assert (good.name, good.input, good.output, good.error, good.status) == ("add", call, 1, None, "ok")
    assert (bad.output, bad.error, bad.status) == (None, "No.", "error")
    with pytest.raises(TypeError):
        FunctionExpression("Sum.", "add(1)")
