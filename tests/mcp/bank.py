"""A TARGET that writes to standard output in every way it can."""

import asyncio
import atexit
import os
import subprocess
import sys
from pathlib import Path

from toolrail import Budget, Executor, Registry, ToolContext

print("noise at import")
os.write(1, b"noise on the descriptor at import\n")
atexit.register(print, "noise at exit")

registry = Registry()


@registry.tool
def noisy(text: str) -> str:
    print("noise from print", end="")
    child = "import sys; print('noise from a child', sys.stdin.read())"
    subprocess.run([sys.executable, "-S", "-c", child], check=True)
    return text + sys.stdin.read()


@registry.tool(require_approval=True)
def refund(amount: int, ctx: ToolContext) -> str:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(ctx.user, amount, file=ledger)
    return f"refunded {amount}"


@registry.tool
async def wait(ctx: ToolContext):
    try:
        ctx.progress(1)
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0.05)
        print("rolled back")


@registry.tool
async def slow():
    await asyncio.sleep(0.3)
    print("finished")


@registry.tool
def metered() -> int:
    return os.getpid()


executor = Executor(registry, budget=Budget(calls=3, names="metered"))
by_user = Executor(registry, budget=Budget(calls=3, names="metered", per="user"))


def as_operator(caller):
    return ToolContext(user="operator")
