"""Replays the leaderboard's `multi_turn_base` conversations on its own classes, unchanged.

Each conversation runs four ways on fresh objects: as plain Python, as parsed expressions through
`wrap_object`, call by call in the sandbox, and as one program in code mode. Every result and the objects'
final state must equal those of plain Python. A call that breaks its function's own annotations is refused,
and is listed apart. The classes need `mpmath`.
"""

import importlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import bfcl
from timing import Targets

from toolrail import Executor, FunctionExpression, InvalidArguments, Registry, code_mode, sandbox_exec
from toolrail._results import to_plain

MODULES = {
    "GorillaFileSystem": "gorilla_file_system",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TicketAPI": "ticket_api",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "TwitterAPI": "posting_api",
    "VehicleControlAPI": "vehicle_control",
}
REFUSED = "refused"


def objects_of(conversation: dict[str, Any]) -> list[Any]:
    objects = []
    for name in conversation["involved_classes"]:
        module = importlib.import_module(
            f"bfcl_eval.eval_checker.multi_turn_eval.func_source_code.{MODULES[name]}"
        )
        objects.append(getattr(module, name)())
        if hasattr(objects[-1], "_load_scenario"):
            objects[-1]._load_scenario(deepcopy(conversation["initial_config"].get(name, {})))
    return objects


def methods_of(obj: Any) -> list[str]:
    return [name for name, member in vars(type(obj)).items() if callable(member) and name[0] != "_"]


def executor_of(objects: list[Any]) -> Executor:
    registry = Registry()
    for obj in objects:
        registry.wrap_object(obj, include=methods_of(obj))
    return Executor(registry)


def state_of(objects: list[Any]) -> list[dict[str, Any]]:
    return [{name: value for name, value in vars(obj).items() if name[0] != "_"} for obj in objects]


def plainly(objects: list[Any], calls: list[str]) -> Iterator[Any]:
    functions = {name: getattr(obj, name) for obj in objects for name in methods_of(obj)}
    return (eval(call, dict(functions)) for call in calls)


def as_expressions(objects: list[Any], calls: list[str]) -> Iterator[Any]:
    executor = executor_of(objects)
    for call in calls:
        result = executor.call_sync(FunctionExpression(call).parse())
        yield REFUSED if isinstance(result.error, InvalidArguments) else result.unwrap()


def in_sandbox(objects: list[Any], calls: list[str]) -> Iterator[Any]:
    executor = executor_of(objects)
    for call in calls:
        result = sandbox_exec(call, executor)
        yield REFUSED if isinstance(result.calls[0].error, InvalidArguments) else result.unwrap()


def in_code_mode(objects: list[Any], calls: list[str]) -> Iterator[Any]:
    coder = code_mode(executor_of(objects))
    stubs = coder.specs()[0].description.partition("```python\n")[2].removesuffix("```")
    compile(stubs, "stubs", "exec")
    step = "try:\n    out.append(await {})\nexcept ValueError:\n    out.append({!r})\n"
    code = "out = []\n" + "".join(step.format(call, REFUSED) for call in calls) + "out"
    yield from coder.run_sync("run_python", {"code": code})["result"]


# Python callers get the value itself, and a program gets its JSON form.
WAYS: dict[Callable[..., Iterator[Any]], Callable[[Any], Any]] = {
    as_expressions: deepcopy,
    in_sandbox: to_plain,
    in_code_mode: to_plain,
}


def check(way: Callable[..., Iterator[Any]], conversation: dict[str, Any], counts: Counter[str]) -> None:
    calls = [call for turn in conversation["ground_truth"] for call in turn]
    ours, theirs, keep = objects_of(conversation), objects_of(conversation), WAYS[way]
    pairs = zip(calls, map(keep, way(ours, calls)), map(keep, plainly(theirs, calls)), strict=True)
    refusals = counts[REFUSED]
    for call, got, expected in pairs:
        verdict = "same" if got == expected else REFUSED if got == REFUSED else "different"
        counts[verdict] += 1
        if verdict != "same":
            print(f"  {conversation['id']}: {call} is {verdict}. Plain Python gives {expected!r}.")
    if counts[REFUSED] == refusals:  # a call that was refused has not changed the objects
        counts["different states"] += state_of(ours) != state_of(theirs)


def main() -> int:
    sys.path.insert(0, str(bfcl.root()))
    targets, conversations = Targets(), bfcl.questions("multi_turn_base")
    for way in WAYS:
        counts: Counter[str] = Counter()
        for conversation in conversations:
            check(way, conversation, counts)
        print(f"{way.__name__}, {len(conversations)} conversations: {dict(counts)}")
        targets.at_most("different results", counts["different"], 0)
        targets.at_most("different final states", counts["different states"], 0)
        targets.at_most("refused calls (the data has one text id for an int parameter)", counts[REFUSED], 1)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
