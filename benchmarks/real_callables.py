"""Score the schemas that toolrail builds for callables from real libraries, and a sample of calls.

    python benchmarks/real_callables.py

Needs boto3, humanize, packaging, pandas, redis, slack-sdk and tabulate. A tool is valid when its schema is
JSON Schema and shows every required parameter. Typed and described are shares of all named parameters, those
of refused callables included.
"""

import inspect
import json
import logging
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress

import jsonschema
from pydantic_core import to_jsonable_python
from timing import Targets, show

from toolrail import Executor, Registry, ToolCall, ToolDefinitionError

VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def true_parameters(fn):
    """The names of a callable's parameters, and of the required ones, read without toolrail."""
    owner = getattr(fn, "__self__", None)
    if type(owner).__module__ == "botocore.client":
        operation = owner.meta.method_to_api_mapping[fn.__name__]
        shape = owner.meta.service_model.operation_model(operation).input_shape
        return (list(shape.members), list(shape.required_members)) if shape else ([], [])
    try:
        named = [p for p in inspect.signature(fn).parameters.values() if p.kind not in VARIADIC]
    except (TypeError, ValueError):
        return [], []
    return [p.name for p in named], [p.name for p in named if p.default is p.empty]


def is_typed(schema):
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    return all(map(is_typed, options)) if options else bool({"type", "$ref", "enum", "const"} & set(schema))


def score_schema(label, fn):
    named, required = true_parameters(fn)
    try:
        schema = Registry().wrap(fn, name="subject").json_schema()
        json.dumps(schema, allow_nan=False)
        jsonschema.Draft202012Validator.check_schema(schema)
    except Exception as error:
        print(f"{label}: {error}"[:160])
        return Counter(parameters=len(named), crashed=not isinstance(error, ToolDefinitionError))
    shown = [body for name, body in schema["properties"].items() if name in named]
    return Counter(
        parameters=len(named),
        valid=set(required) <= set(schema["properties"]),
        typed=sum(map(is_typed, shown)),
        described=sum("description" in body for body in shown),
    )


def time_definitions(entries):
    """Print the CPU time of a first definition, by library. It includes reading stubs and source files."""
    times = defaultdict(list)
    for label, fn in entries:
        start = time.process_time()
        with suppress(ToolDefinitionError):
            Registry().wrap(fn, name="subject").json_schema()
        times[label.partition(".")[0]].append((time.process_time() - start) * 1e3)
    show("define a tool, median", {library: statistics.median(each) for library, each in times.items()}, "ms")


def is_right(label, fn, arguments, expected):
    registry = Registry()
    registry.wrap(fn, name="subject")
    result = Executor(registry).call_sync(ToolCall("subject", json.dumps(arguments)))
    if result.status == "ok":
        got = result.text if isinstance(expected, str) else json.loads(result.text)
        if got == to_jsonable_python(expected):
            return True
    print(f"call {label}: {result.text[:160]!r}")
    return False


def main():
    import real_callables_corpus as corpus  # after `timing`, which keeps boto3 off the network

    logging.disable(logging.CRITICAL)
    entries = corpus.callables()
    time_definitions(entries)
    counts = sum((score_schema(*entry) for entry in entries), Counter())
    print(f"{len(entries)} callables with {counts['parameters']} parameters, and {len(corpus.CALLS)} calls")
    targets = Targets()
    targets.at_least("valid", counts["valid"] / len(entries), 0.93)
    targets.at_most("failures other than a ToolDefinitionError", counts["crashed"], 0)
    targets.at_least("typed", counts["typed"] / counts["parameters"], 0.70)
    targets.at_least("described", counts["described"] / counts["parameters"], 0.45)
    targets.at_least("right calls", sum(is_right(*case) for case in corpus.CALLS), 29)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
