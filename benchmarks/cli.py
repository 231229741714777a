"""Whole commands, from start to exit, beside a script that does the same with click and pydantic alone."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import Targets, best_times, show

FUNCTION = 'def add(a: int, b: int = 1) -> int:\n    """Add two numbers."""\n    return a + b\n'
TOOLS = """import os, toolrail
from plain import add
registry = toolrail.Registry()
registry.wrap(add)
for n in range(1, int(os.environ.get("TOOLS", 1))):
    registry.wrap(add, name=f"add_{n}")
"""
FLOOR = "import click, json, pydantic, plain; tool = pydantic.TypeAdapter(plain.add); "


def reply_of(calls: int) -> bytes:
    blocks = [{"type": "tool_use", "id": f"t{n}", "name": "add", "input": {"a": n}} for n in range(calls)]
    return json.dumps({"role": "assistant", "content": blocks, "stop_reason": "tool_use"}).encode()


def main() -> int:
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "plain.py").write_text(FUNCTION)
        Path(folder, "tools.py").write_text(TOOLS)

        # As after an install, every module is compiled once.
        compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": os.path.join(folder, "cache")}

        def python(*arguments: str, input: bytes = b"", tools: int = 1) -> partial:
            environment = os.environ | compiled | {"TOOLS": str(tools)}
            options = {
                "cwd": folder,
                "input": input,
                "env": environment,
                "capture_output": True,
                "check": True,
            }
            return partial(subprocess.run, [sys.executable, *arguments], **options)

        toolrail = partial(python, "-m", "toolrail")

        def compare(row: str, most: float, **contenders: partial) -> None:
            times = {name: time / 1000 for name, time in best_times(contenders, rounds=7).items()}
            show(row, times, "ms")
            first, second = times
            targets.at_most(f"{first} over {second}", times[first] / times[second], most)

        compare("--help", 1.5, toolrail=toolrail("--help"), floor=python("-c", "import click"))
        schema_floor = python("-c", FLOOR + "print(json.dumps(tool.json_schema()))")
        compare("schema", 1.3, toolrail=toolrail("schema", "plain:add"), floor=schema_floor)
        call_floor = python("-c", FLOOR + "print(tool.validate_json('{\"a\": 2}'))")
        compare("call", 1.6, toolrail=toolrail("call", "plain:add", "add", '{"a": 2}'), floor=call_floor)
        answer = partial(toolrail, "answer", "tools:registry", "-p", "anthropic")
        compare("answer, 1 call", 1.6, toolrail=answer(input=reply_of(1)), floor=call_floor)
        large, small = (answer(input=reply_of(calls)) for calls in (10_000, 1000))
        compare("answer, 10,000 and 1,000 calls", 10, large=large, small=small)
        large, small = (toolrail("check", "tools:registry", tools=tools) for tools in (10_000, 1000))
        compare("check, 10,000 and 1,000 tools", 10, large=large, small=small)
        for tools in 300, 3000:
            rules = "".join(f"[tools.add_{n}]\nidempotent = true\n" for n in range(1, tools))
            Path(folder, f"{tools}.toml").write_text(f"[[sources]]\npython = 'tools:registry'\n{rules}")
        large, small = (toolrail("check", f"{tools}.toml", tools=tools) for tools in (3000, 300))
        compare("check, a gateway with rules for 3,000 and 300 tools", 10, large=large, small=small)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
