"""One process of the support desk: `python -m tests.approvals.desk_process FOLDER ENTRY KILL_AT ID...`"""

import asyncio
import functools
import json
import os
import signal
import sys

from examples.support_desk import Billing, open_desk
from toolrail import ToolContext
from toolrail.stores import SQLiteStore

ANN = ToolContext("run", "ann", {"tenant": "acme"})


def killed_at(step):
    """Wraps functions so that the process dies just before or after the `step`-th thing that it does."""
    steps = iter(range(10**9))

    def tick():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def wrap(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            tick()
            value = fn(*args, **kwargs)
            tick()
            return value

        return wrapper

    return wrap


def main(folder, entry, kill_at, *approval_ids):
    mortal = killed_at(int(kill_at))
    Billing.refund = mortal(Billing.refund)
    desk = open_desk(folder)
    SQLiteStore.write_calls, SQLiteStore.charge = mortal(SQLiteStore.write_calls), mortal(SQLiteStore.charge)
    print("ready", flush=True)
    sys.stdin.readline()
    resume = desk.resume_sync if entry == "sync" else lambda *args: asyncio.run(desk.resume(*args))
    results = [resume(approval_id, ANN) for approval_id in approval_ids]
    print(json.dumps([[result.status, result.text, result.reused] for result in results]))


if __name__ == "__main__":
    main(*sys.argv[1:])
