"""Define and call tools from raw JSON Schemas, beside `json.loads` with bare jsonschema-rs.

python benchmarks/raw_schemas.py
"""

import json
import sys
import time
from functools import partial

import jsonschema_rs
from timing import Targets, best_times, show

from toolrail import Executor, Registry, ToolCall

ROW = {
    "type": "object",
    "properties": {
        "sku": {"type": "string", "pattern": "^s[0-9]+$"},
        "qty": {"type": "integer", "minimum": 0},
        "price": {"type": "number"},
        "note": {"type": "string", "nullable": True},
        "size": {"type": "object", "properties": {"cm": {"type": "number"}}},
    },
    "required": ["sku", "qty", "price"],
}
PAYMENT = {
    "oneOf": [
        {"type": "object", "properties": {"kind": {"const": kind}, name: {"type": "string"}}}
        for kind, name in (("card", "last4"), ("bank", "iban"))
    ]
}
SCHEMA = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "Words to look for."},
        "limit": {"type": "integer", "maximum": 100},
        "order": {"enum": ["new", "top"]},
        "rows": {"type": "array", "items": {"$ref": "#/$defs/Row"}},
        "payments": {"type": "array", "items": PAYMENT},
        "numbers": {"type": "array", "items": {"type": "number"}},
    },
    "$defs": {"Row": ROW},
}
ROWS = [{"sku": f"s{number}", "qty": number, "price": 1.5} for number in range(1000)]
LARGE = {
    "1,000 rows": {"rows": ROWS},
    "1,000 nested rows": {"rows": [{**row, "note": "at 10:30", "size": {"cm": 2.5}} for row in ROWS]},
    "1,000 rows of a union": {"payments": [{"kind": "bank", "iban": f"NL{n}"} for n in range(1000)]},
    "100,000 numbers": {"numbers": [number / 7 for number in range(100_000)]},
    "10 MB of text": {"query": "ten: bytes" * 1_000_000},
}
SMALL = {"query": "red shoes", "limit": 5}


def count(**arguments):
    return len(arguments)


def microseconds_each(work, times):
    start = time.process_time()
    for number in range(times):
        work(number)
    return (time.process_time() - start) / times * 1e6


def main():
    targets, registry, tools = Targets(), Registry(), 11_000
    registry.wrap_schema("tool", "Count.", SCHEMA, count)
    executor, is_valid = Executor(registry), jsonschema_rs.validator_for(SCHEMA).is_valid

    def floor(text):
        arguments = json.loads(text)
        return is_valid(arguments) and count(**arguments)

    def call(arguments):
        return executor.call_sync(ToolCall("tool", arguments))

    for name, arguments in {"small": SMALL, **LARGE}.items():
        text = json.dumps(arguments)
        assert call(text).output == call(arguments).output == floor(text) == len(arguments)
        contenders = {"floor": (floor, text), "as text": (call, text), "as a mapping": (call, arguments)}
        times = best_times({label: partial(*work) for label, work in contenders.items()}, rounds=10)
        show(name, times)
        slower = max(times["as text"], times["as a mapping"])
        if name == "small":
            targets.at_most("a small call, µs", slower, 8)
        else:
            targets.at_most(f"{name}, times the floor", slower / times["floor"], 2)

    define = microseconds_each(lambda n: registry.wrap_schema(f"tool_{n}", "Count.", SCHEMA, count), tools)
    first = microseconds_each(lambda n: executor.call_sync(ToolCall(f"tool_{n}", SMALL)), 1000)
    show(f"each of {tools:,} tools", {"define": define, "first call": first})
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
