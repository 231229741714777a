"""The client that the conformance suite drives: python conformance_client.py URL"""

import json
import os
import sys

from toolrail import Executor, Registry, ToolCall
from toolrail.mcp import MCPClient

EXAMPLES = {"number": 2, "integer": 2, "string": "text", "boolean": True}


def required_arguments(spec):
    schema = spec.json_schema()
    return {
        name: EXAMPLES.get(schema["properties"][name].get("type"), {}) for name in schema.get("required", ())
    }


def answer(params, ctx):
    schema = params.requested_schema
    fields = schema["properties"]
    return {
        name: EXAMPLES[fields[name]["type"]]
        for name in schema.get("required", ())
        if "default" not in fields[name]
    }


registry = Registry()
with MCPClient(sys.argv[1], on_elicit=answer) as client:
    client.import_tools_sync(registry)
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls")
    calls = [ToolCall(**each) for each in given or ()] or [
        ToolCall(s.name, required_arguments(s)) for s in registry
    ]
    for result in Executor(registry).call_many_sync(calls):
        print(result.call.name, result.status, result.text)
