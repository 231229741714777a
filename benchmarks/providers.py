"""Tool lists, answers and streams for every provider, and the leaderboard's functions through each.

python benchmarks/providers.py [lists] [views] [answers] [wire_format] [large_replies] [streams]
[leaderboard]
"""

import itertools
import json
import re
import sys
import time
from functools import partial
from pathlib import Path

import bfcl
from anthropic.types import Message
from google.genai.interactions import Interaction
from google.genai.types import GenerateContentResponse
from jsonschema import Draft202012Validator
from langchain_core.tools import tool as langchain_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from ollama import ChatResponse
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response
from pydantic import BaseModel
from timing import Targets, best_times, show

from toolrail import Executor, Registry, ToolCall, ToolContext
from toolrail.extend import Catalog
from toolrail.providers import get_provider

sys.path.append(str(Path(__file__).resolve().parent.parent))
from tests.providers.dialects import DIALECTS, calls
from tests.providers.sdks import check_types

SDK_REPLIES = {
    "openai-chat": lambda reply: ChatCompletion.construct(**reply),
    "openai-responses": lambda reply: Response.construct(**reply),
    "anthropic": Message.model_validate,
    "gemini": GenerateContentResponse.model_validate,
    "gemini-interactions": Interaction.model_validate,
    "ollama": ChatResponse.model_validate,
}
ARGUMENTS = {"city": "Utrecht", "days": 3}
RUNS = itertools.count()


def forecast(city: str, days: int = 1, unit: str = "C") -> str:
    """The weather to come.

    Args:
        city: Where.
        days: How far ahead.
        unit: C or F.
    """
    return city


def registry_of(count):
    registry = Registry()
    for index in range(count):
        registry.wrap(forecast, name=f"forecast_{index}")
    return registry


def anew(method, *args):
    """The call in a new run each time. In one run, an equal reply would only get its stored results."""
    return lambda: method(*args, ToolContext(f"run-{next(RUNS)}"))


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def lists(targets):
    """The floor is the quickest private copy of the same list that the standard library parses."""
    peer = langchain_tool(forecast, parse_docstring=True)
    show("one tool, every request", best_times({"langchain": partial(convert_to_openai_tool, peer)}, 5))
    each, firsts, cached, floors = {}, {}, {}, {}
    for count in (1, 100, 1_000, 10_000):
        registry = registry_of(count)
        first = min(seconds(partial(Executor(registry).tools, "openai-responses")) for _ in range(3))
        executor, per_user = Executor(registry), Executor(registry, visible=lambda spec, ctx: True)
        contenders = {
            "toolrail": partial(executor.tools, "openai-responses"),
            "toolrail per user": partial(per_user.tools, "openai-responses"),
            "json.loads": partial(json.loads, json.dumps(executor.tools("openai-responses"))),
        }
        times = best_times(contenders, 9)
        show(f"list of {count:,} tools", {**times, "toolrail first time": first * 1e6})
        each[count] = times["toolrail"] / times["json.loads"]
        firsts[count], cached[count], floors[count] = first, times["toolrail"], times["json.loads"]
    print(f"json.loads of 10,000 tools / of 1,000: {floors[10_000] / floors[1_000]:.1f}")
    targets.at_most("the first list of 10,000 / of 1,000", firsts[10_000] / firsts[1_000], 12)
    targets.at_most("an unchanged list of 10,000 / of 1,000", cached[10_000] / cached[1_000], 12)
    targets.at_most("an unchanged list of 100 / json.loads of it", each[100], 1)
    targets.at_most("an unchanged list of 10,000 / json.loads of it", each[10_000], 1)


def views(targets):
    """Each user sees all tools but one, so every user's first list is a cache miss."""
    registry, users = (
        registry_of(1_000),
        itertools.cycle([ToolContext(user=f"forecast_{n}") for n in range(100)]),
    )
    plain, per_user = Executor(registry), Executor(registry, visible=lambda spec, ctx: spec.name != ctx.user)
    contenders = {
        "no view": partial(plain.tools, "anthropic"),
        "a known view": partial(per_user.tools, "anthropic", next(users)),
        "a new view": lambda: per_user.tools("anthropic", next(users)),
    }
    times = {label: best_times({label: work}, 5)[label] for label, work in contenders.items()}
    show("list of 1,000 tools", times)
    targets.at_most("a new view / no view", times["a new view"] / times["no view"], 4)
    for name in ("anthropic", "openai-chat"):
        reply, contenders = DIALECTS[name].reply(calls(("search_tools", {"query": "weather"}))), {}
        for label, executor in (("", plain), (" with a view", per_user)):
            searching = executor.replace(search=True)
            contenders[f"list{label}"] = partial(searching.tools, name)
            contenders[f"search{label}"] = anew(searching.answer_sync, name, reply)
        show(f"{name}, tool search among 1,000", best_times(contenders, 5))


def wire_format(targets):
    """The providers' own share of `answer`: reading one call, and writing its messages."""
    registry = registry_of(1)
    catalog = Catalog(registry)

    def translate(name, reply, results):
        catalog.messages(name, catalog.read(name, reply), results)

    for name, dialect in DIALECTS.items():
        reply = dialect.reply(calls(("forecast_0", ARGUMENTS)))
        results = Executor(registry).answer_sync(name, reply).results
        forms = {"dict": reply} | ({"SDK object": SDK_REPLIES[name](reply)} if name in SDK_REPLIES else {})
        show(
            name,
            best_times({label: partial(translate, name, each, results) for label, each in forms.items()}, 7),
        )


def answers(targets):
    executor = Executor(registry_of(1))
    for name, dialect in DIALECTS.items():
        for count in (1, 10, 1_000):
            reply = dialect.reply(calls(*[("forecast_0", ARGUMENTS)] * count))
            arguments = json.dumps(ARGUMENTS) if dialect.text_arguments else ARGUMENTS
            keyed = [ToolCall("forecast_0", arguments, f"call_{n}", key=f"key_{n}") for n in range(count)]
            contenders = {
                "call_many": anew(executor.call_many_sync, keyed),
                "dict": anew(executor.answer_sync, name, reply),
            }
            if name in SDK_REPLIES:
                contenders["SDK object"] = anew(executor.answer_sync, name, SDK_REPLIES[name](reply))
            if dialect.text_arguments:
                strict = dialect.reply(calls(*[("forecast_0", {**ARGUMENTS, "unit": None})] * count))
                contenders["dict with forced nulls"] = anew(executor.answer_sync, name, strict)
            times = {label: spent / count for label, spent in best_times(contenders, 11).items()}
            show(f"{name}, each of {count:,} calls", times)
            targets.at_most(f"{name}, {count:,}: µs added a call", times["dict"] - times["call_many"], 10)


class Line(BaseModel):
    sku: str
    count: int = 1
    note: str = ""


def large_replies(targets):
    """Strict mode makes the model write every null, and undoing them walks the arguments."""

    def order(lines: list[Line]) -> int:
        return len(lines)

    registry, dialect = Registry(), DIALECTS["openai-chat"]
    registry.wrap(order)
    answer, spent = partial(Executor(registry).answer_sync, dialect.name), []
    for count in (100, 1_000):
        forms = {"no nulls": {"count": 2, "note": "x"}, "forced nulls": {"count": None, "note": None}}
        replies = {
            label: dialect.reply(
                calls(("order", {"lines": [{"sku": f"s{n}", **form} for n in range(count)]}))
            )
            for label, form in forms.items()
        }
        times = best_times({label: anew(answer, reply) for label, reply in replies.items()}, 11)
        show(f"{count:,} models in one call", times)
        spent.append(times["forced nulls"])
    targets.at_most("cost of ten times the forced nulls", spent[1] / spent[0], 12)

    prose = dialect.reply([], 'It is "only" prose, with no (call) in it.\n' * 24_000)
    contenders = {"toolrail": partial(answer, prose), "json.loads": partial(json.loads, json.dumps(prose))}
    show("1 MB of text", times := best_times(contenders, 7))
    targets.at_most("1 MB of text / json.loads of the reply", times["toolrail"] / times["json.loads"], 2)


def streams(targets):
    executor = Executor(registry_of(1))

    def stream_of(dialect, size):
        return dialect.stream(calls(("forecast_0", {"city": "{a} " * (size // 4)})), "word " * (size // 5))

    for name, dialect in DIALECTS.items():
        sized = {size: stream_of(dialect, size) for size in (10_000, 100_000)}
        answer = partial(executor.answer_stream_sync, name)
        times = best_times({f"{size:,} characters": anew(answer, sized[size]) for size in sized}, 7)
        small, large = times.values()
        show(f"{name} stream", {**times, "each chunk": large / len(sized[100_000])})
        targets.at_most(f"{name}: cost of ten times the stream", large / small, 12)

    chunks = [ChatCompletionChunk.construct(**chunk) for chunk in stream_of(DIALECTS["openai-chat"], 2_000)]

    def sdk_accumulates():
        state = ChatCompletionStreamState()
        for chunk in chunks:
            state.handle_chunk(chunk)

    ours = anew(executor.answer_stream_sync, "openai-chat", chunks)
    times = best_times({"toolrail": ours, "openai SDK": sdk_accumulates}, 5)
    show(f"{len(chunks):,} SDK chunks", times)
    targets.at_least("times faster than the SDK's collector", times["openai SDK"] / times["toolrail"], 2)


def leaderboard(targets):
    functions = {
        json.dumps(function): function
        for name in bfcl.PYTHON_SETS
        for row in bfcl.rows(f"BFCL_v4_{name}.json")
        for function in row["function"]
    }
    failed, strict = 0, dict.fromkeys(DIALECTS, 0)
    for function in functions.values():
        registry = Registry()
        schema = bfcl.json_schema(function["parameters"])
        everything = list(schema.get("properties", ()))  # some have a credential's name
        registry.wrap_schema(
            function["name"], function["description"], schema, lambda **_: None, expose=everything
        )
        executor = Executor(registry)
        for name, dialect in DIALECTS.items():
            try:
                strict[name] += checked_rendering(executor, dialect, schema).strict
            except Exception as error:
                failed += 1
                print(f"{function['name']} for {name}: {error!r:.200}")
    print(f"{len(functions):,} distinct functions; strict: {strict}")
    targets.at_most("renderings that failed", failed, 0)


def checked_rendering(executor, dialect, source):
    tools = executor.tools(dialect.name, strict=True)
    check_types(dialect.name, [], tools)
    [shown] = dialect.shown(tools).values()
    Draft202012Validator.check_schema(shown.schema)
    names = shown.schema["properties"]
    assert len(names) == len(source["properties"])
    assert all(re.fullmatch(get_provider(dialect.name).parameter_names or ".*", name) for name in names)
    return shown


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (lists, views, answers, wire_format, large_replies, streams, leaderboard)
    }
    targets = Targets()
    for name in sys.argv[1:] or parts:
        parts[name](targets)
    sys.exit(targets.verdict())
