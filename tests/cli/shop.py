"""Tools that print in every way, for the command to keep out of its output."""

import atexit
import os
import subprocess
import sys
import time
from pathlib import Path

from toolrail import Budget, Executor, Media, Registry, ToolContext

print("noise on import")
atexit.register(print, "noise at exit")

registry = Registry()


@registry.tool
def echo(text: str) -> str:
    """Say it back."""
    print("noise from print")
    os.write(1, b"noise from the descriptor\n")
    subprocess.run([sys.executable, "-S", "-c", "print('noise from a child')"])
    return text


@registry.tool
def who(ctx: ToolContext) -> list:
    """Describe the caller."""
    return [ctx.user, ctx.run_id, ctx.state]


@registry.tool(require_approval=True)
def refund(invoice: str, crash: bool = False) -> str:
    """Refund an invoice."""
    with Path("ledger").open("a") as ledger:
        print(invoice, file=ledger)
    if crash:
        os._exit(9)
    return f"refunded {invoice}"


@registry.tool(destinations="to")
def mail(to: str) -> str:
    """Send a letter."""
    return f"sent to {to}"


@registry.tool
def fail(why: str) -> None:
    """Crash."""
    raise RuntimeError(why)


@registry.tool
def picture() -> Media:
    """Draw."""
    return Media(b"PNG", "image/png", "chart.png")


@registry.tool
def nap() -> None:
    """Sleep."""
    print("asleep", flush=True)
    time.sleep(60)


@registry.tool(timeout=0.5)
def slow() -> None:
    """Outlast the timeout."""
    time.sleep(60)


@registry.tool(isolation="process")
def apart() -> str:
    """Run in a worker process."""
    print("noise from a worker")
    return "alone"


executor = Executor(
    registry, budget=Budget(calls=1), visible=lambda spec, ctx: spec.name == "who" or ctx.user == "root"
)
