"""Whatever the route into the executor, no input sets a hidden parameter, skips a policy, leaks a crash's
text or goes unanswered. The frameworks meet the same contract in `tests/frameworks`."""

import asyncio
import json
import random
from functools import partial

import pytest
from mcp import MCPError

from tests.mcp.serving import HANDSHAKE, MODERN, connected, running
from tests.providers.dialects import DIALECTS, calls
from toolrail import (
    Budget,
    CallError,
    Executor,
    FunctionExpression,
    Registry,
    ToolCall,
    code_mode,
    sandbox_exec,
)
from toolrail.mcp import ToolServer

SECRET = "hunter2-secret"


def source(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def by_run(executor, name, arguments):
    try:
        return str(executor.run_sync(name, arguments))
    except CallError as error:
        return str(error)


def by_text(executor, name, arguments):
    return asyncio.run(executor.call(ToolCall(name, json.dumps(arguments)))).text


def by_repair(executor, name, arguments):
    return executor.call_sync(ToolCall(f"functions.{name}", f"```\n{ {'arguments': arguments} }\n```")).text


def by_provider(provider, streamed, executor, name, arguments):
    dialect, asked = DIALECTS[provider], calls((name, arguments))
    if streamed:
        turn = executor.answer_stream_sync(provider, iter(dialect.stream(asked)), early=True)
    else:
        turn = executor.answer_sync(provider, dialect.reply(asked))
    [result] = turn.results
    assert SECRET not in repr(turn.messages)
    return result.text


def by_search(executor, name, arguments):
    searching = executor.replace(search=True)
    return by_provider("openai-chat", False, searching, "call_tool", {"name": name, "arguments": arguments})


def by_expression(executor, name, arguments):
    return executor.call_sync(FunctionExpression(source(name, arguments)).parse()).text


def by_sandbox(executor, name, arguments):
    result = sandbox_exec(source(name, arguments), executor)
    return str(result.error or result.output)


def by_code_mode(executor, name, arguments):
    return code_mode(executor).call_sync(ToolCall("run_python", {"code": source(name, arguments)})).text


async def call_over_mcp(url, era, name, arguments):
    async with connected(url, era) as client:
        try:
            return repr(await client.call_tool(name, arguments))
        except MCPError as error:
            return str(error)


ROUTES = {
    **{route.__name__: route for route in (by_run, by_text, by_repair, by_search)},
    **{route.__name__: route for route in (by_expression, by_sandbox, by_code_mode)},
    **{name: partial(by_provider, name, False) for name in DIALECTS},
    **{f"{name} stream": partial(by_provider, name, True) for name in DIALECTS},
}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def settings():
    return {}


@pytest.fixture
def executor(ran, settings):
    def pay(cents: int, tenant: str, key: str, region: str, force: bool = False, **options):
        ran.append((tenant, key, region, force, options))
        return "paid"

    def crash():
        raise OSError(SECRET)

    registry = Registry()
    shape = {"inject": {"tenant": lambda ctx: "ours"}, "fixed": {"key": SECRET}, "hide": "force"}
    for name in ("pay", "gated", "guarded", "metered", "unseen"):
        bound = partial(pay, region="eu")
        registry.wrap(bound, name=name, rename={"cents": "amount"}, require_approval=name == "gated", **shape)
    registry.wrap(crash)
    return Executor(
        registry,
        guards=lambda call: call.name != "guarded",
        budget=Budget(calls=1, per="all", names="metered"),
        visible=lambda spec, ctx: spec.name != "unseen",
        **settings,
    )


@pytest.fixture(params=[*ROUTES, MODERN, HANDSHAKE])
def send(request, executor):
    if request.param in ROUTES:
        yield partial(ROUTES[request.param], executor)
    else:
        with running(ToolServer(executor).http_app()) as url:
            yield lambda *call: asyncio.run(call_over_mcp(url, request.param, *call))


def test_no_input_sets_a_hidden_parameter(send, ran):
    names = ["tenant", "key", "region", "force", "options", "cents", "ctx", "kwargs", "arguments", "Tenant"]
    values = ["theirs", True, None, {"force": True}, {"amount": 1, "tenant": "theirs"}, ["theirs"]]
    rng = random.Random(1)
    for name in names:
        answer = send("pay", {"amount": 1, name: rng.choice(values)})
        assert name in answer
        assert SECRET not in answer
    assert ran == []
    assert "paid" in send("pay", {"amount": 1})
    assert ran == [("ours", SECRET, "eu", False, {})]


def test_no_policy_is_skipped(send, ran):
    for name in ("gated", "guarded", "unseen"):
        assert name in send(name, {"amount": 1})
    assert ran == []
    assert "paid" in send("metered", {"amount": 1})
    assert "budget" in send("metered", {"amount": 2})
    assert len(ran) == 1


@pytest.mark.parametrize("settings", [{"store": "memory://", "tenant": "ours"}])
def test_every_call_is_in_the_history_without_hidden_values(send, executor):
    for name, amount in ("pay", 1), ("pay", "many"), ("guarded", 2):
        send(name, {"amount": amount})
    records = [record for record in executor.history_sync() if record.tool != "run_python"]
    assert [(record.tool, record.status, record.arguments) for record in reversed(records)] == [
        ("pay", "ok", {"amount": 1}),
        ("pay", "error", {}),
        ("guarded", "denied", {"amount": 2}),
    ]
    assert {record.tenant for record in records} == {"ours"} and SECRET not in repr(records)


def test_a_crash_is_answered_without_its_text(send):
    answer = send("crash", {})
    assert "internal error" in answer
    assert SECRET not in answer
