"""What a type checker tells a user's program."""

import os
import re
import subprocess
import sys
from pathlib import Path

import toolrail

# mypy must flag each line that names an error code, and no other.
PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

from langchain_core.tools import BaseTool

from toolrail import Executor, ProviderName, Registry, ToolContext


@dataclass
class State:
    tenant: str


registry = Registry()


@registry.tool(idempotent=True)
def balance(account: int, ctx: ToolContext[State]) -> str:
    assert_type(ctx.state, State)
    ctx.state.tenent  # attr-defined
    return ctx.state.tenant


def adopt(tool: BaseTool) -> None:
    registry.wrap(tool)
    registry.wrap("balance")  # arg-type
    registry.wrap(balance, idempotnet=True)  # call-arg


ctx = ToolContext(state=State("acme"))
balance("1", ctx)  # arg-type
provider: ProviderName = "anthropic"
executor = Executor(registry, tenant="main")
executor.run_sync("balance", {"account": 1}, ctx)
executor.tools(provider)
executor.tools("antropic")  # arg-type
Executor(registry, tenat="main")  # call-arg
"""


def test_mypy_catches_misspellings_and_knows_the_contexts_state(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["MYPYPATH"] = str(Path(toolrail.__file__).parents[1])
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    found = re.findall(r"^program\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.M)
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = [(str(number), line.partition("  # ")[2]) for number, line in lines if "  # " in line]
    assert found == expected, done.stdout + done.stderr
