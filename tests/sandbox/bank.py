"""Tools that log each run to a file, so that runs can be counted across processes.

`python -m tests.sandbox.bank FOLDER ID` resumes a program, and prints how that ended.
"""

import json
import os
import sys
from pathlib import Path

from toolrail import Executor, Registry, ToolContext, code_mode

ANN = ToolContext(run_id="r1", user="ann")


def bank(folder, limits=None, signing_key=None, **settings):
    def note(*words):
        with open(Path(folder, "log"), "a") as file:
            print(*words, file=file)

    registry = Registry()

    @registry.tool
    def look_up(invoice: int) -> dict[str, int]:
        """Find an invoice."""
        note("look_up", invoice)
        return {"total": invoice * 10}

    @registry.tool(require_approval=True)
    def refund(amount: int) -> str:
        """Pay money back."""
        note("refund", amount)
        return f"refunded {amount}"

    @registry.tool(require_approval=True, parallel_safe=True)
    async def mail(to: str) -> str:
        note("mail", to)
        return f"mailed {to}"

    @registry.tool
    def keep(value) -> str:
        return repr(value)

    @registry.tool
    def power_cut() -> None:
        os._exit(9)

    settings.setdefault("store", f"sqlite:///{Path(folder, 'tools.db')}")
    settings.setdefault("tenant", lambda ctx: ctx.state.get("tenant", "main"))
    return code_mode(Executor(registry, **settings), limits=limits, signing_key=signing_key)


def log(folder):
    file = Path(folder, "log")
    return file.read_text().splitlines() if file.exists() else []


if __name__ == "__main__":
    executor = bank(sys.argv[1])
    print("ready", flush=True)
    sys.stdin.read()
    result = executor.resume_sync(sys.argv[2], ANN)
    print(json.dumps([result.status, result.output, result.approval_id]))
