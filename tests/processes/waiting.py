"""Waiting on what other processes do."""

import os
import sys
import time
from pathlib import Path


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        os.kill(int(pid), 0)
        # In a container, nobody may be there to collect a killed orphan.
        status = Path(f"/proc/{pid}/status").read_text() if sys.platform == "linux" else ""
        return "(zombie)" not in status or "Threads:\t1\n" not in status
    except (ProcessLookupError, FileNotFoundError):
        return False


def until_ended(*pids):
    until(lambda: not any(map(is_running, pids)))
